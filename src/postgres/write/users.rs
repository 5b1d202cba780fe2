//! Reads what a run of user snapshots needs, and writes what the rules decide.

use std::collections::{HashMap, HashSet};

use postgres::types::Type;

use super::insert_fast_path::NewKeyCount;
use super::{Applied, Error, LARGE_BATCH, Session, column, copy, names};
use crate::replica::users::{self, Replaces};
use crate::replica::{
    Company, CompanyId, DisplayName, Effect, Outcome, Row, Rules, UserId, UserSnapshot, Version,
};

/// The columns that [`row_from`] reads, in its order. A prepared statement must go on returning the
/// same types after a column is widened, so every statement casts a name to `text`.
pub const COLUMNS: &str = "user_id, display_name::text, identity_user_version, \
                           company_id, company_name::text, identity_company_version";

/// The table and the columns of a new row.
const INSERT_TARGET: &str = "\
    wallet.user_display_replicas (user_id, display_name, identity_user_version,
        company_id, company_name, identity_company_version, created_at, updated_at)";

/// Changes as a table, from the parameters that [`execute`] gives.
const CHANGES: &str = "
    unnest($1, $2, $3, $4, $5, $6, $7)
    AS new (user_id, display_name, guard, company_id, company_name, company_guard, old_guard)";

struct RowChange<'a> {
    user: UserId,
    row: &'a Row,
    old_guard: Option<Version>,
}

#[derive(Default)]
struct StoredUsers {
    rows: HashMap<UserId, Row>,
    /// The users whose row was last written over a minute ago.
    old: HashSet<UserId>,
}

pub fn apply(
    session: &mut Session,
    snapshots: &[&UserSnapshot],
    rules: Rules,
    new_keys: Option<&NewKeyCount>,
    applied: &mut Applied,
) -> Result<(), Error> {
    let mut found = StoredUsers::default();
    if !new_keys.is_some_and(|it| it.expects_new(snapshots.len())) {
        found = read(session, snapshots)?;
        new_keys.inspect(|it| it.record(snapshots.len(), found.rows.len()));
    }
    let lookup = users::lookup(snapshots, &found.rows);
    let known = names::read(session, &lookup, rules)?;
    let plan = users::plan(snapshots, &found.rows, &lookup.movers, &known, rules);

    let (mut new, mut changed) = (Vec::new(), Vec::new());
    for (&user, write) in &plan.writes {
        let row = &write.row;
        match write.replaces {
            Replaces::Nothing => new.push(RowChange { user, row, old_guard: None }),
            Replaces::RowAt(old_guard) => changed.push(RowChange { user, row, old_guard }),
        }
    }
    // The rows are written in key order, so that two writers cannot deadlock.
    new.sort_unstable_by_key(|change| change.user);
    changed.sort_unstable_by_key(|change| change.user);
    insert(session, &new)?;
    update(session, &changed)?;
    for (index, (snapshot, &outcome)) in std::iter::zip(snapshots, &plan.outcomes).enumerate() {
        let contradicts_old_row = outcome == Outcome::Stale
            && found.old.contains(&snapshot.id)
            && !plan.writes.contains_key(&snapshot.id)
            && found.rows.get(&snapshot.id).is_some_and(|row| !snapshot.agrees_with(row));
        let erases_name = plan.erasures.contains(&index);
        applied.effects.push(Effect { outcome, erases_name, contradicts_old_row });
    }
    applied.names_withheld += plan.names_withheld;
    Ok(())
}

fn read(session: &mut Session, snapshots: &[&UserSnapshot]) -> Result<StoredUsers, Error> {
    let query = format!(
        "SELECT {COLUMNS}, (updated_at < now() - interval '1 minute') IS TRUE
         FROM wallet.user_display_replicas WHERE user_id = ANY ($1)"
    );
    let ids: Vec<_> = snapshots.iter().map(|snapshot| snapshot.id.0).collect();
    let rows = session.query_cached(&query, &[(&ids, Type::UUID_ARRAY)])?;
    let mut found = StoredUsers { rows: HashMap::with_capacity(rows.len()), old: HashSet::new() };
    for row in rows {
        let (user, stored) = row_from(&row)?;
        found.rows.insert(user, stored);
        found.old.extend(row.try_get::<_, bool>(6)?.then_some(user));
    }
    Ok(found)
}

