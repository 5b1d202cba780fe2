//! Faults of PostgreSQL, of the way to it, and of the replica table.

use std::sync::Arc;
use std::time::Duration;
use std::{fs, thread};

use postgres::Client;

use crate::plan::{PostgresFault, TableFault};
use crate::support::daemon::{AtExit, signal};
use crate::support::events::{Body, Event};
use crate::support::postgres::{Database, Postgres};
use crate::support::proxy::{Fault, Proxy};

/// A batch's COMMIT. The zero byte tells it from `READ COMMITTED`.
const COMMIT_OF_A_BATCH: [&str; 2] = ["UPDATE wallet.identity_sync_positions", "COMMIT\0"];
/// The round's other faults may keep every batch from committing.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(2);

/// A trigger that stays in place and is switched by a row, since DDL would wait for every writer.
const SWITCHED_TRIGGER: &str = "
    CREATE TABLE table_fault AS SELECT false AS is_slow, NULL::uuid AS rejected_user;
    CREATE FUNCTION table_fault() RETURNS trigger LANGUAGE plpgsql AS $$
    DECLARE fault public.table_fault;
    BEGIN
        SELECT * INTO fault FROM public.table_fault;
        IF fault.is_slow THEN PERFORM pg_sleep(0.04); END IF;
        IF new.user_id = fault.rejected_user THEN RAISE check_violation; END IF;
        RETURN new;
    END $$;
    CREATE TRIGGER table_fault BEFORE INSERT OR UPDATE ON wallet.user_display_replicas
        FOR EACH ROW EXECUTE FUNCTION table_fault()";

pub struct Server {
    /// Between the instances and PostgreSQL.
    pub proxy: Proxy,
    postgres: Postgres,
}

impl Server {
    pub fn new(postgres: Postgres) -> Server {
        Server { proxy: Proxy::to(postgres.port), postgres }
    }

    /// The fault lasts until `hold` returns. Returns false if it found no COMMIT to act on.
    pub fn inject(&mut self, fault: PostgresFault, hold: impl FnOnce()) -> bool {
        match fault {
            PostgresFault::PostgresRestart => {
                self.postgres.stop();
                hold();
                self.postgres.start();
            }
            PostgresFault::PostgresKill => {
                self.postgres.kill();
                hold();
                self.postgres.start();
            }
            PostgresFault::PostgresFreeze => {
                let _frozen = Frozen::new(&self.postgres);
                hold();
            }
            PostgresFault::ReadOnly => {
                self.set("default_transaction_read_only", "on");
                hold();
                self.set("default_transaction_read_only", "off");
            }
            PostgresFault::SilentStandby => {
                self.set("synchronous_standby_names", "absent");
                hold();
                self.set("synchronous_standby_names", "");
            }
            PostgresFault::ConnectionsCut => self.proxy.cut(),
            PostgresFault::CommitReplyLost => return self.trap_commit(Fault::LoseReply, || {}),
            PostgresFault::CommitDelayed => return self.trap_commit(Fault::HoldRequest, hold),
        }
        true
    }

    fn trap_commit(&self, fault: Fault, hold: impl FnOnce()) -> bool {
        self.proxy.set_trap(&COMMIT_OF_A_BATCH, fault);
        let is_triggered = self.proxy.is_triggered_within(COMMIT_TIMEOUT);
        if is_triggered {
            hold();
        }
        self.proxy.heal();
        is_triggered
    }

    fn set(&self, setting: &str, value: &str) {
        let server = self.postgres.open("postgres");
        server.execute(&format!("ALTER SYSTEM SET {setting} = '{value}'"));
        server.execute("SELECT pg_reload_conf()");
    }
}

/// A fault of the table, until this value is dropped. PostgreSQL must be up at both ends.
pub struct Obstacle<'a> {
    database: &'a Database,
    _lock_holder: Option<Client>,
    /// The sessions that take passing locks go on for as long as this exists.
    _lasting: Arc<()>,
}

impl<'a> Obstacle<'a> {
    pub fn install_trigger(database: &Database) {
        database.execute(SWITCHED_TRIGGER);
    }

    /// Aimed at users whom `burst` is about to change.
    pub fn place(database: &'a Database, fault: TableFault, burst: &[Event]) -> Obstacle<'a> {
        let changes =
            burst.iter().filter(|event| matches!(event.body, Body::User { version: 2.., .. }));
        let users: Vec<_> = changes.take(50).map(|event| format!("'{}'", event.key())).collect();
        let (mut lock_holder, lasting) = (None, Arc::new(()));
        match fault {
            TableFault::SlowTrigger => switch(database, "is_slow = true"),
            TableFault::RejectedRow => {
                let newcomer =
                    burst.iter().rfind(|event| matches!(event.body, Body::User { version: 1, .. }));
                switch(database, &format!("rejected_user = '{}'", newcomer.unwrap().key()));
            }
            TableFault::PassingLocks => {
                let lock = format!(
                    "SELECT FROM wallet.user_display_replicas WHERE user_id IN ({})
                     ORDER BY random() LIMIT 1 FOR SHARE; SELECT pg_sleep(0.06)",
                    users.join(",")
                );
                for _ in 0..4 {
                    let (mut client, lock) = (database.connect(), lock.clone());
                    let lasting = Arc::downgrade(&lasting);
                    // Another fault of the round may end the session.
                    thread::spawn(move || {
                        while lasting.strong_count() > 0 && client.batch_execute(&lock).is_ok() {}
                    });
                }
            }
            TableFault::RowLocks => {
                let lock = format!(
                    "BEGIN READ WRITE; SELECT FROM wallet.user_display_replicas
                     WHERE user_id IN ({}) LIMIT 5 FOR UPDATE SKIP LOCKED",
                    users.join(",")
                );
                lock_holder.insert(database.connect()).batch_execute(&lock).unwrap();
            }
        }
        Obstacle { database, _lock_holder: lock_holder, _lasting: lasting }
    }
}

impl Drop for Obstacle<'_> {
    fn drop(&mut self) {
        if !thread::panicking() {
            switch(self.database, "is_slow = false, rejected_user = NULL");
        }
    }
}

/// READ WRITE, because the server may not have noticed yet that a read-only fault has ended.
fn switch(database: &Database, assignments: &str) {
    database.execute(&format!("BEGIN READ WRITE; UPDATE table_fault SET {assignments}; COMMIT"));
}

/// PostgreSQL's processes, stopped until this value is dropped or the soak is killed.
struct Frozen {
    pids: Vec<u32>,
    _thaw: AtExit,
}

impl Frozen {
    fn new(postgres: &Postgres) -> Frozen {
        let pid_file = "SELECT split_part(pg_read_file('postmaster.pid'), E'\\n', 1)";
        let postmaster: String = postgres.open("postgres").value(pid_file);
        // First, so that it neither starts nor reaps a child.
        signal(postmaster.parse().unwrap(), "STOP");
        let children = fs::read_to_string(format!("/proc/{postmaster}/task/{postmaster}/children"));
        let family = format!("{} {postmaster}", children.unwrap());
        let _thaw = AtExit::run("kill -s CONT $0", &family);
        let pids: Vec<_> = family.split_whitespace().map(|pid| pid.parse().unwrap()).collect();
        pids.iter().for_each(|&pid| signal(pid, "STOP"));
        Frozen { pids, _thaw }
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        self.pids.iter().for_each(|&pid| signal(pid, "CONT"));
    }
}
