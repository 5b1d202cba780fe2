//! Notes that no record will close, and the operator's word that ends them.

use serde_json::{Value, json};

use crate::support::events::{Source, guid, invalid, raw, user};
use crate::support::world::World;
use crate::tools::{
    REPLICA, consume, counts, database_now, dump, import, invalid_purge, open_notes, replay,
    synced, tool, unreadable,
};

fn noted_ids(world: &World) -> Value {
    open_notes(world).iter().map(|note| note["id"].clone()).collect()
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn the_note_of_a_misread_block_event_ends_for_good_and_no_row_is_written() {
    let blocked = raw(Source::User, 1, json!({"UserId": guid(1), "Version": 4}).to_string());
    let world = synced(&[user(1, 3), blocked, user(2, 1), unreadable(2)]);
    let rows = dump(&world, REPLICA);
    let planned = tool(&world, &["dismiss", "--dry-run", &guid(1)]).succeeded();
    assert_eq!(planned.json()["notes"][0]["version"], 4);
    assert_eq!(noted_ids(&world), json!([guid(1), guid(2)]));

    let report = tool(&world, &["dismiss", &guid(1), &guid(3)]).succeeded();
    assert_eq!(counts(&report), json!({"dismissed": 1}));
    assert_eq!(report.json()["remarks"], json!([format!("{} has no open note.", guid(3))]));
    replay(&world);
    assert_eq!((noted_ids(&world), dump(&world, REPLICA)), (json!([guid(2)]), rows));

    consume(&world, &[invalid_purge(1, 4)]);
    assert_eq!(noted_ids(&world), json!([guid(1), guid(2)]));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_loss_with_no_key_is_drift_that_no_dump_ends() {
    let world = synced(&[user(1, 1), invalid(Source::User, 0), invalid(Source::User, 0)]);
    import(&world, &[], &[user(1, 2)]).succeeded();
    let report = tool(&world, &["verify"]);
    assert_eq!((report.code, &report.json()["losses_without_key"]), (Some(1), &json!(1)));
    tool(&world, &["dismiss", "--before", &database_now(&world)]).succeeded();
    replay(&world);
    tool(&world, &["verify"]).succeeded();

    world.publish(&[user(2, 1)]);
    world.kafka.delete_records(&world.users, 0, 4);
    consume(&world, &[user(1, 3)]);
    assert_eq!(open_notes(&world)[0]["reason"], "offset_gap");
    assert_eq!(tool(&world, &["verify"]).code, Some(1));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_time_ends_only_what_is_versionless_and_was_noted_before_it() {
    let early = [unreadable(1), invalid_purge(2, 4), unreadable(3), invalid_purge(3, 4)];
    let world = synced(&[&early[..], &[unreadable(4), unreadable(0)]].concat());
    let began = database_now(&world);
    consume(&world, &[unreadable(4), unreadable(5)]);
    tool(&world, &["dismiss", "--before", &began]).succeeded();
    assert_eq!(noted_ids(&world), json!([2, 3, 4, 5].map(guid)));
    let versionless = Vec::from_iter(open_notes(&world).iter().map(|it| it["versionless"].clone()));
    assert_eq!(versionless, [false, false, true, true]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_time_that_is_in_the_future_or_has_no_zone_is_refused() {
    let world = synced(&[unreadable(1)]);
    for (args, cause) in [
        (&["--before", "2999-01-01T00:00:00Z"][..], "in the future"),
        (&["--before", "2020-01-01T00:00:00"], "with its zone"),
        (&[], "either"),
        (&["--before", "2020-01-01T00:00:00Z", &guid(1)], "either"),
    ] {
        let refused = world.app.exec(&[&["dismiss"], args].concat());
        assert!(refused.code == Some(2) && refused.stderr.contains(cause), "{refused:?}");
    }
    assert_eq!(open_notes(&world).len(), 1);
}
