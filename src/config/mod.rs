//! Every setting, as a flag and a `WALLET_SYNC_*` variable. The comments on fields are the help.
//!
//! Invariant: no message quotes a value that may hold a secret.

mod choices;
mod database;
mod kafka;
pub mod otel;
mod proxy;
mod records;
mod row_settings;
mod secret;
mod tidy;
mod usage;

use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;

use clap::builder::EnumValueParser;
use clap::{Args, value_parser};
pub use database::DatabaseSettings;
pub use kafka::KafkaSettings;
pub use records::{ApplySettings, MetadataSettings, TopicSettings};
pub use row_settings::row_settings;
pub use usage::{BadSettings, explain, unknown_variables};

use self::tidy::Tidy;
use crate::decode::dead_letter::OriginalSetting;
use crate::kafka::FetcherSetting;
use crate::postgres::instance::{Instance, RowSettings};

/// All that `run` takes.
#[derive(Args)]
pub struct Settings {
    #[command(flatten)]
    pub database: DatabaseSettings,
    #[command(flatten)]
    pub kafka: KafkaSettings,
    #[command(flatten)]
    pub run: RunSettings,
    #[command(flatten)]
    pub apply: ApplySettings,
    #[command(flatten)]
    pub topics: TopicSettings,
    #[command(flatten)]
    pub metadata: MetadataSettings,
}

impl Settings {
    /// This process, as it would record itself.
    pub fn instance(&self) -> Instance {
        let settings = row_settings(Some(&self.apply), Some(&self.topics), Some(&self.metadata));
        Instance::current(&self.kafka.group, settings)
    }
}

/// What the tools that read the topics and the replica take.
#[derive(Args)]
pub struct ToolSettings {
    #[command(flatten)]
    pub database: DatabaseSettings,
    #[command(flatten)]
    pub kafka: KafkaSettings,
    #[command(flatten)]
    pub apply: ApplySettings,
    #[command(flatten)]
    pub topics: TopicSettings,
    #[command(flatten)]
    pub metadata: MetadataSettings,
}

impl ToolSettings {
    pub fn row_settings(&self) -> RowSettings {
        row_settings(Some(&self.apply), Some(&self.topics), Some(&self.metadata))
    }
}

#[derive(Args)]
#[command(next_help_heading = "Worker")]
pub struct RunSettings {
    /// Where to serve /metrics, /healthz and /readyz
    #[arg(long, env = "WALLET_SYNC_HTTP_LISTEN", value_name = "HOST:PORT")]
    #[arg(default_value = "127.0.0.1:9464", value_parser = Tidy(socket_address))]
    pub http_listen: SocketAddr,

    /// Which client pulls the records
    #[arg(long, env = "WALLET_SYNC_KAFKA_FETCHER", value_name = "FETCHER")]
    #[arg(default_value = "auto", ignore_case = true)]
    #[arg(value_parser = Tidy(EnumValueParser::<FetcherSetting>::new()))]
    pub kafka_fetcher: FetcherSetting,

    /// How long a silent instance keeps its partitions
    #[arg(long, env = "WALLET_SYNC_KAFKA_SESSION_TIMEOUT", value_name = "SECONDS")]
    #[arg(default_value = "30", value_parser = Tidy(seconds))]
    pub kafka_session_timeout: Duration,

    /// Whether a dead letter holds its record, which has personal data
    #[arg(long, env = "WALLET_SYNC_DLQ_ORIGINAL", value_name = "CHOICE")]
    #[arg(default_value = "omit", ignore_case = true)]
    #[arg(value_parser = Tidy(EnumValueParser::<OriginalSetting>::new()))]
    pub dlq_original: OriginalSetting,

    /// Writer threads, each with a connection to PostgreSQL
    #[arg(long, env = "WALLET_SYNC_WRITERS", value_name = "COUNT")]
    #[arg(default_value = "4", value_parser = Tidy(value_parser!(u32).range(1..=64)))]
    pub writers: u32,

    /// Routine log lines a second, averaged over 30 s; those over it are counted in a summary
    #[arg(long, env = "WALLET_SYNC_LOG_RATE", value_name = "LINES", default_value = "200")]
    #[arg(value_parser = Tidy(value_parser!(u32)))]
    pub log_rate: u32,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (1..=3_600).contains(seconds));
    seconds.map(Duration::from_secs).ok_or("expected whole seconds, from 1 to 3600")
}

fn socket_address(text: &str) -> Result<SocketAddr, &'static str> {
    let address = text.to_socket_addrs().ok().and_then(|mut addresses| addresses.next());
    address.ok_or("expected HOST:PORT, such as 127.0.0.1:9464")
}
