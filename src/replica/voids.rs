//! Which records a `reset` has made void, so that no replay or repair applies them.

use std::collections::HashMap;
use std::ops::Range;

use uuid::Uuid;

use crate::record::Place;

/// The voids of one source, as seen from the log that is being read.
#[derive(Clone, Default)]
pub struct Voids {
    /// Each reset key's voids. Those under `None` hold whatever the record's key.
    pub by_key: HashMap<Option<Uuid>, Vec<Void>>,
    /// Where each partition of this log ended when a worker first saw it.
    pub backlog_ends: HashMap<i32, i64>,
}

/// Some offsets of one partition.
#[derive(Clone)]
pub struct Void {
    /// Whether they are in the log that is being read, and not in one that it has replaced.
    pub is_in_this_log: bool,
    pub partition: i32,
    pub offsets: Range<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Standing {
    Stands,
    Void,
    /// The key was reset in an earlier log, whose offsets mean nothing here, and the record is in
    /// this log's first backlog. It is void, though it may have been published after the reset.
    PresumedVoid,
}

impl Voids {
    pub fn standing(&self, key: Uuid, place: Place) -> Standing {
        let (own, keyless) = (self.of(Some(key)), self.of(None));
        let backlog_end = self.backlog_ends.get(&place.partition);
        if own.iter().chain(keyless).any(|void| void.is_in_this_log && void.covers(place)) {
            Standing::Void
        } else if !own.is_empty()
            && own.iter().all(|void| !void.is_in_this_log)
            && backlog_end.is_none_or(|end| place.offset < *end)
        {
            Standing::PresumedVoid
        } else {
            Standing::Stands
        }
    }

    /// Whether a record is void in any log. A dead letter does not say which log its record was in.
    pub fn may_cover(&self, key: Uuid, place: Place) -> bool {
        self.standing(key, place) != Standing::Stands
            || self.of(Some(key)).iter().any(|void| void.covers(place))
    }

    fn of(&self, key: Option<Uuid>) -> &[Void] {
        self.by_key.get(&key).map_or(&[], Vec::as_slice)
    }
}

impl Void {
    fn covers(&self, place: Place) -> bool {
        self.partition == place.partition && self.offsets.contains(&place.offset)
    }
}
