//! What every tool owes a person at a terminal, and a script.

use std::process::Command;

use crate::support::daemon::free_port;
use crate::support::events::{EMAIL, PHONE, Source, company, guid, invalid, user};
use crate::support::kafka::{Transaction, Version};
use crate::support::process;
use crate::support::worker::App;
use crate::support::world::World;
use crate::tools::{corrupt, history, synced};

/// What a terminal is sent, by way of `script`.
fn on_a_terminal(app: &App, args: &str) -> String {
    let tool = app.command(&[]);
    let mut script = Command::new("script");
    script.args(["--quiet", "--command", &format!(r#""$TOOL" {args}"#), "/dev/null"]);
    script.env_clear().envs(tool.get_envs().map(|(name, value)| (name, value.unwrap())));
    process::finish(script.env("TOOL", tool.get_program()).env("TERM", "xterm"), b"").stdout
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn no_tool_prints_a_name_a_contact_or_a_password() {
    let world = synced(&[history(), vec![invalid(Source::User, 4)]].concat());
    corrupt(&world, 1, "display_name = 'Чужакова Анна'");
    let app = world.app.set("database-password", "hunter2");
    let [explain, dismiss] = ["explain", "dismiss"].map(|tool| format!("{tool} {}", guid(1)));
    for tool in [
        "check",
        "status",
        "verify",
        &explain,
        "dlq list",
        "dlq redrive",
        "resync --dry-run",
        &dismiss,
    ] {
        for format in ["", "--json"] {
            let finished = app.exec(&Vec::from_iter(format!("{tool} {format}").split_whitespace()));
            assert_ne!(finished.stdout, "", "{tool} {format}: {finished:?}");
            let output = finished.stdout + &finished.stderr;
            for secret in ["Иванова", "Чужакова", "Анна", PHONE, EMAIL, "hunter2"]
            {
                assert!(!output.contains(secret), "{tool} {format}: {output}");
            }
        }
    }
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_tables_cells_line_up_under_its_headings() {
    let world = synced(&Vec::from_iter((1..=1000).map(|id| user(id, 1))));
    let table = world.app.exec(&["status"]).succeeded().stdout;
    let lines: Vec<_> =
        table.lines().skip_while(|line| !line.starts_with("TOPIC")).take(3).collect();
    let [heading, users, companies] = lines[..] else { panic!("{table}") };
    let position = heading.to_lowercase().find("position").expect(&table);
    let under_position = |line: &str| line[position..][.."position".len()].trim().to_owned();
    assert_eq!([under_position(users), under_position(companies)], ["1000", "0"], "{table}");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_column_that_the_first_row_lacks_still_has_its_heading() {
    let world = synced(&history());
    let renames = Vec::from_iter((3..23).map(|version| company(7, version, "Юг")));
    let _open = Transaction::begin(world.kafka, &world.companies, &renames);
    let table = world.app.exec(&["status"]).succeeded().stdout;
    assert!(
        table.lines().any(|line| line.starts_with("TOPIC") && line.ends_with("CAUSE")),
        "{table}"
    );
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn progress_is_drawn_on_a_terminal_and_nowhere_else() {
    let world = synced(&history());
    for tool in ["verify", "resync"] {
        let erase_line = "\x1b[2K";
        let screen = on_a_terminal(&world.app, tool);
        assert!(screen.contains(erase_line), "{screen:?}");
        let piped = world.app.exec(&[tool]).succeeded();
        assert!(piped.stderr.is_empty() && !piped.stdout.contains('\x1b'), "{piped:?}");
    }
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_server_that_is_down_ends_a_tool_with_one_line() {
    let app = World::new(Version::V3).app;
    let nowhere = format!("127.0.0.1:{}", free_port());
    let no_kafka = app.set("kafka-brokers", &nowhere);
    let no_postgres = app.set("database-url", format!("postgres://wallet@{nowhere}/wallet"));
    for tool in [&["status"][..], &["verify"], &["resync"]] {
        for app in [&no_kafka, &no_postgres] {
            let failed = app.exec(tool);
            assert_eq!((failed.code, failed.stderr.lines().count()), (Some(1), 1), "{failed:?}");
            assert!(failed.stderr.contains(&nowhere), "{failed:?}");
            assert!(failed.stdout.is_empty() || tool == ["status"], "{failed:?}");
        }
    }
}
