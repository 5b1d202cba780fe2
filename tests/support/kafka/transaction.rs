//! A kcat producer's open transaction.

use std::io::Write;
use std::process::{Child, Stdio};

use kafka_protocol::messages::{FindCoordinatorRequest, InitProducerIdRequest};

use super::Kafka;
use super::admin::text;
use crate::support::events::Event;
use crate::support::kcat::{self, Kcat};
use crate::support::{process, wait};

/// FindCoordinator's key type.
const TRANSACTION: i8 = 1;
/// Longer than any test, so that the broker ends no transaction by itself.
const TIMEOUT_MS: i32 = 600_000;

pub struct Transaction<'a> {
    kafka: &'a Kafka,
    id: String,
    producer: Child,
}

impl<'a> Transaction<'a> {
    /// Returns once over half of the events are in the log: kcat holds the last few back until
    /// its input ends, so give it ten or more.
    pub fn begin(kafka: &'a Kafka, topic: &str, events: &[Event]) -> Transaction<'a> {
        let length = || kafka.end_offsets(topic).iter().sum::<i64>();
        let (before, id) = (length(), format!("{topic}-producer"));
        let mut producer = Kcat::new(&kafka.brokers()).producer(topic);
        producer.args(["-E", "-X", &format!("transactional.id={id}")]);
        producer.args(["-X", &format!("transaction.timeout.ms={TIMEOUT_MS}"), "-m", "60"]);
        let producer = process::spawn(producer.stdin(Stdio::piped()).stderr(Stdio::null()));
        producer.stdin.as_ref().unwrap().write_all(&kcat::input(events)).unwrap();
        wait::until("the transaction's records", || length() > before + events.len() as i64 / 2);
        Transaction { kafka, id, producer }
    }

    pub fn commit(mut self) {
        // `wait` closes its input.
        assert!(self.producer.wait().unwrap().success(), "kcat did not commit");
    }

    /// As a restarted producer does, by claiming the transactional id. A signal to kcat would not
    /// do: it exits without aborting, and the transaction stays open until it times out.
    pub fn abort(mut self) {
        self.producer.kill().unwrap();
        let find =
            FindCoordinatorRequest::default().with_key(text(&self.id)).with_key_type(TRANSACTION);
        let claim = InitProducerIdRequest::default()
            .with_transactional_id(Some(text(&self.id)))
            .with_transaction_timeout_ms(TIMEOUT_MS);
        // The claim is refused until the markers are written.
        wait::until("the transaction to be aborted", || {
            let coordinator = self.kafka.running(self.kafka.any_node().ask(&find).node_id);
            coordinator.is_some_and(|id| self.kafka.nodes[id].ask(&claim).error_code == 0)
        });
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        _ = self.producer.kill();
        _ = self.producer.wait();
    }
}
