//! Where records come from, how they are read, and how they are applied.

use clap::Args;
use clap::builder::{EnumValueParser, RangedU64ValueParser};

use super::tidy::{Tidy, name};
use crate::decode::MetadataNames;
use crate::record::Source;
use crate::replica::{CompanyNames, Rules};

#[derive(Args)]
#[command(next_help_heading = "Applying")]
pub struct ApplySettings {
    /// Where a joining agent's company name comes from
    #[arg(long, env = "WALLET_SYNC_COMPANY_NAMES", value_name = "MODE")]
    #[arg(default_value = "remember", ignore_case = true)]
    #[arg(value_parser = Tidy(EnumValueParser::<CompanyNames>::new()))]
    pub company_names: CompanyNames,

    /// The most records in one transaction
    #[arg(long, env = "WALLET_SYNC_BATCH_SIZE", value_name = "RECORDS", default_value = "4000")]
    #[arg(value_parser = Tidy(RangedU64ValueParser::<usize>::new().range(1..=100_000)))]
    pub batch_size: usize,
}

#[derive(Args)]
#[command(next_help_heading = "Topics")]
pub struct TopicSettings {
    /// Identity's user events
    #[arg(long, env = "WALLET_SYNC_USERS_TOPIC", value_name = "TOPIC")]
    #[arg(default_value = "pin.identity.users.v1", value_parser = Tidy(topic))]
    users_topic: String,

    /// Identity's company events
    #[arg(long, env = "WALLET_SYNC_COMPANIES_TOPIC", value_name = "TOPIC")]
    #[arg(default_value = "pin.identity.companies.v1", value_parser = Tidy(topic))]
    companies_topic: String,

    /// Where invalid records go
    #[arg(long, env = "WALLET_SYNC_DLQ_TOPIC", value_name = "TOPIC")]
    #[arg(default_value = "wallet-identity-users.dlq", value_parser = Tidy(topic))]
    pub dlq_topic: String,
}

#[derive(Args)]
#[command(next_help_heading = "Reading records")]
pub struct MetadataSettings {
    /// A header or field that holds the message id; it wins over the usual ones
    #[arg(long, env = "WALLET_SYNC_MESSAGE_ID_NAME", value_name = "NAME")]
    #[arg(value_parser = Tidy(name))]
    pub(super) message_id_name: Option<String>,

    /// A header or field that holds the event type; it wins over the usual ones
    #[arg(long, env = "WALLET_SYNC_EVENT_TYPE_NAME", value_name = "NAME")]
    #[arg(value_parser = Tidy(name))]
    pub(super) event_type_name: Option<String>,

    /// A header or field that holds the contract version; it wins over the usual ones
    #[arg(long, env = "WALLET_SYNC_CONTRACT_VERSION_NAME", value_name = "NAME")]
    #[arg(value_parser = Tidy(name))]
    contract_version_name: Option<String>,

    /// A header or field that holds the event's time; it wins over the usual ones
    #[arg(long, env = "WALLET_SYNC_TIME_NAME", value_name = "NAME")]
    #[arg(value_parser = Tidy(name))]
    time_name: Option<String>,

    /// A header or field that holds the traceparent or correlation id; it wins over the usual ones
    #[arg(long, env = "WALLET_SYNC_CORRELATION_NAME", value_name = "NAME")]
    #[arg(value_parser = Tidy(name))]
    correlation_name: Option<String>,

    /// More event types to apply as a user's upsert, separated by commas
    #[arg(long, env = "WALLET_SYNC_USER_UPSERT_TYPES", value_name = "TYPES")]
    #[arg(value_delimiter = ',', value_parser = Tidy(name))]
    pub(super) user_upsert_types: Vec<String>,

    /// More event types to apply as a company's upsert, separated by commas
    #[arg(long, env = "WALLET_SYNC_COMPANY_UPSERT_TYPES", value_name = "TYPES")]
    #[arg(value_delimiter = ',', value_parser = Tidy(name))]
    pub(super) company_upsert_types: Vec<String>,
}

impl ApplySettings {
    pub fn rules(&self) -> Rules {
        Rules::Consume(self.company_names)
    }
}

impl TopicSettings {
    pub fn name(&self, source: Source) -> &str {
        match source {
            Source::User => &self.users_topic,
            Source::Company => &self.companies_topic,
        }
    }

    pub fn consumed(&self) -> Vec<String> {
        vec![self.users_topic.clone(), self.companies_topic.clone()]
    }

    pub fn source_of(&self, topic: &str) -> Option<Source> {
        Source::BOTH.into_iter().find(|source| self.name(*source) == topic)
    }

    /// Fails unless the three topics differ. Dead letters written to a topic that we read would
    /// come back to us for ever.
    pub fn check(&self) -> Result<(), super::BadSettings> {
        let are_distinct =
            self.users_topic != self.companies_topic && self.source_of(&self.dlq_topic).is_none();
        let rule = "WALLET_SYNC_USERS_TOPIC, WALLET_SYNC_COMPANIES_TOPIC and WALLET_SYNC_DLQ_TOPIC must differ";
        if are_distinct { Ok(()) } else { Err(anyhow::anyhow!(rule).into()) }
    }
}

impl MetadataSettings {
    pub fn names(&self) -> MetadataNames {
        let mut names = MetadataNames::default();
        for (name, row) in [
            (&self.message_id_name, &mut names.message_id),
            (&self.event_type_name, &mut names.event_type),
            (&self.contract_version_name, &mut names.contract_version),
            (&self.time_name, &mut names.time),
            (&self.correlation_name, &mut names.correlation),
        ] {
            non_blank(name).for_each(|name| row.put_first(name));
        }
        non_blank(&self.user_upsert_types).for_each(|name| names.user_upserts.add(name));
        non_blank(&self.company_upsert_types).for_each(|name| names.company_upserts.add(name));
        names
    }
}

/// Drops the empty values, since a variable that is set to nothing counts as unset.
pub(super) fn non_blank<'a>(
    values: impl IntoIterator<Item = &'a String>,
) -> impl Iterator<Item = &'a str> {
    values.into_iter().map(String::as_str).filter(|value| !value.is_empty())
}

fn topic(name: &str) -> Result<String, &'static str> {
    let is_legal = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    match name.len() {
        1..=249 if is_legal => Ok(name.to_owned()),
        _ => {
            Err("expected a topic's name: up to 249 letters, digits, dots, dashes and underscores")
        }
    }
}
