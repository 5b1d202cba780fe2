//! Whoever reads the worker's logs or calls its port cannot hold it up.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::process::Stdio;
use std::time::Duration;

use crate::faults::scene::Scene;
use crate::support::daemon::free_port;
use crate::support::events::{Event, user};
use crate::support::wait;

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_closed_stdout_costs_only_the_lines() {
    let (_, writer) = io::pipe().unwrap();
    check_stdout(writer.into(), 10);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_full_stdout_costs_only_the_lines() {
    check_stdout(File::create("/dev/full").unwrap().into(), 10);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn an_unread_stdout_costs_only_the_lines() {
    let (_reader, writer) = io::pipe().unwrap();
    // Two lines each: more than the pipe and the worker's queue hold.
    check_stdout(writer.into(), 10_000);
}

fn check_stdout(stdout: Stdio, users: u128) {
    let scene = Scene::shared();
    let app = scene.app.set("log-rate", 1_000_000).set("batch-size", 1000);
    let mut worker = app.spawn_writing_to(stdout, free_port());
    scene.publish(&(1000..1000 + users).map(|id| user(id, 1)).collect::<Vec<Event>>());
    scene.await_applied();
    scene.publish_round();
    scene.assert_promise_kept();

    wait::until("dropped lines to be counted", || worker.metric("log_lines_dropped_total") > 0.0);
    assert_eq!(worker.get("/healthz").0, 200);
    worker.signal("TERM");
    assert_eq!(worker.await_exit(Duration::from_secs(10)), Some(0));
    assert_eq!(worker.stderr(), "");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn slow_silent_and_oversized_requests_do_not_block_health_checks() {
    let scene = Scene::shared();
    let worker = scene.settled(&scene.app);
    let open = |request: &[u8]| {
        let mut socket = TcpStream::connect(&worker.address).unwrap();
        socket.set_read_timeout(Some(wait::DEADLINE)).unwrap();
        socket.set_write_timeout(Some(wait::DEADLINE)).unwrap();
        // The worker may hang up before the end of it.
        _ = socket.write_all(request);
        socket
    };
    let oversized = [b"GET /healthz HTTP/1.1\r\nPadding: ".as_slice(), &[b'x'; 1 << 20]].concat();
    let mut others = vec![open(&oversized), open(b"\x16\x03\x01 not HTTP\r\n\r\n")];
    others.extend((0..100).map(|_| open(b"")));
    others.extend((0..100).map(|_| open(b"GET /metrics HTTP/1.1\r\nHost: ")));
    let mut dripping = open(b"GET /metrics HTTP/1.1\r\nHost: ");

    assert_eq!((worker.get("/healthz").0, worker.get("/metrics").0), (200, 200));
    // Those answers did not have to wait for the worker to give up on the callers before them.
    dripping.set_nonblocking(true).unwrap();
    assert_eq!(dripping.read(&mut [0]).unwrap_err().kind(), io::ErrorKind::WouldBlock);

    wait::until("the worker to hang up on a byte now and then", || {
        dripping.write_all(b"x").is_err()
    });
    for mut socket in others {
        let mut reply = String::new();
        let ending = socket.read_to_string(&mut reply).map_err(|error| error.kind());
        assert!(
            ending != Err(io::ErrorKind::WouldBlock) && !reply.contains(" 200 "),
            "{ending:?} {reply}"
        );
    }
    scene.publish_round();
    scene.assert_promise_kept();
}
