//! Logs a connection in by SASL, for the first time or again.

mod oauth;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};
use kafka_protocol::protocol::StrBytes;
pub use oauth::{Issuer, Tokens};
use rsasl::prelude::{Mechname, SASLClient, SASLConfig, Session};

use super::Error;
use super::versions::Api;

/// What a login needs of a connection.
pub trait Transport {
    fn call<R: Api>(&mut self, request: &R) -> Result<R::Response, Error>;
}

/// Reads a secret. It is called for each use, so that a rotated secret is picked up.
pub type ReadSecret = Arc<dyn Fn() -> anyhow::Result<String> + Send + Sync>;

#[derive(Clone)]
pub enum Credentials {
    Password { mechanism: Mechanism, username: String, password: ReadSecret },
    Bearer { tokens: Arc<Tokens>, extensions: Vec<Extension> },
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mechanism {
    Plain,
    ScramSha256,
    ScramSha512,
    OAuthBearer,
}

/// A `key=value` that is sent beside a token (KIP-342).
#[derive(Clone)]
pub struct Extension(String);

struct SaslReply {
    challenge: Bytes,
    session_lifetime: Option<Duration>,
}

/// Logs in, and returns how long the session lasts, if the broker limits it.
pub fn log_in(
    connection: &mut impl Transport,
    credentials: &Credentials,
) -> Result<Option<Duration>, Error> {
    let unavailable = |error: anyhow::Error| Error::Login(format!("{error:#}"));
    match credentials {
        Credentials::Password { mechanism, username, password } => {
            let session = start(*mechanism, username, password).map_err(unavailable)?;
            handshake(connection, *mechanism)?;
            prove_password(connection, session)
        }
        Credentials::Bearer { tokens, extensions } => {
            let token = tokens.current().map_err(unavailable)?;
            handshake(connection, Mechanism::OAuthBearer)?;
            let outcome = present_token(connection, &token, extensions);
            if let Err(Error::Login(_)) = outcome {
                // The issuer may have changed its keys, in which case a new token will do.
                tokens.discard(&token);
            }
            outcome
        }
    }
}

fn start(mechanism: Mechanism, username: &str, password: &ReadSecret) -> anyhow::Result<Session> {
    let config = SASLConfig::with_credentials(None, username.to_owned(), password()?)?;
    Ok(SASLClient::new(config).start_suggested(&[Mechname::parse(mechanism.name().as_bytes())?])?)
}

fn prove_password(
    connection: &mut impl Transport,
    mut session: Session,
) -> Result<Option<Duration>, Error> {
    let mut reply: Option<SaslReply> = None;
    loop {
        let mut answer = Vec::new();
        let state = session.step(reply.as_ref().map(|it| &*it.challenge), &mut answer);
        let state = state.map_err(|error| Error::Login(error.to_string()))?;
        if state.has_sent_message() {
            reply = Some(authenticate(connection, answer)?);
        }
        if state.is_finished() {
            return Ok(reply.and_then(|reply| reply.session_lifetime));
        }
    }
}

/// Logs in with an OAuth token, as RFC 7628 describes.
fn present_token(
    connection: &mut impl Transport,
    token: &str,
    extensions: &[Extension],
) -> Result<Option<Duration>, Error> {
    let extensions: String = extensions.iter().map(|it| format!("{}\x01", it.0)).collect();
    let message = format!("n,,\x01auth=Bearer {token}\x01{extensions}\x01");
    let reply = authenticate(connection, message.into_bytes())?;
    if reply.challenge.is_empty() {
        return Ok(reply.session_lifetime);
    }
    // A challenge is a refusal, which the client must acknowledge. The broker then gives its reason.
    authenticate(connection, vec![1])?;
    Err(Error::Login("the token was not accepted".to_owned()))
}

fn handshake(connection: &mut impl Transport, mechanism: Mechanism) -> Result<(), Error> {
    let name = StrBytes::from_static_str(mechanism.name());
    let reply = connection.call(&SaslHandshakeRequest::default().with_mechanism(name))?;
    let offered: Vec<&str> = reply.mechanisms.iter().map(StrBytes::as_str).collect();
    match (reply.error_code, offered.as_slice()) {
        (0, _) => Ok(()),
        (_, []) => Err(Error::Login("this listener does not use SASL".to_owned())),
        _ => Err(Error::Login(format!(
            "it takes {}, not {}",
            offered.join(" or "),
            mechanism.name()
        ))),
    }
}

fn authenticate(connection: &mut impl Transport, message: Vec<u8>) -> Result<SaslReply, Error> {
    let reply =
        connection.call(&SaslAuthenticateRequest::default().with_auth_bytes(message.into()))?;
    if let Some(code) = ResponseError::try_from_code(reply.error_code) {
        let reason = reply.error_message.map_or(code.to_string(), |text| text.to_string());
        return Err(Error::Login(reason));
    }
    let lifetime_ms = u64::try_from(reply.session_lifetime_ms).ok().filter(|ms| *ms > 0);
    Ok(SaslReply {
        challenge: reply.auth_bytes,
        session_lifetime: lifetime_ms.map(Duration::from_millis),
    })
}

impl Mechanism {
    fn name(self) -> &'static str {
        match self {
            Mechanism::Plain => "PLAIN",
            Mechanism::ScramSha256 => "SCRAM-SHA-256",
            Mechanism::ScramSha512 => "SCRAM-SHA-512",
            Mechanism::OAuthBearer => "OAUTHBEARER",
        }
    }
}

impl std::str::FromStr for Extension {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Extension, &'static str> {
        let (key, value) = text.trim().split_once('=').unwrap_or_default();
        let is_key = !["", "auth"].contains(&key) && key.bytes().all(|it| it.is_ascii_alphabetic());
        let is_value = !value.is_empty() && value.bytes().all(|it| matches!(it, b' '..=b'~'));
        match is_key && is_value {
            true => Ok(Extension(format!("{key}={value}"))),
            false => Err("expected KEY=VALUE pairs with keys of letters, separated by commas"),
        }
    }
}
