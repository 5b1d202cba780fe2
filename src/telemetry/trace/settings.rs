//! OpenTelemetry's standard variables. No error quotes a value: headers hold tokens.

use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use percent_encoding::percent_decode_str;
use ureq::http::{HeaderMap, HeaderName, HeaderValue, Uri};

use super::TraceId;

pub struct TraceSettings {
    pub(super) endpoint: Uri,
    pub(super) headers: HeaderMap,
    pub(super) timeout: Duration,
    pub(super) delay: Duration,
    pub(super) queue_spans: usize,
    pub(super) resource: Vec<Attribute>,
    pub(super) sampler: Sampler,
}

pub struct Attribute {
    pub key: String,
    pub value: String,
}

#[derive(Clone, Copy)]
pub struct Sampler {
    follows_parent: bool,
    ratio: f64,
}

struct Variable {
    name: String,
    value: String,
}

impl TraceSettings {
    /// `None` if traces have nowhere to go or are turned off.
    pub fn from_environment() -> anyhow::Result<Option<TraceSettings>> {
        let is =
            |name, value| variable(name).is_some_and(|it| it.value.eq_ignore_ascii_case(value));
        let Some(endpoint) = exporter_variable("ENDPOINT") else { return Ok(None) };
        if is("OTEL_SDK_DISABLED", "true") || is("OTEL_TRACES_EXPORTER", "none") {
            return Ok(None);
        }
        if let Some(Variable { name, value }) = exporter_variable("PROTOCOL") {
            ensure!(value == "http/protobuf", "{name}: only http/protobuf is supported");
        }
        let mut resource =
            variable("OTEL_RESOURCE_ATTRIBUTES").map_or(Ok(Vec::new()), |it| it.pairs())?;
        let named =
            resource.extract_if(.., |it| it.key == "service.name").last().map(|it| it.value);
        let name = variable("OTEL_SERVICE_NAME").map(|it| it.value).or(named);
        let value = name.unwrap_or(env!("CARGO_PKG_NAME").to_owned());
        resource.push(Attribute { key: "service.name".to_owned(), value });

        let millis = |variable, default: u32| {
            number(variable, default).map(|it| Duration::from_millis(it.into()))
        };
        Ok(Some(TraceSettings {
            endpoint: endpoint.url()?,
            headers: exporter_variable("HEADERS")
                .map_or(Ok(HeaderMap::new()), |it| it.headers())?,
            timeout: millis(exporter_variable("TIMEOUT"), 10_000)?,
            delay: millis(variable("OTEL_BSP_SCHEDULE_DELAY"), 5_000)?,
            queue_spans: number(variable("OTEL_BSP_MAX_QUEUE_SIZE"), 2_048)?.clamp(1, 1_000_000),
            resource,
            sampler: Sampler::from_environment()?,
        }))
    }
}

impl Sampler {
    fn from_environment() -> anyhow::Result<Sampler> {
        let name = variable("OTEL_TRACES_SAMPLER")
            .map_or("parentbased_always_on".to_owned(), |it| it.value);
        let ratio = match name.trim_start_matches("parentbased_") {
            "always_on" => 1.0,
            "always_off" => 0.0,
            "traceidratio" => number(variable("OTEL_TRACES_SAMPLER_ARG"), 1.0)?,
            _ => bail!(
                "OTEL_TRACES_SAMPLER: expected [parentbased_]always_on, always_off or traceidratio"
            ),
        };
        ensure!(
            (0.0..=1.0).contains(&ratio),
            "OTEL_TRACES_SAMPLER_ARG: expected a ratio from 0 to 1"
        );
        Ok(Sampler { follows_parent: name.starts_with("parentbased_"), ratio })
    }

    /// By the id's last 56 bits, which are the ones that W3C Trace Context makes random.
    pub(super) fn samples(self, trace: TraceId, parent_is_sampled: Option<bool>) -> bool {
        const RANGE: u128 = 1 << 56;
        let by_ratio = trace.0 % RANGE < (self.ratio * RANGE as f64) as u128;
        parent_is_sampled.filter(|_| self.follows_parent).unwrap_or(by_ratio)
    }
}

impl Variable {
    fn url(&self) -> anyhow::Result<Uri> {
        let url = match self.name.contains("_TRACES_") {
            true => self.value.clone(),
            false => format!("{}/v1/traces", self.value.trim_end_matches('/')),
        };
        let url =
            url.parse().ok().filter(|url: &Uri| matches!(url.scheme_str(), Some("http" | "https")));
        url.with_context(|| format!("{}: expected a URL such as http://HOST:4318", self.name))
    }

    fn pairs(&self) -> anyhow::Result<Vec<Attribute>> {
        let pair = |text: &str| {
            let (key, value) = text.split_once('=')?;
            let value = percent_decode_str(value.trim()).decode_utf8().ok()?.into_owned();
            Some(Attribute { key: key.trim().to_owned(), value })
        };
        let pairs: Option<_> = self.value.split_terminator(',').map(pair).collect();
        pairs.with_context(|| {
            format!("{}: expected KEY=VALUE pairs, separated by commas", self.name)
        })
    }

    fn headers(&self) -> anyhow::Result<HeaderMap> {
        let header = |it: Attribute| {
            Some((HeaderName::try_from(it.key).ok()?, HeaderValue::try_from(it.value).ok()?))
        };
        let headers: Option<_> = self.pairs()?.into_iter().map(header).collect();
        headers.with_context(|| {
            format!("{}: it holds a character that HTTP does not allow", self.name)
        })
    }
}

/// Empty is the same as unset.
fn variable(name: &str) -> Option<Variable> {
    let value = std::env::var(name).ok()?.trim().to_owned();
    (!value.is_empty()).then(|| Variable { name: name.to_owned(), value })
}

fn exporter_variable(suffix: &str) -> Option<Variable> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{suffix}"))
        .or(variable(&format!("OTEL_EXPORTER_OTLP_{suffix}")))
}

fn number<T: FromStr>(variable: Option<Variable>, default: T) -> anyhow::Result<T> {
    let Some(Variable { name, value }) = variable else { return Ok(default) };
    value.parse().ok().with_context(|| format!("{name}: expected a number"))
}
