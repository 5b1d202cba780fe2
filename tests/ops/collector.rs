//! An OTLP/HTTP endpoint that reads what it is sent with `protoc` and OpenTelemetry's own
//! definitions, so that the worker never checks its own encoding.

use std::collections::BTreeMap;
use std::io::Read;
use std::process::Command;
use std::str::Lines;
use std::sync::LazyLock;

use flate2::read::GzDecoder;

use crate::connections::http::{Reply, Request, Server, Tls, reply};
use crate::ops::{command, stdout_of};
use crate::support::daemon::Scratch;
use crate::support::process;

pub struct Collector {
    pub url: String,
    server: Server,
}

impl Collector {
    pub fn start() -> Collector {
        Collector::answering(Tls::Off, Vec::new())
    }

    /// Gives these replies first, and then takes everything.
    pub fn answering(tls: Tls, replies: Vec<Reply>) -> Collector {
        let mut replies = replies.into_iter();
        let server = Server::start(tls, move |_| replies.next().unwrap_or(reply("200 OK", "")));
        Collector { url: server.url.clone(), server }
    }

    pub fn requests(&self) -> Vec<Request> {
        self.server.requests()
    }

    /// All that was sent, as one `ExportTraceServiceRequest`: protobuf merges by concatenation.
    pub fn export(&self) -> Message {
        let bodies: Vec<_> = self.requests().into_iter().flat_map(inflate).collect();
        let mut protoc = protoc("--decode", "ExportTraceServiceRequest");
        Message::parse(&mut process::finish(&mut protoc, &bodies).succeeded().stdout.lines())
    }

    pub fn spans(&self) -> Vec<Message> {
        self.export().all(&["resource_spans", "scope_spans", "spans"])
    }
}

static DEFINITIONS: LazyLock<Scratch> = LazyLock::new(|| {
    let artifact = "io.opentelemetry.proto:opentelemetry-proto:1.11.0-alpha";
    let jars = stdout_of(command("scripts/maven-libs").arg(artifact));
    let jar = format!("{}/opentelemetry-proto-*.jar", jars.trim());
    let scratch = Scratch::create();
    stdout_of(command("unzip").args(["-q", &jar, "*.proto", "-d"]).arg(scratch.path()));
    scratch
});

/// The body of a reply that rejects this many spans.
pub fn partial_success(rejected: u8) -> Vec<u8> {
    let mut protoc = protoc("--encode", "ExportTraceServiceResponse");
    let text = format!("partial_success {{ rejected_spans: {rejected} error_message: 'too old' }}");
    process::finish(&mut protoc, text.as_bytes()).succeeded().stdout.into_bytes()
}

fn protoc(action: &str, message: &str) -> Command {
    let mut protoc = command("protoc");
    protoc.current_dir(DEFINITIONS.path());
    protoc.arg(format!("{action}=opentelemetry.proto.collector.trace.v1.{message}"));
    protoc.arg("opentelemetry/proto/collector/trace/v1/trace_service.proto");
    protoc
}

fn inflate(request: Request) -> Vec<u8> {
    if request.header("content-encoding") != Some("gzip") {
        return request.body;
    }
    let mut body = Vec::new();
    GzDecoder::new(&request.body[..]).read_to_end(&mut body).unwrap();
    body
}

/// A message in protobuf's text format.
#[derive(Clone, Debug, Default)]
pub struct Message {
    scalars: BTreeMap<String, Vec<u8>>,
    children: Vec<(String, Message)>,
}

impl Message {
    fn parse(lines: &mut Lines) -> Message {
        let mut message = Message::default();
        while let Some(line) = lines.next().map(str::trim).filter(|line| *line != "}") {
            // `protoc` prints a field by its number if the number or the type is not OpenTelemetry's.
            assert!(line.starts_with(char::is_alphabetic), "an unknown field: {line}");
            match line.split_once(": ") {
                Some((name, value)) => _ = message.scalars.insert(name.into(), unescape(value)),
                None => message.children.push((line.replace(" {", ""), Message::parse(lines))),
            }
        }
        message
    }

    /// The messages at the end of a path of field names.
    pub fn all(&self, path: &[&str]) -> Vec<Message> {
        let Some((first, rest)) = path.split_first() else { return vec![self.clone()] };
        let children = self.children.iter().filter(|(name, _)| name == first);
        children.flat_map(|(_, child)| child.all(rest)).collect()
    }

    /// Empty if the field is unset, as in protobuf.
    pub fn text(&self, field: &str) -> String {
        String::from_utf8(self.scalars.get(field).cloned().unwrap_or_default()).unwrap()
    }

    pub fn hex(&self, field: &str) -> String {
        self.scalars.get(field).into_iter().flatten().map(|byte| format!("{byte:02x}")).collect()
    }

    pub fn attribute(&self, key: &str) -> Option<String> {
        let pair = self.all(&["attributes"]).into_iter().find(|pair| pair.text("key") == key)?;
        String::from_utf8(pair.all(&["value"]).pop()?.scalars.pop_first()?.1).ok()
    }
}

/// Undoes the quotes and C escapes of a string. Numbers and enums pass through.
fn unescape(value: &str) -> Vec<u8> {
    let unquoted = value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    let mut bytes = unquoted.unwrap_or(value).bytes();
    let next = || match bytes.next()? {
        b'\\' => Some(match bytes.next()? {
            b'n' => b'\n',
            b'r' => b'\r',
            b't' => b'\t',
            high @ b'0'..=b'3' => [high, bytes.next()?, bytes.next()?]
                .iter()
                .fold(0, |byte, digit| byte * 8 + (digit - b'0')),
            itself => itself,
        }),
        plain => Some(plain),
    };
    std::iter::from_fn(next).collect()
}
