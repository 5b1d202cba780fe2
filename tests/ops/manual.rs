//! The docs and the example settings, held to the binary.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use crate::ops::{CHECKOUT, names_in, read};
use crate::support::events::user;
use crate::support::kafka::Version;
use crate::support::worker::{App, migrated};
use crate::support::world::World;

fn pages() -> Vec<String> {
    let mut pages = vec!["README.md".to_owned(), "tests/README.md".to_owned()];
    for entry in fs::read_dir(format!("{CHECKOUT}/docs")).unwrap() {
        pages.push(format!("docs/{}", entry.unwrap().file_name().display()));
    }
    pages.retain(|page| page.ends_with(".md"));
    pages
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let anchor_of = |line: &str| {
        let title = line.strip_prefix('#')?.trim_start_matches('#').trim().to_lowercase();
        Some(title.replace(' ', "-").replace(|c: char| !c.is_alphanumeric() && c != '-', ""))
    };
    let mut broken = Vec::new();
    for page in pages() {
        for rest in read(&page).split("](").skip(1).filter(|rest| !rest.starts_with("http")) {
            let link = rest.split(')').next().unwrap();
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let mut target = Path::new(CHECKOUT).join(&page);
            if !file.is_empty() {
                target.set_file_name(file);
            }
            let text = fs::read_to_string(&target).unwrap_or_default();
            let has_heading = text.lines().filter_map(anchor_of).any(|it| it == anchor);
            if !target.exists() || !anchor.is_empty() && !has_heading {
                broken.push(format!("{page}: {link}"));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}

#[test]
fn the_two_example_dumps_import() {
    let (app, database) = migrated();
    let page = read("docs/tools.md");
    for (flag, block) in ["--users", "--companies"].into_iter().zip(page.split("```csv").skip(1)) {
        app.feed(&["import", flag, "-"], block.split("```").next().unwrap()).succeeded();
    }
    let [row] = &database.rows()[..] else { panic!("not one row") };
    assert_eq!(row.company_name.as_deref(), Some("Север"));
}

#[test]
fn every_variable_in_the_example_settings_and_the_manual_exists() {
    let help = App::new().exec(&["run", "--help"]).succeeded().stdout;
    let known: BTreeSet<_> = names_in(&help, "WALLET_SYNC_").collect();
    let text = read("systemd/settings.env") + &String::from_iter(pages().iter().map(|it| read(it)));
    let named: BTreeSet<_> = names_in(&text, "WALLET_SYNC_").collect();
    assert!(named.contains("WALLET_SYNC_DATABASE_URL"));
    assert_eq!(&named - &known, BTreeSet::new());
}

#[test]
fn the_page_of_settings_has_every_variable_with_its_default() {
    let help = App::new().exec(&["run", "--help"]).succeeded().stdout;
    let name_and_default = |entry: &str| {
        let (entry, name) = (entry.split("\n      --").next()?, entry.split(']').next()?);
        let default = entry.split_once("[default: ").and_then(|(_, rest)| rest.split(']').next());
        Some((name.to_owned(), default.map(String::from)))
    };
    let known: BTreeSet<_> = help.split("[env: ").skip(1).filter_map(name_and_default).collect();

    let name_and_default = |row: &str| {
        let (name, rest) = row.strip_prefix("| `")?.split_once("` | ")?;
        let default = rest.strip_prefix('`').and_then(|rest| rest.split('`').next());
        Some((name.to_owned(), default.map(String::from)))
    };
    let page = read("docs/settings.md");
    let mut documented: Vec<_> = page.lines().filter_map(name_and_default).collect();
    documented.sort();
    assert_eq!(documented, Vec::from_iter(known));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn the_table_of_metrics_is_what_the_worker_exports() {
    let world = World::new(Version::V3);
    let worker = world.app.spawn();
    world.deliver(&[user(1, 1)]);
    let metrics = worker.get("/metrics").1;
    let exported = metrics.lines().filter_map(|line| line.strip_prefix("# TYPE "));
    let (process, exported): (Vec<_>, Vec<_>) = exported.partition(|it| it.starts_with("process_"));
    assert_eq!(process.iter().filter(|it| **it == "process_start_time_seconds gauge").count(), 1);
    assert!(process.contains(&"process_cpu_seconds_total counter"));

    let page = read("docs/monitoring.md");
    let table = page.split("\n## ").find(|section| section.starts_with("Metrics")).unwrap();
    let name_and_type = |row: &str| {
        let cells: Vec<_> = row.strip_prefix("| `")?.split(" | ").collect();
        Some(format!("wallet_identity_sync_{} {}", cells[0].split(['`', '{']).next()?, cells[1]))
    };
    let documented: BTreeSet<_> = table.lines().filter_map(name_and_type).collect();
    assert_eq!(documented, exported.into_iter().map(String::from).collect());
}
