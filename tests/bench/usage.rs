//! What the system tells: the processor time and memory of a process, and the hardware.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::support::process;

/// `USER_HZ`, which Linux fixes for user space.
const TICKS_PER_SECOND: f64 = 100.0;

/// User and system time of the process and its children, living or not.
pub fn cpu_seconds(pid: u32) -> f64 {
    let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children"));
    let children = children.unwrap_or_default();
    let living: f64 =
        children.split_whitespace().map(|pid| cpu_seconds(pid.parse().unwrap())).sum();
    // utime, stime, cutime and cstime.
    let ticks: f64 = stat(pid).iter().skip(11).take(4).map(|n| n.parse::<f64>().unwrap()).sum();
    living + ticks / TICKS_PER_SECOND
}

/// The most resident memory it has had. `None` once it has exited.
pub fn peak_megabytes(pid: u32) -> Option<f64> {
    megabytes(&format!("/proc/{pid}/status"), "VmHWM")
}

pub fn hardware() -> String {
    let cores = std::thread::available_parallelism().unwrap();
    let processor = field("/proc/cpuinfo", "model name").unwrap_or("an unnamed processor".into());
    let gigabytes = megabytes("/proc/meminfo", "MemTotal").unwrap() / 1e3;
    format!("{cores} cores of {processor} and {gigabytes:.0} GB, shared with both servers")
}

pub fn free_gigabytes(directory: &Path) -> f64 {
    let mut df = Command::new("df");
    let listing = process::finish(df.args(["--output=avail", "-B1"]).arg(directory), b"");
    listing.succeeded().stdout.lines().last().unwrap().trim().parse::<f64>().unwrap() / 1e9
}

pub fn parent(pid: u32) -> u32 {
    stat(pid)[1].parse().unwrap()
}

/// The fields after the name, which may hold spaces. None if the process is gone.
fn stat(pid: u32) -> Vec<String> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    let (_, fields) = stat.rsplit_once(')').unwrap_or_default();
    fields.split_whitespace().map(String::from).collect()
}

fn megabytes(file: &str, name: &str) -> Option<f64> {
    Some(field(file, name)?.strip_suffix(" kB")?.parse::<f64>().ok()? * 1024.0 / 1e6)
}

/// The value on a line of the form `name: value`.
fn field(file: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(file).ok()?;
    let (_, value) = text.lines().find(|line| line.starts_with(name))?.split_once(':')?;
    Some(value.trim().into())
}
