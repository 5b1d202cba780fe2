//! The built binary: its settings, its commands, and a running `run`.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use serde_json::Value;

use super::daemon::{AtExit, Scratch, signal};
use super::events::{Event, record_file};
use super::postgres::{Database, Postgres};
use super::process::{self, Finished};
use super::wait;

/// The binary with a set of settings. It inherits nothing from the tests' environment, which may
/// lead to someone's real servers.
#[derive(Clone)]
pub struct App {
    binary: PathBuf,
    variables: BTreeMap<String, String>,
}

/// A new database on the shared server, with the schema in it.
pub fn migrated() -> (App, Database) {
    let database = Postgres::shared().database();
    let app = App::on(&database);
    app.exec(&["migrate"]).succeeded();
    (app, database)
}

impl App {
    pub fn new() -> App {
        let binary = env!("CARGO_BIN_EXE_wallet-identity-sync").into();
        App { binary, variables: BTreeMap::new() }.set("http-listen", "127.0.0.1:0")
    }

    pub fn on(database: &Database) -> App {
        // Loading the system's root certificates would take most of a short command's time.
        App::new().set("database-url", &database.url).env("SSL_CERT_FILE", "/dev/null")
    }

    /// A copy that runs another binary, such as an earlier release, with the same settings.
    pub fn using(&self, binary: impl Into<PathBuf>) -> App {
        App { binary: binary.into(), ..self.clone() }
    }

    /// A copy with one more setting, named as its flag is: `set("batch-size", 10)`.
    pub fn set(&self, setting: &str, value: impl ToString) -> App {
        self.env(&format!("WALLET_SYNC_{}", setting.to_uppercase().replace('-', "_")), value)
    }

    pub fn env(&self, variable: &str, value: impl ToString) -> App {
        let mut app = self.clone();
        app.variables.insert(variable.into(), value.to_string());
        app
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(&self.binary);
        command.args(args).env_clear().envs(&self.variables).stdin(Stdio::null());
        command
    }

    pub fn exec(&self, args: &[&str]) -> Finished {
        self.feed(args, "")
    }

    pub fn feed(&self, args: &[&str], stdin: impl AsRef<[u8]>) -> Finished {
        process::finish(&mut self.command(args), stdin.as_ref())
    }

    /// Writes the events with `apply`, and returns the outcome of each.
    #[track_caller]
    pub fn apply(&self, events: &[Event]) -> Vec<String> {
        // A record file has the default topic names.
        let mut app = self.clone();
        app.variables.retain(|name, _| !name.ends_with("_TOPIC"));
        let applied = app.feed(&["apply", "-", "--outcomes"], record_file(events)).succeeded();
        let lines = applied.json_lines();
        lines.iter().filter_map(|line| line["outcome"].as_str()).map(String::from).collect()
    }

    /// Starts `run`, and returns once its HTTP port is open.
    pub fn spawn(&self) -> Worker {
        let mut worker = self.launch(None);
        let started = worker.await_start(|worker| worker.logged("started").pop());
        worker.address = started["http_listen"].as_str().unwrap().into();
        worker
    }

    /// As `spawn`, but the log goes to `stdout`, so it cannot tell which port was taken.
    pub fn spawn_writing_to(&self, stdout: Stdio, port: u16) -> Worker {
        let address = format!("127.0.0.1:{port}");
        let mut worker = self.set("http-listen", &address).launch(Some(stdout));
        worker.await_start(|_| TcpStream::connect(&address).ok());
        worker.address = address;
        worker
    }

