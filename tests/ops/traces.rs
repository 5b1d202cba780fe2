use std::collections::BTreeSet;
use std::io::Write;
use std::net::TcpListener;
use std::time::{Duration, Instant};

use crate::connections::http::{Tls, reply};
use crate::ops::collector::{Collector, Message, partial_success};
use crate::support::certs::Authority;
use crate::support::daemon::free_port;
use crate::support::events::{EMAIL, Event, Id, PHONE, Source, guid, invalid, user};
use crate::support::kafka::Version;
use crate::support::wait;
use crate::support::worker::Worker;
use crate::support::world::World;

const PARENT_SPAN: &str = "00000000000000aa";

/// An event in the trace that has the user's number for its id.
fn traced(event: Event, is_sampled: bool) -> Event {
    let traceparent = format!("00-{}-{PARENT_SPAN}-0{}", trace_id(event.id), u8::from(is_sampled));
    event.header("traceparent", &traceparent)
}

fn trace_id(user: Id) -> String {
    format!("{user:032x}")
}

/// Runs a worker over the events and stops it, which sends its last spans.
fn export(variables: &[(&str, &str)], events: &[Event]) -> (Collector, Worker) {
    let (world, collector) = (World::new(Version::V3), Collector::start());
    world.publish(events);
    let app = world.app.env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url);
    let mut worker = variables.iter().fold(app, |app, (name, value)| app.env(name, value)).spawn();
    world.await_drained();
    worker.stop();
    (collector, worker)
}

fn times(span: &Message) -> [u64; 2] {
    ["start_time_unix_nano", "end_time_unix_nano"].map(|field| span.text(field).parse().unwrap())
}

#[test]
#[ignore = "needs Kafka and protoc: run scripts/test"]
fn receive_process_and_write_nest_under_the_events_traceparent() {
    let event = traced(user(1, 1).named("Иванова Анна"), true).header("CorrelationId", "order-17");
    let (collector, worker) = export(&[], &[event]);
    let spans = collector.spans();
    assert_eq!(spans.len(), 3, "{spans:?}");

    let (mut parent, mut outer) = (PARENT_SPAN.to_owned(), [1, u64::MAX]);
    for name in ["receive", "process", "write"] {
        let span = spans.iter().find(|span| span.text("name") == name).expect(name);
        assert_eq!([span.hex("trace_id"), span.hex("parent_span_id")], [trace_id(1), parent]);
        let inner = times(span);
        assert!(
            [outer[0], inner[0], inner[1], outer[1]].is_sorted(),
            "{name}: {inner:?} in {outer:?}"
        );
        (parent, outer) = (span.hex("span_id"), inner);
    }

    let process = spans.iter().find(|span| span.text("name") == "process").unwrap();
    assert_eq!(
        ["key", "version"].map(|key| process.attribute(key).unwrap()),
        [guid(1), "1".into()]
    );

    let line = worker.await_log("upserted");
    assert_eq!([&line["trace_id"], &line["correlation_id"]], [&trace_id(1), "order-17"]);
    let sent = String::from_utf8_lossy(&collector.requests()[0].body).into_owned();
    assert!(sent.contains("order-17"));
    assert!(
        !["Иванова", "Анна", PHONE, EMAIL].iter().any(|private| sent.contains(private)),
        "{sent}"
    );
}

#[test]
#[ignore = "needs Kafka and protoc: run scripts/test"]
fn an_event_without_a_parent_starts_the_trace_that_its_log_line_names() {
    let (collector, worker) = export(&[], &[user(1, 1), user(2, 1)]);
    let mut roots = collector.spans();
    roots.retain(|span| span.hex("parent_span_id").is_empty());
    let traces: BTreeSet<_> = roots.iter().map(|span| span.hex("trace_id")).collect();
    let logged = worker.logged("upserted");
    assert_eq!(
        traces,
        logged.iter().map(|line| line["trace_id"].as_str().unwrap().into()).collect()
    );
    assert_eq!(traces.len(), 2);
}

#[test]
#[ignore = "needs Kafka and protoc: run scripts/test"]
fn an_invalid_record_is_an_error_and_is_not_written() {
    let (collector, _) = export(&[], &[traced(invalid(Source::User, 1), true)]);
    let spans = collector.spans();
    assert!(
        spans
            .iter()
            .all(|span| span.hex("trace_id") == trace_id(1) && span.text("name") != "write")
    );
    let mut statuses = spans.iter().flat_map(|span| span.all(&["status"]));
    assert!(statuses.any(|status| status.text("code") == "STATUS_CODE_ERROR"), "{spans:?}");
}

