//! Seeded histories, damaged in every way that `verify` has a finding for.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::support::events::{
    Body, Event, Id, Source, company, guid, invalid, other, tombstone, user,
};
use crate::support::kafka::{Kafka, Version};
use crate::support::postgres::Postgres;
use crate::support::world::World;
use crate::tools::{ABSURD, REPLICA, consume, tool, unreadable};

const USERS: Id = 120;
const FIRST_COMPANY: Id = 1001;
const COMPANIES: Id = 6;
const PARTITIONS: usize = 2;

/// Findings by user id.
type Findings = BTreeMap<String, String>;

/// Each with the finding that it must get while the topics hold everything.
const EDITS: [(&str, &str); 11] = [
    ("display_name = 'Чужое Имя'", "different"),
    ("display_name = display_name || ' '", "different"),
    ("company_id = NULL", "different"),
    ("company_id = gen_random_uuid()", "different"),
    ("company_name = 'WRONG'", "different"),
    ("company_name = NULL", "different"),
    ("identity_user_version = identity_user_version - 1", "behind"),
    ("identity_user_version = NULL", "behind"),
    ("identity_company_version = identity_company_version - 1", "behind"),
    ("identity_user_version = 99", "ahead"),
    ("identity_company_version = identity_company_version + 99", "ahead"),
];

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn with_every_record_each_damaged_row_gets_its_finding_and_no_other_row_gets_one() {
    (0..2).for_each(check_with_every_record);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn with_expired_records_no_damaged_row_is_ok_and_no_sound_row_is_drift() {
    (2..4).for_each(check_with_expired_records);
}

mod slow {
    #[test]
    #[ignore = "many seeds: run scripts/test --all"]
    fn both_hold_for_more_seeds() {
        for seed in 4..14 {
            super::check_with_every_record(seed);
            super::check_with_expired_records(seed);
        }
    }
}

fn check_with_every_record(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let world = sound_world(&mut rng, mode(seed), false);
    let report = verify(&world);
    assert_eq!(report["ok"], USERS as u64, "seed {seed}: {report}");

    let mut damaged = damage(&world, &mut rng, mode(seed));
    world.db.execute(&format!(
        "UPDATE wallet.identity_sync_companies SET name = 'Damaged' WHERE company_id = '{}'",
        guid(FIRST_COMPANY + 1)
    ));
    let report = verify(&world);
    assert_eq!(report["ok"], USERS as usize + 1 - damaged.len(), "seed {seed}");
    assert_eq!(report["companies_drifted"], 1, "seed {seed}");
    assert_eq!(report["companies_unproven"], 1, "seed {seed}");
    damaged.retain(|_, finding| finding != "name_withheld" && finding != "not_covered");
    assert_eq!(findings(&report), damaged, "seed {seed}");
}

fn check_with_expired_records(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let world = sound_world(&mut rng, mode(seed), true);
    let report = verify(&world);
    assert_eq!(report["drift"], json!([]), "seed {seed}");
    assert_eq!(report["companies_drifted"], 0, "seed {seed}");

    let damaged = damage(&world, &mut rng, mode(seed));
    let report = verify(&world);
    let found = findings(&report);
    assert!(found.keys().all(|id| damaged.contains_key(id)), "seed {seed}: {found:?}");
    // A company's remembered name outlasts its records, and the newer users' records are there.
    let misnamed: Vec<String> = world
        .db
        .column(&format!("SELECT user_id::text FROM {REPLICA} WHERE company_name = 'WRONG'"));
    for (id, finding) in &damaged {
        let is_covered = *id > guid(USERS / 2) || misnamed.contains(id);
        if is_covered && finding != "not_covered" && finding != "name_withheld" {
            assert_eq!(found.get(id), Some(finding), "seed {seed}: {id}");
        }
    }

    // Only a count tells who is `ok`, so remove the damaged rows: it must not fall.
    let ids = Vec::from_iter(damaged.into_keys()).join(",");
    world.db.execute(&format!("DELETE FROM {REPLICA} WHERE user_id = ANY ('{{{ids}}}')"));
    assert_ne!(report["ok"], 0);
    assert_eq!(verify(&world)["ok"], report["ok"], "seed {seed}");
}

fn mode(seed: u64) -> &'static str {
    ["siblings", "remember"][seed as usize % 2]
}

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
fn sound_world(rng: &mut Rng, mode: &str, expires: bool) -> World<'static> {
    let mut world = World::on(Kafka::shared(Version::V3), Postgres::shared(), PARTITIONS);
    world.app = world.app.set("company-names", mode);
    let [companies, company_noise] =
        history(rng, FIRST_COMPANY..FIRST_COMPANY + COMPANIES, Source::Company);
    let [old, old_noise] = history(rng, 1..=USERS / 2, Source::User);
    let [new, new_noise] = history(rng, USERS / 2 + 1..=USERS, Source::User);

    world.publish(&[companies, old].concat());
    let ends = Source::BOTH.map(|source| world.kafka.end_offsets(world.topic(source)));
    // A redelivery that outlives its key's newer records makes a sound row `ahead`.
    let mut old_noise = [company_noise, old_noise].concat();
    old_noise.retain(|it| !expires || matches!(it.body, Body::Tombstone | Body::Other(_)));
    consume(&world, &[old_noise, new, new_noise].concat());
    if mode == "siblings" {
        // This fills in the names that were withheld.
        tool(&world, &["resync"]).succeeded();
    }
    for (source, ends) in Source::BOTH.into_iter().zip(ends).filter(|_| expires) {
        for (partition, end) in ends.into_iter().enumerate() {
            world.kafka.delete_records(world.topic(source), partition, end);
        }
    }
    world
}

