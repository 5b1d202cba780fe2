//! Text in a member of `Name` that is not read is never lost without a word.

use serde_json::json;

use crate::support::events::{Event, Id, Source, guid, raw, record_file};
use crate::support::kafka::Version;
use crate::support::postgres::row;
use crate::support::worker::App;
use crate::support::world::World;

fn with_patronymic(id: Id) -> Event {
    let name = json!({
        "$type": "FullName", "LastName": "Ли", "Patronymic": "Тайновна", "Title": " ", "Rank": 1,
    });
    raw(Source::User, id, json!({"UserId": guid(id), "Name": name, "Version": 1}).to_string())
}

#[test]
fn decode_names_the_member_and_the_event_stays_valid() {
    let decoded = App::new().feed(&["decode", "-"], record_file(&[with_patronymic(1)])).json();
    assert_eq!(decoded["display_name"], "Ли");
    assert_eq!(decoded["warnings"], json!(["Name.Patronymic is not read"]));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn the_worker_logs_the_member_once_and_check_shows_it_and_neither_shows_its_text() {
    let world = World::new(Version::V3);
    let mut worker = world.app.spawn();
    world.deliver(&[with_patronymic(1), with_patronymic(2)]);
    worker.stop();
    assert_eq!(world.db.rows(), [row(1, 1, "Ли"), row(2, 1, "Ли")]);
    let [warning] = &worker.logged("name-member-unread")[..] else { panic!("{}", worker.stdout()) };
    assert_eq!([&warning["level"], &warning["member"]], ["warn", "Patronymic"]);

    let checked = world.app.exec(&["check"]).succeeded().stdout;
    assert_eq!(checked.matches("Name.Patronymic holds text").count(), 1, "{checked}");
    assert!(!(checked + &worker.stdout()).contains("Тайновна"));
}
