//! The checks of a dump that need the table. Identity never changes a name without raising its
//! version, so a doubtful row that differs at the stored version is taken to be damaged.

use anyhow::ensure;
use uuid::Uuid;

use crate::postgres::Database;
use crate::record::Source;
use crate::repair::sorter::SortedEntries;
use crate::repair::table::{self, PAGE_ROWS};
use crate::replica::{Snapshot, Version};

/// Whether its name is more than a blank or a mask, such as `***` or SQL Server's `xxxx`.
pub fn has_name(snapshot: &Snapshot) -> bool {
    is_name(name(snapshot))
}

pub fn name(snapshot: &Snapshot) -> &str {
    match snapshot {
        Snapshot::User(user) => user.display_name.reveal(),
        Snapshot::Company(company) => &company.name,
    }
}

fn is_name(text: &str) -> bool {
    text.contains(|c: char| c.is_alphanumeric() && !matches!(c, 'x' | 'X'))
}

/// Takes a dump that has no name at all, and refuses it if it would erase several stored names.
pub fn refuse_masked(
    rows: &mut SortedEntries,
    source: Source,
    database: &Database,
) -> anyhow::Result<()> {
    let mut erased = 0;
    let mut compare = |key: Uuid, version: Option<Version>, name: &str| {
        while let Some(earlier) = rows.peek().filter(|next| *next < key) {
            rows.take(earlier)?;
        }
        let highest = rows.take(key)?.iter().filter_map(|entry| entry.version()).max();
        erased += u64::from(highest.is_some() && highest == version && is_name(name));
        ensure!(
            erased < 2,
            "it has no name at all, and would erase stored names at their own version; was it \
             made from a masked copy, or by a role that cannot read the names?"
        );
        Ok(())
    };
    match source {
        Source::Company => {
            for company in table::remembered_names(database)? {
                compare(company.id.0, Some(company.version), &company.name)?;
            }
        }
        Source::User => {
            let mut last = None;
            loop {
                let page = table::rows_after(database, last, None)?;
                for (id, stored) in &page {
                    compare(*id, stored.row.guard, stored.row.display_name.reveal())?;
                    last = Some(*id);
                }
                if page.len() < PAGE_ROWS {
                    break;
                }
            }
        }
    }
    rows.rewind()
}
