//! Two members of one object that match the same field, as when .NET writes a hidden base property
//! beside the derived one.

use serde_json::{Value, json};

use super::decoding::{case, check};
use crate::support::events::{COMPANIES_TOPIC, guid};
use crate::support::worker::App;

#[test]
fn a_null_yields_to_its_twin_in_every_field_that_is_read() {
    let expect = json!({
        "outcome": "user", "user_id": guid(1), "company_id": guid(7), "version": 3,
        "display_name": "Примерова Анна Ильинична", "message_id": "m-1", "contract_mismatch": true,
    });
    let user = json!({"Payload": {
        "UserId": {"Value": guid(1)}, "CompanyId": guid(7), "Version": 3,
        "Name": {"LastName": "Примерова", "FirstName": "Анна", "MiddleName": "Ильинична"},
        "MessageId": "m-1", "ContractVersion": 2,
    }});
    let blocked = json!({"EventType": "user-blocked", "UserId": guid(1)});
    let company = json!({"CompanyId": guid(7), "Version": 1, "Name": "Север"});
    for is_null_first in [true, false] {
        let twinned =
            |value, expect| case(json!([]), with_null_twins(value, is_null_first), expect);
        let mut company = twinned(&company, json!({"company_name": "Север"}));
        company["topic"] = COMPANIES_TOPIC.into();
        let blocked = twinned(&blocked, json!({"outcome": "ignored"}));
        check(&App::new(), &[twinned(&user, expect.clone()), blocked, company]);
    }
}

#[test]
fn twins_that_differ_make_a_record_invalid_unless_they_are_metadata() {
    let with = |twins: Value, expect: Value| {
        let mut event = json!({"UserId": guid(1), "Version": 3, "Name": {"LastName": "Ли"}});
        event.as_object_mut().unwrap().extend(twins.as_object().unwrap().clone());
        case(json!([]), event, expect)
    };
    let twice = |field| json!({"reason": format!("{field} is given twice, with different values")});
    let valid = json!({"outcome": "user", "display_name": "Ли", "version": 3});
    check(
        &App::new(),
        &[
            with(json!({"user_id": guid(2)}), twice("UserId")),
            with(json!({"version": 4}), twice("Version")),
            with(json!({"name": {}}), twice("Name")),
            with(json!({"CompanyId": guid(7), "company_id": ""}), twice("CompanyId")),
            with(json!({"Name": {"LastName": "Ли", "last_name": ""}}), twice("Name.LastName")),
            case(json!([]), json!({"Data": {"A": 1}, "data": {"A": 2}}), twice("Data")),
            with(json!({"version": "3", "name": {"last_name": "Ли"}}), valid.clone()),
            with(json!({"MessageId": "m-1", "message_id": "m-2"}), valid),
            with(json!({"Name": null, "name": null}), json!({"display_name": ""})),
        ],
    );
}

/// Gives each member, at any depth, a null twin whose name is in lower case.
fn with_null_twins(value: &Value, is_null_first: bool) -> Value {
    let Value::Object(members) = value else { return value.clone() };
    let with_twin = |(name, member): (&String, &Value)| {
        let twin = (name.to_lowercase(), Value::Null);
        let member = (name.clone(), with_null_twins(member, is_null_first));
        if is_null_first { [twin, member] } else { [member, twin] }
    };
    Value::Object(members.iter().flat_map(with_twin).collect())
}
