//! A row that the wallet's table will not take: `skip`, and the tools that write.

use serde_json::json;

use crate::support::events::{guid, record_file, user};
use crate::support::postgres::{Database, row};
use crate::support::process::Finished;
use crate::support::worker::migrated;
use crate::tools::{REPLICA, counts, synced, tool};

fn forbid_the_name(db: &Database) {
    db.execute(&format!(
        "ALTER TABLE {REPLICA} ADD CONSTRAINT polite CHECK (display_name <> 'Тайнова')"
    ));
}

#[track_caller]
fn assert_names_user_2(finished: &Finished, place: &str) {
    assert_eq!((finished.code, &finished.json()["rejected"]), (Some(1), &json!(1)), "{finished:?}");
    finished.assert_one_error_line(&[place, &guid(2), "polite"]);
    assert!(!format!("{finished:?}").contains("Тайнова"), "{finished:?}");
}

#[test]
fn apply_and_import_name_the_row_and_finish_the_rest() {
    let (app, db) = migrated();
    forbid_the_name(&db);
    let file = record_file(&[user(1, 1), user(2, 1).named("Тайнова"), user(3, 1)]);
    assert_names_user_2(&app.feed(&["apply", "-"], file), "line 2");
    assert_eq!(db.rows(), [row(1, 1, "User 1 v1"), row(3, 1, "User 3 v1")]);

    let dump = format!(
        "id,last_name,first_name,middle_name,company_id,version\n{},Ли,,,,2\n{},Тайнова,,,,2\n",
        guid(3),
        guid(2)
    );
    assert_names_user_2(&app.feed(&["import", "--json", "--users", "-"], dump), "line 3");
    assert_eq!(db.rows(), [row(1, 1, "User 1 v1"), row(3, 2, "Ли")]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn skip_passes_over_the_record_at_the_position_and_verify_then_shows_its_user() {
    let world = synced(&[user(1, 1)]);
    forbid_the_name(&world.db);
    world.publish(&[user(2, 1).named("Тайнова"), user(3, 1)]);
    let skip = |topic: &str, partition, offset| tool(&world, &["skip", topic, partition, offset]);
    skip(&world.users, "0", "1").assert_one_error_line(&["has not failed"]);
    skip(&world.users, "5", "1").assert_one_error_line(&["no partition 5"]);
    skip(&world.companies, "0", "0").assert_one_error_line(&["no record at offset 0"]);
    assert_eq!(skip("orders", "0", "1").code, Some(2));

    let worker = world.app.spawn();
    worker.await_log("failed");
    let skipped = skip(&world.users, "0", "1").succeeded();
    assert!(!skipped.stdout.contains("Тайнова"));
    assert_eq!([&skipped.json()["skipped"], &skipped.json()["key"]], ["user", &guid(2)]);
    world.await_drained();
    let expected = json!({"users": 3, "ok": 2, "dead_lettered": 1});
    assert_eq!(counts(&tool(&world, &["verify"])), expected);

    world.db.execute(&format!("TRUNCATE {REPLICA}"));
    assert_names_user_2(&tool(&world, &["resync"]), "user");
    assert_eq!(world.db.row_count(), 2);
}
