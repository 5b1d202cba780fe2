//! The help, the man pages and the shell completions, all from the one definition of the commands.

use std::io;
use std::path::PathBuf;

use clap::{Arg, Command, CommandFactory};
use clap_complete::Shell;

const SETTINGS_HEADING: &str = "Settings, which `run --help` describes";

#[derive(clap::Args)]
pub struct ManArgs {
    directory: PathBuf,
}

#[derive(clap::Args)]
pub struct CompletionArgs {
    shell: Shell,
    /// The program whose arguments are to be completed
    program: String,
}

/// Every command in full. By default the help shows the variables' values, secrets and all.
pub fn interface() -> Command {
    fn hide_values(command: Command) -> Command {
        command
            .mut_args(|argument| match argument.get_env() {
                Some(_) => argument.hide_env_values(true),
                None => argument,
            })
            .mut_subcommands(hide_values)
    }
    hide_values(super::Command::command())
}

/// The commands as `--help` shows them. Only `run` describes the settings that all of them share.
pub fn brief_interface() -> Command {
    interface().mut_subcommands(|command| match command.get_name() {
        "run" => command,
        _ => brief(command),
    })
}

/// clap gives each option several lines if the command has a long description, so that is printed
/// by other means.
fn brief(command: Command) -> Command {
    let description = command.get_long_about().or(command.get_about()).cloned();
    command
        .before_help(description.unwrap_or_default())
        .long_about(None)
        .help_template("{before-help}{usage-heading} {usage}\n\n{all-args}")
        .mut_args(|flag| if flag.get_env().is_some() { in_one_line(flag) } else { flag })
        .mut_subcommands(brief)
}

fn in_one_line(setting: Arg) -> Arg {
    setting
        .help(None)
        .help_heading(SETTINGS_HEADING)
        .hide_default_value(true)
        .hide_possible_values(true)
}

pub fn write_man_pages(args: ManArgs) -> io::Result<()> {
    clap_mangen::generate_to(interface(), args.directory)
}

pub fn print_completions(args: CompletionArgs) {
    clap_complete::generate(args.shell, &mut interface(), args.program, &mut io::stdout());
}
