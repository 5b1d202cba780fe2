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
    /// Prints a report, which is any struct. For people, its `warnings` and its `verdict` or
    /// `cause` come first. Then each list becomes a table, and each other field that is not zero a
    /// line. Its `remarks` and `next_step` come last.
    pub fn print(self, report: &impl Serialize) -> anyhow::Result<()> {
        if self.json {
            return json(report);
        }
        let report = serde_json::to_value(report)?;
        let (mut tables, mut legend, mut closing) = (Vec::new(), Vec::new(), Vec::new());
        for (name, value) in members(&report) {
            match (name.as_str(), value) {
                ("warnings", Value::Array(warnings)) => warnings
                    .iter()
                    .try_for_each(|it| writeln!(io::stdout(), "Warning: {}", cell(it)))?,
                ("verdict" | "cause", _) => writeln!(io::stdout(), "{}", cell(value))?,
                // `ok` is left out, since the verdict says the same.
                ("ok", Value::Bool(_)) => {}
                ("remarks", Value::Array(remarks)) => closing.extend(remarks.iter().map(cell)),
                ("next step", _) => closing.push(format!("Next step: {}", cell(value))),
                (_, Value::Array(rows)) => tables.push(rows),
                (_, Value::Object(_)) => legend.extend(
                    members(value)
                        .map(|(inner, value)| vec![format!("{name} {inner}"), cell(value)]),
                ),
                _ => legend.push(vec![name, cell(value)]),
            }
        }
        let mut is_first = report.get("verdict").or(report.get("cause")).is_none();
        let mut gap =
            || if std::mem::take(&mut is_first) { Ok(()) } else { writeln!(io::stdout()) };
        for rows in tables {
            gap()?;
            table(rows)?;
        }
        for lines in [legend, closing.into_iter().map(|line| vec![line]).collect()] {
            if !lines.is_empty() {
                gap()?;
                align(&lines)?;
            }
        }
        Ok(())
    }
}

pub fn json(value: &impl Serialize) -> anyhow::Result<()> {
    Ok(writeln!(io::stdout(), "{}", serde_json::to_string(value)?)?)
}

/// Writes a line on stderr about one record or row. The work goes on even if nobody reads it.
pub fn warn(line: &str) {
    _ = writeln!(io::stderr(), "{}", printable(line));
}

/// A number with its noun, such as `1 user` or `2 users`.
pub fn count(number: u64, one: &str, many: &str) -> String {
    format!("{number} {}", if number == 1 { one } else { many })
}

pub fn exit_status(has_found_a_fault: bool) -> ExitCode {
    ExitCode::from(u8::from(has_found_a_fault))
}

/// Prints an aligned table. Each row is a struct, whose fields name the columns. A row may leave
/// some out.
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

/// An object's members, but for those that are zero, false, null or an empty list.
fn members(value: &Value) -> impl Iterator<Item = (String, &Value)> {
    let is_nothing = |it: &Value| {
        it.is_null() || *it == false || *it == 0 || it.as_array().is_some_and(Vec::is_empty)
    };
    let members = value.as_object().into_iter().flatten().filter(move |(_, it)| !is_nothing(it));
    members.map(|(name, value)| (name.replace('_', " "), value))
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
