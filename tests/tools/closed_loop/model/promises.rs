//! What must hold at each point of a history. Each exception is a limit that the manual states.

use super::history::Simulation;
use super::identity::{ABSURD, Form, Luck, Subject};
use super::{Key, State, Stored, System, Verified};

impl<S: System> Simulation<'_, S> {
    /// Runs a tool, and checks that it took no row back in time.
    pub(super) fn run_tool<T>(
        &mut self,
        tool: &'static str,
        key: Option<Key>,
        run: impl FnOnce(&mut S) -> T,
    ) -> T {
        let before = self.system.stored();
        let result = run(self.system);
        for (&key, after) in &self.stored_after(tool, key).states {
            let subject = &self.subjects[&key];
            match before.states.get(&key) {
                Some(before) if tool == "reset" => {
                    self.ensure(after.agrees_with(before), key, "reset wrote a name or an agency");
                }
                Some(before) => {
                    self.ensure(after.version >= before.version, key, "a version went down");
                    let is_filled = before.name.is_empty() && !after.name.is_empty();
                    self.ensure(!is_filled || !subject.is_purged, key, "an erasure was undone");
                    let is_back = goes_back(subject, before, after) && after.version < ABSURD;
                    self.ensure(!is_back, key, "a former name or agency came back");
                }
                None if self.is_purge_known(subject) && after.version < ABSURD => {
                    self.ensure(!Subject::is_personal(&after.name), key, "a purged name came back");
                }
                None => {}
            }
        }
        result
    }

    /// Checks what `verify` says of a worker that has caught up.
    pub(super) fn check_findings(&self, stored: &Stored, verified: &Verified) {
        for (&key, subject) in &self.subjects {
            let has_drift = verified.drift.contains_key(&key);
            let is_loud = has_drift || verified.has_loss_without_key;
            if subject.luck == Luck::Healthy {
                self.ensure(!has_drift, key, "a healthy key has drift");
                self.ensure(!is_loud || !self.is_healthy(), key, "a healthy history has drift");
            }
            let row = stored.states.get(&key);
            if subject.luck <= Luck::Lossy && !subject.is_forgotten && lacks_a_record(subject, row)
            {
                self.ensure(is_loud, key, "a lost record has gone quiet");
            }
        }
    }

    pub(super) fn check_rows_are_true(&mut self, when: &str) {
        let (Stored { states, labels, .. }, verified) = (self.system.stored(), self.verify());
        for (&key, subject) in &self.subjects {
            let truth = subject.truth();
            // A dump may leave out a purged user, and a row that was never made shows no name.
            let Some(stored) = states.get(&key) else {
                self.ensure(subject.is_purged, key, &format!("there is no row {when}"));
                continue;
            };
            let label = truth.agency.map(|agency| &self.subjects[&agency].truth().name);
            let is_true = stored.agrees_with(truth) && labels.get(&key) == label;
            self.ensure(is_true, key, &format!("what is stored is not the truth {when}"));
            self.ensure(stored.version <= truth.version, key, &format!("it is frozen {when}"));
            let has_drift = verified.drift.contains_key(&key) || verified.has_loss_without_key;
            self.ensure(!has_drift, key, &format!("there is drift {when}"));
        }
    }

    /// Whether the user is purged, and the worker has met that record and could tell whose it was.
    fn is_purge_known(&self, subject: &Subject) -> bool {
        let is_whole = subject.sent.iter().all(|sent| sent.form != Form::WithoutId);
        subject.is_purged
            && subject.delayed.is_none()
            && is_whole
            && !self.had_gap
            && self.is_caught_up()
    }
}

/// Whether all that `after` can stand for is earlier than all that `before` can.
fn goes_back(subject: &Subject, before: &State, after: &State) -> bool {
    let ages = |state: &State| {
        let matching = subject.past.iter().filter(|past| past.agrees_with(state));
        Vec::from_iter(matching.map(|past| past.version))
    };
    // A row that someone has edited may happen to say what a later version does.
    let is_as_published = ages(before).contains(&before.version);
    is_as_published && ages(after).last().is_none_or(|latest| *latest < before.version)
}

/// Whether the row is behind a record that identity has sent, and no delayed older event can have
/// closed its note.
fn lacks_a_record(subject: &Subject, stored: Option<&State>) -> bool {
    let upserts = subject.sent.iter().filter(|sent| sent.form != Form::Block);
    let Some(newest) = upserts.max_by_key(|sent| sent.state.version) else { return false };
    let Some(stored) = stored else { return true };
    let may_have_closed =
        newest.form == Form::Unreadable && !subject.prompt.contains(&stored.version);
    stored.version < newest.state.version && !stored.agrees_with(&newest.state) && !may_have_closed
}
