//! Kafka's failures, each worded with its remedy.

use std::fmt;

use kafka_protocol::ResponseError;

use super::Address;
use super::fetch::FallbackReason;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// No broker at all answers.
    #[error("cannot connect to Kafka ({0}); check the brokers and WALLET_SYNC_KAFKA_BROKERS")]
    Connect(String),
    #[error("cannot connect to Kafka at {broker}: {cause}")]
    Unreachable { broker: Address, cause: String },
    #[error(
        "Kafka at {broker} supports no version of {request} that we do; use Kafka 1.0 or later"
    )]
    Unsupported { broker: Address, request: &'static str },
    #[error("Kafka at {broker} did not answer {request}: {cause}")]
    Exchange { broker: Address, request: &'static str, cause: String },
    #[error("Kafka refused the login ({0}); check the WALLET_SYNC_KAFKA_SASL_* settings")]
    Login(String),
    #[error("topic {0} does not exist; create it, or correct its WALLET_SYNC_*_TOPIC setting")]
    MissingTopic(String),
    #[error("Kafka denied access to {0}; grant the ACL Read, or Write on the dead-letter topic")]
    Denied(AclResource),
    #[error("Kafka reports {code} for {resource}{}", remedy(*.code))]
    Refused { resource: AclResource, code: ResponseError },
    #[error(
        "topic {0} is compacted, which keeps only one letter for each key; set its cleanup.policy to delete"
    )]
    CompactedDeadLetters(String),
    #[error(
        "topic {0} is compacted, which keeps only a key's last record, so a purge or a move can \
         vanish unseen behind a later block event; set its cleanup.policy to delete"
    )]
    CompactedSource(String),
    #[error("the record batch at offset {offset} cannot be read: {cause}")]
    Corrupt { offset: i64, cause: String },
    #[error("the `kafka` fetcher cannot work: {0}; set WALLET_SYNC_KAFKA_FETCHER to auto or wire")]
    Pinned(FallbackReason),
    #[error(
        "group {group} has members of another program, or workers that write to another database \
         ({}); stop them first, as the cut-over in docs/tools.md says, or change WALLET_SYNC_GROUP",
        members.join(", ")
    )]
    ForeignMembers { group: String, members: Vec<String> },
    #[error("only one of Kafka's brokers answers, and it may be cut off from the others")]
    Unconfirmed,
    #[error("{0} while it was being read; try again")]
    Discontinuity(Discontinuity),
}

/// The partition no longer continues from the reader's position.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Discontinuity {
    #[error("Kafka deleted the records below offset {start}")]
    Deleted { start: i64 },
    /// Records that were read are gone, or may be, and others may have their offsets.
    #[error("Kafka truncated the log")]
    Truncated { resume_at: i64, is_certain: bool },
    #[error("the topic was deleted and made again")]
    TopicReplaced,
}

fn remedy(code: ResponseError) -> &'static str {
    match code {
        ResponseError::InvalidSessionTimeout => {
            "; set WALLET_SYNC_KAFKA_SESSION_TIMEOUT within the brokers' \
             group.min.session.timeout.ms and group.max.session.timeout.ms"
        }
        ResponseError::InconsistentGroupProtocol => {
            "; a member of another program does not offer the range assignor (it is \
             cooperative-sticky, say): stop it, or change WALLET_SYNC_GROUP"
        }
        ResponseError::GroupMaxSizeReached => {
            "; stop an instance, or raise the brokers' group.max.size"
        }
        ResponseError::NotEnoughReplicas | ResponseError::NotEnoughReplicasAfterAppend => {
            "; fewer of its replicas are in sync than min.insync.replicas: bring the brokers back"
        }
        ResponseError::LeaderNotAvailable => "; no broker with its data is up",
        _ => "",
    }
}

/// What an ACL is granted on.
#[derive(Clone, Debug)]
pub enum AclResource {
    Topic(String),
    Group(String),
}

impl AclResource {
    /// Turns a reply's error code into a result.
    pub fn check(&self, code: i16) -> Result<(), Error> {
        ResponseError::try_from_code(code).map_or(Ok(()), |code| Err(self.error(code)))
    }

    pub fn error(&self, code: ResponseError) -> Error {
        use ResponseError::{GroupAuthorizationFailed, TopicAuthorizationFailed};
        match code {
            TopicAuthorizationFailed | GroupAuthorizationFailed => Error::Denied(self.clone()),
            code => Error::Refused { resource: self.clone(), code },
        }
    }

    /// Takes the only entry from the reply to a request that asked about one thing.
    pub fn only<T>(&self, entries: impl IntoIterator<Item = T>) -> Result<T, Error> {
        entries.into_iter().next().ok_or_else(|| self.error(ResponseError::UnknownServerError))
    }
}

impl Error {
    /// Whether this is what a moving leader or coordinator looks like, so that trying again at
    /// once is likely to work.
    pub fn is_transient(&self) -> bool {
        match self {
            Error::Unreachable { .. } | Error::Exchange { .. } | Error::Unconfirmed => true,
            Error::Refused { code, .. } => code.is_retriable(),
            _ => false,
        }
    }

    pub(super) fn is_out_of_range(&self) -> bool {
        self.code() == Some(ResponseError::OffsetOutOfRange)
    }

    pub fn is_too_large(&self) -> bool {
        use ResponseError::{MessageTooLarge, RecordListTooLarge};
        matches!(self.code(), Some(MessageTooLarge | RecordListTooLarge))
    }

    pub(super) fn code(&self) -> Option<ResponseError> {
        match self {
            Error::Refused { code, .. } => Some(*code),
            _ => None,
        }
    }
}

impl fmt::Display for AclResource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            AclResource::Topic(name) => write!(f, "topic {name}"),
            AclResource::Group(name) => write!(f, "group {name}"),
        }
    }
}
