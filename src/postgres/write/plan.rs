//! Chooses how many of the next events one transaction takes.

use std::collections::HashSet;

use postgres::types::Type;

use super::attempt::leading_renames;
use super::{Attempt, Database, FailedAttempt, Policy, Stage};
use crate::replica::{Event, Snapshot};

/// The most agents that several renames may change in one transaction. This many hold the writers'
/// lock for up to a quarter of a second.
const MAX_RENAMED_ROWS: i64 = 4_000;

/// The next attempt at the first of these events. `may_wait_long` says that it may queue for a row
/// lock for over a second, if the policy wants that.
pub fn plan_attempt(
    database: &Database,
    policy: &Policy,
    events: &[Event],
    may_wait_long: bool,
) -> Result<Attempt, FailedAttempt> {
    let events = &events[..events.len().min(policy.limit(leading_renames(events)))];
    let size = cut(database, events)?;
    Ok(policy.adjust(Attempt::of_events(database.timeout, &events[..size]), may_wait_long))
}

/// How many of these events rename few enough agents to share a transaction. The first
/// company's run is always taken, since one rename is never divided.
fn cut(database: &Database, events: &[Event]) -> Result<usize, FailedAttempt> {
    const FIRST_TOO_MANY: &str = "
        SELECT place - 1 FROM unnest($1) WITH ORDINALITY AS company (id, place), LATERAL (
            SELECT FROM wallet.user_display_replicas WHERE company_id = company.id OFFSET 0) agents
        ORDER BY place OFFSET $2 - 1 LIMIT 1";
    // Until a user's event comes between them, further renames of a company cost nothing.
    let mut renamed = HashSet::new();
    let rewritten = |event: &Event| match &event.snapshot {
        Snapshot::Company(company) => renamed.insert(company.id).then_some(company.id.0),
        Snapshot::User(_) => {
            renamed.clear();
            None
        }
    };
    let (run, companies) = (leading_renames(events), Vec::from_iter(events.iter().map(rewritten)));
    if companies[run..].iter().all(Option::is_none) && (run == 0 || run == events.len()) {
        return Ok(events.len());
    }
    let attempt = Attempt { locks_table: true, ..Attempt::plain(database.timeout, None) };
    database.transact(attempt, &[], |session| {
        session.stage = Stage::Position;
        let parameters =
            [(&companies as _, Type::UUID_ARRAY), (&MAX_RENAMED_ROWS as _, Type::INT8)];
        Ok(match session.client.query_typed_opt(FIRST_TOO_MANY, &parameters)? {
            Some(row) => run.max(row.try_get::<_, i64>(0)? as usize),
            None => events.len(),
        })
    })
}
