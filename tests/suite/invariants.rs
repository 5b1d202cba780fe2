//! INV-WLT-UDR-1 to 5 and the other rules of the replica, through `apply`.

use serde_json::{Value, json};

use crate::support::events::{Event, Id, Source, company, guid, invalid, other, raw, user};
use crate::support::postgres::{Database, Row, row};
use crate::support::worker::{App, migrated};

const NORTH: Id = 100;
const SOUTH: Id = 200;

#[test]
fn inv_1_a_user_snapshot_applies_only_above_the_rows_version() {
    check(
        &[
            (user(1, 2), "upserted"),
            (user(1, 2).named("Та Же"), "stale"),
            (user(1, 1).agency(NORTH), "stale"),
            (user(2, 1), "upserted"),
            (user(2, i64::MAX).named("Последняя"), "upserted"),
        ],
        &[row(1, 2, "User 1 v2"), row(2, i64::MAX, "Последняя")],
    );
}

#[test]
fn inv_2_a_company_name_applies_only_to_its_own_agents_above_their_version() {
    check(
        &[
            (user(1, 1).agency(NORTH), "upserted"),
            (user(2, 1).agency(SOUTH), "upserted"),
            (company(NORTH, 2, "Север"), "upserted"),
            (company(NORTH, 2, "Та же"), "stale"),
            (company(NORTH, 1, "Старая"), "stale"),
            (company(300, 9, "Без агентов"), "no_rows"),
        ],
        &[agent(1, 1, NORTH).agency_name(2, "Север"), agent(2, 1, SOUTH)],
    );
}

#[test]
fn inv_3_the_display_name_is_last_first_middle_with_single_spaces() {
    let names = [
        (json!({"MiddleName": "Ильич", "FirstName": "Пётр", "LastName": "Ли"}), "Ли Пётр Ильич"),
        (json!({"LastName": "Ли", "FirstName": "", "MiddleName": "Ильич"}), "Ли Ильич"),
        (json!({"LastName": " де\u{2003}\n Голль ", "FirstName": "\tШарль"}), "де Голль Шарль"),
        (json!({"LastName": " ", "FirstName": null}), ""),
        (json!({}), ""),
        (Value::Null, ""),
        (json!({"LastName": "Л\0и"}), "Ли"),
        (json!({"LastName": "😀".repeat(400)}), &"😀".repeat(384)),
    ];
    let snapshot = |id, name| json!({"UserId": guid(id), "Name": name, "Version": 1}).to_string();
    let (steps, rows): (Vec<_>, Vec<_>) = (1..)
        .zip(&names)
        .map(|(id, (name, shown))| {
            ((raw(Source::User, id, snapshot(id, name)), "upserted"), row(id, 1, shown))
        })
        .unzip();
    check(&steps, &rows);
}

#[test]
fn inv_4_a_joining_agent_takes_the_name_from_a_sibling_or_waits_for_one() {
    check(
        &[
            (user(1, 1).agency(NORTH), "upserted"),
            (company(NORTH, 5, "Север"), "upserted"),
            (user(2, 1).agency(NORTH), "upserted"),
            (user(3, 1).agency(NORTH), "upserted"),
            (user(1, 2).agency(SOUTH), "upserted"),
            (user(2, 2), "upserted"),
            (user(3, 2).agency(NORTH), "upserted"),
        ],
        &[agent(1, 2, SOUTH), row(2, 2, "User 2 v2"), agent(3, 2, NORTH).agency_name(5, "Север")],
    );
}

#[test]
fn inv_5_the_wallet_needs_only_to_read_and_a_missing_row_is_a_null_label() {
    let (app, db) = migrated();
    app.apply(&[user(1, 1).named("Ли Анна")]);
    let reader = format!("{}_reader", db.name);
    let mut wallet = db.connect();
    wallet
        .batch_execute(&format!(
            "CREATE ROLE {reader}; GRANT USAGE ON SCHEMA wallet TO {reader};
             GRANT SELECT ON wallet.user_display_replicas TO {reader}; SET ROLE {reader}"
        ))
        .unwrap();
    let label =
        "SELECT (SELECT display_name FROM wallet.user_display_replicas WHERE user_id::text = $1)";
    let mut label = |id| wallet.query_one(label, &[&guid(id)]).unwrap().get::<_, Option<String>>(0);
    assert_eq!([label(1), label(2)], [Some("Ли Анна".into()), None]);

    let writable = format!(
        "SELECT relname::text FROM pg_class WHERE relnamespace = 'wallet'::regnamespace
         AND has_table_privilege('{reader}', oid, 'INSERT, UPDATE, DELETE, TRUNCATE')"
    );
    assert_eq!(db.column::<String>(&writable), [""; 0], "the schema lets others write");
}