pub fn row_from(found: &postgres::Row) -> Result<(UserId, Row), Error> {
    let row = Row {
        display_name: DisplayName::new(found.try_get::<_, Option<&str>>(1)?.unwrap_or_default()),
        guard: found.try_get::<_, Option<i64>>(2)?.map(Version),
        company: Company {
            id: found.try_get::<_, Option<_>>(3)?.map(CompanyId),
            name: found.try_get::<_, Option<&str>>(4)?.map(Into::into),
            guard: found.try_get::<_, Option<i64>>(5)?.map(Version),
        },
    };
    Ok((UserId(found.try_get(0)?), row))
}

/// Inserts the new rows. An absent row cannot be locked. If another writer inserts it first, the
/// key conflicts.
fn insert(session: &mut Session, new: &[RowChange<'_>]) -> Result<(), Error> {
    // The wallet's own table may have no defaults for its timestamps.
    const BEFORE_COPY: &str = "
        SELECT timestamptz_send(statement_timestamp()), row_security_active('wallet.user_display_replicas')";
    if session.is_direct && new.len() >= LARGE_BATCH {
        let row = session.client.query_typed_one(BEFORE_COPY, &[])?;
        // Row-level security forbids COPY.
        if !row.try_get::<_, bool>(1)? {
            return copy(session, new, row.try_get(0)?);
        }
    }
    let statement = format!(
        "INSERT INTO {INSERT_TARGET}
         SELECT user_id, display_name, guard, company_id, company_name, company_guard,
                statement_timestamp(), statement_timestamp()
         FROM {CHANGES}"
    );
    execute(session, &statement, new)
}

fn copy(session: &mut Session, new: &[RowChange<'_>], now: &[u8]) -> Result<(), Error> {
    let written = copy::copy(session, INSERT_TARGET, new, |change, encoder| {
        let RowChange { user, row: Row { display_name, guard, company }, .. } = change;
        let [guard, company_guard] =
            [guard, &company.guard].map(|it| it.map(|it| it.0.to_be_bytes()));
        encoder.row(&[
            Some(user.0.as_bytes()),
            Some(display_name.reveal().as_bytes()),
            guard.as_ref().map(|bytes| &bytes[..]),
            company.id.as_ref().map(|company| company.0.as_ref()),
            company.name.as_deref().map(str::as_bytes),
            company_guard.as_ref().map(|bytes| &bytes[..]),
            Some(now),
            Some(now),
        ]);
    })?;
    all_written(written, new)
}

/// Updates the changed rows. Each row is written only if its guard is still the one that the plan
/// was made from.
fn update(session: &mut Session, changed: &[RowChange<'_>]) -> Result<(), Error> {
    // With a plain `=`, a plan made for a small table would read all of it for a hash join.
    let statement = format!(
        "UPDATE wallet.user_display_replicas old
         SET display_name = new.display_name, identity_user_version = new.guard,
             company_id = new.company_id, company_name = new.company_name,
             identity_company_version = new.company_guard, updated_at = statement_timestamp()
         FROM {CHANGES}
         WHERE old.user_id = ANY (ARRAY[new.user_id])
           AND old.identity_user_version IS NOT DISTINCT FROM new.old_guard"
    );
    execute(session, &statement, changed)
}

fn execute(session: &mut Session, statement: &str, changes: &[RowChange<'_>]) -> Result<(), Error> {
    if changes.is_empty() {
        return Ok(());
    }
    let number = |guard: Option<Version>| guard.map(|guard| guard.0);
    let written = session.execute_cached(
        statement,
        &[
            (&column(changes, |c| c.user.0), Type::UUID_ARRAY),
            (&column(changes, |c| c.row.display_name.reveal()), Type::TEXT_ARRAY),
            (&column(changes, |c| number(c.row.guard)), Type::INT8_ARRAY),
            (&column(changes, |c| c.row.company.id.map(|id| id.0)), Type::UUID_ARRAY),
            (&column(changes, |c| c.row.company.name.as_deref()), Type::TEXT_ARRAY),
            (&column(changes, |c| number(c.row.company.guard)), Type::INT8_ARRAY),
            (&column(changes, |c| number(c.old_guard)), Type::INT8_ARRAY),
        ],
    )?;
    all_written(written, changes)
}

fn all_written(written: u64, changes: &[RowChange<'_>]) -> Result<(), Error> {
    if written == changes.len() as u64 { Ok(()) } else { Err(Error::unwritten()) }
}
