//! The floors: what PostgreSQL needs for the same rows and inbox keys, in arrival order.
//!
//! Everything is encoded beforehand, so that they time PostgreSQL's work alone.

use std::io::Write;
use std::thread;

use bytes::{BufMut, BytesMut};
use postgres::Transaction;
use postgres::types::{IsNull, ToSql, Type};
use uuid::Uuid;

use crate::inputs::PARTITIONS;
use crate::load::{self, Replica};
use crate::results::Sample;
use crate::stack::Stack;
use crate::workload::{Event, Workload};

const CONNECTIONS: usize = 2;

/// The worker's default batch size.
const UPDATE_BATCH: usize = 4_000;

const COPY_ROWS: &str = "
    COPY wallet.user_display_replicas (
        user_id, display_name, identity_user_version,
        company_id, company_name, identity_company_version, created_at, updated_at
    ) FROM STDIN BINARY";
const COPY_KEYS: &str = "COPY wallet.identity_sync_inbox (key) FROM STDIN BINARY";

/// It reads no row first, checks no version, and sets only the columns that change.
const UPDATE: &str = "
    UPDATE wallet.user_display_replicas old
    SET display_name = new.display_name, identity_user_version = $3, updated_at = now()
    FROM unnest($1::uuid[], $2::text[]) AS new (user_id, display_name)
    WHERE old.user_id = new.user_id";

/// One binary COPY of rows and one of keys, on each connection.
pub fn first_load(stack: &Stack, workload: &Workload) -> Sample {
    let shares: Vec<_> = (0..CONNECTIONS).map(|share| encode(workload, share)).collect();
    let own = stack.migrated_database();
    let database = &own.database;
    let meter = stack.meter();
    thread::scope(|scope| {
        for share in &shares {
            scope.spawn(move || {
                let mut client = database.connect();
                let mut transaction = client.transaction().unwrap();
                share.rows.send(&mut transaction, COPY_ROWS);
                share.keys.send(&mut transaction, COPY_KEYS);
                transaction.commit().unwrap();
            });
        }
    });
    let events = workload.users.len() + workload.agencies.len();
    let sample = meter.stop(None, events);

    workload.check(database, workload.users.len(), |user| workload.row(user, 1));
    load::check_inbox(database, events);
    sample
}

/// A connection for each partition, and a transaction for each batch: one UPDATE and one COPY.
pub fn updates(replica: &Replica) -> Sample {
    let (workload, database) = (&*replica.backlog.workload, &replica.own.database);
    let (version, events) = (replica.backlog.version + 1, workload.users.len());
    let partitions: Vec<_> =
        (0..PARTITIONS).map(|partition| update_batches(workload, partition, version)).collect();
    let meter = replica.stack.meter();
    thread::scope(|scope| {
        for batches in &partitions {
            scope.spawn(move || {
                let mut client = database.connect();
                // Planned once, as lookups by key, however small the table is.
                let plan = "SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off";
                client.batch_execute(plan).unwrap();
                let update = client.prepare(UPDATE).unwrap();
                for UpdateBatch { ids, names, keys } in batches {
                    let mut transaction = client.transaction().unwrap();
                    keys.send(&mut transaction, COPY_KEYS);
                    transaction.execute(&update, &[ids, names, &version]).unwrap();
                    transaction.commit().unwrap();
                }
            });
        }
    });
    let sample = meter.stop(None, events);

    workload.check(database, events, |user| workload.row(user, version));
    load::check_inbox(database, replica.backlog.records() + events);
    sample
}

struct UpdateBatch {
    ids: Vec<Uuid>,
    names: Vec<String>,
    keys: CopyData,
}

fn update_batches(workload: &Workload, partition: usize, version: i64) -> Vec<UpdateBatch> {
    let users: Vec<_> = (partition..workload.users.len()).step_by(PARTITIONS).collect();
    let mut batches = Vec::new();
    for users in users.chunks(UPDATE_BATCH) {
        let mut batch = UpdateBatch { ids: Vec::new(), names: Vec::new(), keys: CopyData::new() };
        for &user in users {
            batch.ids.push(workload.users[user].id);
            batch.names.push(workload.row(user, version).display_name);
            batch.keys.push_key(&workload.user_event(user, version));
        }
        batches.push(batch);
    }
    batches
}

/// What one connection copies.
struct Share {
    rows: CopyData,
    keys: CopyData,
}

fn encode(workload: &Workload, share: usize) -> Share {
    let (mut rows, mut keys, now) = (CopyData::new(), CopyData::new(), chrono::Utc::now());
    let mine = |count: usize| (share..count).step_by(CONNECTIONS);
    for row in mine(workload.users.len()).map(|user| workload.row(user, 1)) {
        rows.push(&[
            (&Uuid::from_u128(row.user), Type::UUID),
            (&row.display_name, Type::VARCHAR),
            (&row.user_version, Type::INT8),
            (&row.company.map(Uuid::from_u128), Type::UUID),
            (&row.company_name, Type::VARCHAR),
            (&row.company_version, Type::INT8),
            (&now, Type::TIMESTAMPTZ),
            (&now, Type::TIMESTAMPTZ),
        ]);
    }
    let companies = mine(workload.agencies.len()).map(|agency| workload.company_event(agency, 1));
    let users = mine(workload.users.len()).map(|user| workload.user_event(user, 1));
    for event in companies.chain(users) {
        keys.push_key(&event);
    }
    Share { rows, keys }
}

/// COPY's binary format. The end of the data stands for its trailer.
struct CopyData(BytesMut);

impl CopyData {
    fn new() -> CopyData {
        // The signature, no flags and no header extension.
        CopyData(BytesMut::from(&b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0"[..]))
    }

    fn send(&self, transaction: &mut Transaction, statement: &str) {
        let mut copy = transaction.copy_in(statement).unwrap();
        self.0.chunks(64 << 10).for_each(|chunk| copy.write_all(chunk).unwrap());
        copy.finish().unwrap();
    }

    fn push_key(&mut self, event: &Event) {
        self.push(&[(&format!("wallet-identity-users:{}", event.message_id), Type::TEXT)]);
    }

    fn push(&mut self, fields: &[(&dyn ToSql, Type)]) {
        self.0.put_i16(fields.len() as i16);
        let mut encoded = BytesMut::new();
        for (value, kind) in fields {
            encoded.clear();
            match value.to_sql_checked(kind, &mut encoded).unwrap() {
                IsNull::Yes => self.0.put_i32(-1),
                IsNull::No => self.0.put_i32(encoded.len() as i32),
            }
            self.0.put_slice(&encoded);
        }
    }
}
