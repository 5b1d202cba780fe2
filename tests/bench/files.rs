//! A workload as the files that `apply` and `import` read.

use std::fs::File;
use std::io::{BufWriter, Write};

use serde_json::json;

use crate::support::daemon::Scratch;
use crate::support::events::{COMPANIES_TOPIC, USERS_TOPIC};
use crate::workload::{Event, Workload, agency_name};

/// The companies' events, then the users'.
pub struct RecordFile {
    pub path: String,
    _directory: Scratch,
}

pub struct Dump {
    pub users: String,
    pub companies: String,
    _directory: Scratch,
}

impl RecordFile {
    pub fn write(workload: &Workload) -> RecordFile {
        let line = |topic: &str, event: Event| {
            json!({"topic": topic, "key": event.key, "payload": event.value}).to_string()
        };
        let companies = workload.company_events().map(|event| line(COMPANIES_TOPIC, event));
        let users = workload.user_events(1).map(|event| line(USERS_TOPIC, event));
        let directory = Scratch::create();
        let path = write_lines(&directory, "records.jsonl", companies.chain(users));
        RecordFile { path, _directory: directory }
    }
}

impl Dump {
    pub fn write(workload: &Workload) -> Dump {
        let directory = Scratch::create();
        let header = "user_id,last_name,first_name,middle_name,company_id,version".to_owned();
        let rows = workload.users.iter().enumerate().map(|(index, user)| {
            let name = workload.row(index, 1).display_name.replace(' ', ",");
            let company = user.agency.map(|agency| workload.agencies[agency].to_string());
            format!("{},{name},{},1", user.id, company.unwrap_or_default())
        });
        let users = write_lines(&directory, "users.csv", [header].into_iter().chain(rows));

        let header = "company_id,name,version".to_owned();
        let rows = workload.agencies.iter().enumerate();
        let rows = rows.map(|(agency, id)| format!("{id},{},1", agency_name(agency, 1)));
        let companies = write_lines(&directory, "companies.csv", [header].into_iter().chain(rows));
        Dump { users, companies, _directory: directory }
    }
}

/// Returns the path, once the file is on the disk: writing it out must not fall inside a run.
fn write_lines(directory: &Scratch, name: &str, lines: impl Iterator<Item = String>) -> String {
    let path = directory.write(name, "");
    let mut file = BufWriter::new(File::create(&path).unwrap());
    for line in lines {
        writeln!(file, "{line}").unwrap();
    }
    file.into_inner().unwrap().sync_all().unwrap();
    path
}
