//! Walks the rows beside the sorted entries, and judges each user.

use chrono::{DateTime, Utc};
use uuid::Uuid;

use super::{Companies, Comparison};
use crate::postgres::reconcile::{Imported, PAGE_ROWS};
use crate::reconcile::progress;
use crate::record::Source;
use crate::replica::audit::{self, Coverage, Entry, Finding, History, KnownCompany, StoredRow};
use crate::replica::{CompanyId, UserId};

pub struct JudgedUser {
    pub id: UserId,
    pub stored: Option<StoredRow>,
    pub history: History,
    /// On the columns that the user's own records decide.
    pub own: Finding,
    /// On the company's name and guard, if the row is in a company.
    pub company: Option<(CompanyId, Finding)>,
    /// When the oldest record that the row waits for was published.
    pub in_flight_since: Option<DateTime<Utc>>,
}

/// A user who has a row, or entries, or both.
struct Pair {
    id: UserId,
    stored: Option<StoredRow>,
    entries: Vec<Entry>,
}

impl Comparison {
    /// Visits every user who has an entry or a row, in key order.
    pub fn walk(
        &mut self,
        mut visit: impl FnMut(JudgedUser, &Companies) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let progress = progress::bar("Comparing", self.users.entries);
        let mut last = None;
        loop {
            let rows = self.database.rows_after(last, self.only)?;
            let is_last_page = rows.len() < PAGE_ROWS;
            last = rows.last().map(|(id, _)| *id);

            // Users without a row can outnumber the page's rows, so they go in steps too.
            let mut rows = rows.into_iter().peekable();
            loop {
                let mut pairs = Vec::new();
                while pairs.len() < PAGE_ROWS && (is_last_page || rows.peek().is_some()) {
                    let next_row = rows.peek().map(|(id, _)| id.0);
                    let Some(key) = self.users.peek().into_iter().chain(next_row).min() else {
                        break;
                    };
                    let stored = rows.next_if(|(id, _)| id.0 == key).map(|(_, row)| row);
                    pairs.push(Pair { id: UserId(key), stored, entries: self.users.take(key)? });
                }
                if pairs.is_empty() {
                    break;
                }
                progress.inc(pairs.iter().map(|pair| pair.entries.len() as u64).sum());
                for user in self.judge_all(pairs)? {
                    visit(user, &self.companies)?;
                }
            }
            if is_last_page {
                return Ok(());
            }
        }
    }

    fn judge_all(&mut self, pairs: Vec<Pair>) -> anyhow::Result<Vec<JudgedUser>> {
        self.catch_up(&pairs)?;
        let (of_users, of_companies) =
            (self.coverage(Source::User), self.coverage(Source::Company));
        let mut judged = Vec::with_capacity(pairs.len());
        for Pair { id, stored, mut entries } in pairs {
            entries.extend(self.recent.remove(&id.0).unwrap_or_default());
            let history = History::of(entries);
            let own = match self.has_read(id.0) {
                true => audit::user(stored.as_ref(), &history, of_users),
                false => Finding::Ok,
            };
            let mut in_flight_since = history.in_flight_since.filter(|_| own == Finding::InFlight);
            let company = stored.as_ref().and_then(|agent| {
                let company = agent.row.company.id?;
                let known = self.companies.get(&company);
                let finding =
                    KnownCompany::judge_agent(known, agent, self.company_names, of_companies);
                if finding == Finding::InFlight {
                    in_flight_since =
                        in_flight_since.into_iter().chain(known?.in_flight_since).min();
                }
                Some((company, finding))
            });
            let mut user = JudgedUser { id, stored, history, own, company, in_flight_since };
            if self.has_read(id.0) {
                await_transaction(&mut user.own, &mut user.in_flight_since, of_users);
            }
            if let Some((_, finding)) = &mut user.company {
                await_transaction(finding, &mut user.in_flight_since, of_companies);
            }
            judged.push(user);
        }
        self.excuse_imported(&mut judged)?;
        Ok(judged)
    }

    /// Reads what was published meanwhile, if these rows hold a version that was not there yet.
    fn catch_up(&mut self, pairs: &[Pair]) -> anyhow::Result<()> {
        let (mut has_new_user, mut has_new_company) = (false, false);
        for Pair { id, stored, entries } in pairs {
            let Some(StoredRow { row, .. }) = stored else { continue };
            let standing = entries.iter().filter(|entry| !entry.is_superseded);
            has_new_user |=
                self.has_read(id.0) && row.guard > standing.filter_map(Entry::version).max();
            let expected = row.company.id.and_then(|id| self.companies.get(&id)?.expected.as_ref());
            has_new_company |= row.company.guard > expected.map(|company| company.version);
        }
        let coverage = self.coverage(Source::Company);
        let Some(topics) = &mut self.topics else { return Ok(()) };
        if has_new_user {
            for entry in topics.read_new(Source::User)? {
                if pairs.first().is_some_and(|first| first.id.0 <= entry.key) {
                    self.recent.entry(entry.key).or_default().push(entry);
                }
            }
        }
        if has_new_company {
            for entry in topics.read_new(Source::Company)? {
                let unknown = || KnownCompany::new(None, &History::default(), coverage);
                self.companies.entry(CompanyId(entry.key)).or_insert_with(unknown).advance(entry);
            }
        }
        Ok(())
    }

    /// A row that is ahead of the topic is no drift if its version came from a dump.
    fn excuse_imported(&self, judged: &mut [JudgedUser]) -> anyhow::Result<()> {
        if self.is_rehearsal || self.topics.is_none() {
            return Ok(());
        }
        let (mut versions, mut excuses) = (Vec::new(), Vec::new());
        for JudgedUser { id, stored, history, own, company, .. } in judged {
            let Some(StoredRow { row, .. }) = stored else { continue };
            if let (Finding::Ahead(_), Some(version)) = (*own, row.guard) {
                versions.push(Imported { source: Source::User, key: id.0, version });
                excuses.push((own, history.qualify(Finding::NotCovered)));
            }
            if let (Some((id, finding @ Finding::Ahead(_))), Some(version)) =
                (company, row.company.guard)
            {
                versions.push(Imported { source: Source::Company, key: id.0, version });
                excuses.push((finding, Finding::NotCovered));
            }
        }
        let were_imported = self.database.were_imported(&versions)?;
        for ((finding, excused), was_imported) in excuses.into_iter().zip(were_imported) {
            if was_imported {
                *finding = excused;
            }
        }
        Ok(())
    }

    /// Whether this user's entries were kept.
    fn has_read(&self, user: Uuid) -> bool {
        self.only.is_none_or(|only| only == user)
    }
}

/// The records behind an open transaction cannot be read, and may be about any key.
fn await_transaction(
    finding: &mut Finding,
    in_flight_since: &mut Option<DateTime<Utc>>,
    coverage: Coverage,
) {
    if *finding == Finding::Ok
        && let Some(since) = coverage.unreadable_since
    {
        *finding = Finding::InFlight;
        *in_flight_since = Some(in_flight_since.map_or(since, |other| other.min(since)));
    }
}

impl JudgedUser {
    /// The graver of the two.
    pub fn finding(&self) -> Finding {
        self.company.map_or(self.own, |(_, finding)| finding.max(self.own))
    }

    /// Whether either of the two is this finding, which the other may outrank.
    pub fn has(&self, finding: Finding) -> bool {
        self.own == finding || self.company.is_some_and(|(_, it)| it == finding)
    }
}
