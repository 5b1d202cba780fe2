//! `wallet.identity_sync_freshness` never claims more than is true.

use chrono::Utc;

use super::{assert_users_stay_before, await_fresh, fresh_as_of, lag, strict_status};
use crate::faults::instances::await_shared_by;
use crate::faults::scene::{PARTITIONS, Scene};
use crate::support::events::{Source, user, users};
use crate::support::kafka::{Kafka, Transaction, Version};
use crate::support::postgres::{Postgres, WRITERS_LOCK};
use crate::support::wait;
use crate::support::world::World;

on_both_brokers! {
    it_follows_an_idle_topic_and_waits_behind_an_open_transaction,
}

fn it_follows_an_idle_topic_and_waits_behind_an_open_transaction(version: Version) {
    let world = World::new(version);
    assert_eq!(Source::BOTH.map(|source| fresh_as_of(&world.db, source)), [None, None]);
    let worker = world.app.spawn();
    await_fresh(&world.db, Source::User);
    let (code, report) = strict_status(&world.app);
    assert_eq!((code, &report["verdict"]), (Some(0), &"ok".into()), "{report}");

    let transaction = Transaction::begin(world.kafka, &world.users, &users(0..30));
    assert_users_stay_before(&world.db, Utc::now());
    transaction.commit();
    await_fresh(&world.db, Source::User);
    assert_eq!(world.db.row_count(), 30);
    assert!(worker.metric(r#"fresh_as_of_timestamp_seconds{source="user"}"#) > 0.0);
    assert_eq!(worker.logged("not-stamped"), [""; 0]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn it_advances_under_traffic_and_a_reader_needs_only_select_on_it() {
    let scene = Scene::shared();
    let _workers = [scene.app.spawn(), scene.app.spawn()];
    scene.under_traffic(|| Source::BOTH.map(|source| await_fresh(&scene.db, source)));

    let role = format!("reader_of_{}", scene.db.name);
    let mut client = scene.db.connect();
    let grants = format!(
        "CREATE ROLE {role}; GRANT USAGE ON SCHEMA wallet TO {role};
         GRANT SELECT ON wallet.identity_sync_freshness TO {role}; SET ROLE {role}"
    );
    client.batch_execute(&grants).unwrap();
    let known = "SELECT source FROM wallet.identity_sync_freshness WHERE fresh_as_of <= now()";
    assert_eq!(client.query(known, &[]).unwrap().len(), 2);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn partitions_without_an_owner_hold_it_back_and_show_in_a_peers_lag() {
    let world = World::on(Kafka::shared(Version::V3), Postgres::shared(), PARTITIONS);
    // The dead instance keeps its partitions.
    let app = world.app.set("kafka-session-timeout", 300);
    let [mut dead, peer] = [app.spawn(), app.spawn()];
    await_shared_by(&[&dead, &peer]);
    await_fresh(&world.db, Source::User);
    dead.kill();
    world.publish(&users(0..20));
    let published_at = Utc::now();
    wait::until("the peer to show the lag", || lag(&peer) > 10.0);
    assert!(fresh_as_of(&world.db, Source::User) < Some(published_at));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_partition_added_while_running_counts_at_once() {
    let scene = Scene::shared();
    let _worker = scene.settled(&scene.app);
    await_fresh(&scene.db, Source::User);
    scene.db.execute("ALTER TABLE wallet.user_display_replicas ADD CONSTRAINT held CHECK (identity_user_version <> 77)");
    scene.kafka.grow_topic(&scene.users, 4);
    scene.publish_with(&["-p", "3"], &[user(50, 77)]);
    assert_users_stay_before(&scene.db, Utc::now());
    wait::until_eq(|| strict_status(&scene.app).1["verdict"].take(), "stuck");

    scene.db.execute("ALTER TABLE wallet.user_display_replicas DROP CONSTRAINT held");
    await_fresh(&scene.db, Source::User);
    assert!(scene.db.row(50).is_some());
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn it_is_about_the_topic_that_is_read_now() {
    let world = World::on(Kafka::shared(Version::V3), Postgres::shared(), 2);
    let mut old = world.app.spawn();
    await_fresh(&world.db, Source::User);
    old.stop();
    let renamed = format!("{}-renamed", world.users);
    world.kafka.create_topic(&renamed, 1);
    let transaction = Transaction::begin(world.kafka, &renamed, &users(0..30));
    let _new = world.app.set("users-topic", &renamed).spawn();
    wait::until_eq(|| fresh_as_of(&world.db, Source::User), None);
    await_fresh(&world.db, Source::Company);
    assert_eq!(fresh_as_of(&world.db, Source::User), None);

    transaction.commit();
    await_fresh(&world.db, Source::User);
    assert_eq!(world.db.row_count(), 30);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn it_stands_still_with_the_worker_and_goes_back_with_the_positions() {
    let world = World::new(Version::V3);
    let mut worker = world.app.spawn();
    world.deliver(&users(0..5));
    await_fresh(&world.db, Source::User);
    worker.stop();
    let stopped_at = Utc::now();
    world.publish(&users(5..10));
    let (code, report) = strict_status(&world.app);
    assert_eq!((code, &report["verdict"]), (Some(1), &"no_owner".into()));
    assert!(world.app.exec(&["status"]).succeeded().stdout.starts_with("No owner: "));
    assert!(fresh_as_of(&world.db, Source::User).is_some_and(|time| time < stopped_at));

    // As after a restore of these two tables alone.
    world.db.execute(
        "TRUNCATE wallet.user_display_replicas, wallet.identity_sync_inbox;
         UPDATE wallet.identity_sync_positions SET next_offset = 0",
    );
    assert_eq!(fresh_as_of(&world.db, Source::User), None);
    let _worker = world.app.spawn();
    await_fresh(&world.db, Source::User);
    assert_eq!(world.db.row_count(), 10);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn stamps_go_on_under_the_locks_that_stop_the_writers_and_pass_over_a_locked_position() {
    let world = World::new(Version::V3);
    let _worker = world.spawn_caught_up(&world.app);
    let mut holder = world.db.connect();
    let locks = format!(
        "BEGIN; SELECT pg_advisory_xact_lock({WRITERS_LOCK});
         LOCK wallet.user_display_replicas;
         SELECT FROM wallet.identity_sync_positions WHERE source = 'company' FOR UPDATE"
    );
    holder.batch_execute(&locks).unwrap();
    await_fresh(&world.db, Source::User);
}

/// Under steady traffic, and with a slow server, a position's row is nearly always locked.
#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_batch_stamps_the_position_that_it_moves() {
    let scene = Scene::shared();
    scene.db.execute(
        "CREATE FUNCTION ignore() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
         CREATE TRIGGER only_batches BEFORE UPDATE ON wallet.identity_sync_positions FOR EACH ROW
             WHEN (new.next_offset = old.next_offset AND new.fresh_as_of > old.fresh_as_of)
             EXECUTE FUNCTION ignore()",
    );
    let _worker = scene.settled(&scene.app);
    wait::for_some("a first stamp", || fresh_as_of(&scene.db, Source::User));
    scene.under_traffic(|| await_fresh(&scene.db, Source::User));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn idle_partitions_do_not_ask_for_their_positions() {
    let mut postgres = Postgres::stopped();
    postgres.configure("log_statement = all");
    postgres.start();
    let world = World::on(Kafka::shared(Version::V3), &postgres, 8);
    let _worker = world.spawn_caught_up(&world.app);
    await_fresh(&world.db, Source::User);
    let count = |text| postgres.log().matches(text).count();
    let counts = || [count("positions WHERE topic = $1 AND"), count("WITH this AS")];
    let before = counts();
    wait::until("six stamps", || counts()[1] >= before[1] + 6);
    // The 16 partitions would have asked twice each. A slow stamp may make them ask once.
    let questions = counts()[0] - before[0];
    assert!(questions < 24, "{questions} questions");
}

mod slow {
    use super::*;

    /// The log is as long as the position again, so only the epochs show what is missing.
    #[test]
    #[ignore = "needs Kafka: run scripts/test --all"]
    fn it_waits_for_records_that_took_the_offsets_of_lost_ones() {
        let kafka = Kafka::replicated(Version::V3);
        let [leader, follower] = [1, 2].map(|step| (kafka.coordinator("any") + step) % 3);
        let world = World::with_users_topic(&kafka, 1, &[("min.insync.replicas", "1")]);
        kafka.assign(&world.users, 0, &[leader, follower]);
        let app = world.app.set("kafka-session-timeout", 300);
        let workers = [app.spawn(), app.spawn()];
        let owned = |index: usize| workers[index].metric("assigned_partitions");
        wait::until("both to join", || {
            kafka.group_size(&world.group) == 2 && owned(0) + owned(1) == 2.0
        });
        workers.iter().for_each(|worker| worker.await_ready());
        world.deliver(&users(0..10));
        // A clean election leaves an idle partition fresh.
        kafka.move_leader(&world.users, 0, follower);
        await_fresh(&world.db, Source::User);
        kafka.move_leader(&world.users, 0, leader);

        kafka.cut_replication(leader, follower);
        world.publish_with(&["-X", "acks=1"], &users(10..20));
        world.await_rows(20);
        let owner_index = usize::from(owned(1) > 0.0);
        let (owner, peer) = (&workers[owner_index], &workers[1 - owner_index]);
        owner.signal("STOP");
        kafka.nodes[leader].stop();
        kafka.restore_replication();
        kafka.elect_unclean(&world.users, 0);
        world.publish_with(&["-E"], &users(20..30));
        let acknowledged_at = Utc::now();
        kafka.nodes[leader].start();
        wait::until("the peer to show the lag", || lag(peer) > 10.0);
        assert!(fresh_as_of(&world.db, Source::User) < Some(acknowledged_at));

        owner.signal("CONT");
        await_fresh(&world.db, Source::User);
        assert_eq!(world.db.row_count(), 30);
    }
}
