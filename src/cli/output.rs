//! Aligned tables for people and JSON for scripts.

use std::io::{self, Write};
use std::process::ExitCode;

use serde::Serialize;
use serde_json::Value;

#[derive(clap::Args, Clone, Copy)]
pub struct Format {
    /// Print JSON instead of tables
    #[arg(long)]
    pub json: bool,
}

impl Format {
    /// A report is a struct. For people, each of its lists becomes a table, and every other
    /// field a line with its name.
    pub fn print(self, report: &impl Serialize) -> anyhow::Result<()> {
        if self.json {
            return json(report);
        }
        let mut legend = Vec::new();
        for (name, value) in members(&serde_json::to_value(report)?) {
            match value {
                Value::Array(rows) if rows.is_empty() => {}
                Value::Array(rows) => table(rows).and_then(|()| Ok(writeln!(io::stdout())?))?,
                Value::Object(_) => {
                    legend.extend(
                        members(value)
                            .map(|(inner, value)| vec![format!("{name} {inner}"), cell(value)]),
                    );
                }
                _ => legend.push(vec![name, cell(value)]),
            }
        }
        align(&legend)
    }
}

pub fn json(value: &impl Serialize) -> anyhow::Result<()> {
    Ok(writeln!(io::stdout(), "{}", serde_json::to_string(value)?)?)
}

/// A line on stderr about one record or row. The work goes on even if nobody reads it.
pub fn warn(line: &str) {
    _ = writeln!(io::stderr(), "{}", printable(line));
}

pub fn exit_status(has_found_a_fault: bool) -> ExitCode {
    ExitCode::from(u8::from(has_found_a_fault))
}

/// Each row is a struct, whose fields name the columns. A row may leave some out.
pub fn table(rows: &[impl Serialize]) -> anyhow::Result<()> {
    let rows = rows.iter().map(serde_json::to_value).collect::<Result<Vec<_>, _>>()?;
    let mut columns: Vec<&str> = Vec::new();
    for name in rows.iter().filter_map(Value::as_object).flat_map(|row| row.keys()) {
        if !columns.contains(&name.as_str()) {
            columns.push(name);
        }
    }
    if columns.is_empty() {
        return Ok(());
    }
    let mut lines =
        vec![columns.iter().map(|name| name.replace('_', " ").to_uppercase()).collect()];
    for row in &rows {
        lines.push(columns.iter().map(|name| cell(&row[name])).collect());
    }
    align(&lines)
}

/// Escapes control and bidirectional characters, which a terminal would act on.
pub fn printable(text: &str) -> String {
    let is_unsafe =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars()
        .map(|c| if is_unsafe(c) { c.escape_default().to_string() } else { c.to_string() })
        .collect()
}

fn members(value: &Value) -> impl Iterator<Item = (String, &Value)> {
    value.as_object().into_iter().flatten().map(|(name, value)| (name.replace('_', " "), value))
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => "-".to_owned(),
        Value::Bool(yes) => if *yes { "yes" } else { "no" }.to_owned(),
        Value::String(text) => printable(text),
        other => printable(&other.to_string()),
    }
}

fn align(rows: &[Vec<String>]) -> anyhow::Result<()> {
    let width =
        |column: usize| rows.iter().filter_map(|row| Some(row.get(column)?.chars().count())).max();
    let widths: Vec<usize> = (0..).map_while(width).collect();
    for row in rows {
        let line: String = row
            .iter()
            .zip(&widths)
            .map(|(cell, width)| format!("{cell:0$}  ", width.min(&200)))
            .collect();
        writeln!(io::stdout(), "{}", line.trim_end())?;
    }
    Ok(())
}