#[test]
#[ignore = "needs Kafka and protoc: run scripts/test"]
fn the_standard_variables_set_the_headers_and_the_resource() {
    let variables = [
        ("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Bearer%20hunter2,x-team=wallet"),
        ("OTEL_SERVICE_NAME", "names"),
        ("OTEL_RESOURCE_ATTRIBUTES", "service.name=overridden,region=north%20west,host.name=vm1"),
    ];
    let (collector, worker) = export(&variables, &[user(1, 1)]);
    let head = collector.requests()[0].head.to_lowercase();
    for line in [
        "post /v1/traces http/1.1",
        "content-type: application/x-protobuf",
        "authorization: bearer hunter2",
        "x-team: wallet",
    ] {
        assert!(head.lines().any(|sent| sent == line), "no {line} in {head}");
    }
    let resource = &collector.export().all(&["resource_spans", "resource"])[0];
    assert_eq!(
        ["service.name", "region", "host.name"].map(|key| resource.attribute(key).unwrap()),
        ["names", "north west", "vm1"]
    );
    assert_eq!(resource.all(&["attributes"]).len(), 5, "no key is there twice");
    assert!(!worker.stdout().contains("hunter2"));
}

#[test]
#[ignore = "needs Kafka and protoc: run scripts/test"]
fn the_standard_variables_choose_what_is_sampled() {
    let check = |variables: &[(&str, &str)], users: &[Id]| {
        let (collector, _) =
            export(variables, &[traced(user(1, 1), true), traced(user(2, 1), false)]);
        let traces: BTreeSet<_> =
            collector.spans().iter().map(|span| span.hex("trace_id")).collect();
        assert_eq!(traces, users.iter().copied().map(trace_id).collect(), "{variables:?}");
    };
    check(&[], &[1]);
    check(&[("OTEL_TRACES_SAMPLER", "always_on")], &[1, 2]);
    check(&[("OTEL_TRACES_SAMPLER", "always_off")], &[]);
    check(&[("OTEL_TRACES_EXPORTER", "none")], &[]);
    check(&[("OTEL_SDK_DISABLED", "true")], &[]);
}

#[test]
#[ignore = "needs Kafka and protoc: run scripts/test"]
fn a_ratio_keeps_about_that_share_of_the_traces() {
    let tenth =
        [("OTEL_TRACES_SAMPLER", "parentbased_traceidratio"), ("OTEL_TRACES_SAMPLER_ARG", "0.1")];
    let (collector, _) = export(&tenth, &Vec::from_iter((1..=2000).map(|id| user(id, 1))));
    let kept = collector.spans().iter().filter(|span| span.text("name") == "receive").count();
    // More than seven standard deviations either way.
    assert!((100..300).contains(&kept), "{kept}");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_dead_or_silent_collector_costs_only_spans() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    for port in [free_port(), silent.local_addr().unwrap().port()] {
        let world = World::new(Version::V3);
        // A pipeline that waited for even one export would miss the test's deadline.
        let mut worker = (world.app)
            .env("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", format!("http://127.0.0.1:{port}/spans"))
            .env("OTEL_EXPORTER_OTLP_TIMEOUT", 2 * wait::DEADLINE.as_millis())
            .spawn();
        world.deliver(&Vec::from_iter((1..=5000).map(|id| user(id, 1))));
        assert_eq!(world.db.row_count(), 5000);
        wait::until("spans to be dropped", || worker.metric("spans_dropped_total") > 0.0);
        assert_eq!([worker.get("/healthz").0, worker.get("/readyz").0], [200, 200]);
        worker.signal("TERM");
        assert_eq!(worker.await_exit(Duration::from_secs(10)), Some(0));
    }
}

#[test]
#[ignore = "needs Kafka and protoc: run scripts/test"]
fn a_bad_variable_gets_a_warning_and_stops_neither_the_work_nor_the_spans() {
    let variables = [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "10s"),
        ("OTEL_EXPORTER_OTLP_TRACES_TIMEOUT", ""),
        ("OTEL_EXPORTER_OTLP_COMPRESSION", "GZIP"),
        ("OTEL_TRACES_SAMPLER", "ALWAYS_ON"),
    ];
    let (collector, worker) = export(&variables, &[traced(user(1, 1), false)]);
    assert_eq!(collector.spans().len(), 3);
    assert_eq!(collector.requests()[0].header("content-encoding"), Some("gzip"));
    let warnings = worker.logged("traces-misconfigured");
    let named = warnings.iter().map(|line| line["error"].as_str().unwrap().split(' ').next());
    assert_eq!(Vec::from_iter(named.flatten()), [variables[0].0, variables[1].0]);
}

