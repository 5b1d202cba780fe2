//! SASL OAUTHBEARER, on a broker that verifies the tokens.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::http::{Reply, Request, Server, Tls, reply};
use super::issuer::{AUDIENCE, CLIENT_ID, CLIENT_SECRET, grant};
use crate::faults::kafka_access::allow_run;
use crate::faults::scene::{Scene, await_retry};
use crate::faults::secrets::assert_discreet;
use crate::faults::secured::{self, AUTHORITY, over_tls};
use crate::support::certs::Authority;
use crate::support::daemon::{Scratch, free_port};
use crate::support::kafka::Version;
use crate::support::wait;
use crate::support::worker::App;

const LIFETIME_S: i64 = 9;

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn work_goes_on_without_a_retry_while_tokens_expire() {
    check_refresh(Version::V3);
}

fn check_refresh(version: Version) {
    let scene = Scene::on_kafka(secured::kafka(version));
    let issuer = Server::start(Tls::By(&AUTHORITY), |it| grant(it, AUDIENCE, LIFETIME_S));
    let app = (over_oauth(&scene, &issuer).set("kafka-sasl-password", CLIENT_SECRET))
        .set("kafka-sasl-oauth-scope", "kafka wallet/read")
        .set("kafka-sasl-oauth-extensions", "logicalCluster=lkc-1, identityPoolId=pool-1");
    let start = Instant::now();
    let worker = scene.settled(&app);
    let retries = worker.metric("retries_total");
    let tokens = issuer.requests().len();
    scene.under_traffic(|| wait::until("two new tokens", || issuer.requests().len() >= tokens + 2));
    scene.assert_promise_kept();
    assert_eq!(worker.metric("retries_total"), retries);

    let requests = issuer.requests();
    assert_eq!(requests[0].body, b"grant_type=client_credentials&scope=kafka+wallet%2Fread");
    // All connections share a token, for most of its life.
    let most = 2 + start.elapsed().as_secs() as usize / (LIFETIME_S as usize / 2);
    assert!(requests.len() <= most, "{} requests", requests.len());
    app.exec(&["check"]).succeeded();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn each_fault_of_the_issuer_is_named_and_work_resumes_once_it_is_mended() {
    type Answer = fn(&Request) -> Reply;
    let scene = Scene::on_kafka(secured::kafka(Version::V3));
    let (files, sound): (_, Answer) = (Scratch::create(), |it| grant(it, AUDIENCE, 3600));
    let answer = Arc::new(Mutex::new(sound));
    let current = Arc::clone(&answer);
    let issuer = Server::start(Tls::By(&AUTHORITY), move |it| current.lock().unwrap()(it));
    let app = over_oauth(&scene, &issuer)
        .set("kafka-sasl-password-file", files.write("secret", CLIENT_SECRET));
    let check = |app: &App, cause: &str| {
        let failed = app.exec(&["status"]);
        assert_eq!(failed.code, Some(1), "{failed:?}");
        failed.assert_one_error_line(&[cause]);
    };
    let stranger = Authority::create();
    check(&app.set("kafka-sasl-oauth-ca-file", &stranger.file), "certificate verify failed");
    let nobody = format!("http://127.0.0.1:{}", free_port());
    check(&app.set("kafka-sasl-oauth-token-url", nobody), "no token from the OAuth issuer");
    let faults: [(Answer, &str); 4] = [
        (|_| reply("503 Down", "<html>"), "HTTP 503"),
        (|_| reply("302 Found\r\nLocation: /login", ""), "HTTP 302"),
        (|_| reply("200 OK", "<html>"), "no access_token"),
        (|it| grant(it, "another", 3600), "invalid_token"),
    ];
    for (fault, cause) in faults {
        *answer.lock().unwrap() = fault;
        check(&app, cause);
    }

    // A secret that is rotated, and then a refused token that must not be kept for its hour.
    files.write("secret", "old-pa55word");
    let worker = app.spawn();
    await_retry(&worker, "kafka", "invalid_client");
    files.write("secret", CLIENT_SECRET);
    await_retry(&worker, "kafka", "invalid_token");
    *answer.lock().unwrap() = sound;
    scene.publish_round();
    scene.assert_promise_kept();
    assert_discreet(&worker);
    // How every token of this issuer starts.
    assert!(!worker.stdout().contains("eyJ"));
}

#[test]
fn settings_that_do_not_fit_together_are_refused_by_name() {
    let nobody = format!("127.0.0.1:{}", free_port());
    let app = (App::new().set("kafka-brokers", &nobody))
        .set("kafka-sasl-mechanism", "OAUTHBEARER")
        .set("kafka-sasl-username", CLIENT_ID)
        .set("kafka-sasl-password", CLIENT_SECRET);
    let whole = app.set("kafka-sasl-oauth-token-url", format!("http://{nobody}/token"));
    for (app, name) in [
        (app.clone(), "OAUTH_TOKEN_URL is not set"),
        (app.set("kafka-sasl-oauth-token-url", &nobody), "OAUTH_TOKEN_URL"),
        (whole.set("kafka-sasl-mechanism", "plain"), "MECHANISM=oauthbearer"),
        (whole.set("kafka-sasl-oauth-ca-file", "/no/such/file"), "OAUTH_CA_FILE"),
        (whole.set("kafka-sasl-oauth-extensions", "auth=other"), "OAUTH_EXTENSIONS"),
    ] {
        let refused = app.exec(&["dlq", "list"]);
        assert_eq!(refused.code, Some(2), "{refused:?}");
        refused.assert_one_error_line(&[name]);
    }
}

/// All but the client secret.
pub fn over_oauth(scene: &Scene, issuer: &Server) -> App {
    allow_run(scene, CLIENT_ID);
    over_tls(&scene.app, scene.kafka, "OAUTH")
        .set("kafka-sasl-mechanism", "oauthbearer")
        .set("kafka-sasl-username", CLIENT_ID)
        .set("kafka-sasl-oauth-token-url", format!("{}/token", issuer.url))
        .set("kafka-sasl-oauth-ca-file", &AUTHORITY.file)
}

mod slow {
    use super::*;

    #[test]
    #[ignore = "needs Kafka: run scripts/test --all"]
    fn work_goes_on_without_a_retry_while_tokens_expire_on_kafka_4() {
        check_refresh(Version::V4);
    }
}
