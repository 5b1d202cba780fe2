//! OpenTelemetry's standard variables.
//!
//! As its specification asks, a bad value is never fatal: it gets a warning and counts as unset.
//! No warning quotes a value, for headers hold tokens.

use std::ffi::OsString;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use ureq::http::{HeaderMap, HeaderName, HeaderValue, Uri};

use super::proxy;
use super::tidy::tidy;
use crate::sys::tls::{TlsFile, TlsFiles};
use crate::telemetry::TraceSettings;
use crate::telemetry::trace::{Attribute, Sampler};

const PAIRS: &str = "KEY=VALUE pairs, percent-encoded and separated by commas";
const MILLISECONDS: &str = "whole milliseconds, without a unit";
const URL: &str = "a URL such as http://HOST:4318";

pub struct Otel {
    /// `None` if traces have nowhere to go or are turned off.
    pub traces: Option<TraceSettings>,
    /// A warning for each variable that was ignored, with the reason.
    pub warnings: Vec<String>,
}

pub fn from_environment() -> Otel {
    read(&|name| std::env::var_os(name))
}

fn read(lookup: &dyn Fn(&str) -> Option<OsString>) -> Otel {
    let mut variables = Variables { lookup, warnings: Vec::new() };
    Otel { traces: variables.traces(), warnings: variables.warnings }
}

struct Variables<'a> {
    lookup: &'a dyn Fn(&str) -> Option<OsString>,
    warnings: Vec<String>,
}

impl Variables<'_> {
    fn traces(&mut self) -> Option<TraceSettings> {
        let booleans = [("true", true), ("false", false)];
        let is_disabled = self.get("OTEL_SDK_DISABLED", "true or false", one_of(&booleans));
        let is_exported = self.get("OTEL_TRACES_EXPORTER", "otlp or none", |list| {
            list.split(',').find_map(|name| one_of(&[("otlp", true), ("none", false)])(name.trim()))
        });
        if is_disabled == Some(true) || is_exported == Some(false) {
            return None;
        }
        let endpoint =
            self.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", URL, http_url).or_else(|| {
                self.get("OTEL_EXPORTER_OTLP_ENDPOINT", URL, |base| {
                    http_url(&format!("{}/v1/traces", base.trim_end_matches('/')))
                })
            })?;
        let proxy = proxy::for_url(&endpoint, |name| (self.lookup)(name)?.into_string().ok())
            .inspect_err(|error| self.warnings.push(format!("{error}; no spans are sent")))
            .ok()?;
        let protocol = "http/protobuf, the only one supported (usually on port 4318)";
        self.exporter("PROTOCOL", protocol, one_of(&[("http/protobuf", ())]));
        let compressions = [("gzip", true), ("none", false)];
        let timeout = self.exporter("TIMEOUT", MILLISECONDS, milliseconds);
        let delay = self.get("OTEL_BSP_SCHEDULE_DELAY", MILLISECONDS, milliseconds);
        let queue_spans = self.get("OTEL_BSP_MAX_QUEUE_SIZE", "a number above 0", |text| {
            text.parse::<usize>().ok().filter(|spans| *spans > 0)
        });
        Some(TraceSettings {
            endpoint,
            headers: self.exporter("HEADERS", PAIRS, headers).unwrap_or_default(),
            tls: self.tls(),
            proxy,
            gzip: self.exporter("COMPRESSION", "gzip or none", one_of(&compressions)) == Some(true),
            timeout: Some(timeout.unwrap_or(Duration::from_secs(10))).filter(|it| !it.is_zero()),
            delay: delay.unwrap_or(Duration::from_secs(5)),
            queue_spans: queue_spans.unwrap_or(2_048).min(1_000_000),
            resource: self.resource(),
            sampler: self.sampler(),
        })
    }

    /// Reads the TLS settings. A bad file stays in them, so that exports fail until it is mended
    /// and never fall back on other roots.
    fn tls(&mut self) -> TlsFiles {
        let mut file = |suffix| {
            exporter_names(suffix).into_iter().find_map(|setting| {
                let path = self.get(&setting, "a path", |path| Some(path.into()))?;
                Some(TlsFile { setting, path })
            })
        };
        let files = TlsFiles {
            ca: file("CERTIFICATE"),
            certificate: file("CLIENT_CERTIFICATE"),
            key: file("CLIENT_KEY"),
            ..TlsFiles::default()
        };
        if let Err(error) = files.for_http() {
            self.warnings.push(format!("{error:#}; no spans are sent until that is mended"));
        }
        files
    }

    fn resource(&mut self) -> Vec<Attribute> {
        let mut resource = self.get("OTEL_RESOURCE_ATTRIBUTES", PAIRS, pairs).unwrap_or_default();
        let listed = resource.extract_if(.., |it| it.key == "service.name").last();
        let name = self.get("OTEL_SERVICE_NAME", "text", |name| Some(name.to_owned()));
        let value = name.or(listed.map(|it| it.value)).unwrap_or(env!("CARGO_PKG_NAME").to_owned());
        resource.push(Attribute { key: "service.name".to_owned(), value });
        resource
    }

    fn sampler(&mut self) -> Sampler {
        let expected = "always_on, always_off or traceidratio, alone or after parentbased_";
        let chosen = self.get("OTEL_TRACES_SAMPLER", expected, |name| {
            let name = name.to_lowercase();
            let root = name.strip_prefix("parentbased_");
            let ratios =
                [("always_on", Some(1.0)), ("always_off", Some(0.0)), ("traceidratio", None)];
            Some((root.is_some(), one_of(&ratios)(root.unwrap_or(&name))?))
        });
        let (follows_parent, fixed_ratio) = chosen.unwrap_or((true, Some(1.0)));
        let ratio = fixed_ratio.or_else(|| {
            self.get("OTEL_TRACES_SAMPLER_ARG", "a ratio from 0 to 1", |text| {
                text.parse().ok().filter(|ratio| (0.0..=1.0).contains(ratio))
            })
        });
        Sampler { follows_parent, ratio: ratio.unwrap_or(1.0) }
    }

    /// Reads one variable, and warns if it does not parse. An empty one counts as unset.
    fn get<T>(
        &mut self,
        name: &str,
        expected: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Option<T> {
        let value = (self.lookup)(name)?;
        let parsed = match value.to_str().map(tidy) {
            Some("") => return None,
            text => text.and_then(parse),
        };
        if parsed.is_none() {
            self.warnings.push(format!("{name} is ignored: expected {expected}"));
        }
        parsed
    }

    fn exporter<T>(
        &mut self,
        suffix: &str,
        expected: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Option<T> {
        exporter_names(suffix).iter().find_map(|name| self.get(name, expected, &parse))
    }
}

/// The two variables for an exporter's setting. The one for traces wins over the one for all
/// signals.
fn exporter_names(suffix: &str) -> [String; 2] {
    [format!("OTEL_EXPORTER_OTLP_TRACES_{suffix}"), format!("OTEL_EXPORTER_OTLP_{suffix}")]
}

fn one_of<T: Copy>(choices: &[(&str, T)]) -> impl Fn(&str) -> Option<T> {
    |text| choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text)).map(|(_, it)| *it)
}

