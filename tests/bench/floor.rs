//! The floor: binary COPY of a first load's rows and inbox keys, in arrival order.

use std::io::Write;
use std::thread;

use bytes::{BufMut, BytesMut};
use postgres::types::{IsNull, ToSql, Type};
use uuid::Uuid;

use crate::results::Sample;
use crate::stack::Stack;
use crate::workload::Workload;

const CONNECTIONS: usize = 2;

const COPY_ROWS: &str = "
    COPY wallet.user_display_replicas (
        user_id, display_name, identity_user_version,
        company_id, company_name, identity_company_version, created_at, updated_at
    ) FROM STDIN BINARY";
const COPY_KEYS: &str = "COPY wallet.identity_sync_inbox (key) FROM STDIN BINARY";

pub fn measure(stack: &Stack, workload: &Workload) -> Sample {
    // Encoded beforehand: the floor is PostgreSQL's work alone.
    let shares: Vec<_> = (0..CONNECTIONS).map(|share| encode(workload, share)).collect();
    let own = stack.migrated_database();
    let database = &own.database;
    let meter = stack.meter();
    thread::scope(|scope| {
        for share in &shares {
            scope.spawn(move || {
                let mut client = database.connect();
                let mut transaction = client.transaction().unwrap();
                for (statement, data) in [(COPY_ROWS, &share.rows), (COPY_KEYS, &share.keys)] {
                    let mut copy = transaction.copy_in(statement).unwrap();
                    data.0.chunks(64 << 10).for_each(|chunk| copy.write_all(chunk).unwrap());
                    copy.finish().unwrap();
                }
                transaction.commit().unwrap();
            });
        }
    });
    let events = workload.users.len() + workload.agencies.len();
    let sample = meter.stop(None, events);

    workload.check(database, workload.users.len(), |user| workload.row(user, 1));
    let keys: i64 = database.value("SELECT count(*) FROM wallet.identity_sync_inbox");
    assert_eq!(keys as usize, events);
    sample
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
        keys.push(&[(&format!("wallet-identity-users:{}", event.message_id), Type::TEXT)]);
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
