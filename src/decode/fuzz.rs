//! Whatever the bytes, decoding gives a verdict, and a snapshot that PostgreSQL can store.

use super::{MetadataNames, Verdict, decode};
use crate::record::{Header, Record, Source, Value};
use crate::replica::Snapshot;
use crate::sys::fuzzing;

/// The payload of each of the contract's cases.
fn samples() -> Vec<Vec<u8>> {
    let payload = |line: &str| {
        let case: serde_json::Value = serde_json::from_str(line).unwrap();
        Some(case["payload"].as_str()?.as_bytes().to_vec())
    };
    let files = [
        include_str!("../../tests/data/decode.jsonl"),
        include_str!("../../tests/data/producers.jsonl"),
    ];
    files.into_iter().flat_map(str::lines).filter_map(payload).collect()
}

#[test]
fn a_damaged_value_is_refused_or_gives_a_snapshot_that_fits_its_columns() {
    let names = MetadataNames::default();
    fuzzing::run(&samples(), |bytes| {
        let record = Record { value: Value::Bytes(bytes.to_vec()), ..Record::default() };
        for source in Source::BOTH {
            if let Verdict::Upsert(snapshot) = decode(&names, source, &record).verdict {
                assert_fits(&snapshot);
            }
        }
    });
}

#[test]
fn a_damaged_header_never_rejects_a_record_and_its_message_id_fits_the_inbox() {
    let names = MetadataNames::default();
    let value = br#"{"UserId":"5b1f7a52-0c3e-4d6b-9a70-2f8e1c4d6a01","Version":1,"Name":null}"#;
    let samples = [
        "{0x5b1f7a52,0x0c3e,0x4d6b,{0x9a,0x70,0x2f,0x8e,0x1c,0x4d,0x6a,0x02}}",
        "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01",
        "2026-03-01T10:00:00.1234567+03:00",
        "v1.0",
    ];
    fuzzing::run(&samples.map(Vec::from), |bytes| {
        let header = |name: &str| Header { name: name.into(), value: Some(bytes.to_vec()) };
        let headers = ["MessageId", "ContractVersion", "OccurredAt", "traceparent"].map(header);
        let value = Value::Bytes(value.to_vec());
        let record = Record { value, headers: headers.into(), ..Record::default() };
        let decoded = decode(&names, Source::User, &record);
        assert!(matches!(decoded.verdict, Verdict::Upsert(_)));
        assert!(decoded.message_id.is_none_or(|id| id.0.len() <= 256 && !id.0.contains('\0')));
    });
}

fn assert_fits(snapshot: &Snapshot) {
    assert!(!snapshot.key().is_nil() && snapshot.version().0 >= 1);
    match snapshot {
        Snapshot::User(user) => {
            let name = user.display_name.reveal();
            assert!(name.chars().count() <= 384 && !name.contains('\0'));
            assert_eq!(name, name.split_whitespace().collect::<Vec<_>>().join(" "));
        }
        Snapshot::Company(company) => {
            assert!((1..=256).contains(&company.name.chars().count()));
            assert!(!company.name.contains('\0'));
        }
    }
}
