//! OpenTelemetry's standard variables.

use super::BadSettings;
use crate::telemetry::TraceSettings;

pub struct Otel {
    /// `None` if traces have nowhere to go or are turned off.
    pub traces: Option<TraceSettings>,
    /// One for each variable that was passed over, and why.
    pub warnings: Vec<String>,
}

pub fn from_environment() -> Result<Otel, BadSettings> {
    Ok(Otel { traces: TraceSettings::from_environment()?, warnings: Vec::new() })
}
