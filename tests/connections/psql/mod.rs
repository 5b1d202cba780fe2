//! The connection strings in `cases.txt`, given to psql and to us with the same environment.

mod servers;

use std::process::Command;

use self::servers::Servers;
use crate::support::process::{self, Finished};
use crate::support::worker::App;

struct Case {
    outcome: String,
    /// The first version of psql that knows the case's options.
    since: u32,
    variables: Vec<(String, String)>,
    string: String,
    cause: String,
}

#[test]
fn every_connection_string_means_what_it_means_to_psql() {
    let servers = Servers::start();
    let psql = servers.psql();
    let version = process::finish(Command::new(&psql).arg("--version"), b"").succeeded().stdout;
    let version = version.split(|c: char| !c.is_ascii_digit()).find_map(|it| it.parse().ok());
    let version: u32 = version.unwrap();

    let lines =
        include_str!("cases.txt").lines().filter(|it| !it.is_empty() && !it.starts_with('#'));
    let mut faults = Vec::new();
    for line in lines {
        // The defaults come first, so that no string can lead to a server that is not the test's.
        let mut case = Case::parse(&servers.fill_in(line));
        case.variables.splice(..0, servers.default_variables());

        let app = App::new().set("database-url", &case.string);
        let app = case.variables.iter().fold(app, |app, (name, value)| app.env(name, value));
        let (ours, our_session) = servers.observe(|| app.exec(&["migrate"]));
        if !case.is_met_by(&ours, our_session.as_deref()) {
            faults.push(format!("{line}\n    we: {our_session:?} {}", ours.stderr));
        }
        if case.outcome == "ours" || version < case.since {
            continue;
        }
        let mut command = Command::new(&psql);
        command.args(["-Xw", "-c", "SELECT", "-d", &case.string]).env_clear().envs(case.variables);
        let (theirs, their_session) = servers.observe(|| process::finish(&mut command, b""));
        let agrees = match case.outcome.as_str() {
            "stricter" => their_session.is_some(),
            _ => their_session == our_session,
        };
        if !agrees {
            faults.push(format!("{line}\n    psql: {their_session:?} {}", theirs.stderr));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

impl Case {
    fn parse(line: &str) -> Case {
        let cells: Vec<_> = line.split('|').map(str::trim).collect();
        let (outcome, since) = cells[0].split_once(' ').unwrap_or((cells[0], "0"));
        let variable = |pair: &str| {
            let (name, value) = pair.split_once('=').unwrap();
            (name.to_owned(), value.replace(r"\s", " "))
        };
        Case {
            outcome: outcome.to_owned(),
            since: since.parse().unwrap(),
            variables: cells[1].split_whitespace().map(variable).collect(),
            string: cells[2].replace(r"\n", "\n"),
            cause: cells.get(3).copied().unwrap_or_default().to_owned(),
        }
    }

    fn is_met_by(&self, finished: &Finished, session: Option<&str>) -> bool {
        match (self.outcome.as_str(), session) {
            ("plain", Some(session)) => !session.contains("SSL"),
            ("tls", Some(session)) => session.contains("SSL"),
            ("ours", Some(_)) => true,
            ("refused" | "stricter", None) => {
                !self.cause.is_empty() && finished.stderr.contains(&self.cause)
            }
            _ => false,
        }
    }
}
