//! The spec and the contract, checked against the built binary on real servers.

/// Makes each named `fn(Version)` two tests.
macro_rules! on_both_brokers {
    ($($test:ident,)*) => {$(
        mod $test {
            use crate::support::kafka::Version;

            #[test]
            #[ignore = "needs Kafka: run scripts/test"]
            fn on_kafka_3() {
                super::$test(Version::V3);
            }

            #[test]
            #[ignore = "needs Kafka: run scripts/test"]
            fn on_kafka_4() {
                super::$test(Version::V4);
            }
        }
    )*};
}

#[path = "../support/mod.rs"]
mod support;

mod acceptance;
mod backlog;
mod dead_letters;
mod decoding;
mod fetching;
mod histories;
mod invariants;
mod migrations;
mod observability;
mod offsets;
mod privacy;
mod record_files;
mod settings;
