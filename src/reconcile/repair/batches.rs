//! Gathers a repair's writes into batches, one kind to a batch, and writes them.

use std::collections::BTreeSet;
use std::mem;
use std::sync::Mutex;

use chrono::{DateTime, Utc};
use uuid::Uuid;

use super::{RepairRequest, Repaired};
use crate::postgres::Database;
use crate::reconcile::progress;
use crate::record::Source;
use crate::replica::{CompanySnapshot, Event, Key, Outcome, Rules, Version};
use crate::threads::lock;

/// The most corrections in one transaction. It is small, since the workers wait while one is
/// written.
const CORRECTIONS_PER_BATCH: usize = 500;

pub enum RepairJob {
    Write(Rules, Vec<Event>),
    /// Keys whose stored version agrees with the dump, or is about to.
    Mark(Source, Vec<(Uuid, Version)>),
    EndNotes(Source, Vec<(Uuid, DateTime<Utc>)>),
}

/// The jobs that are being filled. A dry run fills none.
pub struct PendingJobs<'a> {
    request: &'a RepairRequest<'a>,
    submit: &'a dyn Fn(RepairJob) -> anyhow::Result<()>,
    writes: Vec<(Rules, Vec<Event>)>,
    /// The source that `marks` and `notes` are about: first the companies, then the users.
    source: Source,
    marks: Vec<(Uuid, Version)>,
    notes: Vec<(Uuid, DateTime<Utc>)>,
}

/// What the writing threads share.
pub struct Writer<'a> {
    database: Database,
    request: &'a RepairRequest<'a>,
    written: Mutex<Written>,
    /// Lets only one thread at a time ask for the writers' lock exclusively, so that the workers
    /// get that lock in between.
    exclusive_turn: Mutex<()>,
}

#[derive(Default)]
struct Written {
    users: u64,
    companies: BTreeSet<Uuid>,
    rejected: u64,
    overtaken: u64,
}

impl<'a> PendingJobs<'a> {
    pub fn new(
        request: &'a RepairRequest<'a>,
        submit: &'a dyn Fn(RepairJob) -> anyhow::Result<()>,
    ) -> Self {
        let (writes, marks, notes) = Default::default();
        PendingJobs { request, submit, writes, source: Source::Company, marks, notes }
    }

    pub fn write(&mut self, rules: Rules, event: Event) -> anyhow::Result<()> {
        if self.request.dry_run {
            return Ok(());
        }
        let index = self.writes.iter().position(|(it, _)| *it == rules).unwrap_or_else(|| {
            self.writes.push((rules, Vec::new()));
            self.writes.len() - 1
        });
        let (events, size) = (&mut self.writes[index].1, self.request.batch_size);
        events.push(event);
        if events.len()
            >= if rules == Rules::Repair { size.min(CORRECTIONS_PER_BATCH) } else { size }
        {
            (self.submit)(RepairJob::Write(rules, mem::take(events)))?;
        }
        Ok(())
    }

    /// Queues a key's import mark. It does nothing unless the repair is an import.
    pub fn mark(&mut self, key: Key, version: Version) -> anyhow::Result<()> {
        if self.request.options.authority.is_dump() && !self.request.dry_run {
            self.marks.push((key.id, version));
        }
        // A company's mark must be there before its agents are renamed, so companies' marks wait
        // for `write_rest`.
        if self.marks.len() >= self.request.batch_size && key.source == Source::User {
            (self.submit)(RepairJob::Mark(key.source, mem::take(&mut self.marks)))?;
        }
        Ok(())
    }

    pub fn end_note(&mut self, key: Key, noted_at: DateTime<Utc>) -> anyhow::Result<()> {
        self.notes.extend((!self.request.dry_run).then_some((key.id, noted_at)));
        if self.notes.len() >= CORRECTIONS_PER_BATCH {
            (self.submit)(RepairJob::EndNotes(key.source, mem::take(&mut self.notes)))?;
        }
        Ok(())
    }

