//! Gathers the users to repair into batches, one kind of write to a batch.

use super::Writer;
use crate::postgres::reconcile::Imported;
use crate::reconcile::comparison::{Companies, JudgedUser};
use crate::record::Source;
use crate::replica::audit::{Entry, Finding, KnownCompany, Settlement};
use crate::replica::{CompanyNames, Outcome, Rules, Snapshot};
use crate::threads::lock;

/// Each takes a statement, and the workers wait for them all.
const SETTLEMENTS_PER_BATCH: usize = 200;

pub enum Job {
    Write(Rules, Vec<Entry>),
    /// Rows that already agree with the dump.
    MarkImported(Vec<Imported>),
    Settle(Vec<Settlement>),
}

pub struct UserRepairs<'a> {
    writer: &'a Writer<'a>,
    submit: &'a dyn Fn(Job) -> anyhow::Result<()>,
    writes: [(Rules, Vec<Entry>); 3],
    marks: Vec<Imported>,
    settlements: Vec<Settlement>,
}

impl<'a> UserRepairs<'a> {
    pub fn new(writer: &'a Writer<'a>, submit: &'a dyn Fn(Job) -> anyhow::Result<()>) -> Self {
        let [remember, siblings] =
            [CompanyNames::Remember, CompanyNames::Siblings].map(Rules::Consume);
        let writes = [remember, siblings, Rules::Repair].map(|rules| (rules, Vec::new()));
        UserRepairs { writer, submit, writes, marks: Vec::new(), settlements: Vec::new() }
    }

    pub fn add(&mut self, user: JudgedUser, companies: &Companies) -> anyhow::Result<()> {
        if self.writer.options.accept.covers(Source::User, user.id.0, user.own) {
            let guard = user.stored.and_then(|stored| stored.row.guard);
            self.settlements.extend(user.history.settlement(guard));
        } else if self.writer.repairs_drift()
            && let Some(entry) = user.history.highest
            && let Some(snapshot @ Snapshot::User(latest)) = &entry.snapshot
        {
            let company = latest.company.and_then(|id| companies.get(&id));
            let rules = match user.own {
                Finding::Different(_) => Some(Rules::Repair),
                // The remembered name of a disputed company may be the one that identity withdrew.
                Finding::Missing | Finding::Behind(_) => {
                    Some(Rules::Consume(match company.is_some_and(KnownCompany::is_disputed) {
                        true => CompanyNames::Siblings,
                        false => CompanyNames::Remember,
                    }))
                }
                _ => None,
            };
            if let Some((_, batch)) = self.writes.iter_mut().find(|(it, _)| Some(*it) == rules) {
                batch.push(entry);
            } else if user.own == Finding::Ok && self.writer.is_import() {
                self.marks.push(Imported::of(snapshot));
            }
        }
        self.submit_full(self.writer.options.batch_size)
    }

    pub fn finish(mut self) -> anyhow::Result<()> {
        self.submit_full(1)
    }

    fn submit_full(&mut self, size: usize) -> anyhow::Result<()> {
        for (rules, batch) in &mut self.writes {
            if batch.len() >= size {
                (self.submit)(Job::Write(*rules, std::mem::take(batch)))?;
            }
        }
        if self.marks.len() >= size {
            (self.submit)(Job::MarkImported(std::mem::take(&mut self.marks)))?;
        }
        if self.settlements.len() >= size.min(SETTLEMENTS_PER_BATCH) {
            (self.submit)(Job::Settle(std::mem::take(&mut self.settlements)))?;
        }
        Ok(())
    }
}

pub fn write(writer: &Writer<'_>, job: Job) -> anyhow::Result<()> {
    let repaired = match job {
        Job::MarkImported(versions) => return Ok(writer.database.mark_imported(&versions)?),
        Job::Settle(settlements) => {
            let snapshots = writer.settle(Source::User, settlements)?;
            if snapshots.is_empty() {
                return Ok(());
            }
            // A row may need no more than its lower guard, so a stale outcome counts too.
            writer.apply(snapshots, &[], Rules::Repair)?.iter().flatten().count()
        }
        Job::Write(rules, entries) => {
            let (mut snapshots, mut lines) = (Vec::with_capacity(entries.len()), Vec::new());
            for Entry { snapshot, place, .. } in entries {
                snapshots.extend(snapshot);
                lines.extend(writer.is_import().then_some(place.offset));
            }
            if writer.is_import() {
                // Before the rows, so that a `verify` beside us never finds one without its mark.
                writer
                    .database
                    .mark_imported(&Vec::from_iter(snapshots.iter().map(Imported::of)))?;
            }
            let outcomes = writer.apply(snapshots, &lines, rules)?;
            outcomes.iter().filter(|outcome| **outcome == Some(Outcome::Upserted)).count()
        }
    };
    lock(&writer.repaired).users += repaired as u64;
    Ok(())
}
