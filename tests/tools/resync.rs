use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Stdio};

use postgres::Client;
use serde_json::json;
use signal_hook::consts::SIGTERM;

use crate::support::events::{company, guid, user};
use crate::support::model::{CompanyNames, Model};
use crate::support::postgres::row;
use crate::support::world::World;
use crate::support::{daemon, process, wait};
use crate::tools::{REPLICA, consume, corrupt, counts, delete, dump, history, synced, tool};

/// One row different, one behind and one missing. The inbox holds every event that would mend them.
fn damaged() -> World<'static> {
    let world = synced(&history());
    corrupt(&world, 1, "identity_user_version = 1, company_id = NULL, company_name = NULL");
    corrupt(&world, 3, "display_name = 'Чужое Имя'");
    delete(&world, 2);
    world
}

/// Opens a transaction with `statement`, and starts a resync that comes to wait for it.
pub fn resync_blocked_by(world: &World, statement: &str) -> (Client, Child) {
    let mut blocker = world.db.connect();
    blocker.batch_execute(&format!("BEGIN; {statement}")).unwrap();
    let patient = world.app.set("batch-size", 50).set("database-timeout", 600);
    let resync = process::spawn(patient.command(&["resync"]).stdout(Stdio::null()));
    wait::until("resync to wait for the row", || !world.db.lock_waiters().is_empty());
    (blocker, resync)
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn it_repairs_rows_that_no_redelivery_would_mend_and_leaves_positions_alone() {
    let world = damaged();
    world.publish(&[user(4, 1)]);
    let positions = dump(&world, "wallet.identity_sync_positions");

    let report = tool(&world, &["resync"]).succeeded().json();
    assert_eq!([&report["missing"], &report["behind"], &report["different"]], [1, 1, 1]);
    assert_eq!(world.db.rows()[..3], Model::rows_after(CompanyNames::Remember, &history()));
    tool(&world, &["verify"]).succeeded();

    assert_eq!(dump(&world, "wallet.identity_sync_positions"), positions);
    assert_eq!(world.kafka.group_offsets(&world.group, &world.users), [Some(4)]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_dry_run_counts_and_changes_nothing() {
    let world = damaged();
    let before = dump(&world, REPLICA);
    let report = tool(&world, &["resync", "--dry-run"]).succeeded();
    assert_eq!(report.json()["dry_run"], true);
    assert_eq!(counts(&report), json!({"missing": 1, "behind": 1, "different": 1}));
    assert_eq!(dump(&world, REPLICA), before);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn sound_rows_are_not_touched() {
    let world = synced(&history());
    let before = dump(&world, REPLICA);
    assert_eq!(counts(&tool(&world, &["resync"]).succeeded()), json!({}));
    assert_eq!(dump(&world, REPLICA), before);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn agency_names_are_filled_in_and_corrected() {
    let events = [company(7, 1, "Север"), company(8, 2, "Юг"), user(2, 1).agency(8)];
    let mut world = synced(&events);
    world.app = world.app.set("company-names", "siblings");
    consume(&world, &[user(1, 1).agency(7)]);
    corrupt(&world, 2, "company_name = 'Чужое'");

    let report = tool(&world, &["resync"]).succeeded().json();
    assert_eq!([&report["names_withheld"], &report["different"]], [1, 1]);
    let named = [
        row(1, 1, "User 1 v1").agency(7).agency_name(1, "Север"),
        row(2, 1, "User 2 v1").agency(8).agency_name(2, "Юг"),
    ];
    assert_eq!(world.db.rows(), named);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn versions_newer_than_the_topics_hold_are_kept() {
    let world = synced(&history());
    world.app.apply(&[user(3, 9), company(7, 9, "Юг")]);
    delete(&world, 2);
    tool(&world, &["resync"]).succeeded();
    let newer = [
        row(1, 3, "Иванова Анна Сергеевна").agency(7).agency_name(9, "Юг"),
        row(2, 1, "Петров Борис").agency(7).agency_name(9, "Юг"),
        row(3, 9, "User 3 v9"),
    ];
    assert_eq!(world.db.rows(), newer);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_newer_version_that_lands_during_the_repair_is_kept() {
    let world = damaged();
    let newer = format!(
        "UPDATE {REPLICA} SET display_name = 'Новое Имя', identity_user_version = 9
         WHERE user_id = '{}'",
        guid(3)
    );
    let (mut writer, mut resync) = resync_blocked_by(&world, &newer);
    writer.batch_execute("COMMIT").unwrap();
    assert!(resync.wait().unwrap().success());
    assert_eq!(world.db.row(3), Some(row(3, 9, "Новое Имя")));
    assert_eq!(world.db.row_count(), 3);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn an_interrupted_run_keeps_its_work_and_the_next_one_finishes() {
    let events: Vec<_> = (1..=500).map(|id| user(id, 1)).collect();
    let world = synced(&events);
    world.db.execute(&format!("UPDATE {REPLICA} SET display_name = 'Чужое'"));

    let lock_the_last = format!("SELECT FROM {REPLICA} WHERE user_id = '{}' FOR UPDATE", guid(500));
    let (blocker, mut resync) = resync_blocked_by(&world, &lock_the_last);
    let wrong = || world.db.rows().iter().filter(|row| row.display_name == "Чужое").count();
    wait::until("a part to be repaired", || wrong() < 500);
    // Not SIGINT, which is ignored by everything that a shell starts in the background.
    daemon::signal(resync.id(), "TERM");
    assert_eq!(resync.wait().unwrap().signal(), Some(SIGTERM));
    drop(blocker);

    let left = wrong();
    assert_eq!(tool(&world, &["resync"]).succeeded().json()["different"], left);
    assert_eq!(world.db.rows(), Model::rows_after(CompanyNames::Remember, &events));
}
