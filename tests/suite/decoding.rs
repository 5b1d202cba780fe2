//! How `decode` finds the event and its metadata in a record.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::support::events::{COMPANIES_TOPIC, USERS_TOPIC, guid};
use crate::support::process::parse_line;
use crate::support::worker::App;

#[test]
fn every_producer_form_decodes_as_its_case_expects() {
    for file in [include_str!("../data/decode.jsonl"), include_str!("../data/producers.jsonl")] {
        let cases: Vec<_> = file.lines().map(parse_line).collect();
        assert!(!cases.is_empty());
        check(&App::new(), &cases);
    }
}

#[test]
fn headers_win_over_the_envelope_and_the_envelope_over_the_event() {
    let ids = |header: Value, envelope: Value, expect: &str| {
        let payload =
            json!({"MessageId": envelope, "Payload": snapshot(json!({"MessageId": "event"}))});
        case(json!(["message_id", header]), payload, json!({"message_id": expect}))
    };
    check(
        &App::new(),
        &[
            ids(json!("header"), json!("envelope"), "header"),
            ids(json!(" "), json!("envelope"), "envelope"),
            ids(Value::Null, json!(""), "event"),
            ids(Value::Null, Value::Null, "event"),
        ],
    );
}

#[test]
fn a_message_id_that_would_swallow_later_events_is_absent() {
    let absent = |id: String| {
        case(json!(["id", id]), snapshot(json!({})), json!({"outcome": "user", "message_id": null}))
    };
    check(&App::new(), &[absent(guid(1)), absent(guid(1).replace('-', "")), absent(guid(0))]);
}

#[test]
fn a_message_id_that_cannot_be_stored_is_hashed_and_stays_distinct() {
    let long = "x".repeat(10_000);
    let ids = [format!("{long}a"), format!("{long}b"), "a\0b".into(), "ab\0".into()];
    let records = ids.map(|id| case(json!([]), snapshot(json!({"MessageId": id})), Value::Null));
    let decoded = decode(&App::new(), &records);
    let mut hashes: Vec<_> = decoded.iter().map(|it| it["message_id"].as_str().unwrap()).collect();
    assert!(hashes.iter().all(|hash| hash.len() < 200 && !hash.contains('\0')), "{hashes:?}");
    hashes.sort();
    hashes.dedup();
    assert_eq!(hashes.len(), 4);
}

#[test]
fn only_the_topics_own_upsert_type_is_applied() {
    let typed = |name: Value, outcome| {
        case(json!([]), snapshot(json!({"MessageType": name})), json!({"outcome": outcome}))
    };
    check(
        &App::new(),
        &[
            typed(json!(["urn:message:Pin:IEvent", "urn:message:Pin:UserUpserted"]), "user"),
            typed(json!("USER_UPSERTED"), "user"),
            typed(json!(["urn:message:Pin:IEvent", "urn:message:Pin:UserBlocked"]), "ignored"),
            typed(json!("pin.identity.company-upserted"), "ignored"),
            json!({"topic": COMPANIES_TOPIC, "headers": ["type", "company-suspended"],
                   "payload": "not JSON", "expect": {"outcome": "ignored"}}),
        ],
    );
}

#[test]
fn every_spelling_of_contract_version_one_matches() {
    let versioned = |version: Value, mismatch: bool| {
        let expect = json!({"outcome": "user", "contract_mismatch": mismatch});
        case(json!([]), snapshot(json!({"ContractVersion": version})), expect)
    };
    let matching = [json!(1), json!("1"), json!(1.0), json!("1.0"), json!("v1"), Value::Null];
    check(&App::new(), &matching.map(|version| versioned(version, false)));
    check(
        &App::new(),
        &[json!(2), json!("v11"), json!("1.1")].map(|version| versioned(version, true)),
    );
}

#[test]
fn a_setting_puts_one_more_metadata_name_first() {
    let app = App::new()
        .set("message-id-name", "pin-id")
        .set("event-type-name", "pin-kind")
        .set("contract-version-name", "pin-schema");
    let headed = |headers, expect| case(headers, snapshot(json!({})), expect);
    check(
        &app,
        &[
            headed(json!(["MessageId", "usual", "Pin_Id", "ours"]), json!({"message_id": "ours"})),
            headed(json!(["MessageId", "usual"]), json!({"message_id": "usual"})),
            headed(
                json!(["type", "user-upserted", "pin-kind", "blocked"]),
                json!({"outcome": "ignored"}),
            ),
            headed(json!(["pin-schema", "2"]), json!({"contract_mismatch": true})),
            case(
                json!(["EventType", "user-blocked", "MessageId", "usual"]),
                snapshot(json!({"PinKind": "user-upserted", "PinId": "ours"})),
                json!({"outcome": "user", "message_id": "ours"}),
            ),
        ],
    );
}

