//! Who leads a topic's partitions and where they end, whichever instance reads them.
//!
//! A leader that is cut off from the cluster goes on answering, with no error and no new records.
//! Only another broker can tell us that it has been replaced.

use std::collections::HashMap;

use super::connection::Connection;
use super::offsets::{Bound, LedPartition, PartitionAnswer};
use super::versions::NO_EPOCH;
use super::{Address, Cluster, Error, Topic};
use crate::record::{EpochOffset, PartitionEnd, TopicEnds};

/// How many brokers are asked. Of two, at least one is not the leader in question.
const BROKERS_ASKED: usize = 2;

pub struct EndWatch {
    cluster: Cluster,
    connections: HashMap<Address, Connection>,
}

struct Question {
    partition: LedPartition,
    read_up_to: Option<EpochOffset>,
}

impl EndWatch {
    pub fn new(cluster: Cluster) -> EndWatch {
        EndWatch { cluster, connections: HashMap::new() }
    }

    /// Updates the leader epochs that every reader checks its own against. A failure is not
    /// reported: the readers meet and report any that matters.
    pub fn refresh_leaders(&mut self, topic: &str) {
        if self.cluster.cache().learned.len() >= BROKERS_ASKED {
            _ = self.describe(topic);
        }
    }

    /// Asks the leaders where the topic's partitions end. `read_up_to` gives a partition's position
    /// by its topic and number, with a negative epoch if that is not known.
    pub fn ends(
        &mut self,
        name: &str,
        read_up_to: impl Fn(&Topic, i32) -> Option<EpochOffset>,
    ) -> Result<TopicEnds, Error> {
        let (topic, second_opinion) = self.describe(name)?;
        let opinions = || std::iter::once(&topic).chain(&second_opinion);
        let partitions = opinions().map(Topic::partitions).max_by_key(Vec::len).unwrap_or_default();

        let mut by_leader: HashMap<Address, Vec<Question>> = HashMap::new();
        for partition in &partitions {
            let index = partition.index;
            let mut leaders = opinions().filter_map(|opinion| opinion.leader(index).ok());
            if let Some(leader) =
                leaders.find(|it| !self.cluster.cache().is_outdated(partition, topic.id, it.epoch))
            {
                let read_up_to = read_up_to(&topic, index);
                let partition = LedPartition { index, leader_epoch: leader.epoch };
                let question = Question { partition, read_up_to };
                by_leader.entry(leader.broker.clone()).or_default().push(question);
            }
        }
        let mut found = HashMap::new();
        for (leader, questions) in by_leader {
            // A leader that is down leaves only its own partitions unknown.
            found.extend(self.ask(&leader, |it| ends_at(it, name, &questions)).unwrap_or_default());
        }
        let partitions = (0..partitions.len() as i32).map(|index| found.remove(&index)).collect();
        Ok(TopicEnds { cluster_id: topic.cluster_id, topic_id: topic.id, partitions })
    }

    /// Gets the topic's metadata, from two brokers if there are two.
    fn describe(&mut self, name: &str) -> Result<(Topic, Option<Topic>), Error> {
        let cluster = self.cluster.clone();
        let mut brokers = cluster.cache().learned.clone();
        self.connections.retain(|broker, _| brokers.contains(broker));
        brokers.sort_by_key(|broker| !self.connections.contains_key(broker));
        let mut answers = Vec::new();
        for broker in &brokers {
            match self.ask(broker, |connection| cluster.topic_from(connection, name)) {
                Ok(topic) => answers.push(topic),
                Err(error) if error.is_transient() => continue,
                Err(error) => return Err(error),
            }
            if answers.len() == BROKERS_ASKED.min(cluster.cache().learned.len()) {
                break;
            }
        }
        // No broker is known yet, or all have moved, so this begins with the configured ones.
        let topic = answers.pop().map_or_else(|| cluster.topic(name), Ok)?;
        let second_opinion =
            answers.pop().filter(|it| (it.id, &it.cluster_id) == (topic.id, &topic.cluster_id));
        if second_opinion.is_none() && cluster.cache().learned.len() >= BROKERS_ASKED {
            return Err(Error::Unconfirmed);
        }
        Ok((topic, second_opinion))
    }

    /// Asks one broker, and keeps the connection only if `question` succeeds.
    fn ask<T>(
        &mut self,
        broker: &Address,
        question: impl FnOnce(&mut Connection) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let open = self.connections.remove(broker);
        let mut connection = open.map_or_else(|| self.cluster.connect(broker), Ok)?;
        let answer = question(&mut connection)?;
        self.connections.insert(broker.clone(), connection);
        Ok(answer)
    }
}

fn ends_at(
    leader: &mut Connection,
    topic: &str,
    questions: &[Question],
) -> Result<HashMap<i32, PartitionEnd>, Error> {
    let partitions = Vec::from_iter(questions.iter().map(|it| it.partition));
    let epochs = questions.iter().filter_map(|it| Some((it.partition, it.earlier_epoch()?)));
    let high_watermarks = by_index(leader.offsets_at(topic, Bound::HighWatermark, &partitions)?);
    let epoch_ends = by_index(leader.ends_of_epochs(topic, &Vec::from_iter(epochs))?);
    let end = |question: &Question| {
        let index = question.partition.index;
        let offset = *high_watermarks.get(&index)?;
        let min_epoch = match (question.read_up_to, question.earlier_epoch()) {
            // The log has been cut below the position, which its owner has yet to notice.
            (Some(read), _) if read.offset > offset => return None,
            (_, None) => NO_EPOCH,
            (_, Some(epoch)) => match epoch_ends.get(&index)? {
                ended if ended.epoch == epoch && ended.offset >= offset => epoch,
                // A later leader wrote the last records, perhaps over some that were read.
                _ => epoch + 1,
            },
        };
        Some((index, PartitionEnd { offset, min_epoch }))
    };
    Ok(questions.iter().filter_map(end).collect())
}

/// The answers that are not errors.
fn by_index<T>(answers: Vec<PartitionAnswer<T>>) -> HashMap<i32, T> {
    answers.into_iter().filter(|it| it.error_code == 0).map(|it| (it.index, it.value)).collect()
}

impl Question {
    /// The position's epoch, if there has been an election since.
    fn earlier_epoch(&self) -> Option<i32> {
        self.read_up_to
            .map(|it| it.epoch)
            .filter(|epoch| (0..self.partition.leader_epoch).contains(epoch))
    }
}
