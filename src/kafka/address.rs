//! A broker's host and port.

use std::fmt;
use std::str::FromStr;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl Address {
    pub(super) fn new(host: &str, port: i32) -> Option<Address> {
        Some(Address { host: host.to_owned(), port: port.try_into().ok()? })
    }
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Address, Self::Err> {
        const EXPECTED: &str = "expected HOST:PORT, several separated by commas";
        let (host, port) = text.trim().rsplit_once(':').ok_or(EXPECTED)?;
        if host.is_empty() || host.contains(['/', '@', ' ']) {
            return Err(EXPECTED);
        }
        let host = host.trim_matches(['[', ']']).to_owned();
        Ok(Address { host, port: port.parse().map_err(|_| EXPECTED)? })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "[{}]:{}", self.host, self.port),
            false => write!(f, "{}:{}", self.host, self.port),
        }
    }
}
