//! Where spans go, and which of them.

use std::time::Duration;

use ureq::Proxy;
use ureq::http::{HeaderMap, Uri};

use super::TraceId;
use crate::postgres::instance::Instance;
use crate::sys::tls::TlsFiles;

pub struct TraceSettings {
    pub endpoint: Uri,
    pub headers: HeaderMap,
    pub tls: TlsFiles,
    pub proxy: Option<Proxy>,
    pub gzip: bool,
    /// The timeout of one request, or `None` for no limit.
    pub timeout: Option<Duration>,
    /// How long the exporter waits to fill a request before it sends what it has.
    pub delay: Duration,
    pub queue_spans: usize,
    pub resource: Vec<Attribute>,
    pub sampler: Sampler,
}

pub struct Attribute {
    pub key: String,
    pub value: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sampler {
    /// Whether the producer's decision in `traceparent`, if there is one, overrides `ratio`.
    pub follows_parent: bool,
    pub ratio: f64,
}

impl TraceSettings {
    /// Adds to the resource what tells this process from others, unless the operator has set it.
    pub fn of_instance(mut self, instance: &Instance) -> TraceSettings {
        for (key, value) in [
            ("host.name", instance.host.clone()),
            ("service.instance.id", instance.id.to_string()),
            ("service.version", instance.release.clone()),
        ] {
            if self.resource.iter().all(|attribute| attribute.key != key) {
                self.resource.push(Attribute { key: key.to_owned(), value });
            }
        }
        self
    }
}

impl Sampler {
    /// Whether to export this trace. The ratio is applied to the id's last 56 bits, the ones that
    /// W3C Trace Context makes random.
    pub(super) fn samples(self, trace: TraceId, parent_is_sampled: Option<bool>) -> bool {
        const RANGE: u128 = 1 << 56;
        let by_ratio = trace.0 % RANGE < (self.ratio * RANGE as f64) as u128;
        parent_is_sampled.filter(|_| self.follows_parent).unwrap_or(by_ratio)
    }
}