#[test]
fn settings_list_more_upsert_types_for_each_topic() {
    let app = App::new()
        .set("user-upsert-types", "pin.identity.user-changed, Pin.UserSaved,")
        .set("company-upsert-types", "AgencySaved");
    let typed = |name, outcome| {
        case(json!(["EventType", name]), snapshot(json!({})), json!({"outcome": outcome}))
    };
    let company =
        json!({"CompanyId": guid(7), "Name": "Север", "Version": 1, "$type": "AgencySaved"});
    check(
        &app,
        &[
            typed("pin.identity.user-changed", "user"),
            typed("Pin.UserSaved, Pin, Version=1.0.0.0", "user"),
            typed("UserUpserted", "user"),
            typed("Pin.UserSavedCard", "ignored"),
            typed("AgencySaved", "ignored"),
            json!({"topic": COMPANIES_TOPIC, "payload": company, "expect": {"outcome": "company"}}),
        ],
    );
    check(&App::new().set("user-upsert-types", ""), &[typed("-", "ignored")]);
}

#[test]
fn an_event_reads_the_same_in_every_wrapping_and_so_does_a_tombstone() {
    let wrappings: [fn(&str) -> String; 6] = [
        |json| json!(json).to_string(),
        |json| json!(format!("\u{feff}{json}")).to_string(),
        |json| format!(r#"{{"schema": null, "payload": {json}}}"#),
        |json| json!({"Message": "saved", "Data": format!("\u{feff}{json}")}).to_string(),
        |json| json!({"Payload": format!("\0\0\0\0\x07{json}")}).to_string(),
        |json| json!({"data_base64": BASE64_STANDARD.encode(json)}).to_string(),
    ];
    // The name ends in half of a surrogate pair, as when .NET cuts a string.
    let event = snapshot(json!({})).to_string().replace("Ли", r"Ли\ud83d");
    let warning = "half of a surrogate pair in Name was replaced with U+FFFD";
    let mut cases = Vec::new();
    for (json, expect) in [
        (&*event, json!({"display_name": "Ли\u{fffd}", "warnings": [warning]})),
        ("null", json!({"event_type": "tombstone"})),
    ] {
        for outer in wrappings {
            for inner in wrappings {
                cases.push(
                    json!({"topic": USERS_TOPIC, "payload": outer(&inner(json)), "expect": expect}),
                );
            }
        }
    }
    check(&App::new(), &cases);
}

#[test]
fn an_object_with_an_id_is_an_envelope_only_without_a_name_and_around_an_id() {
    let with = |outer, expect| case(json!([]), outer, expect);
    let other = json!({"UserId": guid(2), "Name": null, "Version": 5});
    check(
        &App::new(),
        &[
            with(
                json!({"UserId": guid(9), "Data": other.to_string()}),
                json!({"user_id": guid(2)}),
            ),
            with(snapshot(json!({"Data": other})), json!({"user_id": guid(1)})),
            with(snapshot(json!({"Name": null, "Data": other})), json!({"user_id": guid(1)})),
            with(
                json!({"UserId": guid(1), "Version": 1, "Message": null}),
                json!({"reason": "Name is missing"}),
            ),
            with(json!({"data_base64": "?"}), json!({"reason": "data_base64 is not base64"})),
        ],
    );
}

/// Each record's `expect` holds what `decode` must print for it, null standing for absent too.
#[track_caller]
pub fn check(app: &App, cases: &[Value]) {
    for (case, decoded) in cases.iter().zip(decode(app, cases)) {
        for (key, expected) in case["expect"].as_object().unwrap() {
            assert_eq!(&decoded[key], expected, "{key} of {}", case.get("case").unwrap_or(case));
        }
    }
}

pub fn decode(app: &App, records: &[Value]) -> Vec<Value> {
    let file: String = records.iter().map(|record| format!("{record}\n")).collect();
    let decoded = app.feed(&["decode", "-"], file).succeeded().json_lines();
    assert_eq!(decoded.len(), records.len());
    decoded
}

pub fn case(headers: Value, payload: Value, expect: Value) -> Value {
    json!({"topic": USERS_TOPIC, "headers": headers, "payload": payload.to_string(), "expect": expect})
}

/// A valid snapshot of user 1, with `changes` made to it.
pub fn snapshot(changes: Value) -> Value {
    let mut snapshot = json!({"UserId": guid(1), "Name": {"LastName": "Ли"}, "Version": 1});
    snapshot.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    snapshot
}
