//! Histories in which a record's time, if it decided anything, would lose or undo a purge.

use serde_json::json;

use crate::support::events::{company, guid, user};
use crate::support::kafka::Version;
use crate::support::postgres::row;
use crate::support::world::World;
use crate::tools::{
    ABSURD, REPLICA, consume, counts, import, minutes_ago, open_notes, replay, synced, tool,
    unreadable,
};

const NAME: &str = "Иванова Анна";

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_late_retry_that_is_dated_when_it_is_sent_undoes_no_purge_and_no_move() {
    let newer = vec![user(1, 3).named("Deleted user"), user(2, 3).agency(8)];
    let retried = vec![user(1, 2).named(NAME), user(2, 2).agency(7)];
    let world = synced(&[minutes_ago(5, newer), minutes_ago(0, retried)].concat());
    let report = tool(&world, &["verify"]).succeeded();
    assert_eq!(counts(&report), json!({"users": 2, "regressed": 2}));
    for id in [1, 2] {
        let step = tool(&world, &["explain", &guid(id)]).succeeded().json()["next_step"].take();
        assert!(
            step.as_str().unwrap().starts_with("Ask identity for the user's present"),
            "{step}"
        );
    }
    tool(&world, &["resync", "--fill-blanks"]).succeeded();
    assert_eq!(world.db.rows(), [row(1, 3, "Deleted user"), row(2, 3, "User 2 v3").agency(8)]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn after_a_repair_a_purge_applies_whatever_the_clocks_say() {
    let world = synced(&minutes_ago(-180, vec![user(1, ABSURD), user(1, 3), user(2, 1)]));
    tool(&world, &["reset", &guid(1), "3"]).succeeded();
    import(&world, &[], &[user(1, 3).named(NAME), user(2, 2).named(NAME)]).succeeded();
    consume(&world, &minutes_ago(180, vec![user(1, 4).named(""), user(2, 3).named("")]));
    assert_eq!(world.db.rows(), [row(1, 4, ""), row(2, 3, "")]);
    tool(&world, &["verify", "--strict"]).succeeded();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_dump_from_a_lagging_standby_reverts_nothing() {
    let old = [user(1, 1).named(NAME), user(2, 1).agency(7)];
    let new = [user(1, 2).named("Deleted user"), user(2, 2).agency(8)];
    let world = synced(&[old.clone(), new].concat());
    let before = world.db.dump();
    let report = import(&world, &["--fill-blanks"], &old).succeeded().json();
    let left = |id| json!({"source": "user", "id": guid(id), "reason": "newer_than_dump"});
    assert_eq!(report["left"], json!([left(1), left(2)]));
    assert_eq!(world.db.dump(), before);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_late_event_and_a_redelivery_that_outlives_a_newer_one_are_no_drift() {
    let world = World::new(Version::V3);
    let worker = world.spawn_caught_up(&world.app);
    let first = [user(2, 3).named(NAME), company(7, 1, "Север")];
    world.deliver(&[&first[..], &[user(1, 3), user(2, 4).named(""), company(7, 2, "Юг")]].concat());
    world.db.execute(&format!("UPDATE {REPLICA} SET updated_at = now() - interval '1 hour'"));
    world.deliver(&[&first[..], &[user(1, 2)]].concat());
    world.kafka.delete_records(&world.users, 0, 3);
    world.kafka.delete_records(&world.companies, 0, 2);

    assert_eq!((open_notes(&world), worker.metric("unapplied_keys")), (vec![], 0.0));
    let report = tool(&world, &["verify"]).succeeded();
    assert_eq!(counts(&report), json!({"users": 2, "ahead": 2, "companies_unproven": 1}));
    assert_eq!(tool(&world, &["verify", "--strict"]).code, Some(1));
    tool(&world, &["resync", "--fill-blanks"]).succeeded();
    assert_eq!(world.db.rows(), [row(1, 3, "User 1 v3"), row(2, 4, "")]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_replay_reopens_no_note_whose_record_has_a_time_of_seven_digits() {
    let lost = unreadable(1).header("OccurredAt", "2026-03-01T02:00:00.1234567Z");
    let world = synced(&[user(1, 1), lost, user(1, 2)]);
    replay(&world);
    tool(&world, &["verify", "--strict"]).succeeded();
}
