//! Starting Kafka's JVMs cheaply. What is slow to make is kept in the cache, beside the jars.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, OnceLock};

use super::{Kafka, Options, Version};
use crate::support::events::user;
use crate::support::kcat::Kcat;
use crate::support::process;

/// For a short life: the quick compiler only, few collections, and no check of trusted bytecode.
const OPTIONS: &str = "-Xms256m -Xmn128m -Xmx768m -XX:MetaspaceSize=128m -XX:+UseSerialGC
    -XX:TieredStopAtLevel=1 -XX:-UsePerfData
    -XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote -Xlog:disable
    -Dorg.slf4j.simpleLogger.defaultLogLevel=warn
    -Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info";

/// A JVM with Kafka's jars on its class path.
pub fn java(version: Version, class: &str) -> Command {
    java_with(version, &[use_archive(version)], class)
}

/// The option that loads classes from the archive.
pub(super) fn use_archive(version: Version) -> String {
    static ARCHIVES: [OnceLock<PathBuf>; 2] = [OnceLock::new(), OnceLock::new()];
    let archive = ARCHIVES[version.index()].get_or_init(|| class_archive(version));
    format!("-XX:SharedArchiveFile={}", archive.display())
}

pub(super) fn java_with(version: Version, options: &[String], class: &str) -> Command {
    let mut java = Command::new("java");
    java.args(OPTIONS.split_whitespace()).args(options);
    java.args(["-cp", &format!("{}/*", jars(version)), class]);
    java
}

/// The classes that a working broker loads, ready to be mapped into memory (class-data sharing).
fn class_archive(version: Version) -> PathBuf {
    // An archive fits only the JVM that wrote it.
    static JVM: LazyLock<String> = LazyLock::new(|| stdout(Command::new("java").arg("--version")));
    cached(version, "classes", (&*JVM, OPTIONS), |path| {
        let record = format!("-XX:ArchiveClassesAtExit={}", path.display());
        let kafka = Kafka::formatted(version, &Options::default());
        kafka.nodes[0].launch_with(record);
        kafka.await_ready();
        kafka.create_topic("any", 1);
        let kcat = Kcat::new(&kafka.brokers());
        kcat.produce("any", &[user(1, 1)]);
        kcat.consume("any");
        kafka.nodes[0].stop();
    })
}

/// A file or directory that `make` writes once for each `key`, whichever process asks first.
pub(super) fn cached(
    version: Version,
    name: &str,
    key: impl Hash,
    make: impl FnOnce(&Path),
) -> PathBuf {
    let mut hasher = DefaultHasher::new();
    key.hash(&mut hasher);
    let path = format!("{}.{name}-{:x}", jars(version), hasher.finish());
    let lock = File::create(format!("{path}.lock")).unwrap();
    lock.lock().unwrap();
    if !Path::new(&path).exists() {
        let partial = format!("{path}.{}", std::process::id());
        make(partial.as_ref());
        fs::rename(partial, &path).unwrap();
    }
    path.into()
}

fn jars(version: Version) -> &'static str {
    static JARS: [OnceLock<String>; 2] = [OnceLock::new(), OnceLock::new()];
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/kafka-libs");
    let fetch = || stdout(Command::new(script).arg((version as u8).to_string()));
    JARS[version.index()].get_or_init(fetch).trim()
}

pub(super) fn stdout(command: &mut Command) -> String {
    process::finish(command, b"").succeeded().stdout
}
