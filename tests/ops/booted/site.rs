//! A VM on which the runbook's "Install" has been followed, and the servers that it uses.

use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use super::guest::{Guest, documented};
use crate::faults::scene::{PARTITIONS, Scene};
use crate::support::kafka::{Kafka, Version};
use crate::support::postgres::Postgres;
use crate::support::world::World;

pub const ADMIN: &str = "sudo wallet-identity-sync-admin";
pub const SETTINGS: &str = "/etc/wallet-identity-sync/settings.env";
pub const CREDENTIALS: &str = "/etc/wallet-identity-sync/credentials";

/// A debug build on an emulated processor falls behind the traffic of the other tests.
const ROUND_INTERVAL: Duration = Duration::from_secs(3);

pub struct Site {
    pub guest: Guest,
    pub scene: Scene<'static>,
    started: Instant,
}

impl Site {
    /// Steps 1 to 4, with the package in the operator's `target/`.
    pub fn install(package: &Path, create_role: fn(&str) -> String) -> Site {
        let started = Instant::now();
        let (kafka, postgres) = (Kafka::shared(Version::V3), Postgres::shared());
        let guest = Guest::boot(&[kafka.nodes[0].port("PLAINTEXT"), postgres.port]);
        guest.upload(package, "target");
        let install = documented("runbook", "scripts/package").replace("scripts/package", "");
        guest.feed(&install, "yes\n").succeeded();

        let world = World::unmigrated(kafka, postgres, PARTITIONS);
        let migrate = documented("runbook", "migrate --database-url");
        guest.run(&format!("OWNER_URL={}\n{migrate}", world.db.url));

        let site = Site { guest, scene: Scene::with_role(world, create_role), started };
        site.guest.write(&format!("{CREDENTIALS}/database-password"), "hunter2\n");
        site.set(&[
            ("DATABASE_URL", &site.database_url()),
            ("DATABASE_PASSWORD_FILE", "database-password"),
            ("KAFKA_BROKERS", &kafka.brokers()),
            ("USERS_TOPIC", &site.scene.users),
            ("COMPANIES_TOPIC", &site.scene.companies),
            ("DLQ_TOPIC", &site.scene.dlq),
            ("GROUP", &site.scene.group),
            // So that a tool that waits for a lock goes on waiting until the test ends it.
            ("DATABASE_TIMEOUT", "900"),
        ]);
        site
    }

    /// Step 5.
    pub fn check_and_start(&self) {
        let shown = self.guest.run(&documented("runbook", "enable --now wallet-identity-sync\n"));
        assert!(shown.contains(r#"{"status":"ready"}"#), "{shown}");
    }

    /// With the worker's role, which has only the documented grants.
    pub fn database_url(&self) -> String {
        self.scene.db.url_of(&self.scene.role)
    }

    /// Appends `WALLET_SYNC_*` settings. Of two with one name, systemd takes the later.
    pub fn set(&self, settings: &[(&str, &str)]) {
        let lines = settings.iter().map(|(name, value)| format!("WALLET_SYNC_{name}={value}\n"));
        let script = format!("sudo tee -a {SETTINGS} >/dev/null");
        self.guest.feed(&script, String::from_iter(lines)).succeeded();
    }

    pub fn unset(&self, name: &str) {
        self.guest.run(&format!("sudo sed -i /^WALLET_SYNC_{name}=/d {SETTINGS}"));
    }

    /// One of the service's properties, such as `ActiveState`.
    pub fn service(&self, property: &str) -> String {
        let show = format!("systemctl show --value -p {property} wallet-identity-sync");
        self.guest.run(&show).trim().to_owned()
    }

    /// Publishes rounds at a slow, steady rate for as long as `steps` runs.
    pub fn under_traffic(&self, steps: impl FnOnce()) {
        let (running, ended) = mpsc::channel::<()>();
        thread::scope(|scope| {
            scope.spawn(move || {
                while ended.recv_timeout(ROUND_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                    self.scene.publish_round();
                }
            });
            let _running = running;
            steps();
        });
    }

    /// Prints how far the test has come, since it is long.
    pub fn step(&self, name: &str, step: impl FnOnce(&Site)) {
        println!("{:4} s: {name}", self.started.elapsed().as_secs());
        step(self);
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let journal = self.guest.exec("sudo journalctl -u 'wallet*' -n 40 -o cat");
            eprintln!("--- journal\n{}", journal.stdout);
        }
    }
}
