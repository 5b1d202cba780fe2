//! Tests of the built binary. They are one program, so that they can share their servers.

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

mod connections;
mod faults;
mod freshness;
mod obstacles;
mod ops;
mod released;
mod servers;
mod suite;
mod support;
mod tools;
