//! One blocking connection to one broker: a request, then its reply. Drop it after any error.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use anyhow::{anyhow, ensure};
use bytes::Bytes;
use kafka_protocol::messages::{ApiVersionsRequest, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, StrBytes};
use openssl::ssl::HandshakeError;
use openssl::x509::X509VerifyResult;

use super::versions::{Api, Versions};
use super::{Address, Error, Security, buffer, sasl};
use crate::sys::net;

pub const CLIENT_ID: &str = env!("CARGO_PKG_NAME");

/// The largest reply that is read. It is a broker's default limit on a request, and so on any batch
/// that the broker could hold.
const MAX_REPLY_BYTES: usize = 100 << 20;

/// A callback that is told a reply's size before the reply is read. It may wait until there is
/// memory.
pub type Reserve<'a> = &'a mut dyn FnMut(usize);

trait Stream: Read + Write + Send {}
impl<T: Read + Write + Send> Stream for T {}

pub struct Connection {
    pub broker: Address,
    pub versions: Versions,
    pub client_id: StrBytes,
    security: Security,
    timeout: Duration,
    stream: Box<dyn Stream>,
    /// The socket under `stream`, for its timeouts.
    socket: TcpStream,
    correlation_id: i32,
    log_in_again_at: Option<Instant>,
    /// Until this time a quota makes the broker ignore our requests.
    throttled_until: Instant,
}

impl Connection {
    pub fn open(
        broker: &Address,
        security: &Security,
        timeout: Duration,
    ) -> Result<Connection, Error> {
        let mut connection = Connection::handshake(broker, security, timeout).map_err(|cause| {
            Error::Unreachable { broker: broker.clone(), cause: format!("{cause:#}") }
        })?;
        connection.log_in()?;
        Ok(connection)
    }

    pub fn call<R: Api>(&mut self, request: &R) -> Result<R::Response, Error> {
        self.call_waiting(request, Duration::ZERO, &mut |_| ())
    }

    /// Sends a request that the broker may rightly hold for as long as `wait`.
    pub fn call_waiting<R: Api>(
        &mut self,
        request: &R,
        wait: Duration,
        reserve: Reserve<'_>,
    ) -> Result<R::Response, Error> {
        if self.log_in_again_at.take_if(|due| *due <= Instant::now()).is_some() {
            self.log_in()?;
        }
        let Some(version) = self.versions.common::<R>() else {
            return Err(Error::Unsupported { broker: self.broker.clone(), request: R::NAME });
        };
        self.exchange(request, version, wait, reserve).map_err(|cause| Error::Exchange {
            broker: self.broker.clone(),
            request: R::NAME,
            cause: format!("{cause:#}"),
        })
    }

    /// How much longer a quota holds this connection up.
    pub fn throttle(&self) -> Duration {
        self.throttled_until.saturating_duration_since(Instant::now())
    }

    fn handshake(
        broker: &Address,
        security: &Security,
        timeout: Duration,
    ) -> anyhow::Result<Connection> {
        let socket = net::connect((broker.host.as_str(), broker.port), timeout)?;
        let stream: Box<dyn Stream> = match security.connector()? {
            None => Box::new(socket.try_clone()?),
            Some(tls) => {
                Box::new(tls.connect(&broker.host, socket.try_clone()?).map_err(describe_tls)?)
            }
        };
        let mut connection = Connection {
            broker: broker.clone(),
            versions: Versions::default(),
            client_id: CLIENT_ID.into(),
            security: security.clone(),
            timeout,
            stream,
            socket,
            correlation_id: 0,
            log_in_again_at: None,
            throttled_until: Instant::now(),
        };
        let reply =
            connection.exchange(&ApiVersionsRequest::default(), 0, Duration::ZERO, &mut |_| ())?;
        connection.versions = Versions::new(reply);
        Ok(connection)
    }

    fn log_in(&mut self) -> Result<(), Error> {
        if let Some(credentials) = self.security.sasl.clone() {
            let started = Instant::now();
            let lifetime = sasl::log_in(self, &credentials)?;
            // The next login comes early, since the broker closes a connection that is used after
            // its SASL session has ended.
            self.log_in_again_at =
                lifetime.and_then(|lifetime| started.checked_add(lifetime * 3 / 4));
        }
        Ok(())
    }

