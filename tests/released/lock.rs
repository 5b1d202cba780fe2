//! The writers' advisory lock, whose key is the same in every release.

use std::thread;

use crate::support::events::{company, user};
use crate::support::postgres::WRITERS_LOCK;
use crate::support::wait;
use crate::support::worker::migrated;

#[test]
fn a_writer_waits_for_the_lock_that_the_release_holds() {
    let (app, database) = migrated();
    app.apply(&[user(1, 1).agency(7)]);
    let waiting = format!(
        "SELECT count(*) FROM pg_locks JOIN pg_database ON pg_database.oid = database
         WHERE datname = current_database() AND locktype = 'advisory' AND NOT granted
           AND (classid::bigint << 32) + objid::bigint = {WRITERS_LOCK}"
    );
    for (held, event) in [
        ("pg_advisory_lock", user(2, 1).agency(7)),
        ("pg_advisory_lock", company(7, 1, "Север")),
        ("pg_advisory_lock_shared", company(7, 2, "Юг")),
    ] {
        let mut release = database.connect();
        release.batch_execute(&format!("SELECT {held}({WRITERS_LOCK})")).unwrap();
        thread::scope(|scope| {
            let writer = scope.spawn(|| app.set("database-timeout", 360).apply(&[event]));
            wait::until("the writer to wait for the lock", || {
                assert!(!writer.is_finished(), "it wrote past {held}");
                database.value::<i64>(&waiting) == 1
            });
            drop(release);
            assert_eq!(writer.join().unwrap(), ["upserted"]);
        });
    }
}
