//! A broker with a listener for each way of logging in, and an authorizer.

use std::sync::{LazyLock, OnceLock};
use std::time::Duration;

use crate::connections::issuer::{AUDIENCE, ISSUER, key_set_url};
use crate::support::certs::Authority;
use crate::support::kafka::{Kafka, Options, Version};
use crate::support::worker::App;

pub static AUTHORITY: LazyLock<Authority> = LazyLock::new(Authority::create);

pub const USER: &str = "wallet";
pub const PASSWORD: &str = "k4fka-pa55word";
/// How long a SASL login lasts.
pub const SESSION: Duration = Duration::from_secs(6);

/// A client that does not say who it is, as the tests' own do not, may do anything.
pub fn kafka(version: Version) -> &'static Kafka {
    static SHARED: [OnceLock<Kafka>; 2] = [OnceLock::new(), OnceLock::new()];
    SHARED[usize::from(version == Version::V4)].get_or_init(|| start(version))
}

fn start(version: Version) -> Kafka {
    let (keystore, truststore) = (AUTHORITY.issue("127.0.0.1").keystore, &AUTHORITY.file);
    let (security, session) = ("org.apache.kafka.common.security", SESSION.as_millis());
    let keys = key_set_url();
    let properties = format!(
        r#"authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
        super.users=User:ANONYMOUS
        ssl.keystore.type=PEM
        ssl.keystore.location={keystore}
        ssl.truststore.type=PEM
        ssl.truststore.location={truststore}
        listener.name.mutual.ssl.client.auth=required
        connections.max.reauth.ms={session}
        sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512
        listener.name.sasl.plain.sasl.jaas.config={security}.plain.PlainLoginModule required user_{USER}="{PASSWORD}";
        listener.name.sasl.scram-sha-256.sasl.jaas.config={security}.scram.ScramLoginModule required;
        listener.name.sasl.scram-sha-512.sasl.jaas.config={security}.scram.ScramLoginModule required;
        listener.name.clear.sasl.enabled.mechanisms=PLAIN
        listener.name.clear.plain.sasl.jaas.config={security}.plain.PlainLoginModule required user_{USER}="{PASSWORD}";
        listener.name.oauth.sasl.enabled.mechanisms=OAUTHBEARER
        listener.name.oauth.oauthbearer.sasl.jaas.config={security}.oauthbearer.OAuthBearerLoginModule required;
        listener.name.oauth.oauthbearer.sasl.server.callback.handler.class={security}.oauthbearer.OAuthBearerValidatorCallbackHandler
        sasl.oauthbearer.jwks.endpoint.url={keys}
        sasl.oauthbearer.expected.issuer={ISSUER}
        sasl.oauthbearer.expected.audience={AUDIENCE}"#
    );
    let allow_keys = format!("-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={keys}");
    let [sha_256, sha_512] =
        [256, 512].map(|bits| format!("SCRAM-SHA-{bits}=[name={USER},password={PASSWORD}]"));
    let options = Options {
        listeners: &[
            ("TLS", "SSL"),
            ("MUTUAL", "SSL"),
            ("SASL", "SASL_SSL"),
            ("OAUTH", "SASL_SSL"),
            ("CLEAR", "SASL_PLAINTEXT"),
        ],
        jvm: &[&allow_keys],
        properties: &properties,
        format: &["--add-scram", &sha_256, "--add-scram", &sha_512],
        ..Options::default()
    };
    Kafka::start_with(version, &options)
}

pub fn over_tls(app: &App, kafka: &Kafka, listener: &str) -> App {
    app.set("kafka-brokers", kafka.listener(listener)).set("kafka-ca-file", &AUTHORITY.file)
}

/// All but the password.
pub fn over_sasl(app: &App, kafka: &Kafka, mechanism: &str) -> App {
    over_tls(app, kafka, "SASL")
        .set("kafka-sasl-mechanism", mechanism)
        .set("kafka-sasl-username", USER)
}
