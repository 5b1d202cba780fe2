//! A progress bar for long work.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// On stderr, and only if that is a terminal.
pub fn bar(task: &'static str, total: u64) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{msg:20} {wide_bar} {human_pos}/{human_len} {eta:>4}");
    let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(total)
        .with_style(style)
        .with_message(task)
        .with_finish(ProgressFinish::AndClear)
}
