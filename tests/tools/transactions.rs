//! `verify` and `explain` while a producer's transaction hides the newest records.

use serde_json::json;

use crate::support::events::{Event, Source, company, guid, user};
use crate::support::kafka::Transaction;
use crate::support::wait;
use crate::tools::{corrupt, counts, history, synced, tool};

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn no_row_that_a_hidden_record_could_change_is_ok_and_drift_is_still_found() {
    let purges: Vec<Event> = (4..24).map(|version| user(1, version).named("")).collect();
    let renames: Vec<Event> = (3..23).map(|version| company(7, version, "Юг")).collect();
    for (source, hidden, expected) in [
        (Source::User, purges, json!({"users": 3, "different": 1, "in_flight": 2})),
        (Source::Company, renames, json!({"users": 3, "different": 1, "in_flight": 1, "ok": 1})),
    ] {
        let world = synced(&history());
        corrupt(&world, 2, "company_name = 'WRONG'");
        let open = Transaction::begin(world.kafka, world.topic(source), &hidden);
        let report = tool(&world, &["verify"]);
        let mut found = counts(&report);
        // How long the test has taken decides this one.
        found.as_object_mut().unwrap().remove("in_flight_overdue");
        assert_eq!(found, expected);
        let partition = &report.json()["partitions"][usize::from(source == Source::Company)];
        assert!(partition["unreadable"].as_i64() > Some(0), "{partition}");
        let cause = tool(&world, &["explain", &guid(1)]).json()["cause"].to_string();
        assert!(cause.contains("open transaction"), "{cause}");

        open.abort();
        wait::until_eq(|| tool(&world, &["verify"]).json()["ok"].take(), json!(2));
    }
}
