//! The dashboard and the alerts, in a real Prometheus that scrapes a real worker.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::{fs, thread};

use serde_json::{Value, json};

use crate::ops::alerts::RULES;
use crate::ops::{CHECKOUT, command, names_in, read};
use crate::support::daemon::{Daemon, Scratch, free_port};
use crate::support::events::{Source, company, invalid, user};
use crate::support::kafka::Version;
use crate::support::wait;
use crate::support::world::World;

const JOB: &str = "wallet-identity-sync";

struct Prometheus {
    address: String,
    _server: Daemon,
    _home: Scratch,
}

impl Prometheus {
    fn scraping(worker: &str, node: &str) -> Prometheus {
        let (home, address) = (Scratch::create(), format!("127.0.0.1:{}", free_port()));
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [format!("{CHECKOUT}/{RULES}")],
            "scrape_configs": [
                {"job_name": JOB, "static_configs": [{"targets": [worker]}]},
                {"job_name": "node", "static_configs": [{"targets": [node]}]},
            ],
        });
        let mut prometheus = command("prometheus");
        prometheus.args(["--config.file", &home.write("prometheus.yml", config.to_string())]);
        prometheus.args(["--web.listen-address", &address]);
        prometheus.arg("--storage.tsdb.path").arg(home.path().join("data"));
        let mut server = Daemon::spawn(&mut prometheus, home.path().join("log"));
        server.await_log("Server is ready");
        Prometheus { address, _server: server, _home: home }
    }

    /// Waits until the query gives at least one series, and a number for each.
    #[track_caller]
    fn await_data(&self, query: &str) {
        let is_number = |series: &Value| series["value"][1] != "NaN";
        wait::until(query, || {
            let request = ureq::get(format!("http://{}/api/v1/query", self.address));
            let reply = request.query("query", query).config().proxy(None).build().call();
            let reply: Value =
                serde_json::from_reader(reply.expect(query).into_body().as_reader()).unwrap();
            let series = reply["data"]["result"].as_array().unwrap();
            !series.is_empty() && series.iter().all(is_number)
        });
    }
}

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
    let prometheus = Prometheus::scraping(&worker.address, &node);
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
