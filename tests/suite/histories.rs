//! Any history, cut into any batches, gives the rows and outcomes of the one-at-a-time model.

use std::collections::BTreeSet;
use std::ops::Range;

use fastrand::Rng;

use crate::support::events::{Event, Id, Source, company, guid, invalid, other, tombstone, user};
use crate::support::model::{CompanyNames, Model};
use crate::support::postgres::Database;
use crate::support::worker::migrated;

#[test]
fn any_history_in_any_batches_matches_the_model_with_siblings() {
    check(CompanyNames::Siblings, 0..12);
}

#[test]
fn any_history_in_any_batches_matches_the_model_with_remember() {
    check(CompanyNames::Remember, 100..112);
}

#[test]
fn so_does_one_with_damaged_rows_forgotten_names_and_changes_of_mode() {
    check_with_damage(200..212);
}

fn check_with_damage(seeds: Range<u64>) {
    check_with(CompanyNames::Siblings, seeds, |rng, model, db| {
        model.mode = rng.choice([CompanyNames::Siblings, CompanyNames::Remember]).unwrap();
        for _ in 0..2 {
            let (agent, version) = (rng.u128(1..=8), rng.choice([1, 20, 99]).unwrap());
            model.damage(agent, version, &format!("Мусор {agent}"));
            db.execute(&format!(
                "UPDATE wallet.user_display_replicas
                 SET company_name = 'Мусор {agent}', identity_company_version = {version}
                 WHERE user_id = '{}' AND company_id IS NOT NULL",
                guid(agent)
            ));
        }
        let forgotten = rng.u128(101..=106);
        model.forget(forgotten);
        let id = guid(forgotten);
        db.execute(&format!(
            "DELETE FROM wallet.identity_sync_companies WHERE company_id = '{id}'"
        ));
    });
}

/// After a long run of new keys the writer stops looking for old ones.
#[test]
fn an_old_key_after_a_long_run_of_new_ones_is_still_noticed() {
    let (app, db) = migrated();
    let surprises = [
        user(1, 1).agency(7),
        user(2, 1).without_message_id(),
        user(3, 2).agency(8),
        Event { message_id: user(4, 1).message_id, ..user(9000, 1) },
    ];
    let mut history = vec![company(7, 1, "Север")];
    for (run, surprise) in (0..).zip(surprises) {
        history.extend((1..=600).map(|id| user(run * 600 + id, 1).agency(7)));
        history.push(surprise);
    }
    history.extend((5000..5200).map(|id| user(id, 1)));

    let mut model = Model::new(CompanyNames::Remember);
    let expected: Vec<_> = history.iter().map(|event| model.apply(event)).collect();
    let app = app.set("batch-size", 100);
    assert_eq!(app.apply(&history), expected);
    assert_eq!(db.rows(), model.rows());
}

#[test]
fn a_joining_agent_takes_the_remembered_name_whatever_the_other_rows_have() {
    let (app, db) = migrated();
    app.apply(&[company(7, 2, "Север"), user(1, 1).agency(7)]);
    for (joiner, version) in [(2, 1), (3, 2), (4, 3)] {
        db.execute(&format!(
            "UPDATE wallet.user_display_replicas
             SET company_name = 'Вручную', identity_company_version = {version}"
        ));
        app.apply(&[user(joiner, 1).agency(7)]);
        assert_eq!(db.row(joiner).unwrap().company_name.unwrap(), "Север");
    }
}

mod slow {
    use super::*;

    #[test]
    #[ignore = "slow: run scripts/test --all"]
    fn two_hundred_and_fifty_more_histories_match_the_model() {
        check(CompanyNames::Siblings, 1000..1100);
        check(CompanyNames::Remember, 1500..1600);
        check_with_damage(2000..2050);
    }
}

fn check(mode: CompanyNames, seeds: Range<u64>) {
    check_with(mode, seeds, |_, _, _| {});
}

/// `meddle` comes between the runs of `apply`.
fn check_with(mode: CompanyNames, seeds: Range<u64>, meddle: fn(&mut Rng, &mut Model, &Database)) {
    let (app, db) = migrated();
    let mut outcomes_met = BTreeSet::new();
    for seed in seeds {
        db.execute(
            "TRUNCATE wallet.user_display_replicas, wallet.identity_sync_inbox,
                      wallet.identity_sync_companies",
        );
        let mut rng = Rng::with_seed(seed);
        let history = history(&mut rng);
        let mut model = Model::new(mode);
        // Each piece is one run of `apply`, with a batch size of its own.
        for piece in history.chunk_by(|_, _| rng.usize(..50) != 0).collect::<Vec<_>>() {
            meddle(&mut rng, &mut model, &db);
            let batch_size = rng.choice([1, 2, 3, 7, 20, 1000]).unwrap();
            let app = app.set("company-names", model.mode.setting()).set("batch-size", batch_size);
            let expected: Vec<_> = piece.iter().map(|event| model.apply(event)).collect();
            let context = format!("seed {seed}, batches of {batch_size}");
            assert_eq!(app.apply(piece), expected, "{context}: {piece:?}");
            assert_eq!(db.rows(), model.rows(), "{context}");
            outcomes_met.extend(expected);
        }
    }
    assert_eq!(outcomes_met.len(), 6, "the histories are too tame: {outcomes_met:?}");
}

/// So few users and agencies that they keep meeting: agents move there and back, and agencies
/// lose their last agent.
fn history(rng: &mut Rng) -> Vec<Event> {
    let users = 1..=rng.u128(1..=8);
    let agencies = 101..=rng.u128(101..=104);
    let mut events: Vec<Event> = Vec::new();
    let mut source = Source::User;
    for step in 0..150 {
        // Long runs from one topic, so that a batch holds many events.
        if rng.usize(..5) == 0 {
            source = rng.choice(Source::BOTH).unwrap();
        }
        let agency: Id = rng.u128(agencies.clone());
        let id = if source == Source::User { rng.u128(users.clone()) } else { agency };
        // Rising on the whole, but often equal to an earlier version or below it.
        let version = 1 + step / 3 + rng.i64(0..8);
        // Each name is new, so that a wrong winner among equal versions shows.
        let upsert = match source {
            Source::User => {
                let agency = (rng.usize(..6) != 0).then_some(agency);
                user(id, version).named(&format!("Имя {step}")).agency(agency)
            }
            Source::Company => company(id, version, &format!("Агентство {step}")),
        };
        let earlier = rng.choice(&events).cloned();
        let earlier_id = earlier.as_ref().and_then(|event| event.message_id.clone());
        events.push(match rng.usize(..20) {
            0 => invalid(source, id),
            1 => other(source, id, "pin.identity.blocked"),
            2 => tombstone(source, id),
            3 => earlier.unwrap_or(upsert),
            4 => events.last().cloned().unwrap_or(upsert),
            5 => Event { message_id: earlier_id, ..upsert },
            6 => upsert.without_message_id(),
            _ => upsert,
        });
    }
    events
}
