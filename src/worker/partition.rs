//! A partition's thread: find the position, consume from it, and find it again when it is lost.

use std::sync::Arc;
use std::time::Instant;

use slog::{error, info, o, warn};

use super::Worker;
use super::backoff::Failure;
use super::consumer::{Consumer, Interruption};
use super::progress::SeenEnd;
use super::retrier::{Retrier, Stopped};
use super::session::Session;
use super::state::PartitionState;
use super::writers::Writers;
use crate::kafka::{Discontinuity, Reader};
use crate::postgres::{self, Position, Start, Step};
use crate::threads::Signal;

pub struct Task {
    pub worker: Arc<Worker>,
    pub writers: Writers,
    pub session: Session,
    pub state: Arc<PartitionState>,
    pub group_offset: Option<i64>,
}

impl Task {
    pub fn run(mut self, stop: Signal) -> Result<(), Stopped> {
        let partition = &self.state.partition;
        let log = self
            .worker
            .log
            .new(o!("partition" => partition.index, "topic" => partition.topic.clone()));
        let mut retrier = Retrier::new(&self.worker, log, self.state.last_error.clone(), stop);
        let (mut left_at, mut dead_lettered_below) = (0, 0);
        while let Some((reader, position)) = retrier.retry(|| self.seek())? {
            info!(retrier.log, "resumed"; "offset" => position.next_offset);
            // After a `skip` the letters ahead are sent already. A replay sends them again.
            if position.next_offset <= left_at {
                dead_lettered_below = 0;
            }
            let mut consumer =
                Consumer::new(&self, retrier.log.clone(), reader, position, dead_lettered_below);
            let interruption = consumer.run(&mut retrier);
            let (position, sent_below) = consumer.finish();
            (left_at, dead_lettered_below) = (position.next_offset, sent_below);
            match interruption {
                Interruption::Stopped => break,
                Interruption::PositionMoved => {
                    self.worker.metrics.position_conflicts.inc();
                    warn!(retrier.log, "position-moved");
                }
                Interruption::Discontinuity(discontinuity) => {
                    dead_lettered_below = 0;
                    self.step_over(discontinuity, &position, &mut retrier)?;
                }
            }
            // The committed offset read at assignment is stale by now; resume from the stored position.
            self.group_offset = None;
        }
        Ok(())
    }

    /// `None` once the session has lapsed: the stored position may be a new owner's by now.
    fn seek(&self) -> Result<Option<(Reader, Position)>, Failure> {
        let Task { worker, state, .. } = self;
        let mut reader =
            Reader::open(&worker.cluster, &state.partition, worker.settings.run.kafka_fetcher)?;
        let offsets = reader.offsets()?;
        let end = SeenEnd { offset: reader.high_watermark()?, at: Instant::now() };
        if self.session.has_lapsed() {
            return Ok(None);
        }
        let group_offset = self.group_offset.map(|offset| offset.max(offsets.start));
        let start = Start { topic_id: reader.topic_id(), offsets, group_offset };
        let position = worker.database.resume(&state.partition, &start)?;
        state.advance(position.next_offset, end);
        reader.resume(position.next_offset, position.read_up_to);
        Ok(Some((reader, position)))
    }

    /// Reports first: were the reply to the COMMIT lost, nothing would show the loss again.
    fn step_over(
        &self,
        discontinuity: Discontinuity,
        position: &Position,
        retrier: &mut Retrier,
    ) -> Result<(), Stopped> {
        let Worker { metrics, database, .. } = &*self.worker;
        let (from, source) = (position.next_offset, [self.state.source.label()]);
        let to = match discontinuity {
            Discontinuity::TopicReplaced => {
                warn!(retrier.log, "topic-replaced");
                return Ok(());
            }
            Discontinuity::Deleted { start } => {
                metrics.offset_gaps.with_label_values(&source).inc();
                error!(retrier.log, "offset-gap"; "to" => start, "from" => from);
                start
            }
            Discontinuity::Truncated { resume_at, is_certain } => {
                metrics.log_truncations.with_label_values(&source).inc();
                error!(retrier.log, "log-truncated"; "certain" => is_certain, "to" => resume_at, "from" => from);
                resume_at
            }
        };
        let step = Step {
            partition: self.state.partition.clone(),
            topic_id: position.topic_id,
            from,
            to,
            epoch: None,
        };
        retrier.retry(|| match database.reposition(&step) {
            Err(postgres::Error::PositionMoved) => Ok(()),
            result => Ok(result?),
        })
    }
}
