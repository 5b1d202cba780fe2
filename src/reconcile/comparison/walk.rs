//! Walks the rows beside the sorted entries, and judges each user.

use super::gather::{Gathered, Gatherer, Pages};
use super::{Companies, Comparison, STEP_KEYS};
use crate::postgres::KeyRange;
use crate::reconcile::progress;
use crate::record::Source;
use crate::replica::audit::{Entry, Evidence, Finding, JudgedUser, KnownCompany, StoredRow};
use crate::replica::{CompanyId, UserId};

impl Comparison {
    /// Visits every user who has a row, a record or an open note, in key order. It can be done once.
    pub fn walk(
        &mut self,
        mut visit: impl FnMut(JudgedUser, &Companies) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let Some(entries) = self.users.take() else { return Ok(()) };
        let progress = progress::bar("Comparing", entries.entries);
        let (database, only) = (self.database.clone(), self.only);
        let rows = Pages::new(|last| database.rows_after(last, only));
        let range = KeyRange { source: Source::User, last: None, only };
        let mut gatherer = Gatherer::new(range, entries, rows, self.adopted().map(|_| &database));
        while let Some(keys) = gatherer.next(STEP_KEYS)? {
            progress.inc(keys.iter().map(|(it, _)| it.entries.len() as u64).sum());
            self.catch_up(&keys)?;
            let (keys, rows): (Vec<_>, Vec<_>) =
                keys.into_iter().filter_map(|key| self.complete(key)).unzip();
            let coverage = Source::BOTH.map(|source| self.coverage(source));
            for (judgement, row) in std::iter::zip(self.judge(Source::User, keys)?, rows) {
                let company = self.companies.get(row.as_ref().and_then(|it| it.row.company.id));
                let mut user =
                    JudgedUser::new(judgement, row, company, self.company_names, coverage);
                // When one company is compared, its agents' own records are not read.
                if only.is_some_and(|only| only != user.id.0) {
                    user.own = Finding::Ok;
                }
                visit(user, &self.companies)?;
            }
        }
        Ok(())
    }

    /// Adds the row and the recent entries to a key's evidence. `None` if there is nothing to judge.
    fn complete(
        &mut self,
        (mut it, row): Gathered<StoredRow>,
    ) -> Option<(Evidence, Option<StoredRow>)> {
        it.entries.extend(self.recent.remove(&it.key.id).unwrap_or_default());
        it.held = row.as_ref().map(|row| row.held(UserId(it.key.id)));
        (!it.is_empty()).then_some((it, row))
    }

    /// Reads what was published meanwhile, if these rows hold a version that was not there yet.
    fn catch_up(&mut self, keys: &[Gathered<StoredRow>]) -> anyhow::Result<()> {
        let (mut has_new_user, mut has_new_company) = (false, false);
        for (Evidence { entries, .. }, stored) in keys {
            let Some(StoredRow { row, .. }) = stored else { continue };
            has_new_user |= !entries.iter().map(Entry::version).any(|it| it == row.guard);
            let expected = self.companies.get(row.company.id).expected.as_ref();
            has_new_company |= row.company.guard > expected.map(|company| company.version);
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
            for entry in topics.read_new(Source::Company)? {
                let company = self.companies.0.entry(CompanyId(entry.key));
                company.or_insert(KnownCompany::UNKNOWN).advance(entry);
            }
        }
        Ok(())
    }
}
