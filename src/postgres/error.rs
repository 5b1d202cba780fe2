//! PostgreSQL's failures, sorted by kind and worded so that they can be logged.

use std::error::Error as _;
use std::io;

use postgres::error::{DbError, SqlState};

/// Each SQLSTATE and its condition, from appendix A of PostgreSQL's manual.
const CONDITIONS: &str = include_str!("conditions.txt");

/// The SQLSTATE of `transaction_timeout`, which came with release 17.
const TRANSACTION_TIMEOUT: &str = "25P04";

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot connect to PostgreSQL ({0}); check the server and WALLET_SYNC_DATABASE_URL")]
    Connect(String),
    #[error("PostgreSQL was silent for {0} s, so the connection was cut")]
    Silent(u64),
    #[error("PostgreSQL was silent for {0} s after a COMMIT, so the connection was cut")]
    SilentCommit(u64),
    #[error(
        "all {0} of this process's connections to PostgreSQL stayed in use; look for locks or load"
    )]
    Busy(u32),
    #[error(
        "commits wait for a synchronous standby that is slow or does not answer; mend it, or take \
         it out of synchronous_standby_names"
    )]
    Standby,
    #[error("PostgreSQL: {0}; free space on the server, or give it a larger disk")]
    DiskFull(String),
    #[error("the schema is missing or out of date ({0}); run `wallet-identity-sync migrate`")]
    Schema(String),
    #[error(
        "the schema is at migration {0}, which a newer release made; install that release, since \
         this one may misread its tables"
    )]
    NewerSchema(i32),
    #[error("PostgreSQL: {0}; grant the role what docs/security.md lists")]
    Denied(String),
    #[error("PostgreSQL: {0}; another session holds the writers' advisory lock")]
    WritersLocked(String),
    #[error(
        "another session holds a lock on the whole table, as ALTER TABLE or CREATE INDEX does; let \
         it finish, or end it"
    )]
    TableLocked,
    #[error("PostgreSQL: {0}; another session holds a lock on the worker's positions or inbox")]
    PositionLocked(String),
    #[error("PostgreSQL: {0}; another session holds a lock on the row or the table")]
    LockTimeout(String),
    #[error(
        "PostgreSQL: {0}; look for a slow trigger or server, or raise WALLET_SYNC_DATABASE_TIMEOUT"
    )]
    Timeout(String),
    #[error("PostgreSQL: {0}; another session, a pooler or a setting of the server's cancelled it")]
    Cancelled(String),
    #[error("PostgreSQL: {0}; fix the trigger, or grant the role what it uses")]
    BrokenTrigger(String),
    #[error("PostgreSQL rejects the row: {0}")]
    Rejected(String),
    #[error(
        "{0}; other rows fail too, so no record is at fault: `check` lists what the table has added"
    )]
    EveryRow(Box<Error>),
    /// A key exists already, or a row was not written. As a rule another writer came first, and
    /// reading again settles it.
    #[error("{0}")]
    Conflict(String),
    /// The stored position is not where the batch starts, and nothing was written.
    #[error("the stored position has moved")]
    PositionMoved,
    #[error("PostgreSQL: {0}")]
    Other(String),
}

impl Error {
    /// The error for a write that changed fewer rows than it should.
    pub fn unwritten() -> Error {
        let cause = "a trigger or policy on wallet.user_display_replicas dropped the write";
        Error::Conflict(cause.to_owned())
    }

    /// Whether a further request is likely to wait for a timeout, or to fail as this one has.
    pub fn is_unreachable(&self) -> bool {
        use Error::*;
        matches!(self, Connect(_) | Busy(_) | Silent(_) | SilentCommit(_))
    }

    /// After any other error the connection is dropped, since the primary may be elsewhere by now.
    pub(super) fn leaves_connection_usable(&self) -> bool {
        use Error::*;
        matches!(self, Conflict(_) | PositionMoved | LockTimeout(_) | Cancelled(_) | Rejected(_))
    }
}

