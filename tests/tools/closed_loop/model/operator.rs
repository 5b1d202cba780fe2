//! An operator who does what `explain` and the runbook say, and to whom identity tells the truth.

use super::history::{Happened, Simulation};
use super::identity::Luck;
use super::{Edit, Key, Left, Mode, Step, System};

/// A step may uncover the next, as when a note hid an absurd version.
const MOST_ROUNDS: usize = 6;

impl<S: System> Simulation<'_, S> {
    pub(super) fn follow_advice(&mut self, has_dumps: bool) {
        let verified = self.verify();
        if verified.has_loss_without_key && has_dumps {
            return self.recover_from_loss();
        }
        for &key in verified.drift.keys().chain(verified.doubts.keys()) {
            match self.system.explain(key) {
                Some(Step::Resync) => {
                    _ = self.run_tool("resync", None, |it| it.resync(Mode::Write))
                }
                Some(Step::Republish) => self.close_note(key),
                Some(Step::ConfirmName) => self.confirm_name(key),
                Some(Step::ConfirmVersion) => self.confirm_version(key),
                Some(Step::ConfirmAgencyVersion) => {
                    self.confirm_version(self.system.stored().states[&key].agency.unwrap());
                }
                None => {}
            }
        }
    }

    /// Follows the advice until there is no drift, and then proves the rows by a dump.
    pub(super) fn end(&mut self) {
        let delayed = self.subjects.values_mut().filter_map(|subject| subject.delayed.take());
        let delayed = Vec::from_iter(delayed);
        self.publish(delayed);
        self.consume();
        self.clear_drift();
        self.recover_from_loss();
        self.clear_drift();
        self.check_rows_are_true("after a true dump");

        self.replay();
        // A lost record that was below an absurd version got no note. If that row has been deleted by
        // hand since, the replay rightly makes one.
        for key in self.verify().notes.into_keys() {
            let is_deleted = self.happened.contains(&Happened::Edited(key, Edit::Delete));
            if is_deleted && self.subjects[&key].luck == Luck::Absurd {
                self.close_note(key);
            }
        }
        self.run_tool("resync", None, |it| it.resync(Mode::FillBlanks));
        self.check_rows_are_true("after a replay and a resync");
    }

    fn clear_drift(&mut self) {
        for _ in 0..MOST_ROUNDS {
            self.follow_advice(true);
            let verified = self.verify();
            if verified.drift.is_empty() && !verified.has_loss_without_key {
                return;
            }
        }
        let stuck = self.verify().drift.into_keys().next();
        self.ensure(false, stuck.unwrap_or(Key(1)), "a finding does not clear");
    }

    fn close_note(&mut self, key: Key) {
        self.republish(&[key]);
        if self.system.explain(key) != Some(Step::Republish) {
            return;
        }
        match self.system.stored().states[&key].agrees_with(self.subjects[&key].truth()) {
            true => self.run_tool("dismiss", Some(key), |it| it.dismiss(key)),
            false => self.reset(key),
        }
    }

    fn confirm_name(&mut self, key: Key) {
        let has_name = |key: &Key| {
            let subject = &self.subjects[key];
            !subject.is_purged && !subject.truth().name.is_empty()
        };
        if left_as(self.system.resync(Mode::DryRun), "blank_name").iter().all(has_name) {
            self.run_tool("fill-blanks", None, |it| it.resync(Mode::FillBlanks));
        } else if !has_name(&key) {
            self.republish(&[key]);
            if self.system.explain(key) == Some(Step::ConfirmName) {
                self.reset(key);
            }
        }
    }

    fn confirm_version(&mut self, key: Key) {
        if self.system.stored().highest_version(key) > Some(self.subjects[&key].truth().version) {
            self.reset(key);
        }
    }

    fn recover_from_loss(&mut self) {
        let dump = self.dump();
        let left = self.system.import(&dump, Mode::DryRun);
        for (key, subject) in &mut self.subjects {
            subject.is_forgotten |= !dump.contains_key(key) && !left.contains_key(key);
        }
        self.republish(&left_as(left, "absent_from_dump"));
        self.run_tool("dismiss --before", None, S::dismiss_before_now);
        let left = self.run_tool("import", None, |it| it.import(&dump, Mode::Write));
        let left = Vec::from_iter(left.into_keys());
        self.republish(&left);
        // What is still not identity's is at its version or above.
        for key in left {
            let (stored, truth) = (&self.system.stored().states[&key], self.subjects[&key].truth());
            if stored.version > truth.version || !stored.agrees_with(truth) {
                self.reset(key);
            }
        }
        // A dry run counts as `ahead` each agent whose company's version is above the dump's.
        for agency in self.system.stored().agents_versions.into_keys() {
            self.confirm_version(agency);
        }
    }

    fn reset(&mut self, key: Key) {
        let version = self.subjects[&key].truth().version;
        self.run_tool("reset", Some(key), |it| it.reset(key, version));
        self.republish(&[key]);
    }

    fn republish(&mut self, keys: &[Key]) {
        let subjects = self.subjects.iter_mut().filter(|(key, _)| keys.contains(key));
        let records = Vec::from_iter(subjects.map(|(_, it)| it.republish(&mut self.rng)));
        if !records.is_empty() {
            self.publish(records);
            self.consume();
        }
    }
}

fn left_as(left: Left, wanted: &str) -> Vec<Key> {
    left.into_iter().filter(|(_, reason)| reason == wanted).map(|(key, _)| key).collect()
}
