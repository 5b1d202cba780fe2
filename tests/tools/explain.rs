use serde_json::{Value, json};

use crate::support::events::{Id, Source, company, guid, other, raw, tombstone, user};
use crate::support::world::World;
use crate::tools::{consume, corrupt, delete, history, invalid_purge, minutes_ago, synced, tool};

fn explain(world: &World, id: Id) -> Value {
    tool(world, &["explain", &guid(id)]).json()
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_users_story_has_every_record_in_order_with_its_companys() {
    let moved = user(1, 2).named("Иванова Анна").agency(7);
    let events = [
        (50, user(1, 1).named("Иванова Анна")),
        (40, moved.clone()),
        (40, moved),
        (45, user(1, 1).named("Ли Анна")),
        (35, company(7, 1, "Север")),
        (34, company(8, 1, "Юг")),
        (30, other(Source::User, 1, "pin.identity.user-blocked")),
        (20, tombstone(Source::User, 1)),
        (10, invalid_purge(1, 3)),
    ];
    let world = synced(&events.map(|(age, event)| minutes_ago(age, vec![event])).concat());
    let finished = tool(&world, &["explain", &guid(1)]);
    let story = finished.json();
    let line = |it: &Value| json!([it["source"], it["name"], it["outcome"], it["reason"]]);
    let expected = json!([
        ["user", "И.А.", "upserted", null],
        ["user", "И.А.", "upserted", null],
        ["user", "И.А.", "duplicate", null],
        ["user", "Л.А.", "stale", null],
        ["user", null, "ignored", "pin.identity.user-blocked"],
        ["user", null, "tombstone", null],
        ["user", null, "invalid", "CompanyId is not a GUID"],
        ["company", "Север", "remembered", null],
    ]);
    assert_eq!(Value::from_iter(story["records"].as_array().unwrap().iter().map(line)), expected);
    assert_eq!(story["row"]["display_name"], "И.А.");
    assert_eq!(story["remembered"], json!({"name": "Север", "version": 1}));
    assert_eq!((finished.code, &story["finding"]), (Some(1), &json!("dead_lettered")));
    assert!(story["cause"].as_str().unwrap().contains("offset 6"), "{story}");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn of_a_long_story_only_the_latest_records_are_listed() {
    let world = synced(&Vec::from_iter((1..=5_000).map(|version| user(1, version))));
    let story = explain(&world, 1);
    let records = story["records"].as_array().unwrap();
    assert_eq!((records.len(), &records[19]["version"]), (20, &json!(5_000)));
    assert_eq!((&story["earlier_records"], &story["finding"]), (&json!(4_980), &json!("ok")));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_next_step_that_is_a_command_mends_its_finding() {
    let mut world = synced(&history());
    world.app = world.app.set("company-names", "siblings");
    let mends = |id, finding: &str| {
        let story = explain(&world, id);
        assert_eq!(story["finding"], finding, "{story}");
        let step: Vec<_> = story["next_step"].as_str().unwrap().split(' ').collect();
        world.app.exec(&step[1..]).succeeded();
        let story = explain(&world, id);
        assert_eq!((&story["finding"], &story["next_step"]), (&json!("ok"), &json!(null)));
    };
    corrupt(&world, 1, "display_name = 'Чужое Имя'");
    mends(1, "different");
    corrupt(&world, 1, "identity_company_version = 1");
    assert_eq!(explain(&world, 7)["agents"], json!({"behind": 1, "ok": 1}));
    mends(7, "behind");
    delete(&world, 2);
    mends(2, "missing");
    consume(&world, &[company(8, 1, "Запад")]);
    consume(&world, &[user(4, 1).agency(8)]);
    mends(4, "name_withheld");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn an_unknown_id_is_told_from_one_whose_records_were_ignored_or_invalid() {
    let mut events = history();
    events.extend([other(Source::User, 5, "UserRegistered"), raw(Source::Company, 7, "{")]);
    let world = synced(&events);
    let verdict = |id| {
        let story = explain(&world, id);
        json!([story["kind"], story["finding"], story["records"].as_array().unwrap().len()])
    };
    assert_eq!(verdict(5), json!(["user", "ignored", 1]));
    assert_eq!(verdict(6), json!([null, "unknown", 0]));
    assert_eq!(verdict(7), json!(["company", "dead_lettered", 3]));
    for id in [2, 7] {
        let cause = explain(&world, id)["cause"].to_string();
        assert!(cause.contains("company's record at offset 2"), "{cause}");
    }
    assert_eq!(world.app.exec(&["explain", "Иванова"]).code, Some(2));
}
