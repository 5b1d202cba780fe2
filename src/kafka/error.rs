//! Kafka's failures, each worded with its remedy.

use std::fmt;

use kafka_protocol::ResponseError;

use super::Address;
use super::fetch::FallbackReason;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot connect to Kafka ({0}); check the brokers and WALLET_SYNC_KAFKA_BROKERS")]
    Connect(String),
    #[error("Kafka at {broker} did not answer {request}: {cause}")]
    Exchange { broker: Address, request: &'static str, cause: String },
    #[error("Kafka refused the login ({0}); check the WALLET_SYNC_KAFKA_SASL_* settings")]
    Login(String),
    #[error("topic {0} does not exist; create it, or correct its WALLET_SYNC_*_TOPIC setting")]
    MissingTopic(String),
    #[error("Kafka denied access to {0}; grant the ACL Read, or Write on the dead-letter topic")]
    Denied(Resource),
    #[error("Kafka reports {code} for {resource}")]
    Refused { resource: Resource, code: ResponseError },
    #[error("the record batch at offset {offset} cannot be read: {cause}")]
    Corrupt { offset: i64, cause: String },
    #[error("the `kafka` fetcher cannot work: {0}; set WALLET_SYNC_KAFKA_FETCHER to auto or wire")]
    Pinned(FallbackReason),
}

/// What an ACL is granted on.
#[derive(Clone, Debug)]
pub enum Resource {
    Topic(String),
    Group(String),
}

impl Resource {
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

    /// The one entry of a reply to a request about one thing.
    pub fn only<T>(&self, entries: impl IntoIterator<Item = T>) -> Result<T, Error> {
        entries.into_iter().next().ok_or_else(|| self.error(ResponseError::UnknownServerError))
    }
}

impl Error {
    pub fn is_out_of_range(&self) -> bool {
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

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Resource::Topic(name) => write!(f, "topic {name}"),
            Resource::Group(name) => write!(f, "group {name}"),
        }
    }
}
