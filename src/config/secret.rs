//! A secret given as a value or as a file.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use crate::sys::setting_file;

pub enum Secret {
    Value(String),
    File { variable: String, path: PathBuf },
}

impl Secret {
    /// Takes the secret from the variable `name`, or from the file that `{name}_FILE` points to,
    /// which must be readable now.
    pub fn new(
        name: &str,
        value: Option<&str>,
        file: Option<&Path>,
    ) -> anyhow::Result<Option<Secret>> {
        let Some(path) = file else {
            return Ok(value.map(|it| Secret::Value(without_line_end(it).to_owned())));
        };
        ensure!(value.is_none(), "{name} and {name}_FILE are both set; keep one");
        let file = Secret::File { variable: format!("{name}_FILE"), path: path.to_owned() };
        let value = file.read()?;
        // A pipe, as from the shell's `<(...)`, can be read only once.
        Ok(Some(if path.is_file() { file } else { Secret::Value(value) }))
    }

    /// Reads a file anew, so that a rotated secret is picked up.
    pub fn read(&self) -> anyhow::Result<String> {
        let (variable, path) = match self {
            Secret::Value(value) => return Ok(value.clone()),
            Secret::File { variable, path } => (variable, path),
        };
        let text = std::fs::read_to_string(path)
            .with_context(|| setting_file::unreadable(variable, path))?;
        let secret = without_line_end(text.trim_start_matches('\u{feff}'));
        ensure!(!secret.is_empty(), "{variable}: the file is empty");
        Ok(secret.to_owned())
    }
}

/// Removes only the line end. Spaces and quotes stay, since they may be part of a password.
fn without_line_end(text: &str) -> &str {
    text.trim_end_matches(['\r', '\n'])
}
