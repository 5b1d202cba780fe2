use super::*;
use crate::postgres::Error::*;
use Stage::*;

const TIMEOUT: Duration = Duration::from_secs(30);

/// A writer whose every attempt fails in the same way.
struct Trial {
    policy: Policy,
    now: Instant,
    is_one_rename: bool,
}

impl Trial {
    fn of(events: usize) -> Trial {
        let (policy, now) = (Policy::new(events, TIMEOUT), Instant::now() + TIMEOUT);
        Trial { policy, now, is_one_rename: false }
    }

    /// The steps up to the first report. A wait for a lock runs to its end.
    fn steps(&mut self, stage: Stage, error: &Error) -> Vec<String> {
        let mut steps = Vec::new();
        loop {
            let (events, is_one_rename) = (self.policy.limit(0), self.is_one_rename);
            let attempt = Attempt { events, is_one_rename, ..Attempt::plain(TIMEOUT, None) };
            let attempt = self.policy.adjust(attempt, self.policy.wants_long_wait(self.now));
            let took = attempt.row_lock_timeout;
            self.now += took;
            let failed = FailedAttempt { attempt, stage, error: error.clone(), took };
            let next = self.policy.failed(failed, self.now);
            steps.extend(attempt.waits_long.then(|| "long".to_owned()));
            match next {
                Next::Retry => steps.push("retry".into()),
                Next::Split(_) => steps.push(self.policy.limit(0).to_string()),
                Next::Pause(time) => self.now += time,
                Next::Suspect(_) | Next::Fail(_) => {
                    steps.push(format!("{next:?}").replace(r#"("")"#, ""));
                    return steps;
                }
            }
        }
    }
}

#[test]
fn each_failure_at_each_stage_has_its_steps_and_its_cause() {
    let text = String::new;
    let rejected = || Rejected(text());
    let cases = [
        (Stage::Connect, Error::Connect(text()), "Fail(Connect)"),
        (Stage::Connect, Busy(5), "Fail(Busy(5))"),
        (Stage::Connect, Standby, "Fail(Standby)"),
        (Table, Timeout(text()), "Fail(TableLocked)"),
        (Table, Denied(text()), "Fail(Denied)"),
        (WritersLock, LockTimeout(text()), "Fail(WritersLocked)"),
        (WritersLock, Cancelled(text()), "Fail(Cancelled)"),
        (Position, LockTimeout(text()), "retry long long long Fail(PositionLocked)"),
        (Position, Timeout(text()), "3 2 1 Fail(Timeout)"),
        (Position, rejected(), "Fail(Rejected)"),
        (Position, PositionMoved, "Fail(PositionMoved)"),
        (Position, Conflict(text()), "retry retry retry retry Fail(Conflict)"),
        (Rows, LockTimeout(text()), "retry long 3 2 1 long long Suspect(LockTimeout)"),
        (Rows, Timeout(text()), "3 2 1 Suspect(Timeout)"),
        (Rows, rejected(), "3 2 1 Suspect(Rejected)"),
        (Rows, Cancelled(text()), "Fail(Cancelled)"),
        (Rows, BrokenTrigger(text()), "Fail(BrokenTrigger)"),
        (Rows, DiskFull(text()), "Fail(DiskFull)"),
        (Rows, Silent(32), "Fail(Silent(32))"),
        (Commit, Silent(32), "Fail(SilentCommit(32))"),
    ];
    for (stage, error, expected) in cases {
        assert_eq!(Trial::of(5).steps(stage, &error).join(" "), expected, "{stage:?} {error:?}");
    }
}

#[test]
fn the_wait_for_a_locked_table_does_not_count_against_a_record() {
    let mut trial = Trial::of(1);
    trial.steps(Table, &Timeout(String::new()));
    let steps = trial.steps(Rows, &LockTimeout(String::new()));
    assert_eq!(steps.join(" "), "retry long long long Suspect(LockTimeout)");
}

#[test]
fn a_write_that_is_dropped_again_and_again_is_a_rejection() {
    let steps = Trial::of(2).steps(Rows, &Error::unwritten()).join(" ");
    assert!(
        steps.starts_with("retry retry retry retry 1 retry retry retry retry Suspect(Rejected")
    );
}

#[test]
fn a_run_of_renames_is_halved_only_to_find_a_rejected_one_and_is_whole_again_after_a_commit() {
    let mut trial = Trial { is_one_rename: true, ..Trial::of(4) };
    assert_eq!(trial.steps(Rows, &Rejected(String::new()))[..2], ["2", "1"]);
    let mut trial = Trial { is_one_rename: true, ..Trial::of(100) };
    assert_eq!(trial.steps(Rows, &Timeout(String::new())), ["1", "Suspect(Timeout)"]);
    assert_eq!(trial.policy.limit(99), 1);
    trial.policy.succeeded(QUICK);
    assert_eq!([0, 99, 101].map(|run| trial.policy.limit(run)), [1, 99, 100]);
}

#[test]
fn the_size_grows_back_only_after_quick_transactions_and_never_past_the_setting() {
    let mut trial = Trial::of(3);
    trial.steps(Rows, &Timeout(String::new()));
    let limits = [QUICK, QUICK / 2, QUICK / 2].map(|took| {
        trial.policy.succeeded(took);
        trial.policy.limit(0)
    });
    assert_eq!(limits, [1, 2, 3]);
}
