//! Pgpool-II in front of a test's PostgreSQL.

use std::fs;
use std::process::Command;

use super::daemon::{AtExit, Daemon, Scratch, free_port, signal};
use super::postgres::Postgres;

pub struct Pgpool {
    pub port: u16,
    process: Option<Daemon>,
    _stop_at_exit: AtExit,
    _home: Scratch,
}

impl Pgpool {
    /// In the mode that Debian sets, with the one server as its primary.
    pub fn before(postgres: &Postgres) -> Pgpool {
        let (home, port, control_port) = (Scratch::create(), free_port(), free_port());
        let (directory, server_port) = (home.path().display(), postgres.port);
        let config = format!(
            "backend_clustering_mode = 'streaming_replication'
             listen_addresses = '127.0.0.1'
             port = {port}
             pcp_listen_addresses = '127.0.0.1'
             pcp_port = {control_port}
             socket_dir = '{directory}'
             unix_socket_directories = '{directory}'
             pcp_socket_dir = '{directory}'
             logdir = '{directory}'
             pid_file_name = '{directory}/pid'
             pool_passwd = ''
             num_init_children = 8
             sr_check_user = 'postgres'
             backend_hostname0 = '127.0.0.1'
             backend_port0 = {server_port}\n"
        );
        let mut command = Command::new("pgpool");
        // Debian keeps it off an ordinary user's PATH.
        command.env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap_or_default()));
        command.args(["-n", "-f", &home.write("pgpool.conf", config)]);
        command.args(["-F", &home.write("pcp.conf", "")]);
        let mut daemon = Daemon::spawn(&mut command, home.path().join("log"));
        daemon.await_log("successfully started");
        // Its children outlive a `kill -9` of their parent.
        let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", daemon.pid()));
        let _stop_at_exit = AtExit::run("kill -KILL $0", &children.unwrap());
        Pgpool { port, process: Some(daemon), _stop_at_exit, _home: home }
    }
}

impl Drop for Pgpool {
    fn drop(&mut self) {
        if let Some(daemon) = self.process.take() {
            // On TERM alone it would wait for its clients.
            signal(daemon.pid(), "QUIT");
            daemon.terminate();
        }
    }
}