impl From<postgres::Error> for Error {
    fn from(error: postgres::Error) -> Error {
        let text = describe(&error);
        let Some(reported) = error.as_db_error() else { return Error::Other(text) };
        match *reported.code() {
            SqlState::LOCK_NOT_AVAILABLE | SqlState::T_R_DEADLOCK_DETECTED => {
                Error::LockTimeout(text)
            }
            SqlState::QUERY_CANCELED => Error::Cancelled(text),
            _ if reported.code().code() == TRANSACTION_TIMEOUT => Error::Timeout(text),
            SqlState::DISK_FULL => Error::DiskFull(text),
            SqlState::UNIQUE_VIOLATION if !is_in_function(reported) => Error::Conflict(text),
            _ if is_broken_trigger(reported) => Error::BrokenTrigger(text),
            _ if is_rejection(reported) => Error::Rejected(text),
            SqlState::UNDEFINED_TABLE | SqlState::INVALID_SCHEMA_NAME => Error::Schema(text),
            SqlState::INSUFFICIENT_PRIVILEGE => Error::Denied(text),
            _ => Error::Other(text),
        }
    }
}

/// Whether a trigger failed because it lacks a grant, or names something that does not exist.
fn is_broken_trigger(error: &DbError) -> bool {
    is_in_function(error)
        && is_of_class(error, &["3F", "42"])
        && !matches!(error.routine(), Some("exec_stmt_raise" | "ExecWithCheckOptions"))
}

fn is_rejection(error: &DbError) -> bool {
    const ABOUT_THE_VALUES: [&str; 4] = ["22", "23", "44", "54"];
    const ABOUT_THE_SERVER: [&str; 8] = ["08", "25", "40", "53", "57", "58", "72", "XX"];
    let breaks_policy = error.routine() == Some("ExecWithCheckOptions");
    breaks_policy
        || is_of_class(error, &ABOUT_THE_VALUES)
        || is_in_function(error) && !is_of_class(error, &ABOUT_THE_SERVER)
}

/// Words an error for the log. It never includes `DETAIL` or `CONTEXT`, which quote whole rows.
pub fn describe(error: &postgres::Error) -> String {
    let Some(reported) = error.as_db_error() else {
        return match error.source() {
            Some(cause) if cause.is::<io::Error>() => cause.to_string(),
            Some(cause) => format!("{error}: {cause}"),
            None => error.to_string(),
        };
    };
    let code = reported.code().code();
    let mut text = format!("{} (SQLSTATE {code})", condition(code));
    // A trigger that raises an error can put a name in any of its fields.
    if reported.routine() == Some("exec_stmt_raise") {
        return text + ", raised by a trigger; its message is left to the server's log";
    }
    let objects = [
        ("table", reported.table()),
        ("column", reported.column()),
        ("constraint", reported.constraint()),
    ];
    for (kind, name) in objects {
        text.extend(name.map(|name| format!(", {kind} {name}")));
    }
    if is_in_function(reported) {
        text += ", in a trigger";
    }
    match may_quote_a_value(reported) {
        true => text + "; its message is left to the server's log",
        false => format!("{text}: {}", reported.message()),
    }
}

/// The name of a SQLSTATE's condition. A code that is not listed gets the name of its class.
fn condition(code: &str) -> &'static str {
    let find =
        |code: &str| CONDITIONS.lines().find_map(|line| line.strip_prefix(code)?.strip_prefix(' '));
    find(code).or_else(|| find(&format!("{}000", code.get(..2)?))).unwrap_or("custom error")
}

/// Whether the server's message may hold a person's name. Data exceptions quote their input, and a
/// function may have built its SQL from a row.
fn may_quote_a_value(error: &DbError) -> bool {
    const NEVER_QUOTE: [&str; 4] = ["22001", "23", "55P03", "57"];
    const QUOTE_ONLY_SQL: [&str; 12] =
        ["08", "0A", "25", "26", "28", "3D", "3F", "40", "42", "53", "55", "58"];
    !(is_of_class(error, &NEVER_QUOTE)
        || is_of_class(error, &QUOTE_ONLY_SQL) && !is_in_function(error))
}

fn is_in_function(error: &DbError) -> bool {
    error.routine() == Some("exec_stmt_raise")
        || error.where_().is_some_and(|context| context.contains("PL/"))
}

fn is_of_class(error: &DbError, classes: &[&str]) -> bool {
    classes.iter().any(|class| error.code().code().starts_with(class))
}

#[cfg(test)]
mod tests {
    use super::condition;

    #[test]
    fn every_code_has_a_condition_in_words() {
        assert_eq!(condition("23514"), "check violation");
        assert_eq!(condition("23ZZZ"), "integrity constraint violation");
        assert_eq!(condition("ZZ001"), "custom error");
    }
}
