//! A TCP proxy that fails as a network does: it goes silent, or drops a connection part-way.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use super::wait;

pub struct Proxy {
    pub port: u16,
    shared: Arc<Shared>,
}

/// What happens to the one connection that triggers a trap.
#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    /// The request is held back, and the connection stays open and silent until `heal`.
    HoldRequest,
    /// The server acts on the request, and the connection closes in place of its reply.
    LoseReply,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    frozen: bool,
    holding: bool,
    refusing: bool,
    closed: bool,
    /// A request that contains any of these is held back.
    held_marks: Vec<String>,
    trap: Option<Trap>,
    connections: Vec<Arc<Connection>>,
}

struct Trap {
    /// What the request must send, in this order, on one connection.
    marks: Vec<&'static str>,
    fault: Fault,
}

struct Connection {
    client: TcpStream,
    server: TcpStream,
    loses_reply: Mutex<bool>,
}

impl Proxy {
    /// In front of a server on loopback.
    pub fn to(server_port: u16) -> Proxy {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Proxy { port: listener.local_addr().unwrap().port(), shared: Arc::default() };
        let shared = Arc::clone(&proxy.shared);
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !shared.state().closed) {
                if !shared.state().refusing
                    && let Ok(server) = TcpStream::connect(("127.0.0.1", server_port))
                {
                    shared.relay(Connection { client, server, loses_reply: Mutex::new(false) });
                }
            }
        });
        proxy
    }

    /// Every connection, new ones too, stays open and carries nothing until `heal`.
    pub fn freeze(&self) {
        self.shared.state().frozen = true;
    }

    /// Closes every connection, and each new one at once, until `heal`.
    pub fn refuse(&self) {
        self.shared.state().refusing = true;
        self.cut();
    }

    /// Holds back every request that contains `mark` until `heal`. The traffic must be in clear.
    pub fn hold_requests(&self, mark: &str) {
        self.shared.state().held_marks.push(mark.into());
    }

    /// Delivers what was held back, however late.
    pub fn heal(&self) {
        let mut state = self.shared.state();
        (state.frozen, state.holding, state.refusing, state.trap) = (false, false, false, None);
        state.held_marks.clear();
        self.shared.changed.notify_all();
    }

    /// Closes every open connection.
    pub fn cut(&self) {
        self.shared.state().connections.iter().for_each(|connection| connection.close());
    }

    /// Brings `fault` on the first connection whose client sends all of `marks` in order, as it
    /// sends the last. The traffic must be in clear.
    pub fn set_trap(&self, marks: &[&'static str], fault: Fault) {
        self.shared.state().trap = Some(Trap { marks: marks.to_vec(), fault });
    }

    pub fn await_trap(&self) {
        assert!(self.is_triggered_within(wait::DEADLINE), "nothing triggered the proxy's trap");
    }

    pub fn is_triggered_within(&self, limit: Duration) -> bool {
        wait::within(limit, || self.shared.state().trap.is_none().then_some(())).is_some()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.state().closed = true;
        self.cut();
        self.heal();
        // Wakes the thread that accepts.
        _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

impl Shared {
    fn relay(self: &Arc<Shared>, connection: Connection) {
        _ = (connection.client.set_nodelay(true), connection.server.set_nodelay(true));
        let connection = Arc::new(connection);
        self.state().connections.push(Arc::clone(&connection));
        let (shared, requests) = (Arc::clone(self), Arc::clone(&connection));
        thread::spawn(move || shared.relay_requests(&requests));
        let shared = Arc::clone(self);
        thread::spawn(move || shared.relay_replies(&connection));
    }

    fn relay_requests(&self, connection: &Connection) {
        let mut marks_seen = 0;
        copy(&connection.client, &connection.server, |bytes| {
            let fault = self.state().trigger(bytes, &mut marks_seen);
            *connection.loses_reply.lock().unwrap() |= fault == Some(Fault::LoseReply);
            self.pause_while(|state| {
                state.frozen
                    || state.holding && fault == Some(Fault::HoldRequest)
                    || state.is_marked(bytes)
            });
            true
        });
        _ = connection.server.shutdown(Shutdown::Write);
    }

    fn relay_replies(&self, connection: &Arc<Connection>) {
        copy(&connection.server, &connection.client, |_| {
            self.pause_while(|state| state.frozen);
            !*connection.loses_reply.lock().unwrap()
        });
        connection.close();
        self.state().connections.retain(|other| !Arc::ptr_eq(other, connection));
    }

    fn pause_while(&self, condition: impl Fn(&State) -> bool) {
        drop(self.changed.wait_while(self.state(), |state| condition(state)).unwrap());
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

impl State {
    fn is_marked(&self, request: &[u8]) -> bool {
        self.held_marks.iter().any(|mark| memchr::memmem::find(request, mark.as_bytes()).is_some())
    }

    fn trigger(&mut self, request: &[u8], marks_seen: &mut usize) -> Option<Fault> {
        let Some(Trap { marks, fault }) = &self.trap else {
            *marks_seen = 0;
            return None;
        };
        let (request, fault) = (String::from_utf8_lossy(request), *fault);
        *marks_seen +=
            marks.iter().skip(*marks_seen).take_while(|mark| request.contains(**mark)).count();
        (*marks_seen >= marks.len()).then(|| {
            self.trap = None;
            self.holding |= fault == Fault::HoldRequest;
            fault
        })
    }
}

impl Connection {
    fn close(&self) {
        _ = (self.client.shutdown(Shutdown::Both), self.server.shutdown(Shutdown::Both));
    }
}

/// `admit` sees each read, the empty last one too, and may delay it or end the copy.
fn copy(mut from: &TcpStream, mut to: &TcpStream, mut admit: impl FnMut(&[u8]) -> bool) {
    let mut buffer = vec![0; 64 << 10];
    loop {
        let count = from.read(&mut buffer).unwrap_or(0);
        if !admit(&buffer[..count]) || count == 0 || to.write_all(&buffer[..count]).is_err() {
            return;
        }
    }
}
