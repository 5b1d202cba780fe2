//! Spans in OTLP's protobuf encoding. Only the fields that we use are declared.

use std::time::{SystemTime, UNIX_EPOCH};

use prost::Message;

use super::settings::Attribute;
use super::{Handling, Trace};

const KIND_INTERNAL: i32 = 1;
const KIND_CLIENT: i32 = 3;
const KIND_CONSUMER: i32 = 5;
const STATUS_ERROR: i32 = 2;

pub(super) fn encode(resource: &[Attribute], traces: &[Trace]) -> Vec<u8> {
    let attributes = resource.iter().map(|it| attribute(&it.key, &it.value)).collect();
    let scope = InstrumentationScope {
        name: env!("CARGO_PKG_NAME").into(),
        version: env!("CARGO_PKG_VERSION").into(),
    };
    let scope_spans =
        vec![ScopeSpans { scope: Some(scope), spans: traces.iter().flat_map(spans).collect() }];
    let resource_spans =
        vec![ResourceSpans { resource: Some(Resource { attributes }), scope_spans }];
    ExportRequest { resource_spans }.encode_to_vec()
}

/// The count in a reply's `partial_success`; 0 if the reply has none or is not protobuf.
pub(super) fn rejected_spans(reply: &[u8]) -> u64 {
    let partial = ExportResponse::decode(reply).ok().and_then(|reply| reply.partial_success);
    partial.map_or(0, |partial| partial.rejected_spans.max(0).unsigned_abs())
}

fn spans(trace: &Trace) -> Vec<Span> {
    let nanos =
        |time: SystemTime| time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64;
    let span = |name: &str, kind, parent_span_id: &[u8], start| Span {
        trace_id: trace.id.0.to_be_bytes().to_vec(),
        span_id: fastrand::u64(1..).to_be_bytes().to_vec(),
        parent_span_id: parent_span_id.to_vec(),
        name: name.to_owned(),
        kind,
        start_time_unix_nano: nanos(start),
        end_time_unix_nano: nanos(trace.timing.settled),
        ..Span::default()
    };
    let parent = trace.correlation.parent.map(|parent| parent.span_id.to_be_bytes().to_vec());
    let mut receive =
        span("receive", KIND_CONSUMER, &parent.unwrap_or_default(), trace.timing.fetched);
    receive.attributes = vec![
        attribute("messaging.system", "kafka"),
        attribute("messaging.destination.name", &trace.partition.topic),
        attribute("messaging.destination.partition.id", &trace.partition.index.to_string()),
        number("messaging.kafka.offset", trace.offset),
    ];
    receive
        .attributes
        .extend(trace.message_id.iter().map(|id| attribute("messaging.message.id", &id.0)));
    let conversation = trace.correlation.id.iter();
    receive
        .attributes
        .extend(conversation.map(|id| attribute("messaging.message.conversation_id", id)));

    let mut process = span("process", KIND_INTERNAL, &receive.span_id, trace.timing.fetched);
    process.attributes.extend(trace.about.key.map(|key| attribute("key", &key.to_string())));
    process.attributes.extend(trace.about.version.map(|version| number("version", version.0)));
    match trace.handling {
        Handling::Written(outcome) => {
            process.attributes.push(attribute("outcome", outcome));
            let mut write = span("write", KIND_CLIENT, &process.span_id, trace.timing.submitted);
            write.attributes.push(attribute("db.system.name", "postgresql"));
            vec![receive, process, write]
        }
        Handling::Invalid(reason) => {
            process.attributes.push(attribute("outcome", "failed"));
            process.status = Some(SpanStatus { message: reason.to_string(), code: STATUS_ERROR });
            vec![receive, process]
        }
    }
}

fn attribute(key: &str, text: &str) -> KeyValue {
    KeyValue {
        key: key.to_owned(),
        value: Some(AnyValue { text: Some(text.to_owned()), number: None }),
    }
}

fn number(key: &str, number: i64) -> KeyValue {
    KeyValue { key: key.to_owned(), value: Some(AnyValue { text: None, number: Some(number) }) }
}

#[derive(Message)]
struct ExportRequest {
    #[prost(message, repeated, tag = "1")]
    resource_spans: Vec<ResourceSpans>,
}

#[derive(Message)]
struct ExportResponse {
    #[prost(message, optional, tag = "1")]
    partial_success: Option<PartialSuccess>,
}

#[derive(Message)]
struct PartialSuccess {
    #[prost(int64, tag = "1")]
    rejected_spans: i64,
}

#[derive(Message)]
struct ResourceSpans {
    #[prost(message, optional, tag = "1")]
    resource: Option<Resource>,
    #[prost(message, repeated, tag = "2")]
    scope_spans: Vec<ScopeSpans>,
}

#[derive(Message)]
struct Resource {
    #[prost(message, repeated, tag = "1")]
    attributes: Vec<KeyValue>,
}

#[derive(Message)]
struct ScopeSpans {
    #[prost(message, optional, tag = "1")]
    scope: Option<InstrumentationScope>,
    #[prost(message, repeated, tag = "2")]
    spans: Vec<Span>,
}

#[derive(Message)]
struct InstrumentationScope {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    version: String,
}

#[derive(Message)]
struct Span {
    #[prost(bytes = "vec", tag = "1")]
    trace_id: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    span_id: Vec<u8>,
    #[prost(bytes = "vec", tag = "4")]
    parent_span_id: Vec<u8>,
    #[prost(string, tag = "5")]
    name: String,
    #[prost(int32, tag = "6")]
    kind: i32,
    #[prost(fixed64, tag = "7")]
    start_time_unix_nano: u64,
    #[prost(fixed64, tag = "8")]
    end_time_unix_nano: u64,
    #[prost(message, repeated, tag = "9")]
    attributes: Vec<KeyValue>,
    #[prost(message, optional, tag = "15")]
    status: Option<SpanStatus>,
}

#[derive(Message)]
struct SpanStatus {
    #[prost(string, tag = "2")]
    message: String,
    #[prost(int32, tag = "3")]
    code: i32,
}

#[derive(Message)]
struct KeyValue {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(message, optional, tag = "2")]
    value: Option<AnyValue>,
}

/// A `oneof`: exactly one field is set.
#[derive(Message)]
struct AnyValue {
    #[prost(string, optional, tag = "1")]
    text: Option<String>,
    #[prost(int64, optional, tag = "3")]
    number: Option<i64>,
}
