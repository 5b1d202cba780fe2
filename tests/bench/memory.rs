//! The worker's peak memory on backlogs that take far more room decoded than they do in Kafka.

use std::thread::sleep;
use std::time::Duration;

use crate::load::{applied, await_progress};
use crate::results::Sample;
use crate::stack::{Stack, Topic};
use crate::support::events::{self, Event, Source};
use crate::support::kcat::Kcat;
use crate::workload::Workload;

const STALL_TIME: Duration = Duration::from_secs(120);

/// Holds up every transaction that moves a position, for as long as the table has its row.
const STALL: &str = "
    CREATE TABLE stall AS SELECT true;
    CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        WHILE EXISTS (SELECT FROM public.stall) LOOP PERFORM pg_sleep(0.1); END LOOP;
        RETURN new;
    END $$;
    CREATE TRIGGER stall BEFORE UPDATE ON wallet.identity_sync_positions
        FOR EACH ROW WHEN (new.next_offset > old.next_offset) EXECUTE FUNCTION stall()";

/// What each partition holds.
#[derive(Clone, Copy, PartialEq)]
pub enum Contents {
    ZstdUsers,
    SmallInvalid,
    Nuls,
    GzippedLarge,
    /// Only the first partition has it.
    OneHugeInvalid,
}

impl Contents {
    /// The records on a partition.
    fn count(self, partition: usize) -> usize {
        match self {
            Contents::ZstdUsers => 12_000,
            Contents::SmallInvalid => 5_000,
            Contents::Nuls | Contents::GzippedLarge => 2,
            Contents::OneHugeInvalid => usize::from(partition == 0),
        }
    }

    fn is_valid(self) -> bool {
        matches!(self, Contents::ZstdUsers | Contents::GzippedLarge)
    }

    fn record(self, workload: &Workload, user: usize) -> Event {
        let event = workload.user_event(user, 1);
        let key = event.key.as_u128();
        let value = match self {
            Contents::ZstdUsers => event.value.into(),
            Contents::SmallInvalid => return events::invalid(Source::User, key),
            Contents::Nuls => vec![0; 990_000],
            Contents::GzippedLarge => event.padded(7_000_000).value.into(),
            Contents::OneHugeInvalid => vec![0; 8_000_000],
        };
        events::raw(Source::User, key, value)
    }

    fn produce(self, stack: &Stack, topic: &mut Topic) {
        let codec = match self {
            Contents::ZstdUsers => "zstd",
            Contents::GzippedLarge => "gzip",
            _ => "none",
        };
        let kcat = Kcat::new(&stack.kafka.brokers());
        let kcat =
            kcat.with(&["-z", codec, "-X", "message.max.bytes=8388608", "-X", "linger.ms=200"]);
        let workload = Workload::new((topic.partitions * self.count(0)).max(100));
        for partition in 0..topic.partitions {
            let users = topic.records..topic.records + self.count(partition);
            topic.records = users.end;
            let records: Vec<_> = users.map(|user| self.record(&workload, user)).collect();
            kcat.with(&["-p", &partition.to_string()]).produce(&topic.name, &records);
        }
    }
}

/// On 32 partitions, or on 128 with every write held up for two minutes first.
pub fn measure(stack: &Stack, contents: Contents, is_stalled: bool) -> Sample {
    let (mut users, companies) =
        (stack.topic(if is_stalled { 128 } else { 32 }, []), stack.topic(1, []));
    contents.produce(stack, &mut users);
    let own = stack.migrated_database();
    if is_stalled {
        own.database.execute(STALL);
    }
    // With this timeout no write gives up and frees its batch.
    let app = stack.app(&own.database, &users, &companies).set("database-timeout", 3600);
    let (mut client, meter) = (own.database.connect(), stack.meter());
    let mut worker = app.spawn();
    if is_stalled {
        sleep(STALL_TIME);
        assert_eq!((applied(&mut client), worker.get("/healthz").0), (0, 200));
        client.batch_execute("DELETE FROM stall").unwrap();
    }
    await_progress(users.records, || applied(&mut client));
    let sample = meter.stop(Some(worker.pid()), users.records);

    worker.await_metric(
        if contents.is_valid() { "upserted_total" } else { "dlq_total" },
        users.records,
    );
    worker.stop();
    sample
}