#[test]
fn an_agency_announced_before_its_first_agent_is_named_only_with_remember() {
    let events = [company(NORTH, 1, "Север"), user(1, 1).agency(NORTH)];
    let named = agent(1, 1, NORTH).agency_name(1, "Север");
    for (mode, expected) in [("siblings", agent(1, 1, NORTH)), ("remember", named)] {
        let (app, db) = migrated();
        assert_eq!(app.set("company-names", mode).apply(&events), ["no_rows", "upserted"]);
        assert_eq!(db.rows(), [expected], "{mode}");
    }
}

#[test]
fn a_late_company_event_installs_the_newest_name_not_its_own() {
    let events =
        [company(NORTH, 5, "Новое"), user(1, 1).agency(NORTH), company(NORTH, 2, "Старое")];
    for (mode, outcome) in [("remember", "stale"), ("siblings", "upserted")] {
        let (app, db) = migrated();
        assert_eq!(app.set("company-names", mode).apply(&events), ["no_rows", "upserted", outcome]);
        assert_eq!(db.rows(), [agent(1, 1, NORTH).agency_name(5, "Новое")]);
    }
}

#[test]
fn stale_and_idle_events_enter_the_inbox_but_ignored_and_invalid_ones_do_not() {
    let (app, db) = migrated();
    app.apply(&[
        user(1, 2).message("applied"),
        user(1, 1).message("stale"),
        company(NORTH, 1, "Север").message("without-rows"),
        other(Source::User, 1, "pin.identity.user-blocked").message("ignored"),
        invalid(Source::User, 1).message("invalid"),
        user(1, 3).without_message_id(),
    ]);
    assert_eq!(
        db.column::<String>("SELECT key FROM wallet.identity_sync_inbox ORDER BY key"),
        ["applied", "stale", "without-rows"].map(|id| format!("wallet-identity-users:{id}"))
    );
}

#[test]
fn updated_at_moves_only_with_an_applied_snapshot_and_created_at_never() {
    let (app, db) = migrated();
    app.apply(&[user(1, 1).agency(NORTH).message("first")]);
    for (event, moves) in [
        (user(1, 2).agency(NORTH), true),
        (user(1, 2), false),
        (user(1, 3).message("first"), false),
        (company(NORTH, 2, "Север"), true),
        (company(NORTH, 1, "Старое"), false),
    ] {
        db.execute(
            "UPDATE wallet.user_display_replicas SET created_at = 'epoch', updated_at = 'epoch'",
        );
        app.apply(std::slice::from_ref(&event));
        let moved = "SELECT ARRAY[created_at > 'epoch', updated_at > 'epoch'] FROM wallet.user_display_replicas";
        assert_eq!(db.value::<Vec<bool>>(moved), [false, moves], "{event:?}");
    }
}

#[test]
fn a_null_guard_is_older_than_any_version() {
    let (app, db) = inherited(&["'Прежнее', NULL"]);
    assert_eq!(app.apply(&[user(1, 1).agency(NORTH), company(NORTH, 1, "Север")]), ["upserted"; 2]);
    assert_eq!(db.rows(), [agent(1, 1, NORTH).agency_name(1, "Север")]);
}

#[test]
fn among_siblings_who_differ_the_highest_guard_names_a_joiner() {
    let (app, db) = inherited(&["'Второе', 2", "'Пятое', 5", "'Без версии', NULL", "NULL, NULL"]);
    app.apply(&[user(9, 1).agency(NORTH)]);
    assert_eq!(db.row(9), Some(agent(9, 1, NORTH).agency_name(5, "Пятое")));
}

#[test]
fn a_late_company_event_installs_no_name_older_than_an_inherited_row_has() {
    let (app, db) = inherited(&["'Пятое', 5", "NULL, NULL"]);
    app.apply(&[company(NORTH, 3, "Третье")]);
    let names: Vec<_> = db.rows().into_iter().filter_map(|row| row.company_name).collect();
    assert_eq!(names, ["Пятое"; 2]);
}

#[track_caller]
fn check(steps: &[(Event, &str)], rows: &[Row]) {
    let (app, db) = migrated();
    let (events, outcomes): (Vec<_>, Vec<_>) = steps.iter().cloned().unzip();
    assert_eq!(app.apply(&events), outcomes);
    assert_eq!(db.rows(), rows);
}

fn agent(id: Id, version: i64, agency: Id) -> Row {
    row(id, version, &format!("User {id} v{version}")).agency(agency)
}

/// Agents 1, 2 and so on of `NORTH`, as an earlier consumer left them: each is given as its
/// `company_name, identity_company_version`.
fn inherited(agents: &[&str]) -> (App, Database) {
    let (app, db) = migrated();
    for (id, name_and_guard) in (1..).zip(agents) {
        let (id, agency) = (guid(id), guid(NORTH));
        db.execute(&format!(
            "INSERT INTO wallet.user_display_replicas (user_id, display_name, company_id,
                 company_name, identity_company_version, created_at, updated_at)
             VALUES ('{id}', '', '{agency}', {name_and_guard}, now(), now())"
        ));
    }
    (app, db)
}
