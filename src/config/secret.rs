//! A secret given as a value or as a file.

use std::path::Path;

use anyhow::Context;

/// The value of the variable `name`, or of the file that `{name}_FILE` points to.
pub fn secret(
    name: &str,
    value: Option<&str>,
    file: Option<&Path>,
) -> anyhow::Result<Option<String>> {
    let Some(file) = file else { return Ok(value.map(str::to_owned)) };
    anyhow::ensure!(value.is_none(), "{name} and {name}_FILE are both set; keep one");
    // The path is not shown, in case the secret itself was put in its place.
    let text = std::fs::read_to_string(file)
        .with_context(|| format!("{name}_FILE: cannot read the file"))?;
    let secret = text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
    anyhow::ensure!(!secret.is_empty(), "{name}_FILE: the file is empty");
    Ok(Some(secret.to_owned()))
}
