//! How settings spell the values of the core's enums, which do not depend on clap themselves.

use clap::ValueEnum;
use clap::builder::PossibleValue;

use crate::decode::dead_letter::OriginalSetting;
use crate::kafka::FetcherSetting;
use crate::replica::CompanyNames;

impl ValueEnum for CompanyNames {
    fn value_variants<'a>() -> &'a [Self] {
        &[CompanyNames::Remember, CompanyNames::Siblings]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(match self {
            CompanyNames::Remember => PossibleValue::new("remember")
                .help("From the company's newest event, even if it had no agents then"),
            CompanyNames::Siblings => PossibleValue::new("siblings")
                .help("From the company's other rows only, which is the letter of the spec"),
        })
    }
}

impl ValueEnum for FetcherSetting {
    fn value_variants<'a>() -> &'a [Self] {
        &[FetcherSetting::Auto, FetcherSetting::Kafka, FetcherSetting::Wire]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(match self {
            FetcherSetting::Auto => {
                PossibleValue::new("auto").help("The `kafka` crate wherever it is exact, else wire")
            }
            FetcherSetting::Kafka => PossibleValue::new("kafka")
                .help("The `kafka` crate, pausing a partition that it cannot read"),
            FetcherSetting::Wire => {
                PossibleValue::new("wire").help("The built-in client, which reads everything")
            }
        })
    }
}

impl ValueEnum for OriginalSetting {
    fn value_variants<'a>() -> &'a [Self] {
        &[OriginalSetting::Omit, OriginalSetting::Keep]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(match self {
            OriginalSetting::Keep => {
                PossibleValue::new("keep").help("The whole record, unless it is too large")
            }
            OriginalSetting::Omit => PossibleValue::new("omit")
                .help("Only where the record is; the `dlq` commands read it from its topic"),
        })
    }
}