    fn exchange<R: Api>(
        &mut self,
        request: &R,
        version: i16,
        wait: Duration,
        reserve: Reserve<'_>,
    ) -> anyhow::Result<R::Response> {
        self.correlation_id = self.correlation_id.wrapping_add(1);
        let mut frame = vec![0; 4];
        RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_correlation_id(self.correlation_id)
            .with_client_id(Some(self.client_id.clone()))
            .encode(&mut frame, R::header_version(version))?;
        request.encode(&mut frame, version)?;
        let length = i32::try_from(frame.len() - 4)?;
        frame[..4].copy_from_slice(&length.to_be_bytes());

        let timeout = self.timeout + wait + self.throttle();
        self.socket.set_read_timeout(Some(timeout))?;
        let reply =
            self.stream.write_all(&frame).and_then(|()| read_frame(&mut self.stream, reserve));
        let mut reply = reply.map_err(|error| match error.kind() {
            ErrorKind::WouldBlock => anyhow!("silent for {} s", timeout.as_secs()),
            ErrorKind::UnexpectedEof => {
                anyhow!("it closed the connection{}", self.likely_mistake())
            }
            _ => error.into(),
        })?;
        let header = ResponseHeader::decode(&mut reply, R::Response::header_version(version))?;
        ensure!(header.correlation_id == self.correlation_id, "its reply is to another request");
        let response = R::Response::decode(&mut reply, version)?;
        let throttle_ms = u64::try_from(R::throttle_ms(&response)).unwrap_or_default();
        self.throttled_until = Instant::now() + Duration::from_millis(throttle_ms);
        Ok(response)
    }

    /// Guesses why the broker hung up. A listener that wants TLS or SASL says nothing to a client
    /// without it, and hangs up.
    fn likely_mistake(&self) -> &'static str {
        match self.correlation_id {
            1 if self.security.tls.is_none() => " (does it need WALLET_SYNC_KAFKA_TLS?)",
            2 if self.security.sasl.is_none() => {
                " (does it need WALLET_SYNC_KAFKA_SASL_MECHANISM?)"
            }
            _ => "",
        }
    }
}

impl sasl::Transport for Connection {
    fn call<R: Api>(&mut self, request: &R) -> Result<R::Response, Error> {
        Connection::call(self, request)
    }
}

/// Words a failed handshake. A listener without TLS hangs up before it has shown a certificate.
fn describe_tls(error: HandshakeError<TcpStream>) -> anyhow::Error {
    let has_answered = match &error {
        HandshakeError::Failure(stream) | HandshakeError::WouldBlock(stream) => {
            stream.ssl().current_cipher().is_some()
                || stream.ssl().verify_result() != X509VerifyResult::OK
        }
        HandshakeError::SetupFailure(_) => true,
    };
    match has_answered {
        true => anyhow!("TLS: {error}"),
        false => anyhow!(
            "TLS: {error} (a listener without TLS needs WALLET_SYNC_KAFKA_TLS=false, with which \
             all is sent in clear)"
        ),
    }
}

fn read_frame(stream: &mut impl Read, reserve: Reserve<'_>) -> io::Result<Bytes> {
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    // These are the first bytes of a TLS alert.
    if let [0x15, 0x03, ..] = length {
        return Err(io::Error::other("it speaks TLS; set WALLET_SYNC_KAFKA_TLS"));
    }
    let length = u32::from_be_bytes(length) as usize;
    if length > MAX_REPLY_BYTES {
        return Err(io::Error::other(format!(
            "its reply claims {length} bytes, which is over 100 MiB"
        )));
    }
    reserve(length);
    Ok(buffer::read_exactly(stream, length)?.into())
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_absurd_reply_length_is_refused_before_anything_is_allocated() {
        let error =
            super::read_frame(&mut &[0x7f, 0xff, 0xff, 0xff, 0][..], &mut |_| ()).unwrap_err();
        assert_eq!(error.to_string(), "its reply claims 2147483647 bytes, which is over 100 MiB");
    }
}
