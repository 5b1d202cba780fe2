//! The proxy variables mean what they mean to curl, which runs beside the worker as the control.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use super::http::{Server, Tls};
use super::issuer::{AUDIENCE, CLIENT_SECRET, grant};
use super::oauth::over_oauth;
use crate::faults::scene::Scene;
use crate::faults::secured::{self, AUTHORITY};
use crate::support::events::user;
use crate::support::kafka::Version;
use crate::support::process;
use crate::support::worker::App;
use crate::support::world::World;

/// Each case's variables, with `@` for the proxy.
const CASES: [&[(&str, &str)]; 11] = [
    &[("HTTPS_PROXY", "@")],
    &[("https_proxy", "@")],
    &[("HTTP_PROXY", "@")],
    &[("http_proxy", "@")],
    &[("ALL_PROXY", "@")],
    &[("all_proxy", "@"), ("NO_PROXY", "example.test, 127.0.0.1")],
    &[("all_proxy", "@"), ("no_proxy", "example.test"), ("NO_PROXY", "127.0.0.1")],
    &[("all_proxy", "@"), ("no_proxy", ""), ("NO_PROXY", "127.0.0.1")],
    &[("all_proxy", "@"), ("no_proxy", "127.0.0.0/8")],
    &[("all_proxy", "@"), ("no_proxy", "0.0.1,10.0.0.0/8")],
    &[("all_proxy", "@"), ("no_proxy", "*")],
];

#[test]
#[ignore = "needs Kafka and curl: run scripts/test"]
fn the_issuer_is_reached_through_a_proxy_exactly_when_curl_would_use_it() {
    let (scene, proxy) = (Scene::on_kafka(secured::kafka(Version::V3)), Tunnel::start());
    for tls in [Tls::Off, Tls::By(&AUTHORITY)] {
        let issuer = Server::start(tls, |request| grant(request, AUDIENCE, 3600));
        let app = over_oauth(&scene, &issuer).set("kafka-sasl-password", CLIENT_SECRET);
        for case in CASES {
            let mut curl = Command::new("curl");
            curl.args(["-q", "--proxytunnel", &issuer.url]).env_clear().envs(proxy.fill(case));
            process::finish(&mut curl, b"");
            let by_curl = proxy.was_used();
            proxy.set(&app, case).exec(&["status"]).succeeded();
            assert_eq!(proxy.was_used(), by_curl, "{case:?} for {}", issuer.url);
        }
    }
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn traces_for_an_http_collector_take_only_the_proxy_for_http() {
    let (world, proxy) = (World::new(Version::V3), Tunnel::start());
    for (id, variable, is_used) in [(1, "HTTPS_PROXY", false), (2, "http_proxy", true)] {
        let collector = Server::start(Tls::Off, |_| super::http::reply("200 OK", ""));
        let app = world.app.env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url);
        let mut worker = proxy.set(&app, &[(variable, "@")]).spawn();
        world.deliver(&[user(id, 1)]);
        worker.stop();
        assert_eq!((collector.requests().len(), proxy.was_used()), (1, is_used), "{variable}");
    }
}

/// A proxy that serves `CONNECT`.
struct Tunnel {
    url: String,
    is_used: Arc<AtomicBool>,
}

impl Tunnel {
    fn start() -> Tunnel {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let tunnel = Tunnel { url, is_used: Arc::default() };
        let is_used = Arc::clone(&tunnel.is_used);
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                is_used.store(true, SeqCst);
                thread::spawn(move || connect(client));
            }
        });
        tunnel
    }

    /// Whether anyone has connected since this was last asked.
    fn was_used(&self) -> bool {
        self.is_used.swap(false, SeqCst)
    }

    fn fill<'a>(&self, case: &[(&'a str, &str)]) -> Vec<(&'a str, String)> {
        case.iter().map(|(name, value)| (*name, value.replace('@', &self.url))).collect()
    }

    fn set(&self, app: &App, case: &[(&str, &str)]) -> App {
        self.fill(case).into_iter().fold(app.clone(), |app, (name, value)| app.env(name, value))
    }
}

fn connect(mut client: TcpStream) -> io::Result<u64> {
    let lines = BufReader::new(&client).lines().map_while(Result::ok);
    let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    let mut server = TcpStream::connect(head[0].split(' ').nth(1).unwrap())?;
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
    let (mut from, mut to) = (client.try_clone()?, server.try_clone()?);
    thread::spawn(move || io::copy(&mut from, &mut to));
    let copied = io::copy(&mut server, &mut client);
    client.shutdown(std::net::Shutdown::Both)?;
    copied
}
