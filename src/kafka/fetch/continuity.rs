//! Finds out whether the leader's log still continues from what we have read.

use crate::kafka::connection::Reserve;
use crate::kafka::leader::Leader;
use crate::kafka::offsets::Bound;
use crate::kafka::{Discontinuity, Error};
use crate::record::EpochOffset;

impl Leader {
    /// Fails if an election has, or may have, replaced records below `position` (KIP-320).
    pub(super) fn check_continues(
        &mut self,
        read: EpochOffset,
        position: i64,
    ) -> Result<(), Error> {
        let Some(end) = self.end_of_epoch(read.epoch)? else { return Ok(()) };
        let divergence = divergence(read.epoch, end);
        if divergence >= position {
            return Ok(());
        }
        let resume_at = divergence.max(self.offset_at(Bound::Start)?);
        if resume_at >= position {
            return Ok(());
        }
        // The records after `read` came without an epoch, so we cannot tell whether they were lost.
        Err(Error::Discontinuity(Discontinuity::Truncated {
            resume_at,
            is_certain: divergence < read.offset,
        }))
    }

    /// Why a fetch at `position` was out of range. `None` if it is in range by now.
    pub(super) fn explain_out_of_range(
        &mut self,
        position: i64,
    ) -> Result<Option<Discontinuity>, Error> {
        let start = self.offset_at(Bound::Start)?;
        if position < start {
            return Ok(Some(Discontinuity::Deleted { start }));
        }
        // No epoch showed where the log was cut, so any of its records may be new.
        let is_shorter = position > self.offset_at(Bound::HighWatermark)?;
        Ok(is_shorter.then_some(Discontinuity::Truncated { resume_at: start, is_certain: true }))
    }

    /// The epoch of the record before `position`, if the log still has one.
    pub(super) fn epoch_before(
        &mut self,
        position: i64,
        reserve: Reserve<'_>,
    ) -> Result<Option<EpochOffset>, Error> {
        if position == 0 {
            return Ok(None);
        }
        let reply = match self.peek(position - 1, reserve) {
            Err(error) if error.is_out_of_range() => return Ok(None),
            reply => reply?,
        };
        let epoch = reply.and_then(|reply| reply.batches.first_epoch()).filter(|epoch| *epoch >= 0);
        Ok(epoch.map(|epoch| EpochOffset { epoch, offset: position }))
    }
}

/// The first offset at which the leader's log may differ from one read in `epoch`, given where that
/// epoch, or the last one before it, `ends` in the leader's log.
fn divergence(epoch: i32, ends: EpochOffset) -> i64 {
    // A leader that never had our epoch may have run its earlier one past the point where that
    // ended for us. We do not keep that point, so nothing is certain to be the same.
    if ends.epoch == epoch { ends.offset } else { 0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_diverges_where_our_epoch_ends_and_anywhere_if_it_lacks_the_epoch() {
        let at = |epoch, offset| EpochOffset { epoch, offset };
        assert_eq!(divergence(2, at(2, 100)), 100);
        assert_eq!(divergence(2, at(1, 350)), 0);
        assert_eq!(divergence(2, at(-1, -1)), 0);
    }
}
