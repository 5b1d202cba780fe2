//! Reads the known names of the companies that agents are joining.
//!
//! No index holds the names, so that a rename can leave the indexes alone. A join stays cheap all
//! the same. The remembered name or one sibling usually settles it, and it never reads more than a
//! sample.

use std::collections::HashMap;

use postgres::Client;
use postgres::types::Type;
use uuid::Uuid;

use super::{Error, LARGE_BATCH, Session, column};
use crate::replica::users::{KnownNames, NameLookup};
use crate::replica::{CompanyId, CompanyName, Rules, Version};

/// The most agents of one company that are read. A rename leaves all of a company's rows alike. So
/// in a larger company, a name that the sample misses is one that only a few rows were given since.
const SAMPLE_ROWS: i64 = 100;

type Names = HashMap<CompanyId, KnownNames>;

pub fn read(session: &mut Session, lookup: &NameLookup, rules: Rules) -> Result<Names, Error> {
    if lookup.joined.is_empty() {
        return Ok(Names::new());
    }
    let mut wanted = Vec::from_iter(lookup.joined.iter().map(|company| company.0));
    let mut known = read_remembered(session, &wanted)?;
    if rules.remembers() {
        wanted.retain(|company| known[&CompanyId(*company)].remembered.is_none());
    }
    let movers = Vec::from_iter(lookup.movers.iter().map(|user| user.0));
    if !wanted.is_empty() {
        wanted = try_one_sibling(&mut session.client, &wanted, &movers, &mut known)?;
    }
    if !wanted.is_empty() {
        take_best_of_sample(&mut session.client, &wanted, &movers, &mut known)?;
    }
    Ok(known)
}

/// Returns an entry for each of the companies.
fn read_remembered(session: &mut Session, companies: &[Uuid]) -> Result<Names, Error> {
    const REMEMBERED: &str = "
        SELECT company_id, name::text, version FROM wallet.identity_sync_companies
        WHERE company_id = ANY ($1)";
    let mut known =
        Names::from_iter(companies.iter().map(|id| (CompanyId(*id), Default::default())));
    for row in session.query_cached(REMEMBERED, &[(&companies, Type::UUID_ARRAY)])? {
        let names = KnownNames { remembered: name_at(&row, 1)?, sibling: None };
        known.insert(CompanyId(row.try_get(0)?), names);
    }
    Ok(known)
}

/// Looks at one agent of each company, and returns the companies for which that settles nothing.
fn try_one_sibling(
    client: &mut Client,
    companies: &[Uuid],
    movers: &[Uuid],
    known: &mut Names,
) -> Result<Vec<Uuid>, Error> {
    const ONE_SIBLING: &str = "
        SELECT joined.id, sibling.* FROM unnest($1) AS joined (id), LATERAL (
            SELECT company_name::text, identity_company_version FROM wallet.user_display_replicas
            WHERE company_id = joined.id AND user_id <> ALL ($2) LIMIT 1
        ) sibling";
    let parameters = [(&companies as _, Type::UUID_ARRAY), (&movers as _, Type::UUID_ARRAY)];
    let mut unsettled = Vec::new();
    for row in client.query_typed(ONE_SIBLING, &parameters)? {
        let (company, sibling) = (row.try_get(0)?, name_at(&row, 1)?);
        let names = known.entry(CompanyId(company)).or_default();
        // A first load meets thousands of companies whose event is still to come. Only a manual
        // edit could have named some agents of one and not the others.
        let is_telling = sibling.is_some() || companies.len() >= LARGE_BATCH;
        if is_telling && sibling == names.remembered {
            names.sibling = sibling;
        } else {
            unsettled.push(company);
        }
    }
    Ok(unsettled)
}

/// Picks the best name from a sample of each company's agents.
fn take_best_of_sample(
    client: &mut Client,
    companies: &[Uuid],
    movers: &[Uuid],
    known: &mut Names,
) -> Result<(), Error> {
    // With `=` the index would not be read from its end, where the latest agents are. With a
    // constant limit, the planner might sort the whole company instead.
    const BEST_OF_SAMPLE: &str = r#"
        SELECT joined.id, sibling.* FROM unnest($1, $2, $3) AS joined (id, name, version), LATERAL (
            SELECT * FROM (
                SELECT company_name::text, identity_company_version FROM wallet.user_display_replicas
                WHERE company_id BETWEEN joined.id AND joined.id AND user_id <> ALL ($4)
                ORDER BY company_id DESC LIMIT (SELECT $5)
            ) sample (name, version)
            WHERE name IS NOT NULL
            ORDER BY ((name, version) = (joined.name, joined.version)) IS TRUE DESC,
                     version DESC NULLS LAST, name COLLATE "C" DESC
            LIMIT 1
        ) sibling"#;
    let remembered = column(companies, |id| known[&CompanyId(*id)].remembered.as_ref());
    let rows = client.query_typed(
        BEST_OF_SAMPLE,
        &[
            (&companies, Type::UUID_ARRAY),
            (&column(&remembered, |name| name.map(|name| &*name.name)), Type::TEXT_ARRAY),
            (&column(&remembered, |name| Some((*name)?.guard?.0)), Type::INT8_ARRAY),
            (&movers, Type::UUID_ARRAY),
            (&SAMPLE_ROWS, Type::INT8),
        ],
    )?;
    for row in rows {
        known.entry(CompanyId(row.try_get(0)?)).or_default().sibling = name_at(&row, 1)?;
    }
    Ok(())
}

/// Reads a name in column `index` and its guard in the next.
pub fn name_at(row: &postgres::Row, index: usize) -> Result<Option<CompanyName>, Error> {
    let name: Option<&str> = row.try_get(index)?;
    let guard = row.try_get::<_, Option<i64>>(index + 1)?.map(Version);
    Ok(name.map(|name| CompanyName { guard, name: name.into() }))
}
