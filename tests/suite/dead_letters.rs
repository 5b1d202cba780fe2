//! What a dead letter holds.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::{DateTime, Utc};
use serde_json::{Value, json};

use crate::support::events::{Source, guid, invalid, raw, user};
use crate::support::kafka::Version;
use crate::support::world::World;
use crate::support::{kcat, process};

on_both_brokers! {
    with_keep_a_letter_says_what_went_wrong_and_holds_the_whole_record,
    bytes_that_are_not_text_survive_in_a_letter,
}

fn with_keep_a_letter_says_what_went_wrong_and_holds_the_whole_record(version: Version) {
    let world = World::new(version);
    let _worker = world.app.set("dlq-original", "keep").spawn();
    // On Kafka 3 the `kafka` crate has the partition by now, and it sees no headers.
    world.deliver(&[user(1, 1)]);
    let event =
        invalid(Source::User, 2).message("bad").header("trace", "один").header("trace", "два");
    let before = Utc::now().timestamp();
    world.deliver(std::slice::from_ref(&event));

    let [record] = &world.kcat.consume(&world.dlq)[..] else { panic!("not one letter") };
    assert_eq!(record["key"], guid(2));
    let mut letter = process::parse_line(record["payload"].as_str().unwrap());
    assert!(letter["reason"].take().as_str().unwrap().contains("Name"));
    assert!(time(letter["time"].take()).timestamp() >= before);
    let produced_at = &world.kcat.consume(&world.users)[1]["ts"];
    assert_eq!(*produced_at, time(letter["original"]["timestamp"].take()).timestamp_millis());
    let headers = json!([{"name": "trace", "value": "один"}, {"name": "trace", "value": "два"}]);
    let value = &event.line()["payload"];
    assert_eq!(
        letter,
        json!({
            "code": "WALLET_IDENTITY_SYNC_INVALID_PAYLOAD", "reason": null, "time": null,
            "topic": world.users, "partition": 0, "offset": 1, "message_id": "bad",
            "original": {"timestamp": null, "key": guid(2), "headers": headers, "value": value},
            "original_omitted": false,
        })
    );

    // It never entered the inbox, so identity can send it again, mended, under the same id.
    world.deliver(&[user(2, 1).message("bad")]);
    assert_eq!(world.db.row_count(), 2);
}

fn bytes_that_are_not_text_survive_in_a_letter(version: Version) {
    let world = World::new(version);
    let value = b"\xff\x00\n\"\\\xc3";
    let mut producer = world.kcat.producer(&world.users);
    for header in [&b"binary=\xfe\x01"[..], b"\xfd=name", b"empty=", b"null"] {
        producer.arg("-H").arg(OsStr::from_bytes(header));
    }
    let mut input = kcat::input(&[raw(Source::User, 1, *value)]);
    input[0] = 0xfc;
    process::finish(&mut producer, &input).succeeded();
    let _worker = world.app.set("dlq-original", "keep").spawn();
    world.await_drained();

    let encoded = |bytes: &[u8]| json!({"base64": BASE64_STANDARD.encode(bytes)});
    let original = &world.dead_letters()[0]["original"];
    assert_eq!(original["key"], encoded(&input[..guid(1).len()]));
    assert_eq!(original["value"], encoded(value));
    assert_eq!(
        original["headers"],
        json!([
            {"name": "binary", "value": encoded(b"\xfe\x01")},
            {"name": encoded(b"\xfd"), "value": "name"},
            {"name": "empty", "value": ""},
            {"name": "null", "value": null},
        ])
    );
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_small_compacted_topic_takes_every_letter_and_the_tools_find_an_oversized_record() {
    let world = World::new(Version::V3);
    let dlq = format!("{}-compacted", world.dlq);
    let configs = [("cleanup.policy", "compact"), ("max.message.bytes", "2000")];
    world.kafka.create_topic_with(&dlq, 1, &configs);
    let app = world.app.set("dlq-topic", &dlq).set("dlq-original", "keep");
    let large = "x".repeat(3_000);
    world.publish(&[raw(Source::User, 1, &*large)]);
    let input = format!("|keyless\n+70005550199|{large}\n");
    let mut producer = world.kcat.producer(&world.users);
    process::finish(producer.args(["-K", "|", "-D", "\n"]), input.as_bytes()).succeeded();
    let _worker = app.spawn();
    world.await_drained();

    let keys: Value = world.kcat.consume(&dlq).iter().map(|it| it["key"].clone()).collect();
    let place = |offset| format!("{}:0:{offset}", world.users);
    assert_eq!(keys, json!([guid(1), place(1), place(2)]));
    let listed = app.exec(&["dlq", "list", "--payloads", "--json"]).succeeded().json_lines();
    let found: Value =
        listed.iter().map(|it| json!([it["original_omitted"], it["original"]["value"]])).collect();
    assert_eq!(found, json!([[true, large], [false, "keyless"], [true, large]]));
}

fn time(text: Value) -> DateTime<Utc> {
    serde_json::from_value(text).unwrap()
}
