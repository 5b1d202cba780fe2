//! One test's own way to a shared broker, which it can break, move or make look older.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread;

use kafka_protocol::messages::ApiKey;

use super::Kafka;
use crate::support::proxy::Proxy;

const UNSUPPORTED_VERSION: i16 = 35;

/// The newest version of each request that an old broker knows. It knows no other requests.
pub type ApiLimits = &'static [(ApiKey, i16)];

/// Relays requests to a lone broker, and puts a proxy's port in place of the broker's in replies.
pub struct Gateway {
    pub port: u16,
    relay: Arc<Relay>,
}

struct Relay {
    broker_port: u16,
    advertised_port: AtomicU16,
    limits: Option<ApiLimits>,
    unanswered: OnceLock<ApiKey>,
}

impl Gateway {
    pub fn to(kafka: &Kafka, limits: Option<ApiLimits>) -> Gateway {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let broker_port = kafka.nodes[0].port("PLAINTEXT");
        let (advertised_port, unanswered) = (port.into(), OnceLock::new());
        let relay = Arc::new(Relay { broker_port, advertised_port, limits, unanswered });
        let gateway = Gateway { port, relay: Arc::clone(&relay) };
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let relay = Arc::clone(&relay);
                thread::spawn(move || relay.serve(client));
            }
        });
        gateway
    }

    /// From now on, clients are told that the broker is at the returned proxy.
    pub fn advertise_proxy(&self) -> Proxy {
        let proxy = Proxy::to(self.port);
        self.relay.advertised_port.store(proxy.port, Ordering::Relaxed);
        proxy
    }

    /// From now on, the broker acts on each such request, and the connection closes in place of its reply.
    pub fn lose_replies_to(&self, request: ApiKey) {
        self.relay.unanswered.set(request).unwrap();
    }
}

impl Relay {
    fn serve(&self, mut client: TcpStream) -> io::Result<()> {
        let mut broker = TcpStream::connect(("127.0.0.1", self.broker_port))?;
        loop {
            let request = read_frame(&mut client)?;
            let [key, version] = [0, 2].map(|at| int16(&request, at));
            let is_api_versions = key == ApiKey::ApiVersions as i16;
            if !is_api_versions && self.newest(key).is_none_or(|newest| version > newest) {
                // A broker hangs up on a request that it does not know.
                return Ok(());
            }
            let loses_reply = self.unanswered.get().is_some_and(|it| *it as i16 == key);
            write_frame(&mut broker, &request)?;
            let reply = read_frame(&mut broker)?;
            if loses_reply {
                return Ok(());
            }
            let reply =
                if is_api_versions { self.limit(reply, version) } else { self.readdress(reply) };
            write_frame(&mut client, &reply)?;
        }
    }

    fn newest(&self, key: i16) -> Option<i16> {
        let Some(limits) = self.limits else { return Some(i16::MAX) };
        limits.iter().find(|(known, _)| *known as i16 == key).map(|(_, newest)| *newest)
    }

    /// The reply has a correlation id, an error code, and a list of keys with their version ranges.
    fn limit(&self, reply: Vec<u8>, version: i16) -> Vec<u8> {
        if self.limits.is_none() {
            return reply;
        }
        if version > 0 {
            // The client then asks again with version 0.
            return [&reply[..4], &UNSUPPORTED_VERSION.to_be_bytes(), &[0; 4]].concat();
        }
        let mut apis = Vec::new();
        for api in reply[10..].chunks(6) {
            let [key, oldest, newest] = [0, 2, 4].map(|at| int16(api, at));
            if let Some(limit) = self.newest(key) {
                apis.push([key, oldest, newest.min(limit)].map(i16::to_be_bytes).concat());
            }
        }
        [&reply[..6], &(apis.len() as u32).to_be_bytes(), &apis.concat()].concat()
    }

    /// In every reply that names a broker, its port directly follows its host.
    fn readdress(&self, mut reply: Vec<u8>) -> Vec<u8> {
        let address = |port: u16| [&b"127.0.0.1"[..], &u32::from(port).to_be_bytes()].concat();
        let (old, new) =
            (address(self.broker_port), address(self.advertised_port.load(Ordering::Relaxed)));
        if let Some(at) = memchr::memmem::find(&reply, &old) {
            reply[at..at + new.len()].copy_from_slice(&new);
        }
        reply
    }
}

fn int16(bytes: &[u8], at: usize) -> i16 {
    i16::from_be_bytes([bytes[at], bytes[at + 1]])
}

pub(super) fn read_frame(socket: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    socket.read_exact(&mut length)?;
    let mut frame = vec![0; u32::from_be_bytes(length) as usize];
    socket.read_exact(&mut frame)?;
    Ok(frame)
}

pub(super) fn write_frame(socket: &mut TcpStream, frame: &[u8]) -> io::Result<()> {
    socket.write_all(&[&(frame.len() as u32).to_be_bytes(), frame].concat())
}
