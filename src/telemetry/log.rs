//! JSON lines on stdout, written by a thread of their own so that a full pipe stalls nothing else.

use std::io::{self, Write};
use std::time::Duration;

use chrono::{SecondsFormat, Utc};
use crossbeam_channel::{Receiver, Sender, bounded};
use prometheus::IntCounter;
use slog::{Drain, Level, Logger, Never, OwnedKVList, Record, crit, o};

use super::systemd::Journal;
use crate::sys::threads::{self, Latch};

const QUEUE_LINES: usize = 10_000;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Output(Sender<LogItem>);

enum LogItem {
    Line(Vec<u8>),
    /// A latch that is dropped once every line before it is written.
    Marker(Latch),
}

pub fn start(dropped: IntCounter) -> (Logger, Output) {
    let (sender, items) = bounded(QUEUE_LINES);
    let lost = dropped.clone();
    threads::spawn("log", move || write_out(&items, &lost));

    let queue =
        LogQueue { sender: sender.clone(), dropped, journal: Journal::behind(io::stdout()) };
    (Logger::root(queue, o!()), Output(sender))
}

impl Output {
    /// Waits a moment for the queued lines to be written.
    pub fn flush(&self) {
        let (marker, passed) = threads::latch();
        if self.0.send_timeout(LogItem::Marker(marker), FLUSH_TIMEOUT / 2).is_ok() {
            passed.wait(FLUSH_TIMEOUT / 2);
        }
    }
}

/// Makes a panic in any thread end the process, for a thread that died quietly would leave its
/// partition stuck. Only the place is told: a panic's message may quote a record.
pub fn exit_on_panic(log: Logger, output: Output) {
    std::panic::set_hook(Box::new(move |panic| {
        let thread = std::thread::current().name().unwrap_or_default().to_owned();
        let location = panic.location().map(ToString::to_string).unwrap_or_default();
        let (log, output) = (log.clone(), output.clone());
        // Another thread reports it, since this one may be in the middle of logging, and stderr may
        // be full.
        let (told, telling) = threads::latch();
        _ = std::thread::Builder::new().spawn(move || {
            crit!(log, "panic"; "thread" => &thread, "location" => &location);
            output.flush();
            _ = writeln!(io::stderr(), "thread {thread} panicked at {location}");
            drop(told);
        });
        telling.wait(FLUSH_TIMEOUT * 2);
        std::process::exit(101);
    }));
}

fn write_out(items: &Receiver<LogItem>, dropped: &IntCounter) {
    for item in items {
        match item {
            LogItem::Line(line) if io::stdout().write_all(&line).is_err() => dropped.inc(),
            LogItem::Line(_) => {}
            LogItem::Marker(marker) => drop(marker),
        }
    }
}

fn level_name(level: Level) -> &'static str {
    match level {
        Level::Critical | Level::Error => "error",
        Level::Warning => "warn",
        Level::Info => "info",
        Level::Debug | Level::Trace => "debug",
    }
}

/// Formats each record as a line, and hands it to the thread that writes.
struct LogQueue {
    sender: Sender<LogItem>,
    dropped: IntCounter,
    journal: Journal,
}

impl Drain for LogQueue {
    type Ok = ();
    type Err = Never;

    fn log(&self, record: &Record<'_>, values: &OwnedKVList) -> Result<(), Never> {
        let mut line = Vec::from(self.journal.prefix(record.level()));
        let json = slog_json::Json::new(&mut line).add_key_value(o!(
            "msg" => record.msg().to_string(),
            "level" => level_name(record.level()),
            "ts" => Utc::now().to_rfc3339_opts(SecondsFormat::Millis, true),
        ));
        let formatted = json.build().log(record, values);
        if formatted.is_err() || self.sender.try_send(LogItem::Line(line)).is_err() {
            self.dropped.inc();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    /// Runs itself in a child process, which is the one that panics.
    #[test]
    fn a_panic_in_any_thread_ends_the_process_without_quoting_its_message() {
        const IS_CHILD: &str = "PANIC_TEST_CHILD";
        if std::env::var_os(IS_CHILD).is_some() {
            let (log, output) = start(IntCounter::new("dropped", "dropped").unwrap());
            exit_on_panic(log, output);
            _ = threads::spawn("partition", || panic!("Образцов")).join();
            return;
        }
        let name = std::thread::current().name().unwrap().to_owned();
        let mut child = Command::new(std::env::current_exe().unwrap());
        let output =
            child.args([&name, "--exact", "--nocapture"]).env(IS_CHILD, "1").output().unwrap();
        let told = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(output.status.code(), Some(101), "{told}");
        assert!(
            told.contains(r#""msg":"panic""#) && told.contains("thread partition panicked at src/"),
            "{told}"
        );
        assert!(!told.contains("Образцов"), "{told}");
    }
}
