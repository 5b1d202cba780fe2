//! What only the fetchers see of a decoded record. The rest is tested through `decode`, the command.

use super::{MetadataNames, decode};
use crate::record::{Record, Source, Value};

fn is_self_describing(names: &MetadataNames, value: &str) -> bool {
    let record = Record { value: Value::Bytes(value.into()), ..Record::default() };
    decode(names, Source::User, &record).context.is_self_describing
}

#[test]
fn a_value_describes_itself_only_as_a_tombstone_or_with_a_real_type() {
    let names = MetadataNames::default();
    for (value, expected) in [
        ("", true),
        ("null", true),
        (r#"{"payload": null}"#, true),
        (r#"{"EventType": "UserUpserted"}"#, true),
        (r#"{"$type": "Pin.UserBlocked, Pin"}"#, true),
        (r#"{"type": "com.dapr.event.sent", "data": {"eventType": "user-blocked"}}"#, true),
        (r#"{"type": "com.dapr.event.sent", "data": {}}"#, false),
        (r#"{"MessageType": ["IntegrationEvent", " "]}"#, false),
        (r#"{"Type": "Agent"}"#, false),
        ("not JSON", false),
    ] {
        assert_eq!(is_self_describing(&names, value), expected, "{value}");
    }
}

#[test]
fn with_a_name_from_a_setting_only_that_name_describes_a_value() {
    let mut names = MetadataNames::default();
    names.event_type.put_first("Kind");
    assert!(is_self_describing(&names, r#"{"Kind": "UserUpserted"}"#));
    assert!(!is_self_describing(&names, r#"{"EventType": "UserUpserted"}"#));
    assert!(!is_self_describing(&names, r#"{"Kind": "Object", "EventType": "UserUpserted"}"#));
}