#[test]
#[ignore = "needs Kafka and protoc: run scripts/test"]
fn a_busy_collector_is_asked_again_and_every_span_that_it_refuses_is_counted() {
    let (busy, ok) = (reply("503 Busy", ""), reply("200 OK", ""));
    // For each event in turn: the replies, how many of its spans are lost, and the least wait.
    let cases = [
        (vec![reply("308 Moved\r\nLocation: /elsewhere", "")], 3, 0),
        (vec![reply("429 Busy\r\nRetry-After: 2", ""), busy.clone(), ok.clone()], 0, 2),
        (vec![reply("200 OK", partial_success(2))], 2, 0),
        (vec![reply("200 OK", partial_success(0))], 0, 0),
        (vec![reply("400 Bad Request", "")], 3, 0),
        (vec![busy; 5], 3, 0),
        (vec![ok], 0, 0),
    ];
    let replies = cases.iter().flat_map(|(replies, ..)| replies.clone()).collect();
    let (world, collector) = (World::new(Version::V3), Collector::answering(Tls::Off, replies));
    let worker = (world.app.env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url))
        .env("OTEL_EXPORTER_OTLP_TIMEOUT", 0)
        .env("OTEL_BSP_SCHEDULE_DELAY", 0)
        .spawn();
    let (mut requests, mut dropped) = (0, 0);
    for (id, (replies, lost, least_s)) in (1..).zip(cases) {
        let start = Instant::now();
        world.publish(&[user(id, 1)]);
        (requests, dropped) = (requests + replies.len(), dropped + lost);
        wait::until_eq(|| collector.requests().len(), requests);
        assert!(start.elapsed().as_secs() >= least_s);
        worker.await_metric("spans_dropped_total", dropped);
    }
    wait::until_eq(|| worker.logged("traces-recovered").len(), 3);
    assert_eq!(worker.metric("spans_dropped_total"), dropped as f64);
}

#[test]
#[ignore = "needs Kafka and protoc: run scripts/test"]
fn a_collector_with_a_private_ca_gets_spans_over_mutual_tls() {
    let (world, authority) = (World::new(Version::V3), Authority::create());
    let collector = Collector::answering(Tls::Mutual(&authority), Vec::new());
    let (client, stranger) = (authority.issue("worker"), Authority::create());
    let worker = (world.app.env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url))
        .env("OTEL_EXPORTER_OTLP_CERTIFICATE", &stranger.file)
        .env("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", client.certificate)
        .env("OTEL_EXPORTER_OTLP_CLIENT_KEY", client.key)
        .env("OTEL_BSP_SCHEDULE_DELAY", 0)
        .spawn();
    world.publish(&[user(1, 1)]);
    let failing = worker.await_log("traces-failing");
    assert!(failing["error"].to_string().contains("certificate verify failed"), "{failing}");

    std::fs::copy(&authority.file, &stranger.file).unwrap();
    world.publish(&[user(2, 1)]);
    worker.await_log("traces-recovered");
    assert!(!collector.spans().is_empty());
}

#[test]
#[ignore = "needs Kafka and protoc: run scripts/test"]
fn the_resource_tells_two_workers_apart() {
    let [first, second] = [1, 2].map(|id| {
        export(&[], &[user(id, 1)]).0.export().all(&["resource_spans", "resource"]).remove(0)
    });
    assert_eq!(first.attribute("host.name"), whoami::hostname().ok());
    assert_ne!(first.attribute("service.instance.id"), second.attribute("service.instance.id"));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_grpc_port_gets_a_hint_of_the_http_port() {
    const HTTP2_SETTINGS: [u8; 9] = [0, 0, 0, 4, 0, 0, 0, 0, 0];
    let (world, grpc) = (World::new(Version::V3), TcpListener::bind("127.0.0.1:0").unwrap());
    let url = format!("http://{}", grpc.local_addr().unwrap());
    let app = world.app.env("OTEL_EXPORTER_OTLP_ENDPOINT", url).env("OTEL_BSP_SCHEDULE_DELAY", 0);
    let worker = app.spawn();
    world.publish(&[user(1, 1)]);
    let (mut connection, _) = grpc.accept().unwrap();
    connection.write_all(&HTTP2_SETTINGS).unwrap();
    let failing = worker.await_log("traces-failing");
    assert!(failing["error"].to_string().contains("usually 4318"), "{failing}");
}
