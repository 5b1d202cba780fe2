//! `reset`: frees a key whose row or records are above identity.

use anyhow::Context;
use serde::Serialize;
use uuid::Uuid;

use super::advice;
use super::output::Format;
use crate::config::{DatabaseSettings, KafkaSettings, TopicSettings, row_settings};
use crate::postgres::{overview, schema};
use crate::record::Source;
use crate::repair::reset::{self, Reset};
use crate::repair::topics::LogBounds;
use crate::replica::{Key, Version};

#[derive(clap::Args)]
pub struct Args {
    /// A user's or a company's id
    #[arg(value_parser = super::guid)]
    id: Uuid,
    /// Its present version, as identity has confirmed it
    #[arg(value_name = "VERSION", value_parser = clap::value_parser!(i64).range(1..))]
    present_version: i64,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    database: DatabaseSettings,
    #[command(flatten)]
    kafka: KafkaSettings,
    #[command(flatten)]
    topics: TopicSettings,
}

#[derive(Serialize)]
struct Report {
    verdict: String,
    #[serde(flatten)]
    key: Key,
    from_version: Version,
    to_version: Version,
    rows_lowered: u64,
    next_step: String,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    args.topics.check()?;
    let (database, cluster) = (args.database.database(1)?, args.kafka.cluster()?);
    schema::check(&database)?;
    // Voids in a topic that the workers do not read would stop nothing.
    let differing =
        overview::read(&database)?.disagreements(&row_settings(None, Some(&args.topics), None));
    if let Some(warning) = advice::warnings(&differing).first() {
        anyhow::bail!("nothing was reset: {warning}");
    }
    let ask = |source| LogBounds::of_topic(&cluster, args.topics.name(source));
    let (bounds, version) =
        ([ask(Source::User)?, ask(Source::Company)?], Version(args.present_version));
    let Reset { key, from, rows } =
        reset::run(&database, args.id, version, &bounds)?.context("nothing was reset")?;
    let who = key.source.label();
    args.format.print(&Report {
        verdict: format!(
            "The {who} is reset. Its note stays open until version {} or a later one is stored.",
            version.0
        ),
        key,
        from_version: from,
        to_version: Version(version.0 - 1),
        rows_lowered: rows,
        next_step: format!("Ask identity to publish the {who} again, under a new message id."),
    })
}
