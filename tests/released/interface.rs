//! The names in each release's `interface.txt`, which the binary must still offer unless the
//! changelog withdraws them.

use std::fs;
use std::path::Path;

use super::release::Release;
use super::survey::{self, Names};
use crate::support::kafka::Version;
use crate::support::worker::App;
use crate::support::world::World;

/// Each withdrawal: what a pinned `subject: name` contains, and what the changelog calls it.
const WITHDRAWN: [(&str, &str); 11] = [
    ("command import: --as-of", "`import --as-of`"),
    ("--accept-latest", "`resync --accept-latest`"),
    ("command resync: --user", "`--user`"),
    ("command resync: --company", "`--company`"),
    ("command verify: --user", "`verify --user`"),
    ("json verify --json --user", "`verify --user`"),
    (": keys_settled", "`keys_settled`"),
    (": settled", "`settled`"),
    (": agents.regressed", "`agents.regressed`"),
    ("settings.WALLET_SYNC_TIME_NAME", "`WALLET_SYNC_TIME_NAME`"),
    ("rare regression-unchecked", "`regression-unchecked`"),
];

#[test]
fn every_command_flag_and_variable_is_still_offered() {
    assert_still_offered(&["command"], &survey::command_line(&App::new()));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn every_metric_log_field_route_and_json_key_is_still_offered() {
    let offered = survey::at_work(&World::new(Version::V3));
    assert_still_offered(&["log", "metric", "route", "json", "dead letter"], &offered);
}

/// These take a rare fault to provoke, so the statements that log them are looked up instead.
#[test]
fn every_rare_log_message_is_still_in_the_source() {
    assert_still_offered(&["rare"], &logged_in_source());
}

fn logged_in_source() -> Names {
    let source = read_tree(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"));
    let mut found = Names::default();
    for level in ["info!(", "warn!(", "error!(", "crit!("] {
        for rest in source.split(level).skip(1) {
            let statement = rest.split(");").next().unwrap();
            let mut literals = statement.split('"').skip(1).step_by(2);
            let subject = format!("rare {}", literals.next().unwrap_or_default());
            literals.chain(["msg"]).for_each(|field| found.add(&subject, field));
        }
    }
    found
}

#[test]
fn the_changelog_names_all_that_is_withdrawn() {
    for (_, name) in WITHDRAWN {
        assert!(include_str!("../../docs/changelog.md").contains(name), "{name}");
    }
}

#[track_caller]
fn assert_still_offered(kinds: &[&str], offered: &Names) {
    let mut missing = missing(Release::LATEST, kinds, offered);
    missing.retain(|name| WITHDRAWN.iter().all(|(part, _)| !name.contains(part)));
    assert!(missing.is_empty(), "released, and no longer offered: {missing:#?}");
}

/// What `release` offered under the subjects that start with one of `kinds`, and `offered` lacks.
pub fn missing(release: Release, kinds: &[&str], offered: &Names) -> Vec<String> {
    let (pinned, mut missing) = (pinned(release).0, Vec::new());
    for kind in kinds {
        assert!(pinned.keys().any(|subject| subject.starts_with(kind)), "no {kind} is pinned");
        for (subject, names) in pinned.iter().filter(|(subject, _)| subject.starts_with(kind)) {
            let offered = offered.0.get(subject).cloned().unwrap_or_default();
            missing.extend(names.difference(&offered).map(|name| format!("{subject}: {name}")));
        }
    }
    missing
}

/// Each release's file holds only the names that it added.
fn pinned(release: Release) -> Names {
    let files = [
        (Release::First, include_str!("data/interface.txt")),
        (Release::Second, include_str!("data/7e46b4e/interface.txt")),
        (Release::Third, include_str!("data/30f05b4/interface.txt")),
    ];
    let files = files.iter().filter(|(added_by, _)| *added_by <= release);
    let (mut names, mut subject) = (Names::default(), "");
    for line in files.flat_map(|(_, file)| file.lines()).filter(|line| !line.starts_with('#')) {
        match line.strip_prefix("    ") {
            Some(words) => words.split(' ').for_each(|name| names.add(subject, name)),
            None => subject = line,
        }
    }
    names
}

fn read_tree(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| read_tree(&entry.unwrap().path())).collect(),
        Err(_) => fs::read_to_string(path).unwrap(),
    }
}
