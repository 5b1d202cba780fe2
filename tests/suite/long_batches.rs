//! While a partition is behind, several replies make one batch.

use std::ops::Range;

use crate::support::events::{Event, Id, padded_user};
use crate::support::kafka::Version;
use crate::support::world::World;

const SMALL_BATCHES: [&str; 2] = ["-X", "batch.num.messages=100"];

/// A reply holds about 800 such records.
fn large_users(ids: Range<Id>) -> Vec<Event> {
    ids.map(|id| padded_user(id, 1_000)).collect()
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_batch_spans_replies_and_a_change_of_fetcher() {
    let world = World::new(Version::V3);
    world.publish_with(&SMALL_BATCHES, &large_users(1..1_500));
    world.publish_with(&["-z", "zstd"], &large_users(1_500..1_600));
    world.publish_with(&SMALL_BATCHES, &large_users(1_600..3_001));
    let worker = world.app.spawn();
    world.await_drained();

    assert!(world.db.rows().iter().map(|row| row.user).eq(1..3_001));
    worker.await_metric("consumed_total", 3_000);
    assert_eq!(worker.errors(), [""; 0]);
    let fetchers = worker.logged("fetcher");
    assert!(fetchers.iter().any(|it| it["topic"] == world.users && it["fetcher"] == "wire"));
    let largest_transaction: i64 = world.db.value(
        "SELECT count(*) FROM wallet.user_display_replicas GROUP BY xmin::text ORDER BY 1 DESC LIMIT 1",
    );
    assert!(largest_transaction > 1_100, "{largest_transaction} records fit one reply");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn the_replies_before_one_that_fails_are_applied_and_the_failure_is_reported() {
    let world = World::new(Version::V3);
    world.publish_with(&SMALL_BATCHES, &large_users(1..2_001));
    world.publish_with(&["-z", "zstd"], &large_users(2_001..2_101));
    let mut worker = world.app.set("kafka-fetcher", "kafka").spawn();
    worker.await_not_ready("fetcher");
    worker.stop();
    let applied = world.db.row_count();
    assert!((1_100..=2_000).contains(&applied), "{applied} rows");
    assert_eq!(world.kafka.group_offsets(&world.group, &world.users), [Some(applied)]);

    let worker = world.app.spawn();
    world.await_drained();
    assert!(world.db.rows().iter().map(|row| row.user).eq(1..2_101));
    worker.await_metric("consumed_total", 2_100 - applied as usize);
}
