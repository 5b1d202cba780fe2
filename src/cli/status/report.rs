//! What `status` prints.

use std::io::{self, Write};

use chrono::{DateTime, SubsecRound, Utc};
use serde::Serialize;
use serde_json::json;

use super::partitions::PartitionLine;
use super::verdict::Assessment;
use crate::cli::output::{self, Format, printable};
use crate::postgres::instance::Instance;
use crate::postgres::{Database, Error, Overview};
use crate::record::Source;
use crate::repair::notes::{self, OpenNote};
use crate::repair::table::{self, NamelessAgency, RowCounts};

/// How many open notes of each source are listed. `verify` lists more.
const LISTED_NOTES: usize = 100;
const LISTED_AGENCIES: usize = 20;

#[derive(Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub assessment: Assessment,
    #[serde(flatten)]
    pub details: Details,
}

#[derive(Default, Serialize)]
pub struct Details {
    pub freshness: Vec<FreshnessLine>,
    pub partitions: Vec<PartitionLine>,
    pub instances: Vec<Instance>,
    /// The open notes, up to [`LISTED_NOTES`] for each source.
    pub notes: Vec<OpenNote>,
    pub nameless_agencies: Vec<NamelessAgency>,
    #[serde(flatten)]
    pub counts: RowCounts,
}

/// A row of the freshness view.
#[derive(Serialize)]
pub struct FreshnessLine {
    source: Source,
    fresh_as_of: Option<DateTime<Utc>>,
    age_seconds: Option<u64>,
}

#[derive(Serialize)]
struct InstanceLine<'a> {
    instance: String,
    release: &'a str,
    cluster: Option<&'a str>,
    group: &'a str,
    settings: String,
}

impl Report {
    pub fn print(&self, format: Format) -> anyhow::Result<()> {
        if format.json {
            return output::json(self);
        }
        let say = |line: &str| writeln!(io::stdout(), "{}", printable(line));
        let Assessment { summary, next_step, warnings, .. } = &self.assessment;
        say(summary)?;
        next_step.iter().try_for_each(|step| say(&format!("Next step: {step}")))?;
        warnings.iter().try_for_each(|warning| say(&format!("Warning: {warning}")))?;
        say("")?;
        let instances = self.details.instances.iter().map(InstanceLine::of);
        let mut details = json!(self.details);
        details["instances"] = json!(Vec::from_iter(instances));
        if !self.details.nameless_agencies.is_empty() {
            details["remarks"] = json!(["`explain COMPANY_ID` says why an agency has no name."]);
        }
        format.print(&details)
    }
}

impl Details {
    /// Adds to the partitions what the tables say, and to `warnings` what of that needs attention.
    pub fn read(
        database: &Database,
        overview: &Overview,
        partitions: Vec<PartitionLine>,
        warnings: &mut Vec<String>,
    ) -> Result<Details, Error> {
        let mut details = Details {
            freshness: Source::BOTH.map(|source| FreshnessLine::of(source, overview)).into(),
            partitions,
            instances: overview.running().cloned().collect(),
            ..Details::default()
        };
        // Whether a note is open depends on its row, so a table that is locked hides the notes too.
        details.counts = match table::row_counts(database) {
            Ok(counts) => counts,
            Err(error) => {
                warnings.push(format!("The rows were not counted: {error}"));
                return Ok(details);
            }
        };
        details.notes = notes::open(database, LISTED_NOTES)?;
        if !details.notes.is_empty() {
            let warning = "Some records were not applied, and their notes are open. `verify` gives \
                           the next step.";
            warnings.push(warning.to_owned());
        }
        if details.counts.agents_without_agency_name > Some(0) {
            details.nameless_agencies = table::nameless_agencies(database, LISTED_AGENCIES)?;
        }
        Ok(details)
    }
}

impl FreshnessLine {
    fn of(source: Source, overview: &Overview) -> FreshnessLine {
        let time = overview.fresh_as_of(source);
        let age_seconds = time.map(|time| overview.age(time).as_secs());
        FreshnessLine { source, fresh_as_of: time.map(|it| it.trunc_subsecs(0)), age_seconds }
    }
}

impl<'a> InstanceLine<'a> {
    fn of(instance: &'a Instance) -> InstanceLine<'a> {
        let set = instance.settings.0.iter().filter(|(_, value)| !value.is_empty());
        let settings: Vec<_> = set
            .map(|(name, value)| format!("{}={value}", name.trim_start_matches("WALLET_SYNC_")))
            .collect();
        InstanceLine {
            instance: instance.to_string(),
            release: &instance.release,
            cluster: instance.cluster_id.as_deref(),
            group: &instance.group_id,
            settings: settings.join(" "),
        }
    }
}
