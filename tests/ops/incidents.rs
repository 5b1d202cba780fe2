//! Two workers go through an incident under the alerts as they are shipped, in real time.

mod slow {
    use std::time::Duration;

    use crate::faults::instances::await_shared_by;
    use crate::ops::prometheus::Prometheus;
    use crate::support::daemon::free_port;
    use crate::support::events::{user, users};
    use crate::support::kafka::{Kafka, Version};
    use crate::support::postgres::Postgres;
    use crate::support::wait;
    use crate::support::worker::{App, Worker};
    use crate::support::world::World;

    const PAGE: &str = "WalletSyncLagCritical critical";

    struct Site {
        apps: [App; 2],
        workers: [Worker; 2],
        prometheus: Prometheus,
    }

    impl Site {
        fn start(world: &World) -> Site {
            let listen = || world.app.set("http-listen", format!("127.0.0.1:{}", free_port()));
            let apps = [listen(), listen()];
            let workers = apps.each_ref().map(App::spawn);
            await_shared_by(&workers.each_ref());
            world.deliver(&users(0..20));
            let targets = workers.each_ref().map(|worker| worker.address.as_str());
            let site = Site { prometheus: Prometheus::scraping(&targets, &[]), apps, workers };
            site.await_quiet();
            site
        }

        /// Every alert that has fired since the start, with its severity and any dependency.
        fn fired(&self) -> Vec<String> {
            let series =
                self.prometheus.query(r#"last_over_time(ALERTS{alertstate="firing"}[1h])"#);
            let mut fired = Vec::from_iter(series.iter().map(|series| {
                let labels = ["alertname", "severity", "dependency"];
                Vec::from_iter(labels.iter().filter_map(|it| series["metric"][it].as_str()))
                    .join(" ")
            }));
            fired.sort();
            fired
        }

        fn await_fired(&self, alert: &str) {
            let has_fired = || self.fired().iter().any(|it| it == alert).then_some(());
            let found = wait::within(Duration::from_secs(300) + wait::DEADLINE, has_fired);
            assert!(found.is_some(), "no {alert} among {:?}", self.fired());
        }

        /// Waits until both workers are ready, and no alert is firing or pending.
        fn await_quiet(&self) {
            self.prometheus.await_data(
                "sum(wallet_identity_sync_ready) == 2 and max(wallet_identity_sync_lag_seconds) == 0
                 unless on () ALERTS",
            );
        }
    }

    #[test]
    #[ignore = "needs Kafka and Prometheus: run scripts/test --all"]
    fn a_database_outage_pages_once_and_is_named() {
        let mut postgres = Postgres::started();
        let world = World::on(Kafka::shared(Version::V3), &postgres, 3);
        let site = Site::start(&world);
        postgres.stop();
        world.publish(&users(20..40));
        site.await_fired(PAGE);
        postgres.start();
        site.await_quiet();
        assert_eq!(site.fired(), ["WalletSyncDependencyDown warning postgres", PAGE]);

        let recovered = site.workers[0].await_log("recovered");
        assert_eq!(recovered["dependency"], "postgres");
        assert!(recovered["after_s"].as_u64() > Some(200), "{recovered}");
    }

    #[test]
    #[ignore = "needs Kafka and Prometheus: run scripts/test --all"]
    fn a_kafka_outage_pages_once_and_is_named() {
        let kafka = Kafka::start(Version::V3);
        let world = World::on(&kafka, Postgres::shared(), 3);
        let site = Site::start(&world);
        kafka.nodes[0].stop();
        site.await_fired(PAGE);
        kafka.nodes[0].start();
        site.await_quiet();
        assert_eq!(site.fired(), ["WalletSyncDependencyDown warning kafka", PAGE]);
    }

    #[test]
    #[ignore = "needs Kafka and Prometheus: run scripts/test --all"]
    fn a_stuck_record_pages_once_and_is_named() {
        let world = World::on(Kafka::shared(Version::V3), Postgres::shared(), 3);
        let site = Site::start(&world);
        let table = "ALTER TABLE wallet.user_display_replicas";
        world
            .db
            .execute(&format!("{table} ADD CONSTRAINT held CHECK (identity_user_version <> 77)"));
        world.publish(&[user(1, 77)]);
        site.await_fired(PAGE);
        world.db.execute(&format!("{table} DROP CONSTRAINT held"));
        site.await_quiet();
        assert_eq!(site.fired(), [PAGE, "WalletSyncStuck warning"]);
    }

    #[test]
    #[ignore = "needs Kafka and Prometheus: run scripts/test --all"]
    fn rolling_restarts_fire_nothing_and_a_worker_that_stays_down_only_warns() {
        let world = World::on(Kafka::shared(Version::V3), Postgres::shared(), 3);
        let mut site = Site::start(&world);
        for index in [0, 1, 0, 1, 0, 1] {
            site.workers[index].stop();
            site.prometheus.await_data("up == 0");
            world.deliver(&[user(100 + index as u128, 1)]);
            site.workers[index] = site.apps[index].spawn();
            site.await_quiet();
        }
        assert_eq!(site.fired(), [""; 0]);

        site.workers[0].kill();
        site.await_fired("WalletSyncDown warning");
        assert_eq!(site.fired(), ["WalletSyncDown warning"]);
    }
}