    fn launch(&self, stdout: Option<Stdio>) -> Worker {
        let output = Scratch::create();
        let [log, stderr] =
            ["stdout", "stderr"].map(|name| File::create(output.path().join(name)).unwrap());
        let mut command = self.command(&["run"]);
        let child = process::spawn(command.stdout(stdout.unwrap_or(log.into())).stderr(stderr));
        let kill_at_exit = Some(AtExit::run(r#"kill -KILL "$0""#, &child.id().to_string()));
        Worker { child, kill_at_exit, output, address: String::new() }
    }
}

/// Killed when dropped. If the test is failing, the end of its log is printed.
pub struct Worker {
    /// The host and port of `/metrics`.
    pub address: String,
    child: Child,
    /// Dropped once the child has been waited for: its id may then become someone else's.
    kill_at_exit: Option<AtExit>,
    output: Scratch,
}

impl Worker {
    fn await_start<T>(&mut self, sign: impl Fn(&Worker) -> Option<T>) -> T {
        wait::for_some("the worker to start", || {
            assert!(self.is_running(), "the worker exited");
            sign(self)
        })
    }

    /// The whole lines on stdout so far.
    pub fn stdout(&self) -> String {
        let mut bytes = fs::read(self.output.path().join("stdout")).unwrap();
        bytes.truncate(bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1));
        String::from_utf8(bytes).unwrap()
    }

    pub fn stderr(&self) -> String {
        fs::read_to_string(self.output.path().join("stderr")).unwrap()
    }

    pub fn logs(&self) -> Vec<Value> {
        self.stdout().lines().map(process::parse_line).collect()
    }

    pub fn logged(&self, msg: &str) -> Vec<Value> {
        self.logs().into_iter().filter(|line| line["msg"] == msg).collect()
    }

    /// The lines logged at the level `error`.
    pub fn errors(&self) -> Vec<Value> {
        self.logs().into_iter().filter(|line| line["level"] == "error").collect()
    }

    /// Waits for the first line with this `msg`.
    #[track_caller]
    pub fn await_log(&self, msg: &str) -> Value {
        self.await_log_where(msg, |_| true)
    }

    #[track_caller]
    pub fn await_log_where(&self, msg: &str, fits: impl Fn(&Value) -> bool) -> Value {
        wait::for_some(&format!("a `{msg}` line"), || self.logged(msg).into_iter().find(&fits))
    }

    /// The status and the body.
    pub fn get(&self, path: &str) -> (u16, String) {
        let request = ureq::get(format!("http://{}{path}", self.address)).config().proxy(None);
        let request = request.http_status_as_error(false).timeout_global(Some(wait::DEADLINE));
        let mut response = request.build().call().unwrap();
        (response.status().as_u16(), response.body_mut().read_to_string().unwrap())
    }

    #[track_caller]
    pub fn await_ready(&self) {
        wait::until("the worker to be ready", || self.get("/readyz").0 == 200);
    }

    /// Waits for `/readyz` to fail with a cause that contains `part`.
    #[track_caller]
    pub fn await_not_ready(&self, part: &str) {
        wait::until(&format!("/readyz to name `{part}`"), || {
            let (status, body) = self.get("/readyz");
            let cause = process::parse_line(&body)["cause"].take();
            status == 503 && cause.as_str().is_some_and(|cause| cause.contains(part))
        });
    }

    /// Every series, without the `wallet_identity_sync_` prefix: `stale_total{source="user"}`.
    pub fn metrics(&self) -> BTreeMap<String, f64> {
        let sample = |line: &str| {
            let (series, value) = line.strip_prefix("wallet_identity_sync_")?.rsplit_once(' ')?;
            Some((series.to_owned(), value.parse().unwrap()))
        };
        self.get("/metrics").1.lines().filter_map(sample).collect()
    }

    /// One series, or for a bare name the sum over its labels. It must exist.
    #[track_caller]
    pub fn metric(&self, name: &str) -> f64 {
        let mut metrics = self.metrics();
        metrics.retain(|series, _| series == name || series.starts_with(&format!("{name}{{")));
        assert!(!metrics.is_empty(), "no metric {name}");
        metrics.values().sum()
    }

    #[track_caller]
    pub fn await_metric(&self, name: &str, value: usize) {
        wait::until_eq(|| (name, self.metric(name)), (name, value as f64));
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// By its short name: `TERM`, `KILL`, `STOP`, `CONT`.
    pub fn signal(&self, name: &str) {
        signal(self.pid(), name);
    }

    pub fn is_running(&mut self) -> bool {
        let running = self.child.try_wait().unwrap().is_none();
        if !running {
            self.kill_at_exit = None;
        }
        running
    }

    /// Waits for the exit status, which is `None` if a signal ended it.
    #[track_caller]
    pub fn await_exit(&mut self, limit: Duration) -> Option<i32> {
        wait::within(limit, || (!self.is_running()).then_some(())).expect("the worker runs on");
        self.child.wait().unwrap().code()
    }

    /// SIGTERM, and a clean exit. The log is complete afterwards.
    #[track_caller]
    pub fn stop(&mut self) {
        self.signal("TERM");
        assert_eq!(self.await_exit(wait::DEADLINE), Some(0));
    }

    pub fn kill(&mut self) {
        self.kill_at_exit = None;
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.stdout();
            let tail: Vec<_> = log.lines().skip(log.lines().count().saturating_sub(40)).collect();
            eprintln!("--- worker {}\n{}\n{}", self.pid(), tail.join("\n"), self.stderr());
        }
    }
}
