//! The thread that posts spans to the collector. What fails is dropped, never retried.

use std::time::Instant;

use crossbeam_channel::Receiver;
use prometheus::IntCounter;
use slog::{Logger, info, warn};
use ureq::Agent;
use ureq::tls::{RootCerts, TlsConfig, TlsProvider};

use super::{Item, Trace, TraceSettings, otlp};
use crate::threads;

/// OpenTelemetry's default of 512 spans to a request.
const TRACES_PER_REQUEST: usize = 170;

pub(super) fn start(
    settings: TraceSettings,
    items: Receiver<Item>,
    log: Logger,
    dropped: IntCounter,
) {
    let tls = TlsConfig::builder()
        .provider(TlsProvider::NativeTls)
        .root_certs(RootCerts::PlatformVerifier);
    let config = Agent::config_builder().timeout_global(Some(settings.timeout)).max_redirects(0);
    let agent: Agent = config.tls_config(tls.build()).build().into();
    threads::spawn("traces", move || {
        let mut is_failing = false;
        while let Ok(first) = items.recv() {
            let deadline = Instant::now() + settings.delay;
            let rest = std::iter::from_fn(|| items.recv_deadline(deadline).ok());
            let (mut traces, mut _marker) = (Vec::new(), None);
            for item in std::iter::once(first).chain(rest).take(TRACES_PER_REQUEST) {
                match item {
                    Item::Trace(trace) => traces.push(*trace),
                    Item::Marker(marker) => {
                        _marker = Some(marker);
                        break;
                    }
                }
            }
            if traces.is_empty() {
                continue;
            }
            let result = post(&agent, &settings, &traces);
            match &result {
                Err(error) if !is_failing => warn!(log, "traces-failing"; "error" => %error),
                Ok(()) if is_failing => info!(log, "traces-recovered"),
                _ => {}
            }
            is_failing = result.is_err();
            if is_failing {
                dropped.inc_by(traces.iter().map(|trace| trace.handling.spans()).sum());
            }
        }
    });
}

fn post(agent: &Agent, settings: &TraceSettings, traces: &[Trace]) -> Result<(), ureq::Error> {
    let request = agent.post(&settings.endpoint).content_type("application/x-protobuf");
    let request =
        settings.headers.iter().fold(request, |request, (name, value)| request.header(name, value));
    let mut response = request.send(otlp::encode(&settings.resource, traces))?;
    // Read to its end, so that the connection can be used again.
    response.body_mut().read_to_vec().map(drop)
}
