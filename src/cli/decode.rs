//! `decode`: one JSON object for each record of a file.

use serde_json::{Value, json};

use super::output;
use super::record_file::RecordFile;
use crate::decode::{Decoded, Verdict};
use crate::replica::Snapshot;

pub type Args = RecordFile;

pub fn run(file: &Args) -> anyhow::Result<()> {
    file.open()?.try_for_each(|record| output::json(&describe(record?.decoded)))
}

fn describe(Decoded { verdict, message_id, context }: Decoded) -> Value {
    let mut described = match verdict {
        Verdict::Upsert(Snapshot::User(user)) => json!({
            "outcome": "user",
            "user_id": user.id,
            "display_name": user.display_name.reveal(),
            "company_id": user.company,
            "version": user.version,
        }),
        Verdict::Upsert(Snapshot::Company(company)) => json!({
            "outcome": "company",
            "company_id": company.id,
            "company_name": company.name,
            "version": company.version,
        }),
        Verdict::Ignored(ignored) => {
            json!({ "outcome": "ignored", "event_type": ignored.to_string() })
        }
        Verdict::Invalid(reason) => json!({ "outcome": "invalid", "reason": reason.to_string() }),
    };
    described["message_id"] = json!(message_id);
    described["contract_mismatch"] = json!(context.other_contract.is_some());
    let unread = context.unread_name_members.iter().map(|it| format!("Name.{it} is not read"));
    let warnings =
        Vec::from_iter(context.alterations.iter().map(ToString::to_string).chain(unread));
    if !warnings.is_empty() {
        described["warnings"] = json!(warnings);
    }
    described
}
