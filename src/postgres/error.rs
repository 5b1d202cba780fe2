//! PostgreSQL's failures, sorted and worded so that they can be logged.

use std::error::Error as _;
use std::io;

use postgres::error::{DbError, SqlState};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot connect to PostgreSQL ({0}); check the server and WALLET_SYNC_DATABASE_URL")]
    Connect(String),
    #[error("PostgreSQL was silent for {0} s, so the connection was cut")]
    Silent(u64),
    #[error("the schema is missing or out of date ({0}); run `wallet-identity-sync migrate`")]
    Schema(String),
    #[error("PostgreSQL: {0}; grant the role what docs/security.md lists")]
    Denied(String),
    #[error("PostgreSQL: {0}; another session holds a lock that the worker needs")]
    LockTimeout(String),
    /// Another writer got to the same row or message id first. Reading again settles it.
    #[error("another writer changed the same rows")]
    Conflict,
    /// The stored position is not where the batch starts, and nothing was written.
    #[error("the stored position has moved")]
    PositionMoved,
    #[error("PostgreSQL: {0}")]
    Other(String),
}

/// Why the table will not take one event's row. It never holds a name.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Rejection(pub String);

impl From<postgres::Error> for Error {
    fn from(error: postgres::Error) -> Error {
        let text = describe(&error);
        match error.code().cloned() {
            Some(SqlState::UNIQUE_VIOLATION) if is_on_our_key(&error) => Error::Conflict,
            Some(SqlState::T_R_DEADLOCK_DETECTED) => Error::Conflict,
            Some(SqlState::UNDEFINED_TABLE | SqlState::INVALID_SCHEMA_NAME) => Error::Schema(text),
            Some(SqlState::INSUFFICIENT_PRIVILEGE) => Error::Denied(text),
            Some(SqlState::LOCK_NOT_AVAILABLE) => Error::LockTimeout(text),
            _ => Error::Other(text),
        }
    }
}

/// Not every unique index is ours: one that the wallet added must be reported, not retried.
fn is_on_our_key(error: &postgres::Error) -> bool {
    let error = error.as_db_error();
    let is_inbox = error.and_then(DbError::table) == Some("identity_sync_inbox");
    is_inbox || error.and_then(DbError::detail).is_some_and(|detail| detail.contains("(user_id)="))
}

/// Never `DETAIL` or `CONTEXT`, which quote whole rows.
pub fn describe(error: &postgres::Error) -> String {
    let Some(reported) = error.as_db_error() else {
        return match error.source() {
            Some(cause) if cause.is::<io::Error>() => cause.to_string(),
            Some(cause) => format!("{error}: {cause}"),
            None => error.to_string(),
        };
    };
    let code = reported.code().code();
    if may_quote_a_value(reported) {
        format!("SQLSTATE {code}, whose message may hold a name and is left to the server's log")
    } else {
        format!("{} (SQLSTATE {code})", reported.message())
    }
}

/// Data exceptions quote their input, and code in a trigger can say anything under any SQLSTATE.
fn may_quote_a_value(error: &DbError) -> bool {
    const NAME_ONLY_OBJECTS: [&str; 14] =
        ["08", "0A", "23", "25", "26", "28", "3D", "3F", "40", "42", "53", "55", "57", "58"];
    let is_from_a_function = error.routine() == Some("exec_stmt_raise")
        || error.where_().is_some_and(|context| context.contains("PL/"));
    let code = error.code().code();
    is_from_a_function || !NAME_ONLY_OBJECTS.iter().any(|class| code.starts_with(class))
}
