//! A real Prometheus that has loaded the alerts.

use serde_json::{Value, json};

use crate::ops::alerts::RULES;
use crate::ops::{CHECKOUT, command};
use crate::support::daemon::{Daemon, Scratch, free_port};
use crate::support::wait;

pub const JOB: &str = "wallet-identity-sync";

pub struct Prometheus {
    address: String,
    _server: Daemon,
    _home: Scratch,
}

impl Prometheus {
    pub fn scraping(workers: &[&str], nodes: &[&str]) -> Prometheus {
        let (home, address) = (Scratch::create(), format!("127.0.0.1:{}", free_port()));
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [format!("{CHECKOUT}/{RULES}")],
            "scrape_configs": [
                {"job_name": JOB, "static_configs": [{"targets": workers}]},
                {"job_name": "node", "static_configs": [{"targets": nodes}]},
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

    /// The series that the query gives now.
    pub fn query(&self, query: &str) -> Vec<Value> {
        let request = ureq::get(format!("http://{}/api/v1/query", self.address));
        let reply = request.query("query", query).config().proxy(None).build().call();
        let reply: Value =
            serde_json::from_reader(reply.expect(query).into_body().as_reader()).unwrap();
        reply["data"]["result"].as_array().unwrap().clone()
    }

    /// Waits until the query gives at least one series, and a number for each.
    #[track_caller]
    pub fn await_data(&self, query: &str) {
        wait::until(query, || {
            let series = self.query(query);
            !series.is_empty() && series.iter().all(|series| series["value"][1] != "NaN")
        });
    }
}
