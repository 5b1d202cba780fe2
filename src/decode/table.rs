//! The table of names: where each piece of metadata is looked for, in order.

use super::event_type::UpsertTypes;
use super::fields::Name;

#[derive(Clone)]
pub struct MetadataNames {
    pub message_id: MetadataLookup,
    pub event_type: MetadataLookup,
    pub contract_version: MetadataLookup,
    pub time: MetadataLookup,
    pub correlation: MetadataLookup,
    pub user_upserts: UpsertTypes,
    pub company_upserts: UpsertTypes,
}

#[derive(Clone)]
pub struct MetadataLookup {
    /// The name that a setting gave. It wins wherever it is found.
    pub(super) configured: Option<Places>,
    pub(super) usual: Places,
}

#[derive(Clone)]
pub(super) struct Places {
    pub header: Vec<Name>,
    pub envelope: Vec<Name>,
    pub event: Vec<Name>,
}

impl Default for MetadataNames {
    #[rustfmt::skip]
    fn default() -> MetadataNames {
        // Each lookup lists the names of headers, of an envelope's members, and of the event's.
        MetadataNames {
            message_id: MetadataLookup::new(
                &["MessageId", "x-message-id", "cap-msg-id", "rbs2-msg-id", "NServiceBus.MessageId",
                  "ce_id", "id"],
                &["MessageId", "EventId", "id"],
                &["MessageId", "EventId"],
            ),
            event_type: MetadataLookup::new(
                &["EventType", "MessageType", "x-message-type", "cap-msg-type", "MT-MessageType",
                  "rbs2-msg-type", "NServiceBus.EnclosedMessageTypes", "ce_type", "type"],
                &["EventType", "MessageType", "type"],
                &["EventType", "MessageType", "$type"],
            ),
            contract_version: MetadataLookup::new(
                &["ContractVersion"],
                &["ContractVersion"],
                &["ContractVersion"],
            ),
            time: MetadataLookup::new(
                &["OccurredAt", "ce_time"],
                &["OccurredAt", "time"],
                &["OccurredAt"],
            ),
            correlation: MetadataLookup::new(
                &["traceparent", "CorrelationId", "cap-corr-id"],
                &["traceparent", "CorrelationId"],
                &["traceparent", "CorrelationId"],
            ),
            user_upserts: UpsertTypes::containing("userupserted"),
            company_upserts: UpsertTypes::containing("companyupserted"),
        }
    }
}

impl MetadataLookup {
    fn new(header: &[&str], envelope: &[&str], event: &[&str]) -> MetadataLookup {
        MetadataLookup { configured: None, usual: Places::new(header, envelope, event) }
    }

    pub fn put_first(&mut self, name: &str) {
        self.configured = Some(Places::new(&[name], &[name], &[name]));
    }
}

impl Places {
    fn new(header: &[&str], envelope: &[&str], event: &[&str]) -> Places {
        let names = |names: &[&str]| names.iter().map(|name| Name::of(name.as_bytes())).collect();
        Places { header: names(header), envelope: names(envelope), event: names(event) }
    }
}
