//! `apply` writes in batches, and must still equal the file's order.

use fastrand::Rng;

use crate::support::events::{Event, company, user, users};
use crate::support::model::{CompanyNames, Model};
use crate::support::worker::migrated;

/// Mostly new users, in companies small enough to be left empty.
fn history(rng: &mut Rng) -> Vec<Event> {
    let mut events: Vec<Event> = Vec::new();
    for step in 1..400 {
        let (company_id, version) = (1000 + rng.u128(..60), step as i64);
        events.push(match rng.u8(..20) {
            0 | 1 => company(company_id, version, &format!("v{version}")),
            2 if !events.is_empty() => {
                user(step, 1).message(events[events.len() - 1].message_id.as_ref().unwrap())
            }
            3..=8 => user(rng.u128(1..=step), version).agency(rng.bool().then_some(company_id)),
            _ => user(step, version).agency(company_id),
        });
    }
    events
}

#[test]
fn batches_leave_the_rows_and_outcomes_of_one_record_at_a_time() {
    for seed in 0..3 {
        let (app, db) = migrated();
        let (events, mut model) =
            (history(&mut Rng::with_seed(seed)), Model::new(CompanyNames::Siblings));
        let outcomes: Vec<_> = events.iter().map(|event| model.apply(event)).collect();
        assert_eq!(
            app.set("company-names", "siblings").set("batch-size", seed + 1).apply(&events),
            outcomes,
            "seed {seed}"
        );
        assert_eq!(db.rows(), model.rows(), "seed {seed}");
    }
}

/// The first run of users makes the writer guess that the second is new too.
#[test]
fn users_that_come_again_within_a_batch_of_new_ones_are_written() {
    let (app, _db) = migrated();
    let again = Vec::from_iter((1..=100).map(|id| user(id, 2)));
    let outcomes = app.apply(&[users(0..200), vec![company(7, 1, "Север")], again].concat());
    assert_eq!(outcomes[201..], ["upserted"; 100]);
}
