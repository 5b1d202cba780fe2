//! Seeded histories, damaged in every way that `verify` has a finding for.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use crate::support::events::{Event, Id, Source, company, guid, invalid, other, tombstone, user};
use crate::support::kafka::{Kafka, Version};
use crate::support::postgres::Postgres;
use crate::support::world::World;
use crate::tools::{REPLICA, consume, dump, minutes_ago, tool};

const USERS: Id = 120;
const FIRST_COMPANY: Id = 1001;
const COMPANIES: Id = 6;
const PARTITIONS: usize = 2;

/// Each with the finding that it must get while the topics hold everything.
const EDITS: [(&str, &str); 10] = [
    ("display_name = 'Чужое Имя'", "different"),
    ("display_name = display_name || ' '", "different"),
    ("company_id = NULL", "different"),
    ("company_name = 'WRONG'", "different"),
    ("company_name = NULL", "different"),
    ("identity_user_version = identity_user_version - 1", "behind"),
    ("identity_user_version = NULL", "behind"),
    ("identity_company_version = identity_company_version - 1", "behind"),
    ("identity_user_version = 99", "ahead"),
    ("identity_company_version = 99", "ahead"),
];

/// Upserts in order, then late and repeated ones, and records that change nothing.
fn history(rng: &mut Rng, ids: impl Iterator<Item = Id>, source: Source) -> [Vec<Event>; 2] {
    let (mut upserts, mut noise) = (Vec::new(), Vec::new());
    for id in ids {
        for version in 1..=rng.i64(1..=3) {
            let event = match source {
                Source::User => user(id, version).agency(FIRST_COMPANY + rng.u128(..COMPANIES)),
                Source::Company => company(id, version, &format!("Company {id} v{version}")),
            };
            let event = if rng.bool() { event } else { event.without_message_id() };
            match rng.u8(..8) {
                0 => noise.push(event.clone()),
                1 => noise.push(tombstone(source, id)),
                2 => noise.push(other(source, id, "pin.identity.blocked")),
                3 => upserts.push(invalid(source, id)),
                _ => {}
            }
            upserts.push(event);
        }
    }
    [upserts, noise]
}

/// A replica that is right. With `expires`, Kafka has since deleted the older half of the users'
/// upserts and all the companies'.
fn sound_world(rng: &mut Rng, expires: bool) -> World<'static> {
    let mut world = World::on(Kafka::shared(Version::V3), Postgres::shared(), PARTITIONS);
    world.app = world.app.set("company-names", "remember");
    let [companies, company_noise] =
        history(rng, FIRST_COMPANY..FIRST_COMPANY + COMPANIES, Source::Company);
    let [old, old_noise] = history(rng, 1..=USERS / 2, Source::User);
    let [new, new_noise] = history(rng, USERS / 2 + 1..=USERS, Source::User);

    world.publish(&minutes_ago(60, [companies, old].concat()));
    let ends = Source::BOTH.map(|source| world.kafka.end_offsets(world.topic(source)));
    // A redelivery keeps its event's time.
    let rest = [
        minutes_ago(60, [company_noise, old_noise].concat()),
        minutes_ago(30, [new, new_noise].concat()),
    ];
    consume(&world, &rest.concat());
    for (source, ends) in Source::BOTH.into_iter().zip(ends).filter(|_| expires) {
        for (partition, end) in ends.into_iter().enumerate() {
            world.kafka.delete_records(world.topic(source), partition, end);
        }
    }
    world
}

/// Returns each damaged user with its finding.
fn damage(world: &World, rng: &mut Rng) -> BTreeMap<Id, &'static str> {
    let mut users = Vec::from_iter(1..=USERS);
    rng.shuffle(&mut users);
    let (mut damaged, mut statements, mut events) = (BTreeMap::new(), Vec::new(), Vec::new());
    for _ in 0..4 {
        let mut victim = |finding| {
            let id = users.pop().unwrap();
            damaged.insert(id, finding);
            id
        };
        for (edit, finding) in EDITS {
            let id = guid(victim(finding));
            statements.push(format!("UPDATE {REPLICA} SET {edit} WHERE user_id = '{id}'"));
        }
        let id = guid(victim("missing"));
        statements.push(format!("DELETE FROM {REPLICA} WHERE user_id = '{id}'"));
        events.push(invalid(Source::User, victim("dead_lettered")));
        events.push(user(victim("regressed"), 1).named(""));
    }
    consume(world, &events);
    let stranger = guid(USERS + 1);
    statements.push(format!(
        "INSERT INTO {REPLICA} VALUES ('{stranger}', 'Никто', NULL, NULL, 1, NULL, now(), now())"
    ));
    damaged.insert(USERS + 1, "ahead");
    world.db.execute(&statements.join(";"));
    damaged
}

fn drift(world: &World) -> (BTreeMap<String, String>, u64) {
    let report = tool(world, &["verify", "--limit", "1000"]).json();
    assert_eq!(report["companies_drifted"], 0, "{report}");
    let line = |it: &serde_json::Value| {
        (it["user_id"].as_str().unwrap().to_owned(), it["kind"].as_str().unwrap().to_owned())
    };
    (report["drift"].as_array().unwrap().iter().map(line).collect(), report["ok"].as_u64().unwrap())
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn with_every_record_each_damaged_row_gets_its_finding_and_no_other_row_gets_one() {
    for seed in 0..2 {
        let mut rng = Rng::with_seed(seed);
        let world = sound_world(&mut rng, false);
        assert_eq!(drift(&world), (BTreeMap::new(), USERS as u64), "seed {seed}");

        let damaged = damage(&world, &mut rng);
        let expected = damaged.iter().map(|(id, kind)| (guid(*id), kind.to_string())).collect();
        let sound = USERS as u64 + 1 - damaged.len() as u64;
        assert_eq!(drift(&world), (expected, sound), "seed {seed}");
    }
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn with_expired_records_no_damaged_row_is_ok_and_no_sound_row_is_drift() {
    for seed in 2..4 {
        let mut rng = Rng::with_seed(seed);
        let world = sound_world(&mut rng, true);
        assert_eq!(drift(&world).0, BTreeMap::new(), "seed {seed}");

        let (before, damaged) = (dump(&world, REPLICA), damage(&world, &mut rng));
        assert_ne!(dump(&world, REPLICA), before);
        let (found, ok) = drift(&world);
        let damaged_ids: BTreeSet<_> = damaged.keys().map(|id| guid(*id)).collect();
        assert!(found.keys().all(|id| damaged_ids.contains(id)), "seed {seed}: {found:?}");

        // Only counts tell who is `ok`, so remove the damaged rows: the count must not fall.
        let ids = Vec::from_iter(damaged_ids).join(",");
        world.db.execute(&format!("DELETE FROM {REPLICA} WHERE user_id = ANY ('{{{ids}}}')"));
        assert!(ok > 0);
        assert_eq!(drift(&world).1, ok, "seed {seed}");

        for (id, kind) in damaged.range(USERS / 2 + 1..=USERS).filter(|(_, it)| **it != "ahead") {
            assert_eq!(found.get(&guid(*id)).map(String::as_str), Some(*kind), "seed {seed}: {id}");
        }
    }
}
