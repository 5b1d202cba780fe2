//! Passwords come from files, and show nowhere.

use crate::faults::kafka_access::allow_run;
use crate::faults::scene::{Scene, await_retry};
use crate::faults::secured::{self, PASSWORD, USER, over_sasl};
use crate::support::daemon::{Scratch, free_port};
use crate::support::kafka::Version;
use crate::support::postgres::Postgres;
use crate::support::worker::{App, Worker};
use crate::support::world::World;

/// In every password here, the broker's too.
const MARK: &str = "pa55word";

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn passwords_from_files_log_in_and_show_nowhere_right_or_wrong() {
    let mut postgres = Postgres::stopped();
    postgres.install(
        "pg_hba.conf",
        "host all postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256",
    );
    postgres.start();
    let scene = Scene::of(World::on(secured::kafka(Version::V3), &postgres, 2));
    scene.db.execute(&format!("ALTER ROLE {} PASSWORD 'p@ss/{MARK}'", scene.role));
    allow_run(&scene, USER);

    let files = Scratch::create();
    let wrong = files.write("wrong", format!("wrong-{MARK}\n"));
    let app = over_sasl(&scene.app, scene.kafka, "scram-sha-256")
        .set("kafka-sasl-password-file", files.write("kafka", format!("{PASSWORD}\n")))
        .set("database-password-file", files.write("postgres", format!("p@ss/{MARK}\r\n")));
    for (setting, dependency, cause) in [
        ("database-password-file", "postgres", "password authentication failed"),
        ("kafka-sasl-password-file", "kafka", "refused the login"),
    ] {
        let app = app.set(setting, &wrong);
        let worker = app.spawn();
        await_retry(&worker, dependency, cause);
        assert_discreet(&worker);
        check(&app, &["check"], 1);
    }

    let worker = scene.settled(&app);
    scene.assert_promise_kept();
    assert_discreet(&worker);
    check(&app, &["check"], 0);

    let url = format!(
        "postgres://{}:p%40ss%2F{MARK}@127.0.0.1:{}/{}\n",
        scene.role, postgres.port, scene.db.name
    );
    check(&App::new().set("database-url-file", files.write("url", url)), &["apply", "-"], 0);
}

#[test]
fn help_and_errors_show_no_password() {
    let port = free_port();
    let nobody = format!("127.0.0.1:{port}");
    let url = format!("postgres://wallet:{MARK}@{nobody}/wallet");
    let app = App::new()
        .set("database-url", &url)
        .set("database-password", MARK)
        .set("kafka-brokers", &nobody)
        .set("kafka-sasl-mechanism", "plain")
        .set("kafka-sasl-username", "wallet")
        .set("kafka-sasl-password", MARK);
    for command in ["run", "migrate", "apply", "check", "status", "verify", "resync", "dlq"] {
        check(&app, &[command, "--help"], 0);
    }
    for command in ["migrate", "check", "status", "verify", "resync"] {
        check(&app, &[command], 1);
    }
    for malformed in [
        format!("{url}?sslmode=sometimes"),
        format!("{url}?no_such_option=1"),
        format!("postgres://wallet:{MARK}@127.0.0.1:port/wallet"),
        format!("Host=127.0.0.1;Username=wallet;Password={MARK}"),
        format!("host=127.0.0.1;port={port};username=wallet;password={MARK}"),
        format!("jdbc:postgresql://{nobody}/wallet?password={MARK}"),
        format!("postgres://wallet:S3@{MARK}@{nobody}/wallet"),
        format!("postgres://wallet@{nobody}/wallet&password={MARK}"),
        format!("{url}?sslcert={MARK}&sslkey={MARK}"),
    ] {
        check(&app.set("database-url", malformed), &["migrate"], 2);
    }
    check(&app.set("kafka-brokers", format!("wallet:{MARK}@{nobody}")), &["run"], 2);
    check(&app, &["migrate", &format!("--database-pasword={MARK}")], 2);

    // A misspelt variable is named, and its value is not.
    let worker = app.set("kafka-sasl-pasword", MARK).spawn();
    worker.await_log("unknown-variable");
    await_retry(&worker, "postgres", &nobody);
    assert_discreet(&worker);
}

#[track_caller]
fn check(app: &App, args: &[&str], code: i32) {
    let finished = app.exec(args);
    assert_eq!(finished.code, Some(code), "{args:?}: {finished:?}");
    assert!(!format!("{finished:?}").contains(MARK), "{args:?}: {finished:?}");
}

#[track_caller]
pub fn assert_discreet(worker: &Worker) {
    for text in
        [worker.stdout(), worker.stderr(), worker.get("/readyz").1, worker.get("/metrics").1]
    {
        assert!(!text.contains(MARK), "{text}");
    }
}
