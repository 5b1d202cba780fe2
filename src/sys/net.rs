//! Outgoing TCP connections, with every option set rather than inherited.

use std::io;
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};

use crate::sys::watchdog;

/// How often TCP keepalives are sent. They keep an idle connection open through firewalls, and find
/// one whose peer has vanished.
const KEEPALIVE: Duration = Duration::from_secs(30);

/// Tries each address of the host in turn. `timeout` bounds each attempt and every read and write.
pub fn connect(host: impl ToSocketAddrs, timeout: Duration) -> io::Result<TcpStream> {
    let mut failure = io::Error::other("the host name resolves to no address");
    for address in host.to_socket_addrs()? {
        // A large cluster has more addresses to try than the watchdog allows timeouts.
        watchdog::beat();
        match TcpStream::connect_timeout(&address, timeout) {
            Ok(stream) => {
                stream.set_nodelay(true)?;
                stream.set_read_timeout(Some(timeout))?;
                stream.set_write_timeout(Some(timeout))?;
                let keepalive = TcpKeepalive::new().with_time(KEEPALIVE).with_interval(KEEPALIVE);
                SockRef::from(&stream).set_tcp_keepalive(&keepalive)?;
                return Ok(stream);
            }
            Err(error) => failure = error,
        }
    }
    Err(failure)
}
