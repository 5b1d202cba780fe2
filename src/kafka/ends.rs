//! Where every partition of a topic ends, asked of each leader in one request.

use std::collections::HashMap;

use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::{ListOffsetsRequest, OffsetForLeaderEpochRequest};

use super::connection::Connection;
use super::leader::{CONSUMER, LATEST};
use super::leader_watch::BROKERS_ASKED;
use super::versions::{NO_EPOCH, topic_name};
use super::{Address, Cluster, Error, Topic};
use crate::record::{EpochOffset, PartitionEnd, TopicEnds};

pub struct EndWatch {
    cluster: Cluster,
    connections: HashMap<Address, Connection>,
}

struct Question {
    index: i32,
    leader_epoch: i32,
    read_up_to: Option<EpochOffset>,
}

impl EndWatch {
    pub fn new(cluster: Cluster) -> EndWatch {
        EndWatch { cluster, connections: HashMap::new() }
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
                let question = Question { index, leader_epoch: leader.epoch, read_up_to };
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

    /// Gets the topic's metadata, from two brokers if there are two. One that is cut off from its
    /// cluster goes on answering, with old leaders and old ends.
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
    let high_watermarks = high_watermarks(leader, topic, questions)?;
    let epoch_ends = epoch_ends(leader, topic, questions)?;
    let end = |question: &Question| {
        let offset = *high_watermarks.get(&question.index)?;
        let min_epoch = match (question.read_up_to, question.earlier_epoch()) {
            // The log has been cut below the position, which its owner has yet to notice.
            (Some(read), _) if read.offset > offset => return None,
            (_, None) => NO_EPOCH,
            (_, Some(epoch)) => match epoch_ends.get(&question.index)? {
                ended if ended.epoch == epoch && ended.offset >= offset => epoch,
                // A later leader wrote the last records, perhaps over some that were read.
                _ => epoch + 1,
            },
        };
        Some((question.index, PartitionEnd { offset, min_epoch }))
    };
    Ok(questions.iter().filter_map(end).collect())
}

fn high_watermarks(
    leader: &mut Connection,
    topic: &str,
    questions: &[Question],
) -> Result<HashMap<i32, i64>, Error> {
    let partitions = questions.iter().map(|question| {
        ListOffsetsPartition::default()
            .with_partition_index(question.index)
            .with_current_leader_epoch(question.leader_epoch)
            .with_timestamp(LATEST)
    });
    let topic = ListOffsetsTopic::default()
        .with_name(topic_name(topic))
        .with_partitions(partitions.collect());
    let request = ListOffsetsRequest::default().with_replica_id(CONSUMER).with_topics(vec![topic]);
    let answers = leader.call(&request)?.topics.into_iter().flat_map(|it| it.partitions);
    Ok(answers.filter(|it| it.error_code == 0).map(|it| (it.partition_index, it.offset)).collect())
}

/// For each position that was read under an earlier leader, where that leader's records end.
fn epoch_ends(
    leader: &mut Connection,
    topic: &str,
    questions: &[Question],
) -> Result<HashMap<i32, EpochOffset>, Error> {
    let partition = |question: &Question| {
        let partition = OffsetForLeaderPartition::default()
            .with_partition(question.index)
            .with_current_leader_epoch(question.leader_epoch);
        Some(partition.with_leader_epoch(question.earlier_epoch()?))
    };
    let partitions: Vec<_> = questions.iter().filter_map(partition).collect();
    if partitions.is_empty() {
        return Ok(HashMap::new());
    }
    let topic =
        OffsetForLeaderTopic::default().with_topic(topic_name(topic)).with_partitions(partitions);
    let request =
        OffsetForLeaderEpochRequest::default().with_replica_id(CONSUMER).with_topics(vec![topic]);
    let answers = leader.call(&request)?.topics.into_iter().flat_map(|it| it.partitions);
    let ends = answers
        .filter(|it| it.error_code == 0)
        .map(|it| (it.partition, EpochOffset { epoch: it.leader_epoch, offset: it.end_offset }));
    Ok(ends.collect())
}

impl Question {
    /// The position's epoch, if there has been an election since.
    fn earlier_epoch(&self) -> Option<i32> {
        self.read_up_to.map(|it| it.epoch).filter(|epoch| (0..self.leader_epoch).contains(epoch))
    }
}
