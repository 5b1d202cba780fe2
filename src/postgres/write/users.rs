//! Reads what a run of user snapshots needs, and writes what the rules decide.

use std::collections::HashMap;

use postgres::Client;
use postgres::types::Type;

use super::insert_fast_path::NewKeyCount;
use super::{Applied, Error, copy, names};
use crate::replica::users::{self, Replaces};
use crate::replica::{Company, CompanyId, DisplayName, Row, Rules, UserId, UserSnapshot, Version};

/// What [`row_from`] reads, in its order.
pub const COLUMNS: &str = "user_id, display_name, identity_user_version, \
                           company_id, company_name, identity_company_version";

struct Change<'a> {
    user: UserId,
    row: &'a Row,
    old_guard: Option<Version>,
}

pub fn apply(
    client: &mut Client,
    snapshots: &[&UserSnapshot],
    rules: Rules,
    new_keys: &NewKeyCount,
    applied: &mut Applied,
) -> Result<(), Error> {
    let mut stored = HashMap::new();
    if !new_keys.expects_new(snapshots.len()) {
        stored = read_rows(client, snapshots.iter().map(|snapshot| snapshot.id))?;
        new_keys.record(snapshots.len(), stored.len());
    }
    let lookup = users::lookup(snapshots, &stored);
    let known = names::read(client, &lookup, rules)?;
    let plan = users::plan(snapshots, &stored, &lookup.movers, &known, rules);

    let (mut new, mut changed) = (Vec::new(), Vec::new());
    for (&user, write) in &plan.writes {
        let row = &write.row;
        match write.replaces {
            Replaces::Nothing => new.push(Change { user, row, old_guard: None }),
            Replaces::RowAt(old_guard) => changed.push(Change { user, row, old_guard }),
        }
    }
    insert(client, &new)?;
    update(client, &changed)?;
    applied.outcomes.extend(plan.outcomes);
    applied.names_withheld += plan.names_withheld;
    Ok(())
}

pub fn read_rows(
    client: &mut Client,
    users: impl Iterator<Item = UserId>,
) -> Result<HashMap<UserId, Row>, Error> {
    let ids: Vec<_> = users.map(|user| user.0).collect();
    let query =
        format!("SELECT {COLUMNS} FROM wallet.user_display_replicas WHERE user_id = ANY ($1)");
    client.query_typed(&query, &[(&ids, Type::UUID_ARRAY)])?.iter().map(row_from).collect()
}

pub fn row_from(found: &postgres::Row) -> Result<(UserId, Row), Error> {
    let row = Row {
        display_name: DisplayName::new(found.try_get::<_, Option<&str>>(1)?.unwrap_or_default()),
        guard: found.try_get::<_, Option<i64>>(2)?.map(Version),
        company: Company {
            id: found.try_get::<_, Option<_>>(3)?.map(CompanyId),
            name: found.try_get(4)?,
            guard: found.try_get::<_, Option<i64>>(5)?.map(Version),
        },
    };
    Ok((UserId(found.try_get(0)?), row))
}

/// An absent row cannot be locked. If another writer inserts it first, the key conflicts.
fn insert(client: &mut Client, new: &[Change<'_>]) -> Result<(), Error> {
    if new.is_empty() {
        return Ok(());
    }
    // The wallet's own table may have no defaults for its timestamps.
    let now = client.query_typed_one("SELECT timestamptz_send(statement_timestamp())", &[])?;
    let now: &[u8] = now.try_get(0)?;
    let mut rows = copy::Rows::new();
    for Change { user, row: Row { display_name, guard, company }, .. } in new {
        let [guard, company_guard] =
            [guard, &company.guard].map(|it| it.map(|it| it.0.to_be_bytes()));
        rows.push(&[
            Some(user.0.as_bytes()),
            Some(display_name.reveal().as_bytes()),
            guard.as_ref().map(|bytes| &bytes[..]),
            company.id.as_ref().map(|company| company.0.as_ref()),
            company.name.as_deref().map(str::as_bytes),
            company_guard.as_ref().map(|bytes| &bytes[..]),
            Some(now),
            Some(now),
        ]);
    }
    rows.copy_to(
        client,
        &format!("wallet.user_display_replicas ({COLUMNS}, created_at, updated_at)"),
    )
}

/// Each row is written only if its guard is still the one that the plan was made from.
fn update(client: &mut Client, changed: &[Change<'_>]) -> Result<(), Error> {
    const UPDATE: &str = "
        UPDATE wallet.user_display_replicas old
        SET display_name = new.display_name, identity_user_version = new.guard,
            company_id = new.company_id, company_name = new.company_name,
            identity_company_version = new.company_guard, updated_at = statement_timestamp()
        FROM unnest($1, $2, $3, $4, $5, $6, $7)
            AS new (user_id, display_name, guard, company_id, company_name, company_guard, old_guard)
        WHERE old.user_id = new.user_id
          AND old.identity_user_version IS NOT DISTINCT FROM new.old_guard";
    fn column<'a, T>(changed: &[Change<'a>], value: impl Fn(&Change<'a>) -> T) -> Vec<T> {
        changed.iter().map(value).collect()
    }
    if changed.is_empty() {
        return Ok(());
    }
    let number = |guard: Option<Version>| guard.map(|guard| guard.0);
    let updated = client.execute_typed(
        UPDATE,
        &[
            (&column(changed, |c| c.user.0), Type::UUID_ARRAY),
            (&column(changed, |c| c.row.display_name.reveal()), Type::TEXT_ARRAY),
            (&column(changed, |c| number(c.row.guard)), Type::INT8_ARRAY),
            (&column(changed, |c| c.row.company.id.map(|id| id.0)), Type::UUID_ARRAY),
            (&column(changed, |c| c.row.company.name.as_deref()), Type::TEXT_ARRAY),
            (&column(changed, |c| number(c.row.company.guard)), Type::INT8_ARRAY),
            (&column(changed, |c| number(c.old_guard)), Type::INT8_ARRAY),
        ],
    )?;
    if updated == changed.len() as u64 { Ok(()) } else { Err(Error::Conflict) }
}
