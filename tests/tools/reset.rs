//! Versions that are above identity's, and the one way down.

use serde_json::json;

use crate::support::events::{Event, company, guid, user};
use crate::support::kafka::Version;
use crate::support::postgres::row;
use crate::support::wait;
use crate::support::world::World;
use crate::tools::{
    ABSURD, REPLICA, consume, corrupt, counts, delete, import, invalid_purge, open_notes, replay,
    synced, tool,
};

const NAME: &str = "Иванова Анна";

/// User 1 and company 7 are each frozen by an absurd version. User 2 is an agent of that company.
fn frozen_history() -> Vec<Event> {
    let first = vec![company(7, 1, "Север"), user(1, 1), user(2, 1).agency(7)];
    let absurd = vec![company(7, ABSURD, "Старое"), user(1, ABSURD).named(NAME)];
    [first, absurd, present()].concat()
}

/// What identity has now.
fn present() -> Vec<Event> {
    vec![company(7, 3, "Новое"), user(1, 3).named("")]
}

fn reset_both(world: &World) {
    for id in [1, 7] {
        tool(world, &["reset", &guid(id), "3"]).succeeded();
    }
}

#[track_caller]
fn assert_rows_are_identitys(world: &World) {
    let agent = row(2, 1, "User 2 v1").agency(7).agency_name(3, "Новое");
    assert_eq!(world.db.rows(), [row(1, 3, ""), agent]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn it_lowers_the_versions_writes_no_name_and_is_drift_until_identity_publishes_again() {
    let world = synced(&frozen_history());
    let doubts = json!({"users": 2, "ok": 1, "regressed": 1, "companies_unproven": 1});
    assert_eq!(counts(&tool(&world, &["verify"]).succeeded()), doubts);

    let report = tool(&world, &["reset", &guid(7), "3"]).succeeded();
    assert_eq!(
        counts(&report),
        json!({"from_version": ABSURD, "to_version": 2, "rows_lowered": 1})
    );
    tool(&world, &["reset", &guid(1), "3"]).succeeded();
    tool(&world, &["resync", "--fill-blanks"]).succeeded();
    let agent = row(2, 1, "User 2 v1").agency(7).agency_name(2, "Старое");
    assert_eq!(world.db.rows(), [row(1, 2, NAME), agent]);
    let drift = json!({"users": 2, "ok": 1, "dead_lettered": 1, "companies_drifted": 1});
    assert_eq!(counts(&tool(&world, &["verify"])), drift);
    let story = tool(&world, &["explain", &guid(1)]).json();
    let records = story["records"].as_array().unwrap();
    assert_eq!(Vec::from_iter(records.iter().map(|it| &it["outcome"])), ["void"; 3]);

    consume(&world, &present());
    assert_rows_are_identitys(&world);
    tool(&world, &["verify", "--strict"]).succeeded();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn it_lasts_through_a_replay_and_a_resync_whether_a_dump_or_an_event_follows_it() {
    let world = synced(&[frozen_history(), vec![invalid_purge(1, ABSURD + 1)]].concat());
    reset_both(&world);
    import(&world, &[], &present()[..1]).succeeded();
    consume(&world, &present()[1..]);
    delete(&world, 1);
    replay(&world);
    tool(&world, &["resync", "--fill-blanks"]).succeeded();
    assert_rows_are_identitys(&world);
    tool(&world, &["verify"]).succeeded();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn records_that_the_worker_has_yet_to_reach_are_void_too() {
    let world = synced(&frozen_history());
    world.publish(&[user(1, ABSURD + 1), company(7, ABSURD + 1, "Старое")]);
    reset_both(&world);
    consume(&world, &present());
    assert_rows_are_identitys(&world);
    tool(&world, &["verify", "--strict"]).succeeded();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn it_lasts_in_a_topic_that_replaces_this_one_where_a_higher_record_is_noted() {
    let world = synced(&frozen_history());
    reset_both(&world);
    consume(&world, &present());
    world.kafka.delete_topic(&world.users);
    world.kafka.create_topic(&world.users, 1);
    world.publish(&[user(2, 1).agency(7), user(1, 1), user(1, ABSURD).named(NAME)]);

    let worker = world.app.spawn();
    wait::until_eq(|| open_notes(&world).len(), 1);
    assert_eq!(open_notes(&world)[0]["reason"], "void");
    tool(&world, &["resync", "--fill-blanks"]).succeeded();
    assert_rows_are_identitys(&world);

    tool(&world, &["dismiss", &guid(1)]).succeeded();
    world.publish(&[user(1, 4)]);
    wait::until_eq(|| world.db.row(1), Some(row(1, 4, "User 1 v4")));
    worker.await_metric("unapplied_keys", 0);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn an_agents_row_that_is_ahead_is_not_spread_and_is_freed_by_its_companys_id() {
    let world = synced(&[company(7, 1, "Север"), user(1, 1).agency(7), user(2, 1).agency(7)]);
    let sound = world.db.rows();
    corrupt(&world, 1, "company_name = 'WRONG', identity_company_version = 99");
    tool(&world, &["resync"]).succeeded();
    assert_eq!(world.db.row(2).as_ref(), sound.last());

    tool(&world, &["reset", &guid(7), "1"]).succeeded();
    consume(&world, &[company(7, 1, "Север")]);
    assert_eq!(world.db.rows(), sound);
    tool(&world, &["verify", "--strict"]).succeeded();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn what_it_refuses_it_leaves_untouched() {
    let world = World::new(Version::V3);
    let _worker = world.spawn_caught_up(&world.app);
    world.deliver(&[user(1, 3)]);
    wait::until_eq(
        || world.db.value::<i64>("SELECT count(*) FROM wallet.identity_sync_instances"),
        1,
    );
    world.db.execute(&format!(
        "CREATE FUNCTION wallet.pass_over() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
         CREATE TRIGGER pass_over BEFORE UPDATE ON {REPLICA}
         FOR EACH ROW EXECUTE FUNCTION wallet.pass_over()"
    ));
    let elsewhere = world.app.set("users-topic", &world.dlq).set("dlq-topic", "other");
    for (app, id, version, cause) in [
        (&world.app, 1, "4", "the stored version is 3"),
        (&world.app, 2, "1", "nothing is stored"),
        (&world.app, 1, "2", "trigger"),
        (&elsewhere, 1, "2", "WALLET_SYNC_USERS_TOPIC"),
    ] {
        let refused = app.exec(&["reset", &guid(id), version]);
        assert_eq!(refused.code, Some(1));
        refused.assert_one_error_line(&[cause]);
    }
    assert_eq!(world.app.exec(&["reset", &guid(1), "0"]).code, Some(2));
    assert_eq!((world.db.rows(), open_notes(&world)), (vec![row(1, 3, "User 1 v3")], vec![]));
}
