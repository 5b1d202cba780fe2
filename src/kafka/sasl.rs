//! Logs a connection in by SASL, for the first time or again.

use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};
use kafka_protocol::protocol::StrBytes;
use rsasl::prelude::{Mechname, SASLClient, SASLConfig, Session};

use super::Error;
use super::versions::Api;

/// What a login needs of a connection.
pub trait Transport {
    fn call<R: Api>(&mut self, request: &R) -> Result<R::Response, Error>;
}

#[derive(Clone)]
pub struct Credentials {
    pub mechanism: Mechanism,
    pub username: String,
    pub password: String,
}

#[derive(Clone, Copy)]
pub enum Mechanism {
    Plain,
    ScramSha256,
    ScramSha512,
}

impl Mechanism {
    fn name(self) -> &'static str {
        match self {
            Mechanism::Plain => "PLAIN",
            Mechanism::ScramSha256 => "SCRAM-SHA-256",
            Mechanism::ScramSha512 => "SCRAM-SHA-512",
        }
    }
}

/// Returns how long the session lasts, if the broker limits it.
pub fn log_in(
    connection: &mut impl Transport,
    credentials: &Credentials,
) -> Result<Option<Duration>, Error> {
    offer(connection, credentials.mechanism)?;
    let mut session = start(credentials).map_err(|error| Error::Login(error.to_string()))?;
    let (mut challenge, mut lifetime_ms) = (None, 0_i64);
    loop {
        let mut answer = Vec::new();
        let state = session.step(challenge.as_deref(), &mut answer);
        let state = state.map_err(|error| Error::Login(error.to_string()))?;
        if state.has_sent_message() {
            let reply = connection
                .call(&SaslAuthenticateRequest::default().with_auth_bytes(answer.into()))?;
            if let Some(code) = ResponseError::try_from_code(reply.error_code) {
                return Err(Error::Login(
                    reply.error_message.map_or(code.to_string(), |text| text.to_string()),
                ));
            }
            (challenge, lifetime_ms) = (Some(reply.auth_bytes), reply.session_lifetime_ms);
        }
        if state.is_finished() {
            return Ok((lifetime_ms > 0).then(|| Duration::from_millis(lifetime_ms.unsigned_abs())));
        }
    }
}

fn offer(connection: &mut impl Transport, mechanism: Mechanism) -> Result<(), Error> {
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

fn start(credentials: &Credentials) -> anyhow::Result<Session> {
    let Credentials { mechanism, username, password } = credentials.clone();
    let config = SASLConfig::with_credentials(None, username, password)?;
    Ok(SASLClient::new(config).start_suggested(&[Mechname::parse(mechanism.name().as_bytes())?])?)
}
