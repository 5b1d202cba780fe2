//! A running worker takes up new passwords, URLs and certificates from their files.

use std::fs;

use crate::faults::kafka_access::allow_run;
use crate::faults::postgres_access::{serve_tls, with_tls};
use crate::faults::scene::{Scene, await_retry};
use crate::faults::secured::{self, AUTHORITY, PASSWORD, USER, over_sasl, over_tls};
use crate::support::certs::Authority;
use crate::support::daemon::Scratch;
use crate::support::kafka::Version;
use crate::support::postgres::Postgres;
use crate::support::worker::App;

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_new_postgres_password_url_and_certificates_are_used_without_a_restart() {
    let mut postgres = with_tls("hostssl all all 127.0.0.1/32 scram-sha-256 clientcert=verify-ca");
    let (scene, files) = (Scene::on_postgres(&postgres), Scratch::create());
    let (role, port, home) = (&scene.role, postgres.port, files.path().display());
    let url = |user: &str| {
        let tls = format!("sslrootcert={home}/ca sslcert={home}/both sslkey={home}/both");
        let database = &scene.db.name;
        format!(
            "host=localhost port={port} dbname={database} user={user} sslmode=verify-full {tls}"
        )
    };
    let trust = |authority: &Authority| {
        fs::copy(&authority.file, files.path().join("ca")).unwrap();
        fs::copy(authority.issue(role).keystore, files.path().join("both")).unwrap();
    };
    trust(&AUTHORITY);
    scene.db.execute(&format!("ALTER ROLE {role} PASSWORD 'first'"));
    let app = (App::new().set("kafka-brokers", scene.kafka.brokers()))
        .set("users-topic", &scene.users)
        .set("companies-topic", &scene.companies)
        .set("dlq-topic", &scene.dlq)
        .set("group", &scene.group)
        .set("database-url-file", files.write("url", url(role)))
        .set("database-password-file", files.write("password", "first"));
    let worker = scene.settled(&app);

    let successor = Authority::create();
    trust(&successor);
    files.write("url", url("successor"));
    files.write("password", "second");
    scene.db.execute(&format!(
        "CREATE ROLE successor LOGIN PASSWORD 'second' IN ROLE {role}; ALTER ROLE {role} NOLOGIN"
    ));
    serve_tls(&postgres, &successor);
    postgres.restart();
    scene.publish_round();
    scene.assert_promise_kept();

    files.write("password", "");
    postgres.restart();
    scene.publish_round();
    await_retry(&worker, "postgres", "WALLET_SYNC_DATABASE_PASSWORD_FILE: the file is empty");
    files.write("password", "second");
    scene.assert_promise_kept();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_new_kafka_password_is_used_without_a_restart() {
    let (scene, files) = (Scene::on_kafka(secured::kafka(Version::V3)), Scratch::create());
    allow_run(&scene, USER);
    let app = over_sasl(&scene.app, scene.kafka, "scram-sha-512");
    let worker = app.set("kafka-sasl-password-file", files.write("password", "old")).spawn();
    await_retry(&worker, "kafka", "refused the login");
    files.write("password", PASSWORD);
    scene.publish_round();
    scene.assert_promise_kept();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn new_kafka_certificates_are_used_without_a_restart() {
    let (scene, files) = (Scene::on_kafka(secured::kafka(Version::V3)), Scratch::create());
    allow_run(&scene, "CN=rotated");
    let install = |name, from: &str| files.write(name, fs::read(from).unwrap());
    let former = Authority::create();
    let (old, new) = (former.issue("rotated"), AUTHORITY.issue("rotated"));
    let worker = over_tls(&scene.app, scene.kafka, "MUTUAL")
        .set("kafka-fetcher", "kafka")
        .set("kafka-ca-file", install("ca", &former.file))
        .set("kafka-cert-file", install("certificate", &old.certificate))
        .set("kafka-key-file", install("key", &old.key))
        .spawn();
    await_retry(&worker, "kafka", "certificate verify failed");
    install("ca", &AUTHORITY.file);
    install("certificate", &new.certificate);
    await_retry(&worker, "kafka", "not the key of WALLET_SYNC_KAFKA_CERT_FILE");
    install("key", &new.key);
    scene.publish_round();
    scene.assert_promise_kept();
}

#[test]
fn a_secret_or_a_certificate_may_come_through_a_pipe() {
    let (postgres, app) = (with_tls(""), App::new());
    let url = Postgres::shared().database().url;
    app.set("database-url-file", "/dev/stdin").feed(&["migrate"], url).succeeded();
    let url = format!("{}?sslmode=verify-ca&sslrootcert=/dev/stdin", postgres.database().url);
    app.set("database-url", url).feed(&["migrate"], fs::read(&AUTHORITY.file).unwrap()).succeeded();
}
