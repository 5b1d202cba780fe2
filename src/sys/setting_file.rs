//! The message for a file that a setting names and that cannot be read.

use std::path::Path;

/// Words the error. The secret itself may have been put in the path's place, so the path is shown
/// only if it begins with a directory that exists.
pub fn unreadable(setting: &str, path: &Path) -> String {
    let is_real = |directory: &Path| directory.file_name().is_some() && directory.is_dir();
    match path.ancestors().any(is_real) {
        true => format!("{setting}: cannot read the file {path:?}"),
        false => format!("{setting}: cannot read the file, whose path may be a secret"),
    }
}
