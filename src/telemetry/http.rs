//! The metrics port: one request to a connection, and no client can keep another waiting.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use serde_json::json;

use super::{Metrics, WorkerStatus};
use crate::sys::threads;
use crate::sys::watchdog::Watchdog;

const MAX_CONNECTIONS: usize = 64;
const MAX_REQUEST_BYTES: usize = 8 << 10;
const TIMEOUT: Duration = Duration::from_secs(5);

pub struct Routes {
    pub metrics: Metrics,
    pub status: Box<dyn Fn() -> WorkerStatus + Send + Sync>,
    pub watchdog: Arc<Watchdog>,
}

struct HttpResponse {
    status: &'static str,
    content_type: &'static str,
    body: String,
}

pub fn serve(listener: TcpListener, routes: Routes) {
    let routes = Arc::new(routes);
    threads::spawn("http", move || {
        let mut open: VecDeque<Weak<TcpStream>> = VecDeque::new();
        for client in listener.incoming() {
            let Ok(client) = client.map(Arc::new) else {
                // The process is most likely out of file descriptors, and trying again at once
                // would spin.
                std::thread::sleep(Duration::from_millis(100));
                continue;
            };
            // At the limit, close the oldest, so that idle clients cannot lock a health check out.
            open.retain(|client| client.strong_count() > 0);
            if open.len() >= MAX_CONNECTIONS
                && let Some(oldest) = open.pop_front().and_then(|oldest| oldest.upgrade())
            {
                _ = oldest.shutdown(Shutdown::Both);
            }
            open.push_back(Arc::downgrade(&client));
            let routes = Arc::clone(&routes);
            _ = std::thread::Builder::new()
                .name("http-client".into())
                .spawn(move || answer(&client, &routes));
        }
    });
}

fn answer(mut client: &TcpStream, routes: &Routes) -> io::Result<()> {
    let deadline = Instant::now() + TIMEOUT;
    let (mut buffer, mut filled) = ([0; MAX_REQUEST_BYTES], 0);
    let (response, wants_body) = loop {
        // Past the deadline the timeout is zero, which this call rejects, ending the connection.
        client.set_read_timeout(Some(deadline.saturating_duration_since(Instant::now())))?;
        match client.read(&mut buffer[filled..])? {
            0 => return Ok(()),
            count => filled += count,
        }
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut request = httparse::Request::new(&mut headers);
        match (request.parse(&buffer[..filled]), request.method, request.path) {
            (Ok(httparse::Status::Partial), ..) if filled < buffer.len() => {}
            (Ok(httparse::Status::Partial), ..) => {
                break (error_response("431 Request Header Fields Too Large"), true);
            }
            (Ok(_), Some(method @ ("GET" | "HEAD")), Some(path)) => {
                break (routes.get(path), method == "GET");
            }
            (Ok(_), ..) => break (error_response("405 Method Not Allowed"), true),
            (Err(_), ..) => break (error_response("400 Bad Request"), true),
        }
    };
    let HttpResponse { status, content_type, body } = response;
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\nContent-Length: {}\r\n\
         Allow: GET, HEAD\r\nConnection: close\r\n\r\n",
        body.len()
    );
    client.set_write_timeout(Some(TIMEOUT))?;
    client.write_all((if wants_body { head + &body } else { head }).as_bytes())
}

impl Routes {
    fn get(&self, target: &str) -> HttpResponse {
        match target.split('?').next() {
            Some("/healthz") => health_response(self.watchdog.stuck(), "ok", "stuck"),
            Some("/readyz") => {
                health_response((self.status)().not_ready_cause, "ready", "not-ready")
            }
            Some("/metrics") => match self.metrics.render(&(self.status)()) {
                Ok(body) => {
                    HttpResponse { status: "200 OK", content_type: prometheus::TEXT_FORMAT, body }
                }
                Err(_) => error_response("500 Internal Server Error"),
            },
            _ => error_response("404 Not Found"),
        }
    }
}

/// Answers 200 with the status `passing`, or 503 with the status `failing` if there is a cause.
fn health_response(cause: Option<String>, passing: &str, failing: &str) -> HttpResponse {
    let (status, body) = match cause {
        None => ("200 OK", json!({ "status": passing })),
        Some(cause) => ("503 Service Unavailable", json!({ "status": failing, "cause": cause })),
    };
    HttpResponse { status, content_type: "application/json", body: format!("{body}\n") }
}

fn error_response(status: &'static str) -> HttpResponse {
    let body = format!("{status}. Try GET /metrics, /healthz or /readyz.\n");
    HttpResponse { status, content_type: "text/plain", body }
}
