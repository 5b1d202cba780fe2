//! How a connection to a broker is encrypted and authenticated.

use std::sync::Arc;

use openssl::ssl::SslConnector;

use super::Credentials;
use crate::sys::tls::{ConnectorCache, TlsFiles};

#[derive(Clone)]
pub struct Security {
    pub tls: Option<TlsFiles>,
    pub sasl: Option<Credentials>,
    cache: Arc<ConnectorCache>,
}

impl Security {
    /// Reads the files once, so that bad ones are refused at start.
    pub fn new(tls: Option<TlsFiles>, sasl: Option<Credentials>) -> anyhow::Result<Security> {
        let security = Security { tls, sasl, cache: Arc::default() };
        security.connector()?;
        Ok(security)
    }

    /// The connector for a new connection, if TLS is on, from the files as they are now.
    pub fn connector(&self) -> anyhow::Result<Option<SslConnector>> {
        self.tls.as_ref().map(|files| self.cache.connector(files)).transpose()
    }
}
