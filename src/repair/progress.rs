//! A progress bar for long work.

use std::io::{self, Write};
use std::sync::Once;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::kafka::ScanProgress;

/// Makes a progress bar. It is drawn on stderr, and only if that is a terminal.
pub fn bar(task: &'static str, total: u64) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{msg:20} {wide_bar} {human_pos}/{human_len} {eta:>4}");
    let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(total)
        .with_style(style)
        .with_message(task)
        .with_finish(ProgressFinish::AndClear)
}

impl ScanProgress for ProgressBar {
    fn advanced(&self, offsets: u64) {
        self.inc(offsets);
    }

    fn throttled(&self, time: Duration) {
        static WARNING: Once = Once::new();
        WARNING.call_once(|| {
            let warning = format!(
                "warning: Kafka throttles this client by its quota (first for {} ms), so this will be slow",
                time.as_millis()
            );
            _ = self.suspend(|| writeln!(io::stderr(), "{warning}"));
        });
    }
}