fn milliseconds(text: &str) -> Option<Duration> {
    Some(Duration::from_millis(text.parse::<u32>().ok()?.into()))
}

pub(super) fn http_url(text: &str) -> Option<Uri> {
    let url: Uri = text.parse().ok()?;
    (matches!(url.scheme_str()?, "http" | "https") && !url.host()?.is_empty()).then_some(url)
}

fn pairs(text: &str) -> Option<Vec<Attribute>> {
    let pair = |text: &str| {
        let (key, value) = text.split_once('=')?;
        let value = percent_decode_str(value.trim()).decode_utf8().ok()?.into_owned();
        Some(Attribute { key: key.trim().to_owned(), value })
    };
    text.split_terminator(',').map(pair).collect()
}

fn headers(text: &str) -> Option<HeaderMap> {
    let header = |it: Attribute| {
        Some((HeaderName::try_from(it.key).ok()?, HeaderValue::try_from(it.value).ok()?))
    };
    pairs(text)?.into_iter().map(header).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(variables: &[(&str, &str)]) -> Otel {
        let endpoint = [("OTEL_EXPORTER_OTLP_ENDPOINT", "http://collector.example:4318/")];
        read(&|name| Some(variables.iter().chain(&endpoint).find(|it| it.0 == name)?.1.into()))
    }

    #[test]
    fn a_bad_value_is_named_but_not_quoted_and_its_default_is_used() {
        for (name, value) in [
            ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"),
            ("OTEL_EXPORTER_OTLP_TIMEOUT", "10s"),
            ("OTEL_EXPORTER_OTLP_TRACES_TIMEOUT", "-1"),
            ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "collector:4317"),
            ("OTEL_EXPORTER_OTLP_HEADERS", "Bearer hunter2"),
            ("OTEL_EXPORTER_OTLP_HEADERS", "a=hunter2%0A"),
            ("OTEL_EXPORTER_OTLP_COMPRESSION", "zstd"),
            ("OTEL_EXPORTER_OTLP_CERTIFICATE", "/no/such/file"),
            ("OTEL_RESOURCE_ATTRIBUTES", "north"),
            ("OTEL_BSP_SCHEDULE_DELAY", "99999999999999999999"),
            ("OTEL_BSP_MAX_QUEUE_SIZE", "-5"),
            ("OTEL_TRACES_SAMPLER", "jaeger_remote"),
            ("OTEL_TRACES_EXPORTER", "zipkin"),
            ("OTEL_SDK_DISABLED", "yes"),
        ] {
            let Otel { traces, warnings } = with(&[(name, value)]);
            let [warning] = &warnings[..] else { panic!("{name}: {warnings:?}") };
            assert!(warning.starts_with(name) && !warning.contains(value), "{warning}");
            let traces = traces.expect(name);
            assert_eq!(traces.endpoint, "http://collector.example:4318/v1/traces");
            assert_eq!(traces.timeout, Some(Duration::from_secs(10)));
            assert_eq!(traces.sampler, Sampler { follows_parent: true, ratio: 1.0 });
        }
    }

    #[test]
    fn choices_are_read_in_any_case_and_a_timeout_of_zero_is_no_limit() {
        let Otel { traces, warnings } = with(&[
            ("OTEL_TRACES_SAMPLER", "TraceIdRatio"),
            ("OTEL_TRACES_SAMPLER_ARG", " 0.25"),
            ("OTEL_TRACES_EXPORTER", "console, OTLP"),
            ("OTEL_EXPORTER_OTLP_PROTOCOL", "HTTP/Protobuf"),
            ("OTEL_EXPORTER_OTLP_TIMEOUT", "0"),
            ("OTEL_EXPORTER_OTLP_HEADERS", ""),
        ]);
        let traces = traces.unwrap();
        assert_eq!((warnings, traces.timeout), (Vec::new(), None));
        assert_eq!(traces.sampler, Sampler { follows_parent: false, ratio: 0.25 });
    }

    #[test]
    fn without_a_usable_endpoint_traces_are_off() {
        let Otel { traces, warnings } = with(&[("OTEL_EXPORTER_OTLP_ENDPOINT", "collector:4318")]);
        assert!(traces.is_none() && warnings.len() == 1, "{warnings:?}");
    }
}
