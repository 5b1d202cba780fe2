//! Which events `decode` finds invalid, and what it says of them.

use serde_json::{Value, json};

use super::decoding::{case, check, decode, snapshot};
use crate::support::events::{USERS_TOPIC, guid};
use crate::support::worker::App;

#[test]
fn a_version_is_a_whole_number_from_one_to_the_top_of_int64() {
    let with = |version: &str, expect| {
        let payload = format!(r#"{{"UserId": "{}", "Name": null, "Version": {version}}}"#, guid(1));
        json!({"topic": USERS_TOPIC, "payload": payload, "expect": expect})
    };
    let valid =
        [("1", 1), ("9223372036854775807", i64::MAX), (r#""9007199254740993""#, (1 << 53) + 1)];
    check(&App::new(), &valid.map(|(text, version)| with(text, json!({"version": version}))));
    let invalid = [
        "0",
        "-1",
        "1.5",
        "9223372036854775808",
        "1e400",
        "null",
        "true",
        r#""""#,
        r#""x""#,
        "[1]",
    ];
    check(&App::new(), &invalid.map(|text| with(text, json!({"outcome": "invalid"}))));
}

#[test]
fn a_name_of_unknown_shape_is_invalid_unless_it_holds_no_text() {
    let named = |name, expect| case(json!([]), snapshot(json!({"Name": name})), expect);
    let unknown = [
        json!({"Surname": "Ли"}),
        json!({"$type": "Name", "Parts": {"Last": "Ли"}}),
        json!({"$id": "2", "$values": ["", "Ли"]}),
    ];
    check(&App::new(), &unknown.map(|name| named(name, json!({"outcome": "invalid"}))));
    let empty = [
        json!({"Surname": null, "Full": " \t", "Length": 0}),
        json!({"Parts": {"$type": "Parts", "Last": ""}, "Aliases": []}),
        json!({"LastName": null, "FirstName": "", "Culture": "ru"}),
    ];
    check(&App::new(), &empty.map(|name| named(name, json!({"display_name": ""}))));
}

#[test]
fn any_id_may_be_wrapped_in_a_value_object() {
    let with = |changes, expect| case(json!([]), snapshot(changes), expect);
    check(
        &App::new(),
        &[
            with(json!({"MessageId": {"Value": guid(5)}}), json!({"message_id": guid(5)})),
            with(
                json!({"CompanyId": {"Value": null}}),
                json!({"outcome": "user", "company_id": null}),
            ),
            with(json!({"CompanyId": {"Id": guid(7)}}), json!({"outcome": "invalid"})),
            with(json!({"UserId": {"Value": guid(0)}}), json!({"reason": "UserId is all zeros"})),
        ],
    );
}

#[test]
fn unread_fields_may_hold_anything_within_the_limits_of_size_and_depth() {
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    let text = |length| format!("\"{}\"", "x".repeat(length));
    let holding = |unread: String, outcome| {
        let payload = snapshot(json!({"Unread": "here"})).to_string().replace("\"here\"", &unread);
        json!({"case": format!("{unread:.40}"), "topic": USERS_TOPIC, "payload": payload, "expect": {"outcome": outcome}})
    };
    check(
        &App::new(),
        &[
            holding("1e999".into(), "user"),
            holding(r#""\ud800""#.into(), "user"),
            holding(r#"{"UserId": 1, "Version": 0}"#.into(), "user"),
            holding(nested(127), "user"),
            holding(nested(128), "invalid"),
            holding(nested(100_000), "invalid"),
            holding(text((8 << 20) - 200), "user"),
            holding(text(8 << 20), "invalid"),
        ],
    );
}

#[test]
fn a_reason_names_the_field_and_quotes_no_value() {
    for (field, fault) in [
        ("UserId", json!({"UserId": "Секрет"})),
        ("CompanyId", json!({"CompanyId": "Секрет"})),
        ("Version", json!({"Version": "Секрет"})),
        ("Name", json!({"Name": ["Секрет"]})),
        ("FirstName", json!({"Name": {"FirstName": {"Секрет": "Секрет"}}})),
    ] {
        let decoded =
            decode(&App::new(), &[case(json!([]), snapshot(fault), Value::Null)]).remove(0);
        assert!(decoded["reason"].as_str().unwrap().contains(field), "{field}: {decoded}");
        assert!(!decoded.to_string().contains("Секрет"), "{decoded}");
    }
}