    /// Writes what is left of the companies' jobs at once, and goes on to the users.
    pub fn write_rest(&mut self, writer: &Writer<'_>) -> anyhow::Result<()> {
        self.rest().into_iter().try_for_each(|job| writer.write(job))?;
        self.source = Source::User;
        Ok(())
    }

    pub fn submit_rest(&mut self) -> anyhow::Result<()> {
        self.rest().into_iter().try_for_each(self.submit)
    }

    fn rest(&mut self) -> Vec<RepairJob> {
        let (marks, notes) = (mem::take(&mut self.marks), mem::take(&mut self.notes));
        let marks = marks.chunks(self.request.batch_size);
        let mut jobs = Vec::from_iter(marks.map(|it| RepairJob::Mark(self.source, it.to_vec())));
        jobs.extend((!notes.is_empty()).then_some(RepairJob::EndNotes(self.source, notes)));
        let writes = self.writes.drain(..).filter(|(_, events)| !events.is_empty());
        jobs.extend(writes.map(|(rules, events)| RepairJob::Write(rules, events)));
        jobs
    }
}

impl<'a> Writer<'a> {
    pub fn new(database: Database, request: &'a RepairRequest<'a>) -> Self {
        Writer { database, request, written: Mutex::default(), exclusive_turn: Mutex::default() }
    }

    pub fn write(&self, job: RepairJob) -> anyhow::Result<()> {
        let authority = self.request.options.authority;
        match job {
            RepairJob::Mark(source, marks) => {
                self.database.mark_imported(source, &marks, authority.dumped_at())?
            }
            RepairJob::EndNotes(source, notes) => {
                let _turn = lock(&self.exclusive_turn);
                self.database.end_notes(source, &notes)?;
            }
            RepairJob::Write(rules, events) => {
                // The marks are written before the rows, so that a `verify` beside us never finds
                // one without its mark.
                if authority.is_dump() {
                    let marks = events.iter().map(|it| (it.snapshot.key(), it.snapshot.version()));
                    self.write(RepairJob::Mark(Source::User, marks.collect()))?;
                }
                self.apply(events, rules)?;
            }
        }
        Ok(())
    }

    pub fn remember(&self, companies: &[CompanySnapshot]) -> anyhow::Result<()> {
        for batch in companies.chunks(self.request.batch_size).filter(|_| !self.request.dry_run) {
            self.database.remember_names(batch)?;
            lock(&self.written).companies.extend(batch.iter().map(|company| company.id.0));
        }
        Ok(())
    }

    pub fn rename(&self, companies: Vec<Event>) -> anyhow::Result<()> {
        let progress = progress::bar("Naming agents", companies.len() as u64);
        for batch in companies.chunks(CORRECTIONS_PER_BATCH).filter(|_| !self.request.dry_run) {
            self.apply(batch.to_vec(), Rules::Repair)?;
            progress.inc(batch.len() as u64);
        }
        Ok(())
    }

    pub fn count_into(&self, repaired: &mut Repaired) {
        let Written { users, companies, rejected, overtaken } = &*lock(&self.written);
        (repaired.users, repaired.companies) = (*users, companies.len() as u64);
        (repaired.rejected, repaired.overtaken) = (*rejected, *overtaken);
    }

    fn apply(&self, events: Vec<Event>, rules: Rules) -> anyhow::Result<()> {
        let keys: Vec<_> =
            events.iter().map(|event| (Key::of(&event.snapshot), event.place)).collect();
        let _turn = (rules == Rules::Repair).then(|| lock(&self.exclusive_turn));
        let results = self.database.apply_each(events, rules)?;
        let mut written = lock(&self.written);
        for ((key, place), result) in std::iter::zip(keys, results) {
            match (result, key.source) {
                (Ok(Outcome::Upserted), Source::User) => written.users += 1,
                (Ok(Outcome::Upserted), Source::Company) => _ = written.companies.insert(key.id),
                (Ok(_), _) => written.overtaken += 1,
                (Err(reason), _) => {
                    written.rejected += 1;
                    (self.request.on_rejected)(key, place, reason);
                }
            }
        }
        Ok(())
    }
}
