//! What a partition's thread is given to work with.

use std::sync::Arc;

use super::Worker;
use super::session::GroupSession;
use super::state::PartitionState;
use super::writers::Writers;

pub struct Task {
    pub worker: Arc<Worker>,
    pub writers: Writers,
    pub session: GroupSession,
    pub state: Arc<PartitionState>,
}
