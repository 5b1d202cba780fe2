//! How a connection to a broker is encrypted and authenticated.

use openssl::ssl::SslConnector;

use super::Credentials;

#[derive(Clone)]
pub struct Security {
    pub tls: Option<SslConnector>,
    pub sasl: Option<Credentials>,
}

impl Security {
    /// The connector for a new connection, if TLS is on.
    pub fn connector(&self) -> anyhow::Result<Option<SslConnector>> {
        Ok(self.tls.clone())
    }
}
