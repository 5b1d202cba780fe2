//! A small HTTP server on loopback, to stand in for a collector or an issuer.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::thread;

use openssl::ssl::{SslAcceptor, SslFiletype, SslMethod, SslVerifyMode};

use crate::support::certs::Authority;

pub struct Server {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

#[derive(Clone)]
pub struct Request {
    /// The request line and the headers.
    pub head: String,
    pub body: Vec<u8>,
}

#[derive(Clone)]
pub struct Reply {
    /// The status, then any headers: `"429 Busy\r\nRetry-After: 1"`.
    pub head: &'static str,
    pub body: Vec<u8>,
}

#[derive(Clone, Copy)]
pub enum Tls<'a> {
    Off,
    By(&'a Authority),
    /// Clients need a certificate from the authority too.
    Mutual(&'a Authority),
}

impl Server {
    pub fn start(tls: Tls, mut answer: impl FnMut(&Request) -> Reply + Send + 'static) -> Server {
        let (listener, acceptor) = (TcpListener::bind("127.0.0.1:0").unwrap(), acceptor(tls));
        let scheme = if acceptor.is_some() { "https" } else { "http" };
        let url = format!("{scheme}://{}", listener.local_addr().unwrap());
        let requests = Arc::<Mutex<Vec<Request>>>::default();
        let received = Arc::clone(&requests);
        let mut answer = move |request: Request| {
            let reply = answer(&request);
            received.lock().unwrap().push(request);
            reply
        };
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                match &acceptor {
                    None => serve(socket, &mut answer),
                    Some(tls) => tls.accept(socket).ok().and_then(|it| serve(it, &mut answer)),
                };
            }
        });
        Server { url, requests }
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        let mut headers = self.head.lines().filter_map(|line| line.split_once(": "));
        headers.find(|(it, _)| it.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }
}

pub fn reply(head: &'static str, body: impl Into<Vec<u8>>) -> Reply {
    Reply { head, body: body.into() }
}

fn acceptor(tls: Tls) -> Option<SslAcceptor> {
    let (Tls::By(authority) | Tls::Mutual(authority)) = tls else { return None };
    let identity = authority.issue("127.0.0.1");
    let mut builder = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls_server()).unwrap();
    builder.set_certificate_chain_file(identity.certificate).unwrap();
    builder.set_private_key_file(identity.key, SslFiletype::PEM).unwrap();
    if let Tls::Mutual(_) = tls {
        builder.set_ca_file(&authority.file).unwrap();
        builder.set_verify(SslVerifyMode::PEER | SslVerifyMode::FAIL_IF_NO_PEER_CERT);
    }
    Some(builder.build())
}

fn serve(stream: impl Read + Write, answer: &mut impl FnMut(Request) -> Reply) -> Option<()> {
    let mut reader = BufReader::new(stream);
    let lines = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let mut request = Request { head: Vec::from_iter(lines).join("\n"), body: Vec::new() };
    request.body.resize(request.header("content-length")?.parse().ok()?, 0);
    reader.read_exact(&mut request.body).ok()?;
    let Reply { head, body } = answer(request);
    let head =
        format!("HTTP/1.1 {head}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len());
    reader.get_mut().write_all(&[head.as_bytes(), &body].concat()).ok()
}
