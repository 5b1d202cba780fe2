//! An instance of another group or cluster waits, and takes over once the others have stopped.

use std::sync::atomic::{AtomicI64, Ordering};
use std::thread;

use chrono::{DateTime, Utc};

use super::disagreements::warnings;
use super::{await_fresh, lag, strict_status};
use crate::faults::old_brokers::KAFKA_2_1;
use crate::faults::scene::Scene;
use crate::support::events::{Event, Source, company, user, users};
use crate::support::kafka::{ApiLimits, Gateway, Kafka, Version};
use crate::support::kcat::Kcat;
use crate::support::model::{CompanyNames, Model};
use crate::support::postgres::Postgres;
use crate::support::wait;
use crate::support::world::World;

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_mistyped_group_waits_even_through_a_restart_of_the_right_one() {
    let world = World::new(Version::V3);
    let mut right = world.spawn_caught_up(&world.app);
    let mistyped = world.app.set("group", format!("{}-typo", world.group));
    let newcomer = mistyped.spawn();
    newcomer.await_not_ready(&format!("being filled by group {} of", world.group));
    assert!(warnings(&mistyped)[0].starts_with("a worker would wait"));

    right.stop();
    world.publish(&users(0..5));
    let next_step = strict_status(&mistyped).1["next_step"].to_string();
    assert!(next_step.contains("correct WALLET_SYNC_GROUP"), "{next_step}");
    let right = world.app.spawn();
    await_fresh(&world.db, Source::User);
    assert_eq!((right.metric("upserted_total"), newcomer.logged("assigned").len()), (5.0, 0));

    // An instance that wakes to find the lease gone gives way in its turn.
    right.signal("STOP");
    wait::until("the newcomer to take over", || {
        // A stamp may have been on its way. The newcomer's own lease must not expire.
        world.db.execute(
            "UPDATE wallet.identity_sync_lease SET renewed_at = NULL
             WHERE group_id NOT LIKE '%-typo'",
        );
        !newcomer.logged("resumed").is_empty()
    });
    right.signal("CONT");
    right.await_not_ready("-typo of Kafka cluster");
    right.await_metric("assigned_partitions", 0);
    wait::until_eq(|| world.kafka.group_size(&world.group), 0);
}

/// The newcomer happens to reach the database first, when the lease looks long abandoned.
#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn time_in_which_the_database_was_away_does_not_count_against_the_holder() {
    let mut postgres = Postgres::started();
    let scene = Scene::on_postgres(&postgres);
    let mut right = scene.settled(&scene.app);
    let newcomer = scene.app.set("group", format!("{}-typo", scene.group)).spawn();
    newcomer.await_not_ready("being filled by");
    right.stop();
    postgres.stop();
    newcomer.await_log("not-stamped");
    postgres.start();
    scene
        .db
        .execute("UPDATE wallet.identity_sync_lease SET renewed_at = now() - interval '1 hour'");

    let seen_at = "SELECT max(seen_at) FROM wallet.identity_sync_instances";
    for _ in 0..4 {
        let before: DateTime<Utc> = scene.db.value(seen_at);
        wait::until("another stamp", || scene.db.value::<DateTime<Utc>>(seen_at) > before);
    }
    assert_eq!(newcomer.logged("assigned").len(), 0);
    let _right = scene.settled(&scene.app);
    scene.assert_promise_kept();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn an_instance_that_is_kept_out_does_not_report_the_holders_freshness() {
    let world = World::new(Version::V3);
    let right = world.spawn_caught_up(&world.app);
    let newcomer = world.app.set("group", format!("{}-typo", world.group)).spawn();
    await_fresh(&world.db, Source::User);
    wait::until("the newcomer to lag", || lag(&newcomer) > 10.0);
    assert_eq!(newcomer.metric("fresh_as_of_timestamp_seconds"), 0.0);
    right.await_metric("lag_seconds", 0);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_mirror_is_read_from_its_start_though_its_brokers_give_no_topic_ids() {
    move_to_a_mirror(Some(KAFKA_2_1), World::expire_lease);
}

/// The runbook's steps. `meanwhile` runs after the last instance on the old cluster has stopped.
fn move_to_a_mirror(limits: Option<ApiLimits>, meanwhile: fn(&World<'static>)) {
    let world = World::on(Kafka::shared(Version::V3), Postgres::shared(), 2);
    let mirror = Kafka::shared(Version::V4);
    for topic in [&world.users, &world.companies, &world.dlq] {
        mirror.create_topic(topic, 2);
    }
    let [old_app, new_app] = [world.kafka, mirror].map(|kafka| {
        let brokers = format!("127.0.0.1:{}", Gateway::to(kafka, limits).port);
        world.app.set("kafka-brokers", brokers)
    });
    let to_mirror = |events: &[Event]| {
        for source in Source::BOTH {
            let events = events.iter().filter(|event| event.source == source);
            Kcat::new(&mirror.brokers()).produce(world.topic(source), events);
        }
    };
    // The mirror begins later, so an old position would pass over records there.
    let mut history = users(1000..1400);
    let mut old = [old_app.spawn(), old_app.spawn()];
    world.deliver(&history);
    let rounds = AtomicI64::new(0);
    let mut publish_round = || {
        let round = rounds.fetch_add(1, Ordering::Relaxed) + 1;
        let events = [
            user(round as u128, 1).agency(7),
            user(5000, round).agency(7),
            company(7, round, &format!("Агентство {round}")),
        ];
        world.publish(&events);
        to_mirror(&events);
        history.extend(events);
    };

    let new = thread::scope(|scope| {
        let operator = scope.spawn(|| {
            assert!(warnings(&new_app)[0].starts_with("a worker would wait"));
            old[0].stop();
            let first = new_app.spawn();
            first.await_not_ready("stop the other instances");
            await_fresh(&world.db, Source::User);
            assert_eq!(first.logged("assigned").len(), 0);

            old[1].stop();
            let second = new_app.spawn();
            let stopped_in = rounds.load(Ordering::Relaxed);
            wait::until("more traffic", || rounds.load(Ordering::Relaxed) > stopped_in + 1);
            meanwhile(&world);
            wait::until_eq(|| strict_status(&new_app).0, Some(0));
            await_fresh(&world.db, Source::User);
            [first, second]
        });
        wait::within(5 * wait::DEADLINE, || {
            publish_round();
            operator.is_finished().then_some(())
        });
        operator.join().unwrap()
    });
    Source::BOTH.into_iter().for_each(|source| await_fresh(&world.db, source));
    assert_eq!(world.db.rows(), Model::rows_after(CompanyNames::Remember, &history));
    new_app.exec(&["verify"]).succeeded();
    for worker in old.iter().chain(&new) {
        assert_eq!(worker.errors(), [""; 0]);
    }
}

mod slow {
    #[test]
    #[ignore = "needs Kafka: run scripts/test --all"]
    fn the_runbooks_move_to_another_cluster_loses_nothing_under_traffic() {
        super::move_to_a_mirror(None, |_| ());
    }
}
