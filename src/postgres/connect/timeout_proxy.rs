//! Gives a connection a deadline.
//!
//! The `postgres` crate has no read timeout and hides its socket, so a frozen server or proxy
//! would hold a writer for ever. We therefore own the socket to the server and let the crate talk
//! through it, over a local connection that can be cut. TLS passes through, end to end.

use std::fs::Permissions;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use postgres::Config;
use postgres::config::SslMode;
use socket2::{Domain, SockAddr, Socket, Type};

use super::server::Server;
use super::target::Target;
use crate::sys::net;
use crate::sys::threads::{self, lock};

/// How often a silent connection's deadline is checked.
const CHECK_INTERVAL: Duration = Duration::from_millis(500);

pub struct TimeoutProxy {
    state: Arc<Mutex<ProxyState>>,
    /// Over TCP, our address and port and then the server's, with spaces between them. It is empty on
    /// a Unix socket of PostgreSQL's own.
    pub endpoints: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ProxyState {
    /// Nobody is waiting for the server, so silence is fine.
    Idle,
    /// A reply is due. `timeout` of silence cuts the connection.
    Awaited { since: Instant, timeout: Duration },
    /// One of the two ends closed the connection.
    Closed,
    /// The proxy closed it, after this long without a byte from the server.
    CutAfter(Duration),
}

impl TimeoutProxy {
    /// Connects to `server`, then calls `log_in` with a config that leads through the proxy.
    pub fn open<T>(
        server: &Server,
        target: &Target,
        timeout: Duration,
        log_in: impl FnOnce(Config) -> T,
    ) -> io::Result<(TimeoutProxy, T)> {
        let mut config = target.session.clone();
        let private_directory;
        let (remote, listener): (Socket, Socket) = match server {
            Server::Tcp { host, address, port } => {
                let remote = match address {
                    Some(address) => net::connect((*address, *port), timeout)?,
                    None => net::connect((host.as_str(), *port), timeout)?,
                };
                target.tcp.apply(&remote)?;
                let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
                // The crate connects to `hostaddr`, but checks the certificate against `host`.
                config
                    .host(host)
                    .hostaddr(Ipv4Addr::LOCALHOST.into())
                    .port(listener.local_addr()?.port());
                (remote.into(), listener.into())
            }
            // With peer authentication, whoever connects to the local end is logged in as us. So
            // it is a socket in a directory that no other user can enter.
            Server::Unix { directory, port } => {
                let file = format!(".s.PGSQL.{port}");
                let remote = Socket::new(Domain::UNIX, Type::STREAM, None)?;
                remote.set_write_timeout(Some(timeout))?;
                remote.connect(&SockAddr::unix(directory.join(&file))?)?;
                private_directory = tempfile::Builder::new()
                    .permissions(Permissions::from_mode(0o700))
                    .tempdir()?;
                config.host_path(private_directory.path()).port(*port);
                // As in libpq: a server offers no TLS on a Unix socket.
                config.ssl_mode(SslMode::Disable);
                (remote, UnixListener::bind(private_directory.path().join(file))?.into())
            }
        };
        remote.set_read_timeout(Some(CHECK_INTERVAL))?;
        remote.set_write_timeout(None)?;
        listener.set_read_timeout(Some(timeout))?;

        let endpoints = match server {
            // PostgreSQL keeps a lock file beside its socket, and a pooler does not.
            Server::Unix { directory, port } => {
                directory.join(format!(".s.PGSQL.{port}.lock")).exists().then(String::new)
            }
            Server::Tcp { .. } => {
                Option::zip(remote.local_addr()?.as_socket(), remote.peer_addr()?.as_socket()).map(
                    |(ours, its)| {
                        format!("{} {} {} {}", ours.ip(), ours.port(), its.ip(), its.port())
                    },
                )
            }
        };
        let proxy = TimeoutProxy { state: Arc::new(Mutex::new(ProxyState::Idle)), endpoints };
        proxy.await_server(timeout);
        let state = Arc::clone(&proxy.state);
        threads::spawn("pg-read", move || relay(listener, remote, &state));
        let outcome = log_in(config);
        proxy.set_idle();
        Ok((proxy, outcome))
    }

    /// From now on, `timeout` without a byte from the server cuts the connection.
    pub fn await_server(&self, timeout: Duration) {
        self.set(ProxyState::Awaited { since: Instant::now(), timeout });
    }

    pub fn set_idle(&self) {
        self.set(ProxyState::Idle);
    }

    pub fn state(&self) -> ProxyState {
        *lock(&self.state)
    }

    /// A closed or cut connection stays so.
    fn set(&self, next: ProxyState) {
        let mut state = lock(&self.state);
        if matches!(*state, ProxyState::Idle | ProxyState::Awaited { .. }) {
            *state = next;
        }
    }
}

/// Accepts the crate's one connection, and copies both ways until it ends.
fn relay(listener: Socket, remote: Socket, state: &Mutex<ProxyState>) {
    let Ok((local, _)) = listener.accept() else { return };
    drop(listener);
    // This fails only on a Unix socket, which has no delay to turn off.
    _ = local.set_tcp_nodelay(true);
    _ = local.set_read_timeout(None);
    let (local, remote) = (Arc::new(local), Arc::new(remote));

    let (requests, server) = (Arc::clone(&local), Arc::clone(&remote));
    threads::spawn("pg-write", move || {
        _ = io::copy(&mut io::BufReader::with_capacity(64 << 10, &*requests), &mut &*server);
        // Close this direction only, so that an error that the server has sent still arrives.
        _ = server.shutdown(Shutdown::Write);
    });

    let end = relay_replies(&remote, &local, state);
    *lock(state) = end;
    _ = local.shutdown(Shutdown::Both);
    _ = remote.shutdown(Shutdown::Both);
}

/// Copies the server's replies to the crate, and returns how the connection ended.
fn relay_replies(mut remote: &Socket, mut local: &Socket, state: &Mutex<ProxyState>) -> ProxyState {
    let mut buffer = vec![0; 64 << 10];
    let mut last_heard = Instant::now();
    loop {
        match remote.read(&mut buffer) {
            Ok(count @ 1..) if local.write_all(&buffer[..count]).is_ok() => {
                last_heard = Instant::now();
            }
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
            {
                if let ProxyState::Awaited { since, timeout } = *lock(state)
                    && since.max(last_heard).elapsed() > timeout
                {
                    return ProxyState::CutAfter(timeout);
                }
            }
            _ => return ProxyState::Closed,
        }
    }
}
