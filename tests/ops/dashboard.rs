//! The dashboard and the alerts, in a real Prometheus that scrapes a real worker.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::{fs, thread};

use serde_json::Value;

use crate::ops::alerts::RULES;
use crate::ops::prometheus::{JOB, Prometheus};
use crate::ops::{names_in, read};
use crate::support::daemon::Scratch;
use crate::support::events::{Source, company, invalid, user};
use crate::support::kafka::Version;
use crate::support::world::World;

/// Serves a file of metrics as node_exporter would, and returns its address.
fn serve(metrics: String) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            let head = "HTTP/1.0 200 OK\r\nContent-Type: text/plain; version=0.0.4";
            _ = write!(stream, "{head}\r\n\r\n{metrics}");
        }
    });
    address
}

/// Every panel's queries, with the variables filled in as Grafana would.
fn panel_queries(dashboard: &Value) -> Vec<String> {
    let panels = dashboard["panels"].as_array().unwrap();
    let targets = panels.iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let fill = |query: &str| {
        query.replace("$job", JOB).replace("$__rate_interval", "5m").replace("$__range", "3h")
    };
    targets.map(|target| fill(target["expr"].as_str().unwrap())).collect()
}

#[test]
#[ignore = "needs Kafka and Prometheus: run scripts/test"]
fn every_query_finds_data_and_a_dead_letter_raises_its_alert() {
    let world = World::new(Version::V3);
    let worker = world.app.spawn();
    world.deliver(&[user(3, 1)]);
    let scratch = Scratch::create();
    let textfile = scratch.write("verify.prom", "");
    world.app.exec(&["verify", "--metrics-file", &textfile]).succeeded();
    let node = serve(fs::read_to_string(textfile).unwrap());
    let prometheus = Prometheus::scraping(&[&worker.address], &[&node]);
    prometheus.await_data("wallet_identity_sync_ready == 1");
    world.deliver(&[user(1, 1), company(7, 1, "Север"), invalid(Source::User, 2)]);

    let dashboard = read("docs/monitoring/dashboard.json");
    let queries = panel_queries(&serde_json::from_str(&dashboard).unwrap());
    assert_eq!(queries.len(), dashboard.matches(r#""expr""#).count());
    for query in queries {
        prometheus.await_data(&query);
    }
    // The alerts and the dashboard's variable would say nothing of a misspelt metric.
    for metric in names_in(&(read(RULES) + &dashboard), "wallet_identity_sync_") {
        prometheus.await_data(metric);
    }
    prometheus.await_data(r#"ALERTS{alertname="WalletSyncDeadLetters", alertstate="firing"}"#);
    prometheus.await_data(r#"ALERTS{alertname="WalletSyncUnappliedKeys"}"#);
    prometheus.await_data("count(ALERTS) == 2");
}

/// Grafana draws "No data" in the colour of the lowest threshold.
#[test]
fn no_tile_is_green_without_data() {
    let dashboard: Value = serde_json::from_str(&read("docs/monitoring/dashboard.json")).unwrap();
    let tiles = dashboard["panels"].as_array().unwrap().iter().filter(|it| it["type"] == "stat");
    let lowest = |tile: &Value| tile["fieldConfig"]["defaults"]["thresholds"]["steps"][0].clone();
    let steps = Vec::from_iter(tiles.map(lowest));
    assert!(!steps.is_empty());
    assert!(steps.iter().all(|step| step["value"].is_null() && step["color"] != "green"));
}
