//! The settings that decide what becomes of a row, as instances record them and tools compare them.

use clap::ValueEnum;

use super::records::non_blank;
use super::{ApplySettings, MetadataSettings, TopicSettings};
use crate::postgres::instance::RowSettings;
use crate::record::Source;

/// Collects the settings to compare, none of which is a secret. A tool passes `None` for a group of
/// settings that it does not take.
pub fn row_settings(
    apply: Option<&ApplySettings>,
    topics: Option<&TopicSettings>,
    metadata: Option<&MetadataSettings>,
) -> RowSettings {
    let mut settings = RowSettings::default();
    let mut add = |variable: &str, values: Vec<&str>| {
        settings.0.insert(variable.to_owned(), values.join(","));
    };
    if let Some(mode) = apply.and_then(|it| it.company_names.to_possible_value()) {
        add("WALLET_SYNC_COMPANY_NAMES", vec![mode.get_name()]);
    }
    if let Some(topics) = topics {
        for source in Source::BOTH {
            add(RowSettings::topic_variable(source), vec![topics.name(source)]);
        }
    }
    if let Some(names) = metadata {
        add("WALLET_SYNC_MESSAGE_ID_NAME", non_blank(&names.message_id_name).collect());
        add("WALLET_SYNC_EVENT_TYPE_NAME", non_blank(&names.event_type_name).collect());
        add("WALLET_SYNC_USER_UPSERT_TYPES", non_blank(&names.user_upsert_types).collect());
        add("WALLET_SYNC_COMPANY_UPSERT_TYPES", non_blank(&names.company_upsert_types).collect());
    }
    settings
}
