//! What `docs/architecture.md` says of which module may import which.

use std::fs;
use std::path::{Path, PathBuf};

#[test]
fn only_the_commands_import_the_repair_tools() {
    assert_eq!(importers_of("repair"), ["cli", "repair"]);
}

#[test]
fn kafka_and_postgres_do_not_know_each_other_and_the_core_knows_neither() {
    for (client, other) in [("kafka", "postgres"), ("postgres", "kafka")] {
        let importers = importers_of(client);
        assert!(importers.contains(&"worker".to_owned()));
        for stranger in [other, "decode", "replica"] {
            assert!(!importers.contains(&stranger.to_owned()), "{stranger} imports {client}");
        }
    }
}

#[test]
fn only_the_crate_roots_and_the_record_lie_loose_at_the_top() {
    let mut files = entries_of(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"));
    files.retain(|entry| entry.is_file());
    files.sort();
    let names = Vec::from_iter(files.iter().map(|file| file.file_name().unwrap()));
    assert_eq!(names, ["lib.rs", "main.rs", "record.rs"]);
}

/// The entries of `src/` that name a top-level module, in order.
fn importers_of(module: &str) -> Vec<String> {
    let mut entries = entries_of(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"));
    entries.retain(|entry| contains(entry, &format!("crate::{module}")));
    entries.sort();
    entries.iter().map(|entry| entry.file_name().unwrap().display().to_string()).collect()
}

fn contains(path: &Path, text: &str) -> bool {
    match path.is_dir() {
        true => entries_of(path).iter().any(|entry| contains(entry, text)),
        false => fs::read_to_string(path).unwrap().contains(text),
    }
}

fn entries_of(directory: &Path) -> Vec<PathBuf> {
    fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn the_files_that_one_event_goes_through_exist() {
    let page = include_str!("../../docs/architecture.md");
    let files = Vec::from_iter(page.split('`').filter(|it| it.ends_with(".rs")));
    assert!(files.len() >= 9, "{files:?}");
    for file in files {
        assert!(Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(file).exists(), "{file}");
    }
}
