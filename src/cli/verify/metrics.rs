//! `verify --metrics-file`: the result in node_exporter's textfile format.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use chrono::Utc;
use prometheus::{Encoder, Gauge, GaugeVec, Opts, Registry, TextEncoder};
use tempfile::NamedTempFile;

use super::Report;

/// Writes the metrics file. `report` is `None` if the comparison failed, and then there are no
/// counts.
pub fn write(path: &Path, report: Option<&Report>, duration: Duration) -> anyhow::Result<()> {
    let registry = Registry::new_custom(Some("wallet_identity_sync_verify".to_owned()), None)?;
    let gauge = |name: &str, help: &str, value: f64| {
        let gauge = Gauge::new(name, help)?;
        gauge.set(value);
        registry.register(Box::new(gauge))
    };
    gauge("last_run_timestamp_seconds", "When verify last ended", Utc::now().timestamp() as f64)?;
    gauge("duration_seconds", "How long it ran", duration.as_secs_f64())?;
    gauge("success", "1 if the comparison ran to its end", f64::from(report.is_some()))?;
    if let Some(report) = report {
        gauge(
            "drift_rows",
            "Users and companies that have drifted, and losses without a key",
            report.drift() as f64,
        )?;
        gauge(
            "compared_ratio",
            "The share of users compared in every column",
            report.compared_ratio,
        )?;
        gauge(
            "compared_rows",
            "Users compared with a record of theirs",
            report.tally.compared as f64,
        )?;
        let rows = GaugeVec::new(Opts::new("rows", "Users with each finding"), &["finding"])?;
        for (finding, count) in report.tally.by_finding() {
            rows.with_label_values(&[finding]).set(count as f64);
        }
        registry.register(Box::new(rows))?;
    }
    replace(path, &registry).with_context(|| format!("cannot write {}", path.display()))
}

/// Replaces the file by renaming a new one over it, so that a scrape never reads half of it.
fn replace(path: &Path, registry: &Registry) -> anyhow::Result<()> {
    let mut file = NamedTempFile::new_in(path.parent().context("it is not a file's path")?)?;
    TextEncoder::new().encode(&registry.gather(), &mut file)?;
    // node_exporter runs as another user.
    file.as_file().set_permissions(Permissions::from_mode(0o644))?;
    file.as_file().sync_all()?;
    file.persist(path).map_err(|failed| failed.error)?;
    Ok(())
}
