//! The thread that posts spans to the collector. Every span that does not arrive is counted.

use std::io::Write;
use std::thread::sleep;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use crossbeam_channel::Receiver;
use flate2::Compression;
use flate2::write::GzEncoder;
use prometheus::IntCounter;
use slog::{Logger, info, warn};
use ureq::http::{HeaderValue, Response};
use ureq::{Agent, Body};

use super::{ExportItem, Trace, TraceSettings, otlp};
use crate::sys::threads;

/// The most traces in one request. At three spans each, this stays within OpenTelemetry's default
/// of 512 spans to a request.
const TRACES_PER_REQUEST: usize = 170;
const MAX_ATTEMPTS: u32 = 5;
const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);
const MAX_REPLY_BYTES: u64 = 64 << 10;

struct Exporter {
    settings: TraceSettings,
    /// The HTTP client. It is dropped after a failure, so that the next attempt reads the
    /// certificate files anew.
    agent: Option<Agent>,
    is_failing: bool,
    log: Logger,
    dropped: IntCounter,
}

enum ExportFailure {
    /// OTLP allows another attempt, after the time that the collector asks for, if it does.
    Transient {
        cause: String,
        retry_after: Option<Duration>,
    },
    Permanent {
        cause: String,
    },
    /// The collector took the request, but not this many of its spans.
    Partial {
        rejected: u64,
    },
}

pub(super) fn start(
    settings: TraceSettings,
    items: Receiver<ExportItem>,
    log: Logger,
    dropped: IntCounter,
) {
    let mut exporter = Exporter { settings, agent: None, is_failing: false, log, dropped };
    threads::spawn("traces", move || {
        while let Ok(first) = items.recv() {
            let deadline = Instant::now() + exporter.settings.delay;
            let rest = std::iter::from_fn(|| items.recv_deadline(deadline).ok());
            let (mut traces, mut flush) = (Vec::new(), None);
            for item in std::iter::once(first).chain(rest).take(TRACES_PER_REQUEST) {
                match item {
                    ExportItem::Trace(trace) => traces.push(*trace),
                    ExportItem::Flush(latch) => {
                        flush = Some(latch);
                        break;
                    }
                }
            }
            if !traces.is_empty() {
                exporter.export(&traces);
            }
            drop(flush);
        }
    });
}

impl Exporter {
    fn export(&mut self, traces: &[Trace]) {
        let spans: u64 = traces.iter().map(|trace| trace.handling.spans()).sum();
        let request = otlp::encode(&self.settings.resource, traces);
        for attempt in 1..=MAX_ATTEMPTS {
            let result = self.post(&request);
            self.log_change(&result);
            match result {
                Ok(()) => return,
                Err(ExportFailure::Partial { rejected }) => {
                    return self.dropped.inc_by(rejected.min(spans));
                }
                Err(ExportFailure::Transient { retry_after, .. }) if attempt < MAX_ATTEMPTS => {
                    let backoff = FIRST_BACKOFF * 2_u32.pow(attempt - 1);
                    let backoff = backoff.mul_f64(0.8 + 0.4 * fastrand::f64());
                    sleep(backoff.max(retry_after.unwrap_or_default().min(MAX_RETRY_AFTER)));
                }
                Err(_) => break,
            }
        }
        self.dropped.inc_by(spans);
    }

    /// Logs only when exporting starts to fail or recovers, not for each request.
    fn log_change(&mut self, result: &Result<(), ExportFailure>) {
        match (result, self.is_failing) {
            (Ok(()), true) => info!(self.log, "traces-recovered"),
            (Err(failure), false) => warn!(self.log, "traces-failing"; "error" => failure.cause()),
            _ => {}
        }
        self.is_failing = result.is_err();
    }

    fn post(&mut self, request: &[u8]) -> Result<(), ExportFailure> {
        let agent = match self.agent.take() {
            Some(agent) => agent,
            None => self
                .new_agent()
                .map_err(|it| ExportFailure::Permanent { cause: format!("{it:#}") })?,
        };
        let mut response = self.send(&agent, request).map_err(|error| match error {
            // The spans may have arrived, and a second copy would show them twice.
            ureq::Error::Timeout(_) => ExportFailure::Permanent { cause: error.to_string() },
            ureq::Error::Protocol(_) => ExportFailure::Permanent {
                cause: format!(
                    "{error}; if that is the collector's gRPC port, use its HTTP port, usually 4318"
                ),
            },
            _ => ExportFailure::Transient { cause: error.to_string(), retry_after: None },
        })?;
        self.agent = Some(agent);
        // The reply is read to its end whatever the status, so that the connection can be used
        // again.
        let reply = response.body_mut().with_config().limit(MAX_REPLY_BYTES).read_to_vec();
        let cause = format!("the collector answered HTTP {}", response.status());
        match response.status().as_u16() {
            200..300 => match otlp::rejected_spans(&reply.unwrap_or_default()) {
                0 => Ok(()),
                rejected => Err(ExportFailure::Partial { rejected }),
            },
            429 | 502 | 503 | 504 => {
                let retry_after = response.headers().get("retry-after").and_then(retry_after);
                Err(ExportFailure::Transient { cause, retry_after })
            }
            _ => Err(ExportFailure::Permanent { cause }),
        }
    }

    /// Makes the HTTP client. Redirects are off, since following one would send the headers' tokens
    /// to another address.
    fn new_agent(&self) -> anyhow::Result<Agent> {
        let config = Agent::config_builder()
            .tls_config(self.settings.tls.for_http()?)
            .proxy(self.settings.proxy.clone())
            .timeout_global(self.settings.timeout)
            .http_status_as_error(false)
            .max_redirects(0);
        Ok(config.build().into())
    }

    fn send(&self, agent: &Agent, body: &[u8]) -> Result<Response<Body>, ureq::Error> {
        let mut request =
            agent.post(&self.settings.endpoint).content_type("application/x-protobuf");
        for (name, value) in &self.settings.headers {
            request = request.header(name, value);
        }
        if !self.settings.gzip {
            return request.send(body);
        }
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(body)?;
        request.header("content-encoding", "gzip").send(encoder.finish()?)
    }
}

impl ExportFailure {
    fn cause(&self) -> String {
        match self {
            ExportFailure::Transient { cause, .. } | ExportFailure::Permanent { cause } => {
                cause.clone()
            }
            ExportFailure::Partial { rejected } => {
                format!("the collector rejected {rejected} spans")
            }
        }
    }
}

/// Parses a `Retry-After` header, which holds either seconds or a date.
fn retry_after(header: &HeaderValue) -> Option<Duration> {
    let text = header.to_str().ok()?;
    match text.parse() {
        Ok(seconds) => Some(Duration::from_secs(seconds)),
        Err(_) => (DateTime::parse_from_rfc2822(text).ok()?.to_utc() - Utc::now()).to_std().ok(),
    }
}
