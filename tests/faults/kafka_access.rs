//! Kafka behind TLS, SASL and ACLs.

use std::time::Instant;

use crate::faults::scene::{PARTITIONS, Scene, await_retry};
use crate::faults::secured::{self, AUTHORITY, PASSWORD, SESSION, USER, over_sasl, over_tls};
use crate::faults::security_page::{Acl, acls};
use crate::support::certs::Authority;
use crate::support::daemon::free_port;
use crate::support::events::{company, user};
use crate::support::kafka::Version;
use crate::support::wait;
use crate::support::worker::App;

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn both_fetchers_work_over_tls() {
    let scene = Scene::on_kafka(secured::kafka(Version::V3));
    check_both_fetchers(&scene, &over_tls(&scene.app, scene.kafka, "TLS"));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn both_fetchers_work_over_mutual_tls() {
    let scene = Scene::on_kafka(secured::kafka(Version::V3));
    allow_run(&scene, "CN=holder");
    check_both_fetchers(&scene, &with_certificate(&scene, &AUTHORITY, "holder"));
}

fn check_both_fetchers(scene: &Scene, app: &App) {
    let mut pinned = app.set("kafka-fetcher", "kafka").spawn();
    scene.publish(
        &(1..=8)
            .flat_map(|id| [user(id, 1).agency(id), company(id, 1, "Agency")])
            .collect::<Vec<_>>(),
    );
    scene.assert_table_converges();
    pinned.await_metric(r#"fetcher{fetcher="kafka"}"#, 2 * PARTITIONS);
    pinned.stop();

    let _worker = scene.settled(&app.set("kafka-fetcher", "wire"));
    scene.assert_promise_kept();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_connection_that_cannot_be_trusted_or_cannot_log_in_says_why() {
    let scene = Scene::on_kafka(secured::kafka(Version::V3));
    let (app, kafka, stranger) = (&scene.app, scene.kafka, Authority::create());
    let by_another_name = kafka.listener("TLS").replace("127.0.0.1", "localhost");
    let wrong_password =
        |mechanism| over_sasl(app, kafka, mechanism).set("kafka-sasl-password", "wrong");
    let cases = [
        (
            over_tls(app, kafka, "TLS").set("kafka-ca-file", &stranger.file),
            "certificate verify failed",
        ),
        (over_tls(app, kafka, "TLS").set("kafka-brokers", by_another_name), "hostname mismatch"),
        (app.set("kafka-brokers", kafka.listener("TLS")), "WALLET_SYNC_KAFKA_TLS"),
        (over_tls(app, kafka, "MUTUAL"), "certificate"),
        (with_certificate(&scene, &stranger, "holder"), "certificate"),
        (over_tls(app, kafka, "SASL"), "WALLET_SYNC_KAFKA_SASL_MECHANISM"),
        (wrong_password("plain"), "refused the login"),
        (wrong_password("scram-sha-512"), "refused the login"),
    ];
    scene.publish_round();
    for (app, cause) in cases {
        await_retry(&app.spawn(), "kafka", cause);
    }
    assert_eq!(scene.db.row_count(), 0);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_secret_goes_to_a_listener_without_tls_only_if_the_settings_say_so() {
    let (scene, issuer) = (Scene::on_kafka(secured::kafka(Version::V3)), free_port());
    allow_run(&scene, USER);
    let plain = (scene.app.set("kafka-brokers", scene.kafka.listener("CLEAR")))
        .set("kafka-sasl-mechanism", "plain")
        .set("kafka-sasl-username", USER)
        .set("kafka-sasl-password", PASSWORD);
    let oauth = (plain.set("kafka-sasl-mechanism", "oauthbearer"))
        .set("kafka-sasl-oauth-token-url", format!("https://127.0.0.1:{issuer}/token"));
    for app in [&plain, &oauth] {
        let checked = app.exec(&["check"]);
        assert!(checked.stdout.contains("WALLET_SYNC_KAFKA_TLS=false"), "{checked:?}");
    }
    let in_clear = plain.set("kafka-tls", false);
    wait::until("the ACLs to take effect", || in_clear.exec(&["check"]).code == Some(0));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn every_sasl_mechanism_logs_in_and_outlasts_its_session() {
    check_sasl(Version::V3);
}

/// The broker closes a connection that outlives its session, and the worker would count a retry.
fn check_sasl(version: Version) {
    let scene = Scene::on_kafka(secured::kafka(version));
    allow_run(&scene, USER);
    let workers = ["plain", "scram-sha-256", "scram-sha-512"].map(|mechanism| {
        over_sasl(&scene.app, scene.kafka, mechanism).set("kafka-sasl-password", PASSWORD).spawn()
    });
    crate::faults::instances::await_shared_by(&workers.each_ref());
    let retries = || workers.each_ref().map(|worker| worker.metric("retries_total"));
    let (start, retries_before) = (Instant::now(), retries());
    scene.under_traffic(|| wait::until("two sessions to end", || start.elapsed() > 2 * SESSION));
    scene.assert_promise_kept();
    assert_eq!(retries(), retries_before);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn the_documented_acls_suffice_for_every_command() {
    check_least_acls(Version::V3);
}

fn check_least_acls(version: Version) {
    let scene = Scene::on_kafka(secured::kafka(version));
    let app = with_certificate(&scene, &AUTHORITY, "least");
    allow_run(&scene, "CN=least");
    let _worker = scene.settled(&app);
    scene.assert_promise_kept();
    for command in ["check", "status", "verify", "resync"] {
        app.exec(&[command]).succeeded();
    }

    let denied = app.exec(&["dlq", "list"]);
    assert!(denied.code == Some(1) && denied.stderr.contains(&scene.dlq), "{denied:?}");
    acls(&scene)
        .iter()
        .filter(|acl| !acl.is_for_run)
        .for_each(|acl| allow(&scene, "CN=least", acl));
    wait::until("the ACL to take effect", || app.exec(&["dlq", "list"]).code == Some(0));
    app.exec(&["dlq", "redrive"]).succeeded();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn each_missing_acl_is_named_and_work_resumes_once_it_is_granted() {
    for withheld in 0..4 {
        let scene = Scene::on_kafka(secured::kafka(Version::V3));
        let mut needed: Vec<Acl> = acls(&scene).into_iter().filter(|acl| acl.is_for_run).collect();
        let withheld = needed.remove(withheld);
        needed.iter().for_each(|acl| allow(&scene, "CN=denied", acl));

        scene.publish_round();
        let worker = with_certificate(&scene, &AUTHORITY, "denied").spawn();
        let cause = format!("denied access to {} {}", withheld.resource, withheld.name);
        await_retry(&worker, "kafka", &cause);
        worker.await_not_ready(&cause);
        allow(&scene, "CN=denied", &withheld);
        scene.assert_promise_kept();
    }
}

fn with_certificate(scene: &Scene, authority: &Authority, name: &str) -> App {
    let identity = authority.issue(name);
    let app = over_tls(&scene.app, scene.kafka, "MUTUAL");
    app.set("kafka-cert-file", identity.certificate).set("kafka-key-file", identity.key)
}

pub fn allow_run(scene: &Scene, principal: &str) {
    acls(scene).iter().filter(|acl| acl.is_for_run).for_each(|acl| allow(scene, principal, acl));
}

fn allow(scene: &Scene, principal: &str, acl: &Acl) {
    scene.kafka.allow(principal, acl.operation, acl.resource, acl.name);
}

mod slow {
    use super::*;

    #[test]
    #[ignore = "needs Kafka: run scripts/test --all"]
    fn every_sasl_mechanism_logs_in_and_outlasts_its_session_on_kafka_4() {
        check_sasl(Version::V4);
    }

    #[test]
    #[ignore = "needs Kafka: run scripts/test --all"]
    fn the_documented_acls_suffice_for_every_command_on_kafka_4() {
        check_least_acls(Version::V4);
    }
}
