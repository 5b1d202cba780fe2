//! PgBouncer in transaction mode, in front of a test's PostgreSQL.

use std::os::unix::fs::MetadataExt;
use std::process::Command;

use super::daemon::{Daemon, Scratch, free_port};
use super::postgres::Postgres;

pub struct PgBouncer {
    pub port: u16,
    _process: Daemon,
    _home: Scratch,
}

impl PgBouncer {
    /// Its clients take turns on two server connections, and lose their session state after every
    /// transaction: whatever relies on a session fails at once.
    pub fn before(postgres: &Postgres) -> PgBouncer {
        let (home, port, server_port) = (Scratch::create(), free_port(), postgres.port);
        let config = format!(
            "[databases]
             * = host=127.0.0.1 port={server_port} user=postgres
             [pgbouncer]
             listen_addr = 127.0.0.1
             listen_port = {port}
             unix_socket_dir =
             auth_type = any
             pool_mode = transaction
             default_pool_size = 2
             server_round_robin = 1
             server_reset_query = DISCARD ALL
             server_reset_query_always = 1\n"
        );
        let mut command = Command::new("pgbouncer");
        // Debian keeps it off an ordinary user's PATH.
        command.env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap_or_default()));
        if home.path().metadata().unwrap().uid() == 0 {
            command.args(["--user", "nobody"]);
        }
        command.arg(home.write("pgbouncer.ini", config));
        let mut daemon = Daemon::spawn(&mut command, home.path().join("log"));
        daemon.await_log("process up");
        PgBouncer { port, _process: daemon, _home: home }
    }
}
