//! Walks the rows beside the sorted entries, and judges each user.

use super::gather::{Gathered, Gatherer, Pages};
use super::{Comparison, STEP_KEYS};
use crate::record::Source;
use crate::repair::judge::{Entry, Evidence, Finding, JudgedUser, KnownCompany, StoredRow};
use crate::repair::{progress, table};
use crate::replica::CompanyId;

impl Comparison {
    /// Visits every user who has a row, a record or an open note, in key order. It can be done once.
    pub fn walk(
        &mut self,
        mut visit: impl FnMut(JudgedUser) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let Some(entries) = self.users.take() else { return Ok(()) };
        let progress = progress::bar("Comparing", entries.entries);
        let (database, only) = (self.database.clone(), self.only);
        let rows = Pages::new(|last| table::rows_after(&database, last, only));
        let adopted = self.adopted().map(|_| &database);
        let mut gatherer = Gatherer::new(Source::User, only, entries, rows, adopted);
        while let Some(keys) = gatherer.next(STEP_KEYS)? {
            progress.inc(keys.iter().map(|(it, _)| it.entries.len() as u64).sum());
            self.catch_up(&keys)?;
            let [hides_users, hides_companies] =
                Source::BOTH.map(|source| self.has_unreadable(source));
            for (evidence, row) in keys {
                let Some(mut user) = self.judge_user(evidence, row) else { continue };
                // When one company is compared, its agents' own records are not read.
                if only.is_some_and(|only| only != user.id.0) {
                    user.own = Finding::Ok;
                }
                user.own = user.own.unless_hidden(hides_users);
                if let Some((_, finding)) = &mut user.company {
                    *finding = finding.unless_hidden(hides_companies);
                }
                visit(user)?;
            }
        }
        Ok(())
    }

    fn judge_user(&mut self, mut evidence: Evidence, row: Option<StoredRow>) -> Option<JudgedUser> {
        if let Some(recent) = self.recent.remove(&evidence.key.id) {
            evidence.entries.extend(recent);
            evidence.entries.sort_by_key(|entry| entry.place);
        }
        let company = self.companies.get(row.as_ref().and_then(|stored| stored.row.company.id));
        JudgedUser::new(evidence, row, company, self.basis(), self.company_names)
    }

    /// Reads what was published meanwhile, if these rows hold a version that was not there yet.
    fn catch_up(&mut self, keys: &[Gathered<StoredRow>]) -> anyhow::Result<()> {
        let (mut has_new_user, mut has_new_company) = (false, false);
        for (Evidence { entries, .. }, stored) in keys {
            let Some(StoredRow { row, .. }) = stored else { continue };
            has_new_user |= !entries.iter().map(Entry::version).any(|it| it == row.guard);
            let expected = self.companies.get(row.company.id).expected.as_ref();
            has_new_company |= row.company.guard > expected.and_then(|name| name.guard);
        }
        let Some(topics) = &mut self.topics else { return Ok(()) };
        if has_new_user {
            for entry in topics.read_new(Source::User)? {
                if keys.first().is_some_and(|(first, _)| first.key.id <= entry.key) {
                    self.recent.entry(entry.key).or_default().push(entry);
                }
            }
        }
        if has_new_company {
            for snapshot in topics.read_new(Source::Company)?.iter().flat_map(|it| &it.snapshot) {
                let company = self.companies.0.entry(CompanyId(snapshot.key()));
                company.or_insert(KnownCompany::UNKNOWN).advance(snapshot);
            }
        }
        Ok(())
    }
}
