//! How to reach Kafka.

mod sasl;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail};
use clap::Args;
use clap::builder::{
    BoolishValueParser, NonEmptyStringValueParser, PathBufValueParser, TypedValueParser,
};

use self::sasl::SaslSettings;
use super::tidy::{Tidy, name};
use super::{BadSettings, seconds};
use crate::kafka::{Address, Cluster, Security};
use crate::sys::tls::{TlsFile, TlsFiles};

#[derive(Args)]
#[command(next_help_heading = "Kafka")]
pub struct KafkaSettings {
    /// Some of the cluster's brokers, separated by commas
    #[arg(long, env = "WALLET_SYNC_KAFKA_BROKERS", value_name = "HOST:PORT")]
    #[arg(value_delimiter = ',', value_parser = Tidy(str::parse::<Address>))]
    kafka_brokers: Vec<Address>,

    /// The consumer group
    #[arg(
        long,
        env = "WALLET_SYNC_GROUP",
        value_name = "NAME",
        default_value = "wallet-identity-users"
    )]
    #[arg(value_parser = Tidy(NonEmptyStringValueParser::new().try_map(|text| name(&text))))]
    pub group: String,

    /// The limit on connecting and on a request
    #[arg(long, env = "WALLET_SYNC_KAFKA_TIMEOUT", value_name = "SECONDS")]
    #[arg(default_value = "15", value_parser = Tidy(seconds))]
    pub kafka_timeout: Duration,

    /// Connect over TLS; unless false, the next three files and SASL plain or oauthbearer imply it
    #[arg(
        long,
        env = "WALLET_SYNC_KAFKA_TLS",
        value_name = "true|false",
        hide_possible_values = true
    )]
    #[arg(num_args = 0..=1, default_missing_value = "true")]
    #[arg(value_parser = Tidy(BoolishValueParser::new()))]
    kafka_tls: Option<bool>,

    /// The brokers' CA, in PEM, in place of the system's
    #[arg(long, env = "WALLET_SYNC_KAFKA_CA_FILE", value_name = "FILE")]
    #[arg(value_parser = Tidy(PathBufValueParser::new()))]
    kafka_ca_file: Option<PathBuf>,

    /// The client certificate for mutual TLS, in PEM
    #[arg(long, env = "WALLET_SYNC_KAFKA_CERT_FILE", value_name = "FILE")]
    #[arg(value_parser = Tidy(PathBufValueParser::new()))]
    kafka_cert_file: Option<PathBuf>,

    /// Its unencrypted key, in PEM
    #[arg(long, env = "WALLET_SYNC_KAFKA_KEY_FILE", value_name = "FILE")]
    #[arg(value_parser = Tidy(PathBufValueParser::new()))]
    kafka_key_file: Option<PathBuf>,

    #[command(flatten)]
    sasl: SaslSettings,
}

impl KafkaSettings {
    pub fn cluster(&self) -> Result<Cluster, BadSettings> {
        let brokers = Some(self.kafka_brokers.clone()).filter(|brokers| !brokers.is_empty());
        let brokers = brokers.context(
            "WALLET_SYNC_KAFKA_BROKERS is not set; set it, or --kafka-brokers, to HOST:PORT",
        )?;
        let security = Security::new(self.tls()?, self.sasl.credentials(self.kafka_timeout)?)?;
        Ok(Cluster::new(brokers, security, self.kafka_timeout))
    }

    fn tls(&self) -> anyhow::Result<Option<TlsFiles>> {
        let files = TlsFiles {
            ca: tls_file("WALLET_SYNC_KAFKA_CA_FILE", &self.kafka_ca_file),
            certificate: tls_file("WALLET_SYNC_KAFKA_CERT_FILE", &self.kafka_cert_file),
            key: tls_file("WALLET_SYNC_KAFKA_KEY_FILE", &self.kafka_key_file),
            ..TlsFiles::default()
        };
        let given = [&files.ca, &files.certificate, &files.key].into_iter().flatten().next();
        match (self.kafka_tls, given) {
            (Some(false), Some(file)) => {
                bail!("WALLET_SYNC_KAFKA_TLS is false, yet {} is set; drop one", file.setting)
            }
            (Some(false), None) => Ok(None),
            (None, None) if !self.sasl.sends_secret() => Ok(None),
            _ => Ok(Some(files)),
        }
    }
}

fn tls_file(setting: &str, path: &Option<PathBuf>) -> Option<TlsFile> {
    path.clone().map(|path| TlsFile { setting: setting.to_owned(), path })
}
