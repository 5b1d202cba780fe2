//! The spec's acceptance criteria: kcat produces, the worker consumes, PostgreSQL shows the result.

use serde_json::Value;

use crate::support::events::{Event, Id, Source, company, guid, invalid, user};
use crate::support::kafka::Version;
use crate::support::postgres::{Row, row};
use crate::support::worker::{Worker, migrated};
use crate::support::world::World;

on_both_brokers! {
    ac_1_a_first_seen_user_gets_a_row,
    ac_2_a_newer_snapshot_replaces_the_name,
    ac_3_a_stale_user_version_changes_nothing,
    ac_4_an_agent_who_moves_takes_the_new_agencys_name_or_none,
    ac_5_a_rename_reaches_every_agent,
    ac_6_a_stale_company_version_changes_nothing,
    ac_7_a_purge_leaves_no_trace_of_the_name,
    ac_8_a_redelivered_message_is_skipped,
    ac_9_an_invalid_payload_is_dead_lettered_and_blocks_nobody,
}

const NORTH: Id = 100;
const SOUTH: Id = 200;

fn ac_1_a_first_seen_user_gets_a_row(version: Version) {
    let story = Story::given(version, &[]);
    let event = user(1, 1).named("Образцов Пётр Ильич").agency(NORTH);
    story.when(&event, "upserted");
    story.then(&[row(1, 1, "Образцов Пётр Ильич").agency(NORTH)]);
    story.worker.await_metric(r#"upserted_total{source="user"}"#, 1);
}

fn ac_2_a_newer_snapshot_replaces_the_name(version: Version) {
    let story = Story::given(version, &[user(1, 3).named("Образцова Анна Ильинична")]);
    story.when(&user(1, 5).named("Примерова Анна"), "upserted");
    story.then(&[row(1, 5, "Примерова Анна")]);
}

fn ac_3_a_stale_user_version_changes_nothing(version: Version) {
    let story = Story::given(version, &[user(1, 5).named("Примерова Анна")]);
    let before = story.table();
    story.when(&user(1, 5).named("Та Же Версия").agency(NORTH), "skipped-stale");
    story.when(&user(1, 4).named("Старая Версия"), "skipped-stale");
    story.then(&[row(1, 5, "Примерова Анна")]);
    assert_eq!(story.table(), before);
    story.worker.await_metric(r#"stale_total{source="user"}"#, 2);
}

fn ac_4_an_agent_who_moves_takes_the_new_agencys_name_or_none(version: Version) {
    const UNKNOWN: Id = 300;
    let agents = [user(1, 1).agency(NORTH), user(2, 1).agency(SOUTH)];
    let names = [company(NORTH, 1, "Север"), company(SOUTH, 7, "Юг")];
    let story = Story::given(version, &[agents, names].concat());
    let in_the_south = |agent: Row| agent.agency(SOUTH).agency_name(7, "Юг");
    let sibling = || in_the_south(row(2, 1, "User 2 v1"));

    story.when(&user(1, 2).agency(SOUTH), "upserted");
    story.then(&[in_the_south(row(1, 2, "User 1 v2")), sibling()]);

    story.when(&user(1, 3).agency(UNKNOWN), "upserted");
    story.then(&[row(1, 3, "User 1 v3").agency(UNKNOWN), sibling()]);

    story.when(&company(UNKNOWN, 1, "Восток"), "upserted");
    story.then(&[row(1, 3, "User 1 v3").agency(UNKNOWN).agency_name(1, "Восток"), sibling()]);
}

#[test]
fn ac_4_holds_in_both_modes_when_the_known_row_was_inserted_by_sql() {
    for mode in ["remember", "siblings"] {
        let (app, db) = migrated();
        db.execute(&format!(
            "INSERT INTO wallet.user_display_replicas VALUES ('{}', 'Ли', '{}', 'Юг', 1, 7, now(), now())",
            guid(2),
            guid(SOUTH)
        ));
        app.set("company-names", mode).apply(&[user(1, 1).agency(NORTH), user(1, 2).agency(SOUTH)]);
        let moved = row(1, 2, "User 1 v2").agency(SOUTH).agency_name(7, "Юг");
        assert_eq!(db.row(1), Some(moved), "{mode}");
    }
}

fn ac_5_a_rename_reaches_every_agent(version: Version) {
    let agents = [user(1, 1).agency(NORTH), user(2, 1).agency(NORTH), user(3, 1).agency(SOUTH)];
    let story = Story::given(version, &agents);
    story.when(&company(NORTH, 1, "Север"), "upserted");
    story.when(&company(NORTH, 2, "ООО «Север»"), "upserted");
    story.then(&[
        row(1, 1, "User 1 v1").agency(NORTH).agency_name(2, "ООО «Север»"),
        row(2, 1, "User 2 v1").agency(NORTH).agency_name(2, "ООО «Север»"),
        row(3, 1, "User 3 v1").agency(SOUTH),
    ]);
    // Events are counted, not rows.
    story.worker.await_metric(r#"upserted_total{source="company"}"#, 2);
}

fn ac_6_a_stale_company_version_changes_nothing(version: Version) {
    let story = Story::given(version, &[user(1, 1).agency(NORTH), company(NORTH, 4, "Север")]);
    let before = story.table();
    story.when(&company(NORTH, 4, "Та же версия"), "skipped-stale");
    story.when(&company(NORTH, 3, "Старая версия"), "skipped-stale");
    story.then(&[row(1, 1, "User 1 v1").agency(NORTH).agency_name(4, "Север")]);
    assert_eq!(story.table(), before);
    story.worker.await_metric(r#"stale_total{source="company"}"#, 2);
}

fn ac_7_a_purge_leaves_no_trace_of_the_name(version: Version) {
    let named = [user(1, 1).named("Образцов Пётр"), user(2, 1).named("Образцова Анна")];
    let story = Story::given(version, &named);
    assert!(story.world.db.dump().contains("Образцов"));
    story.when(&user(1, 9).named("Удалённый пользователь"), "upserted");
    story.when(&user(2, 9).named(""), "upserted");
    story.when(&user(1, 2).named("Образцов Пётр"), "skipped-stale");
    story.then(&[row(1, 9, "Удалённый пользователь"), row(2, 9, "")]);
    assert!(!story.world.db.dump().contains("Образцов"));
}

fn ac_8_a_redelivered_message_is_skipped(version: Version) {
    let event = user(1, 1).message("once");
    let story = Story::given(version, std::slice::from_ref(&event));
    let before = story.table();
    story.when(&event, "skipped-duplicate");
    // Only the inbox can stop this one: its version would pass the guard.
    story.when(&user(1, 2).message("once"), "skipped-duplicate");
    story.then(&[row(1, 1, "User 1 v1")]);
    assert_eq!(story.table(), before);
    let inbox: String = story.world.db.value("SELECT key FROM wallet.identity_sync_inbox");
    assert_eq!(inbox, "wallet-identity-users:once");
}

fn ac_9_an_invalid_payload_is_dead_lettered_and_blocks_nobody(version: Version) {
    let story = Story::given(version, &[user(1, 1).agency(SOUTH), company(SOUTH, 1, "Юг")]);
    let Story { world, worker } = &story;
    world.deliver(&[invalid(Source::Company, NORTH), company(SOUTH, 2, "ООО «Юг»")]);
    assert_eq!(world.db.rows(), [row(1, 1, "User 1 v1").agency(SOUTH).agency_name(2, "ООО «Юг»")]);

    let letters = world.dead_letters();
    assert_eq!(letters.len(), 1);
    for report in [&letters[0], &worker.await_log("failed")] {
        assert_eq!(report["code"], "WALLET_IDENTITY_SYNC_INVALID_PAYLOAD");
        assert!(report["reason"].as_str().unwrap().contains("Name"), "{report}");
        assert_eq!(report["offset"], 1);
    }
    assert_eq!(letters[0]["reference"]["key"], guid(NORTH));
    // The alert watches this counter.
    worker.await_metric("dlq_total", 1);
    assert_eq!(worker.await_log("fetcher")["fetcher"], story.default_fetcher());
}

/// A running worker with default settings.
struct Story {
    world: World<'static>,
    worker: Worker,
}

impl Story {
    /// The users are applied first, then the companies.
    fn given(version: Version, history: &[Event]) -> Story {
        let world = World::new(version);
        let worker = world.spawn_caught_up(&world.app);
        history.chunk_by(|a, b| a.source == b.source).for_each(|events| world.deliver(events));
        Story { world, worker }
    }

    /// The event is acknowledged, and logged with this outcome.
    #[track_caller]
    fn when(&self, event: &Event, outcome: &str) {
        let offset = self.world.kafka.end_offsets(self.world.topic(event.source))[0];
        self.world.deliver(std::slice::from_ref(event));
        let is_ours = |line: &Value| line["key"] == event.key() && line["offset"] == offset;
        let line = self.worker.await_log_where(outcome, is_ours);
        assert_eq!(line["message_id"].as_str(), event.message_id.as_deref());
        assert_eq!(line["source"], event.source.label());
    }

    /// These are the rows, and every record came through the broker's default fetcher.
    #[track_caller]
    fn then(&self, rows: &[Row]) {
        assert_eq!(self.world.db.rows(), rows);
        let fetcher = self.default_fetcher();
        self.worker.await_log("fetcher");
        assert!(self.worker.metric(&format!(r#"fetcher{{fetcher="{fetcher}"}}"#)) >= 1.0);
        for choice in self.worker.logged("fetcher") {
            assert_eq!(choice["fetcher"], fetcher, "{choice}");
        }
    }

    fn default_fetcher(&self) -> &'static str {
        match self.world.kafka.version {
            Version::V3 => "kafka",
            Version::V4 => "wire",
        }
    }

    /// Every column, the times too.
    fn table(&self) -> Vec<String> {
        self.world.db.column("SELECT r::text FROM wallet.user_display_replicas r ORDER BY user_id")
    }
}
