//! No statement depends on a setting of the server, the database or the role.

use super::use_every_command;
use crate::faults::security_page;
use crate::obstacles::wallet::{SURNAME, forbid_surname};
use crate::support::events::{record_file, user, users};
use crate::support::kafka::{Kafka, Version};
use crate::support::postgres::Postgres;
use crate::support::worker::App;
use crate::support::world::World;

const UNUSUAL: [&str; 17] = [
    "standard_conforming_strings = off",
    "backslash_quote = off",
    "quote_all_identifiers = on",
    "array_nulls = off",
    "transform_null_equals = on",
    "search_path = ''",
    "DateStyle = 'German, DMY'",
    "IntervalStyle = sql_standard",
    "TimeZone = 'Asia/Kathmandu'",
    "extra_float_digits = -15",
    "bytea_output = escape",
    "client_encoding = WIN1251",
    "client_min_messages = debug1",
    "default_transaction_isolation = serializable",
    "default_transaction_deferrable = on",
    "plan_cache_mode = force_generic_plan",
    "synchronous_commit = off",
];

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn every_command_works_under_unusual_settings() {
    let world = World::unmigrated(Kafka::shared(Version::V3), Postgres::shared(), 1);
    world.db.set_defaults(&UNUSUAL);
    use_every_command(&world);
}

#[test]
fn the_documented_role_keeps_names_out_of_the_servers_own_log() {
    let mut postgres = Postgres::stopped();
    postgres.configure("log_min_duration_statement = 0\nlog_parameter_max_length_on_error = -1");
    postgres.start();
    let db = postgres.database();
    App::on(&db).exec(&["migrate"]).succeeded();
    db.execute(&format!("{}; {}", security_page::create_role("worker"), forbid_surname()));
    let before = postgres.log().len();

    let mut events = users(0..300);
    events[200] = user(201, 1).named(SURNAME);
    let app = App::on(&db).set("database-url", db.url_of("worker"));
    assert_eq!(app.feed(&["apply", "-"], record_file(&events)).json()["rejected"], 1);
    let log = &postgres.log()[before..];
    assert!(log.contains("polite") && log.contains("INSERT INTO"), "{log}");
    assert_eq!(log.lines().find(|line| line.contains(SURNAME) || line.contains("User ")), None);
}
