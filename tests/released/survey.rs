//! Uses a binary as operators' scripts do, and notes every name that it shows them.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::survey_repairs;
use crate::support::daemon::free_port;
use crate::support::events::{Id, Source, company, invalid, other, record_file, user};
use crate::support::process::{Finished, parse_line};
use crate::support::worker::{App, Worker};
use crate::support::world::World;

const APPLIED_USER: Id = 200;

/// Names by subject. For example, the subject `log started` has the name `release:string`.
#[derive(Debug, Default)]
pub struct Names(pub BTreeMap<String, BTreeSet<String>>);

impl Names {
    pub fn add(&mut self, subject: &str, name: &str) {
        self.0.entry(subject.to_owned()).or_default().insert(name.to_owned());
    }

    /// Adds each key's path twice, bare and with its type, since a null shows no type.
    pub fn add_json(&mut self, subject: &str, path: &str, value: &Value) {
        let kind = match value {
            Value::Null => return,
            Value::Bool(_) => "bool",
            Value::Number(_) => "number",
            Value::String(_) => "string",
            Value::Array(items) => {
                items.iter().for_each(|item| self.add_json(subject, &format!("{path}[]"), item));
                return;
            }
            Value::Object(members) => {
                for (key, member) in members {
                    let path = if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
                    self.add(subject, &path);
                    self.add_json(subject, &path, member);
                }
                return;
            }
        };
        self.add(subject, &format!("{path}:{kind}"));
    }

    #[track_caller]
    pub fn add_output(&mut self, command: &str, finished: &Finished) {
        assert!(!finished.stdout.is_empty(), "{command}: {finished:?}");
        for line in finished.json_lines() {
            self.add_json(&format!("json {command}"), "", &line);
        }
    }

    pub fn add_log(&mut self, worker: &Worker) {
        for line in worker.logs() {
            self.add_json(&format!("log {}", line["msg"].as_str().unwrap()), "", &line);
        }
    }

    fn add_route(&mut self, worker: &Worker, path: &str) {
        self.add_json(&format!("route {path}"), "", &parse_line(&worker.get(path).1));
    }

    /// Each metric's type, and its labels with their values.
    pub fn add_metrics(&mut self, page: &str) {
        let mut subject = String::new();
        for line in page.lines() {
            if let Some((name, kind)) =
                line.strip_prefix("# TYPE ").and_then(|rest| rest.split_once(' '))
            {
                subject = format!("metric {name}");
                self.add(&subject, kind);
            } else if let Some(labels) = line.split(['{', '}']).nth(1)
                && !line.starts_with('#')
            {
                self.add(&subject, labels);
            }
        }
    }
}

/// Every command with its flags, each followed by its variable: `--group=WALLET_SYNC_GROUP`.
pub fn command_line(app: &App) -> Names {
    let (mut names, mut commands) = (Names::default(), vec![String::new()]);
    while let Some(command) = commands.pop() {
        let args: Vec<_> = command.split_whitespace().chain(["--help"]).collect();
        let help = app.exec(&args).succeeded().stdout.replace("[env:\n", "[env: ");
        let subject = format!("command{command}");
        let (mut section, mut flag) = ("", "");
        for line in help.lines() {
            let mut words = line.split_whitespace();
            match line.len() - line.trim_start().len() {
                0 if !line.is_empty() => section = line,
                2 if section == "Commands:" => {
                    let name = words.next().filter(|name| *name != "help");
                    commands.extend(name.map(|name| format!("{command} {name}")));
                }
                2 | 6 if line.trim_start().starts_with('-') => {
                    flag = words.find(|word| word.starts_with("--")).unwrap();
                    names.add(&subject, flag);
                }
                _ => {}
            }
            if let Some((_, variable)) = line.split_once("[env: ") {
                let variable = variable.trim_start();
                names.add(&subject, &format!("{flag}={}", variable.split(']').next().unwrap()));
            }
        }
    }
    names
}

/// Logs, metrics, routes, dead letters and each command's JSON. The world needs one partition to
/// a topic.
pub fn at_work(world: &World) -> Names {
    let mut names = Names::default();
    run_worker(&mut names, world, &world.app);
    run_tools(&mut names, world, &world.app);
    survey_repairs::run(&mut names, world, &world.app);
    names
}

fn run_worker(names: &mut Names, world: &World, app: &App) {
    let db = &world.db;
    db.execute("INSERT INTO wallet.identity_sync_inbox VALUES ('old', now() - interval '8 days')");
    let app = (app.set("no-such-setting", 1).set("dlq-original", "keep"))
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://127.0.0.1:{}", free_port()))
        .env("OTEL_BSP_SCHEDULE_DELAY", 1);
    let mut worker = world.spawn_caught_up(&app);
    let first = user(1, 2).agency(7).header("CorrelationId", "order-17");
    world.deliver(&[
        first.clone(),
        first,
        user(1, 1),
        user(2, 1).named(&"Я".repeat(400)).header("ContractVersion", "2"),
        invalid(Source::User, 3).header("Sender", "identity"),
        other(Source::User, 1, "pin.identity.user-blocked"),
    ]);
    world.deliver(&[company(7, 1, "Север"), company(8, 1, "Юг")]);
    names.add_metrics(&worker.get("/metrics").1);
    names.add_route(&worker, "/healthz");

    db.execute("ALTER TABLE wallet.user_display_replicas RENAME TO elsewhere");
    world.publish(&[user(3, 1)]);
    worker.await_not_ready("");
    names.add_route(&worker, "/readyz");
    db.execute("ALTER TABLE wallet.elsewhere RENAME TO user_display_replicas");
    world.await_drained();

    db.execute("UPDATE wallet.identity_sync_positions SET next_offset = next_offset - 1");
    world.deliver(&[user(4, 1), company(7, 2, "Северный")]);
    for message in ["position-moved", "recovered", "inbox-pruned", "traces-failing"] {
        worker.await_log(message);
    }
    worker.stop();
    names.add_log(&worker);

    let mut worker = app.set("log-rate", 1).spawn();
    world.deliver(&Vec::from_iter((10..100).map(|id| user(id, 1))));
    worker.stop();
    names.add_log(&worker);
    world.dead_letters().iter().for_each(|letter| names.add_json("dead letter", "", letter));
}

fn run_tools(names: &mut Names, world: &World, app: &App) {
    world.db.execute("UPDATE wallet.user_display_replicas SET display_name = 'Damaged'");
    let records = record_file(&[
        user(APPLIED_USER, 1).named(&"Я".repeat(400)).agency(7),
        company(9, 1, "Запад"),
        invalid(Source::User, 201),
        other(Source::User, APPLIED_USER, "pin.identity.user-blocked"),
    ]);
    let with_default_topics = (app.set("users-topic", Source::User.default_topic()))
        .set("companies-topic", Source::Company.default_topic());
    let mut worker = world.spawn_caught_up(app);
    for command in [
        "check --json",
        "status --json",
        "verify --json",
        "resync --json --dry-run",
        "resync --json",
        "dlq list --json --payloads",
        "dlq redrive --json",
        "decode -",
        "apply - --outcomes",
    ] {
        let args: Vec<_> = command.split(' ').collect();
        let finished = match args.contains(&"-") {
            true => with_default_topics.feed(&args, &records),
            false => app.exec(&args),
        };
        names.add_output(command, &finished);
    }
    worker.stop();
}
