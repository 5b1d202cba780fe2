//! Tells a topic's upsert from its other events, by the name of a type.

use std::sync::OnceLock;

use super::fields::Name;

/// Types that libraries write when they are not told the event's, with or without a namespace.
const TRANSPORT_TYPES: [&str; 6] =
    ["MT_EVENT", "MT_COMMAND", "MT_DOCUMENT", "com.dapr.event.sent", "Object", "IntegrationEvent"];

/// A type with one of these words in it reports that an upsert failed, and may quote that upsert
/// whole.
const FAILURE_WORDS: [&str; 5] = ["fault", "failed", "failure", "error", "rejected"];

/// The types that are one topic's upsert.
#[derive(Clone)]
pub struct UpsertTypes {
    letters: &'static str,
    listed: Vec<Name>,
    /// The first spelling that was found to be the upsert. Nearly all of a topic's records use the
    /// same, so they need no more work.
    first_seen: OnceLock<String>,
}

#[derive(Debug, PartialEq)]
pub enum EventType {
    Upsert,
    Other(String),
}

impl UpsertTypes {
    pub(super) fn containing(letters: &'static str) -> UpsertTypes {
        UpsertTypes { letters, listed: Vec::new(), first_seen: OnceLock::new() }
    }

    pub fn add(&mut self, name: &str) {
        self.listed.push(Name::of(name.as_bytes()));
    }

    /// Says which event a type names, or `None` if it names only the transport. In a header, `;`
    /// separates an event's types.
    pub(super) fn classify(&self, text: &str) -> Option<EventType> {
        if self.first_seen.get().is_some_and(|seen| seen == text) {
            return Some(EventType::Upsert);
        }
        let mut names = text.split(';').map(str::trim).filter(|name| !name.is_empty());
        if names.clone().any(|name| self.is_upsert(name)) {
            self.first_seen.get_or_init(|| text.to_owned());
            return Some(EventType::Upsert);
        }
        names.find(|name| !is_transport(name)).map(|name| EventType::Other(super::shown(name)))
    }

    fn is_upsert(&self, name: &str) -> bool {
        if self.listed.contains(&Name::of(without_assembly(name).as_bytes())) {
            return true;
        }
        let letters = name.chars().filter(|c| c.is_alphabetic()).map(|c| c.to_ascii_lowercase());
        letters.collect::<String>().contains(self.letters) && !is_failure(name)
    }
}

fn is_failure(name: &str) -> bool {
    let name = without_assembly(name).to_ascii_lowercase().replace("default", "");
    FAILURE_WORDS.iter().any(|word| name.contains(word))
}

fn is_transport(name: &str) -> bool {
    let name = without_assembly(name);
    let unqualified = name.rsplit(['.', ':']).next().unwrap_or(name);
    TRANSPORT_TYPES
        .iter()
        .any(|known| known.eq_ignore_ascii_case(name) || known.eq_ignore_ascii_case(unqualified))
}

/// Cuts off the `, Assembly, Version=…` of a .NET type's name, which changes from build to build.
fn without_assembly(name: &str) -> &str {
    name.split_once(',').map_or(name, |(name, _)| name.trim_end())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn users() -> UpsertTypes {
        UpsertTypes::containing("userupserted")
    }

    #[test]
    fn an_upsert_is_known_in_any_spelling_and_among_its_base_types() {
        let types = users();
        for text in [
            "pin.identity.user-upserted.v2",
            "USER_UPSERTED",
            "Pin.Default.UserUpserted",
            "Pin.Failover.UserUpsertedIntegrationEvent, Pin.FaultTolerance",
            "Pin.IntegrationEvent, Pin, Version=1.0.0.0;Pin.UserUpserted, Pin, Version=1.0.0.0",
            "pin.identity.user-upserted.v2",
        ] {
            assert_eq!(types.classify(text), Some(EventType::Upsert), "{text}");
        }
    }

    #[test]
    fn a_failure_of_an_upsert_is_another_event() {
        for text in [
            "urn:message:MassTransit:Fault[[Pin:UserUpserted]]",
            "Rebus.Retry.Simple.IFailed`1[[Pin.UserUpserted, Pin]], Rebus",
            "UserUpsertedFaulted",
            "FailedUserUpserted",
            "pin.identity.user-upserted.failure",
            "USER_UPSERTED_ERROR",
        ] {
            assert_eq!(users().classify(text), Some(EventType::Other(text.into())));
        }
    }

    #[test]
    fn a_type_that_names_only_the_transport_is_absent() {
        for text in ["mt_event", "System.Object, mscorlib", "urn:message:Pin:IntegrationEvent", ";"]
        {
            assert_eq!(users().classify(text), None, "{text}");
        }
        let blocked = "UserBlockedIntegrationEvent";
        let both = format!("IntegrationEvent;{blocked}");
        assert_eq!(users().classify(&both), Some(EventType::Other(blocked.into())));
    }

    #[test]
    fn a_listed_type_matches_whole_but_for_its_assembly() {
        let mut types = users();
        types.add("Pin.UserChanged");
        assert_eq!(types.classify("pin.user-changed"), Some(EventType::Upsert));
        assert_eq!(types.classify("Pin.UserChanged, Pin, Version=2"), Some(EventType::Upsert));
        assert!(matches!(types.classify("Pin.UserChangedPassword"), Some(EventType::Other(_))));
    }
}