/// Returns each damaged user's finding. The first company regresses, which is no finding of its
/// agents.
fn damage(world: &World, rng: &mut Rng, mode: &str) -> Findings {
    let mut users = Vec::from_iter(1..=USERS);
    rng.shuffle(&mut users);
    let mut damaged = Findings::new();
    let mut victim = |finding: &str| {
        let id = users.pop().unwrap();
        damaged.insert(guid(id), finding.to_owned());
        id
    };
    let nameless = (
        "company_name = NULL, identity_company_version = NULL",
        if mode == "siblings" { "name_withheld" } else { "behind" },
    );
    let mut statements = Vec::new();
    let mut absurd = vec![company(FIRST_COMPANY, ABSURD, "Старое")];
    let mut latest = vec![company(FIRST_COMPANY, 4, "Новое")];
    for _ in 0..4 {
        for (edit, finding) in EDITS.into_iter().chain([nameless]) {
            let id = guid(victim(finding));
            statements.push(format!("UPDATE {REPLICA} SET {edit} WHERE user_id = '{id}'"));
        }
        let id = guid(victim("missing"));
        statements.push(format!("DELETE FROM {REPLICA} WHERE user_id = '{id}'"));
        latest.push(unreadable(victim("dead_lettered")));
        // As after a restore of identity, and as after an absurd version.
        latest.push(user(victim("regressed"), 1).named(""));
        let frozen = victim("regressed");
        absurd.push(user(frozen, ABSURD));
        latest.push(user(frozen, 4).named(""));
    }
    consume(world, &[absurd, latest].concat());

    let stranger = guid(USERS + 1);
    statements.push(format!(
        "INSERT INTO {REPLICA} VALUES ('{stranger}', 'Никто', NULL, NULL, 1, NULL, now(), now())"
    ));
    damaged.insert(stranger, "not_covered".to_owned());
    world.db.execute(&statements.join(";"));
    damaged
}

fn verify(world: &World) -> Value {
    tool(world, &["verify", "--limit", "1000"]).json()
}

/// The users that the report lists, as drift or as doubtful.
fn findings(report: &Value) -> Findings {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let lines = ["drift", "doubtful"].into_iter().flat_map(|list| report[list].as_array().unwrap());
    lines.map(|line| (text(&line["user_id"]), text(&line["kind"]))).collect()
}
