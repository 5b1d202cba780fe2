//! Waiting for a condition, never for a time.

use std::fmt::Debug;
use std::thread::sleep;
use std::time::{Duration, Instant};

/// Generous, because it only bounds a test that is failing anyway.
pub const DEADLINE: Duration = Duration::from_secs(120);

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    for_some(what, || holds().then_some(()));
}

#[track_caller]
pub fn for_some<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    match within(DEADLINE, probe) {
        Some(found) => found,
        None => panic!("gave up waiting for {what}"),
    }
}

/// On failure shows the last value seen.
#[track_caller]
pub fn until_eq<T: PartialEq<U> + Debug, U: Debug>(mut probe: impl FnMut() -> T, expected: U) {
    if within(DEADLINE, || (probe() == expected).then_some(())).is_none() {
        assert_eq!(probe(), expected, "gave up waiting");
    }
}

/// Probes less and less often, so that a long wait takes little processor time.
pub fn within<T>(limit: Duration, mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        let found = probe();
        if found.is_some() || start.elapsed() > limit {
            return found;
        }
        sleep((start.elapsed() / 8).clamp(Duration::from_millis(10), Duration::from_millis(250)));
    }
}
