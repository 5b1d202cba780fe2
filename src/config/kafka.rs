//! How to reach Kafka.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use clap::builder::{BoolishValueParser, NonEmptyStringValueParser, PossibleValue};
use clap::{Args, ValueEnum};
use openssl::ssl::SslConnector;

use super::secret::secret;
use super::{BadSettings, seconds};
use crate::kafka::{Address, Cluster, Credentials, Mechanism, Security};
use crate::tls::TlsFiles;

#[derive(Args)]
#[command(next_help_heading = "Kafka")]
pub struct KafkaSettings {
    /// Some of the cluster's brokers, separated by commas
    #[arg(
        long,
        env = "WALLET_SYNC_KAFKA_BROKERS",
        value_name = "HOST:PORT",
        value_delimiter = ','
    )]
    kafka_brokers: Vec<Address>,

    /// The consumer group
    #[arg(
        long,
        env = "WALLET_SYNC_GROUP",
        value_name = "NAME",
        default_value = "wallet-identity-users"
    )]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    pub group: String,

    /// The limit on connecting and on a request
    #[arg(long, env = "WALLET_SYNC_KAFKA_TIMEOUT", value_name = "SECONDS")]
    #[arg(default_value = "15", value_parser = seconds)]
    pub kafka_timeout: Duration,

    /// Connect over TLS; giving any of the next three files does too
    #[arg(
        long,
        env = "WALLET_SYNC_KAFKA_TLS",
        value_name = "true|false",
        hide_possible_values = true
    )]
    #[arg(num_args = 0..=1, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    kafka_tls: Option<bool>,

    /// The brokers' CA, in PEM, in place of the system's
    #[arg(long, env = "WALLET_SYNC_KAFKA_CA_FILE", value_name = "FILE")]
    kafka_ca_file: Option<PathBuf>,

    /// The client certificate for mutual TLS, in PEM
    #[arg(long, env = "WALLET_SYNC_KAFKA_CERT_FILE", value_name = "FILE")]
    kafka_cert_file: Option<PathBuf>,

    /// Its unencrypted key, in PEM
    #[arg(long, env = "WALLET_SYNC_KAFKA_KEY_FILE", value_name = "FILE")]
    kafka_key_file: Option<PathBuf>,

    /// Log in by SASL
    #[arg(
        long,
        env = "WALLET_SYNC_KAFKA_SASL_MECHANISM",
        value_name = "MECHANISM",
        ignore_case = true
    )]
    kafka_sasl_mechanism: Option<Mechanism>,

    /// The SASL user
    #[arg(long, env = "WALLET_SYNC_KAFKA_SASL_USERNAME", value_name = "NAME")]
    kafka_sasl_username: Option<String>,

    /// The SASL password
    #[arg(long, env = "WALLET_SYNC_KAFKA_SASL_PASSWORD", value_name = "PASSWORD")]
    kafka_sasl_password: Option<String>,

    /// A file that holds the SASL password
    #[arg(long, env = "WALLET_SYNC_KAFKA_SASL_PASSWORD_FILE", value_name = "FILE")]
    kafka_sasl_password_file: Option<PathBuf>,
}

impl KafkaSettings {
    pub fn cluster(&self) -> Result<Cluster, BadSettings> {
        let brokers = Some(self.kafka_brokers.clone()).filter(|brokers| !brokers.is_empty());
        let brokers = brokers.context(
            "WALLET_SYNC_KAFKA_BROKERS is not set; set it, or --kafka-brokers, to HOST:PORT",
        )?;
        let security = Security { tls: self.tls()?, sasl: self.credentials()? };
        Ok(Cluster::new(brokers, security, self.kafka_timeout))
    }

    fn tls(&self) -> anyhow::Result<Option<SslConnector>> {
        let given = [
            ("CA", &self.kafka_ca_file),
            ("CERT", &self.kafka_cert_file),
            ("KEY", &self.kafka_key_file),
        ];
        let given = given.iter().filter(|(_, file)| file.is_some());
        let given: Vec<_> =
            given.map(|(name, _)| format!("WALLET_SYNC_KAFKA_{name}_FILE")).collect();
        if !self.kafka_tls.unwrap_or(!given.is_empty()) {
            ensure!(
                given.is_empty(),
                "WALLET_SYNC_KAFKA_TLS is false, yet {} is set; drop one",
                given[0]
            );
            return Ok(None);
        }
        let files = TlsFiles {
            ca: self.kafka_ca_file.clone(),
            certificate: self.kafka_cert_file.clone(),
            key: self.kafka_key_file.clone(),
        };
        Ok(Some(files.builder().with_context(|| given.join(", "))?.build()))
    }

    fn credentials(&self) -> anyhow::Result<Option<Credentials>> {
        let password = secret(
            "WALLET_SYNC_KAFKA_SASL_PASSWORD",
            self.kafka_sasl_password.as_deref(),
            self.kafka_sasl_password_file.as_deref(),
        )?;
        let missing = match (self.kafka_sasl_mechanism, self.kafka_sasl_username.clone(), password)
        {
            (None, None, None) => return Ok(None),
            (Some(mechanism), Some(username), Some(password)) => {
                return Ok(Some(Credentials { mechanism, username, password }));
            }
            (None, ..) => "MECHANISM",
            (_, None, _) => "USERNAME",
            (.., None) => "PASSWORD",
        };
        bail!(
            "WALLET_SYNC_KAFKA_SASL_{missing} is not set; SASL takes a mechanism, a username and a password"
        )
    }
}

impl ValueEnum for Mechanism {
    fn value_variants<'a>() -> &'a [Self] {
        &[Mechanism::Plain, Mechanism::ScramSha256, Mechanism::ScramSha512]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(match self {
            Mechanism::Plain => "plain",
            Mechanism::ScramSha256 => "scram-sha-256",
            Mechanism::ScramSha512 => "scram-sha-512",
        }))
    }
}
