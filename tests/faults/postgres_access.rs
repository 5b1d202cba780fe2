//! The ways to PostgreSQL: TLS, several hosts, PgBouncer, and a role that may do little.

use std::fs;

use crate::faults::instances::await_shared_by;
use crate::faults::scene::{Scene, await_retry};
use crate::faults::secured::AUTHORITY;
use crate::support::certs::{Authority, Identity};
use crate::support::pgbouncer::PgBouncer;
use crate::support::postgres::Postgres;
use crate::support::worker::App;

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn verify_full_works_with_a_private_ca_and_a_client_certificate() {
    let postgres = with_tls("hostssl all all 127.0.0.1/32 cert");
    let scene = Scene::on_postgres(&postgres);
    let (root, client) = (&AUTHORITY.file, AUTHORITY.issue(&scene.role));
    let options = format!(
        "sslmode=verify-full&sslrootcert={root}&sslcert={}&sslkey={}",
        client.certificate, client.key
    );
    let _worker = scene.settled(&scene.via(&format!("localhost:{}", postgres.port), &options));
    scene.assert_promise_kept();
}

#[test]
fn each_sslmode_checks_what_it_promises() {
    let (postgres, stranger) =
        (with_tls("hostssl all all 127.0.0.1/32 trust"), Authority::create());
    let database = postgres.database();
    database.execute("CREATE ROLE owner LOGIN SUPERUSER");
    let (ours, theirs) =
        (format!("&sslrootcert={}", AUTHORITY.file), format!("&sslrootcert={}", stranger.file));
    let cases = [
        ("localhost", "verify-full", ours.as_str(), None),
        ("127.0.0.1", "verify-full", &ours, Some("mismatch")),
        ("localhost", "verify-full", &theirs, Some("certificate verify failed")),
        ("localhost", "verify-full", "", Some("certificate verify failed")),
        ("127.0.0.1", "verify-ca", &ours, None),
        ("127.0.0.1", "verify-ca", &theirs, Some("certificate verify failed")),
        ("127.0.0.1", "require", "", None),
        ("127.0.0.1", "require", &theirs, Some("certificate verify failed")),
        ("127.0.0.1", "prefer", "", None),
        ("127.0.0.1", "disable", "", Some("no pg_hba.conf entry")),
    ];
    for (host, mode, root, refusal) in cases {
        let url = format!(
            "postgres://owner@{host}:{}/{}?sslmode={mode}{root}",
            postgres.port, database.name
        );
        let migrate = App::new().set("database-url", &url).exec(&["migrate"]);
        assert_eq!(migrate.code, Some(i32::from(refusal.is_some())), "{url}: {migrate:?}");
        assert!(migrate.stderr.contains(refusal.unwrap_or("")), "{url}: {migrate:?}");
    }
}

/// A server certified as `localhost`, with `rule` for all but the tests' own superuser.
pub fn with_tls(rule: &str) -> Postgres {
    let mut postgres = Postgres::stopped();
    serve_tls(&postgres, &AUTHORITY);
    postgres.install("pg_hba.conf", format!("host all postgres 127.0.0.1/32 trust\n{rule}"));
    postgres.start();
    postgres
}

/// From its next start, the server has a certificate for `localhost`, which this returns.
pub fn serve_tls(postgres: &Postgres, authority: &Authority) -> Identity {
    let identity = authority.issue("localhost");
    for (name, path) in [
        ("server.crt", &identity.certificate),
        ("server.key", &identity.key),
        ("ca.crt", &authority.file),
    ] {
        postgres.install(name, fs::read(path).unwrap());
    }
    postgres.configure("ssl = on\nssl_ca_file = 'ca.crt'");
    identity
}

/// The standby is promoted while it is behind, as after an asynchronous failover.
#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn several_hosts_lead_to_the_primary_and_then_to_its_successor() {
    let mut primary = Postgres::started();
    let mut scene = Scene::on_postgres(&primary);
    let mut standby = primary.standby();
    let hosts = format!("127.0.0.1:{},127.0.0.1:{}", standby.port, primary.port);
    let worker = scene.settled(&scene.via(&hosts, ""));

    standby.stop();
    scene.publish_round();
    scene.await_drained();
    primary.kill();
    standby.start();
    scene.publish_round();
    await_retry(&worker, "postgres", "does not allow writes");

    scene.follow(&standby);
    scene.db.execute("SELECT pg_promote()");
    scene.assert_promise_kept();
}

#[test]
#[ignore = "needs Kafka and PgBouncer: run scripts/test"]
fn two_instances_work_through_pgbouncer_in_transaction_mode() {
    let scene = Scene::shared();
    let bouncer = PgBouncer::before(Postgres::shared());
    let app = scene.via(&format!("127.0.0.1:{}", bouncer.port), "");
    app.exec(&["migrate"]).succeeded();
    let workers = [app.spawn(), app.spawn()];
    await_shared_by(&workers.each_ref());
    (0..5).for_each(|_| scene.publish_round());
    scene.assert_promise_kept();
    assert_eq!(
        workers.each_ref().map(|worker| worker.metric(r#"retries_total{dependency="postgres"}"#)),
        [0.0; 2]
    );
    for command in ["check", "status", "verify", "resync"] {
        app.exec(&[command]).succeeded();
    }
}

/// Every scene runs with that role; this adds what the others leave out.
#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn the_documented_role_can_prune_and_repair() {
    let scene = Scene::shared();
    scene.db.execute(
        "INSERT INTO wallet.identity_sync_inbox VALUES ('old', now() - interval '8 days')",
    );
    let worker = scene.settled(&scene.app);
    worker.await_log("inbox-pruned");
    scene.db.execute("TRUNCATE wallet.user_display_replicas");
    for command in ["check", "status", "resync", "verify"] {
        scene.app.exec(&[command]).succeeded();
    }
    scene.assert_promise_kept();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_missing_grant_is_named_and_work_resumes_once_it_is_given() {
    let scene = Scene::shared();
    let worker = scene.settled(&scene.app);
    scene.db.execute(&format!("REVOKE UPDATE ON wallet.user_display_replicas FROM {}", scene.role));
    scene.publish_round();
    await_retry(&worker, "postgres", "permission denied for table user_display_replicas");
    scene.db.execute(&format!("GRANT UPDATE ON wallet.user_display_replicas TO {}", scene.role));
    scene.assert_promise_kept();
}
