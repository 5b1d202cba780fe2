//! `run`: starts the worker, then feeds systemd's watchdog until a signal comes.

use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use slog::{Logger, info, warn};

use crate::config::{Settings, otel};
use crate::sys::threads::{self, Signal};
use crate::sys::watchdog::Watchdog;
use crate::telemetry::http::{self, Routes};
use crate::telemetry::{Metrics, Reporter, Tracer, log, systemd};
use crate::worker::{self, Budget, Worker, WorkerState};

/// How long the worker may take to stop. The last spans and log lines get a second each after that,
/// so the process is gone within ten seconds.
const STOP_TIMEOUT: Duration = Duration::from_secs(6);

pub fn run(settings: Settings, unknown_variables: &[String]) -> anyhow::Result<()> {
    settings.topics.check()?;
    // The pool has a connection for each writer, and one more for positions and housekeeping.
    let database = settings.database.database(settings.run.writers + 1)?;
    let cluster = settings.kafka.cluster()?;
    let otel = otel::from_environment();
    let listen = settings.run.http_listen;
    let listener = TcpListener::bind(listen).with_context(|| {
        format!("cannot listen on {listen}; free it or change WALLET_SYNC_HTTP_LISTEN")
    })?;

    let metrics = Metrics::new()?;
    let (log, output) = log::start(metrics.log_lines_dropped.clone());
    log::exit_on_panic(log.clone(), output.clone());
    let terminated = on_termination(log.clone())?;
    info!(log, "started"; "release" => env!("CARGO_PKG_VERSION"), "http_listen" => %listener.local_addr()?);
    unknown_variables.iter().for_each(|name| warn!(log, "unknown-variable"; "variable" => name));
    otel.warnings.iter().for_each(|warning| warn!(log, "traces-misconfigured"; "error" => warning));

    let instance = settings.instance();
    let traces = otel.traces.map(|traces| traces.of_instance(&instance));
    let tracer = Tracer::start(traces, log.clone(), metrics.spans_dropped.clone());
    let (state, watchdog) =
        (Arc::new(WorkerState::new(instance)), Arc::new(Watchdog::new(longest_turn(&settings))));
    let observed = Arc::clone(&state);
    http::serve(
        listener,
        Routes {
            metrics: metrics.clone(),
            status: Box::new(move || observed.status()),
            watchdog: watchdog.clone(),
        },
    );
    let reporter =
        Reporter::new(log.clone(), metrics.clone(), tracer.clone(), settings.run.log_rate);
    let worker = Arc::new(Worker {
        settings,
        cluster,
        database,
        budget: Budget::default(),
        log,
        metrics,
        reporter,
        state,
        watchdog,
    });
    let running = worker::start(&worker);

    systemd::ready();
    while !terminated.wait(systemd::tick()) {
        worker.reporter.summarize();
        if worker.watchdog.stuck().is_none() {
            systemd::alive(worker.state.status().not_ready_cause.as_deref().unwrap_or("consuming"));
        }
    }

    systemd::stopping();
    info!(worker.log, "stopping");
    running.stop(STOP_TIMEOUT);
    worker.reporter.summarize();
    tracer.flush();
    info!(worker.log, "stopped");
    output.flush();
    // Closing the pool would wait on a server that may be frozen.
    std::process::exit(0)
}

fn on_termination(log: Logger) -> anyhow::Result<Signal> {
    let mut signals = Signals::new([SIGTERM, SIGINT, SIGHUP])?;
    let (latch, terminated) = threads::latch();
    threads::spawn("signals", move || {
        // There is nothing to reload: files of credentials are read for each new connection.
        while signals.forever().next() == Some(SIGHUP) {
            info!(log, "hangup-ignored");
        }
        drop(latch);
    });
    Ok(terminated)
}

/// The longest that one pass of a healthy thread's loop can take: the longest backoff, and then ten
/// timeouts in a row.
fn longest_turn(settings: &Settings) -> Duration {
    let kafka = settings.kafka.kafka_timeout.max(settings.run.kafka_session_timeout);
    Duration::from_secs(60) + kafka.max(settings.database.database_timeout) * 10
}
