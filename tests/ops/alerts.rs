use std::collections::BTreeSet;

use crate::ops::{command, names_in, read, stdout_of};

pub const RULES: &str = "docs/monitoring/alerts.yml";
const CASES: &str = "tests/ops/alert_cases.yml";

fn runbook_links(file: &str) -> BTreeSet<String> {
    let link = |line: &str| Some(line.trim().strip_prefix("runbook_url: ")?.to_owned());
    read(file).lines().filter_map(link).collect()
}

#[test]
#[ignore = "needs promtool: run scripts/test"]
fn the_rules_fire_and_clear_as_their_cases_say() {
    stdout_of(command("promtool").args(["check", "rules", "--lint-fatal", RULES]));
    stdout_of(command("promtool").args(["test", "rules", CASES]));
}

/// A case spells out the link only where it expects the alert to fire.
#[test]
fn every_alert_fires_in_some_case() {
    assert_eq!(runbook_links(CASES), runbook_links(RULES));
}

#[test]
fn every_alert_links_to_its_own_heading_in_the_runbook() {
    let (rules, runbook) = (read(RULES), read("docs/runbook.md"));
    let alerts: Vec<_> = rules.split("- alert: ").skip(1).collect();
    assert_eq!(alerts.len(), runbook.matches("\n### WalletSync").count());
    for alert in alerts {
        let name = names_in(alert, "WalletSync").next().unwrap();
        assert!(
            alert.contains(&format!("runbook_url: runbook.md#{}\n", name.to_lowercase())),
            "{name}"
        );
        assert!(runbook.contains(&format!("\n### {name}\n")), "{name}");
    }
}
