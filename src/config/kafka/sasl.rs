//! How to log in to Kafka.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use clap::builder::{EnumValueParser, PathBufValueParser, PossibleValue, StringValueParser};
use clap::{Args, ValueEnum};
use ureq::http::Uri;

use super::tls_file;
use crate::config::otel::http_url;
use crate::config::proxy;
use crate::config::secret::Secret;
use crate::config::tidy::Tidy;
use crate::kafka::{Credentials, Extension, Issuer, Mechanism, ReadSecret, Tokens};
use crate::sys::tls::TlsFiles;

#[derive(Args)]
pub struct SaslSettings {
    /// Log in by SASL
    #[arg(
        long,
        env = "WALLET_SYNC_KAFKA_SASL_MECHANISM",
        value_name = "MECHANISM",
        ignore_case = true
    )]
    #[arg(value_parser = Tidy(EnumValueParser::<Mechanism>::new()))]
    kafka_sasl_mechanism: Option<Mechanism>,

    /// The SASL user; with oauthbearer, the client id
    #[arg(long, env = "WALLET_SYNC_KAFKA_SASL_USERNAME", value_name = "NAME")]
    #[arg(value_parser = Tidy(StringValueParser::new()))]
    kafka_sasl_username: Option<String>,

    /// The SASL password; with oauthbearer, the client secret
    #[arg(long, env = "WALLET_SYNC_KAFKA_SASL_PASSWORD", value_name = "PASSWORD")]
    kafka_sasl_password: Option<String>,

    /// A file that holds the password or the client secret
    #[arg(long, env = "WALLET_SYNC_KAFKA_SASL_PASSWORD_FILE", value_name = "FILE")]
    #[arg(value_parser = Tidy(PathBufValueParser::new()))]
    kafka_sasl_password_file: Option<PathBuf>,

    /// With oauthbearer, the OIDC issuer's token endpoint
    #[arg(long, env = "WALLET_SYNC_KAFKA_SASL_OAUTH_TOKEN_URL", value_name = "URL")]
    #[arg(value_parser = Tidy(token_url))]
    kafka_sasl_oauth_token_url: Option<Uri>,

    /// The scope to ask the issuer for
    #[arg(long, env = "WALLET_SYNC_KAFKA_SASL_OAUTH_SCOPE", value_name = "SCOPE")]
    #[arg(value_parser = Tidy(StringValueParser::new()))]
    kafka_sasl_oauth_scope: Option<String>,

    /// The issuer's CA, in PEM, in place of the system's
    #[arg(long, env = "WALLET_SYNC_KAFKA_SASL_OAUTH_CA_FILE", value_name = "FILE")]
    #[arg(value_parser = Tidy(PathBufValueParser::new()))]
    kafka_sasl_oauth_ca_file: Option<PathBuf>,

    /// SASL extensions to send with the token, separated by commas
    #[arg(long, env = "WALLET_SYNC_KAFKA_SASL_OAUTH_EXTENSIONS", value_name = "KEY=VALUE")]
    #[arg(value_delimiter = ',', value_parser = Tidy(str::parse::<Extension>))]
    kafka_sasl_oauth_extensions: Vec<Extension>,
}

impl SaslSettings {
    pub fn credentials(&self, timeout: Duration) -> anyhow::Result<Option<Credentials>> {
        let password = Secret::new(
            "WALLET_SYNC_KAFKA_SASL_PASSWORD",
            self.kafka_sasl_password.as_deref(),
            self.kafka_sasl_password_file.as_deref(),
        )?;
        let (mechanism, username) = (self.kafka_sasl_mechanism, self.kafka_sasl_username.clone());
        if mechanism != Some(Mechanism::OAuthBearer)
            && let Some(name) = self.any_oauth_setting()
        {
            bail!(
                "WALLET_SYNC_KAFKA_SASL_OAUTH_{name} needs WALLET_SYNC_KAFKA_SASL_MECHANISM=oauthbearer"
            );
        }
        let missing = match (mechanism, username, password) {
            (None, None, None) => return Ok(None),
            (Some(mechanism), Some(username), Some(password)) => {
                let password: ReadSecret = Arc::new(move || password.read());
                return Ok(Some(match mechanism {
                    Mechanism::OAuthBearer => self.bearer(username, password, timeout)?,
                    _ => Credentials::Password { mechanism, username, password },
                }));
            }
            (None, ..) => "MECHANISM",
            (_, None, _) => "USERNAME",
            (.., None) => "PASSWORD",
        };
        bail!(
            "WALLET_SYNC_KAFKA_SASL_{missing} is not set; SASL takes a mechanism, a username (or \
             client id) and a password (or client secret)"
        )
    }

    /// Whether a login shows its secret to anyone who can read the connection. SCRAM does not.
    pub fn sends_secret(&self) -> bool {
        matches!(self.kafka_sasl_mechanism, Some(Mechanism::Plain | Mechanism::OAuthBearer))
    }

    fn bearer(
        &self,
        client_id: String,
        client_secret: ReadSecret,
        timeout: Duration,
    ) -> anyhow::Result<Credentials> {
        let token_url = self.kafka_sasl_oauth_token_url.clone().context(
            "WALLET_SYNC_KAFKA_SASL_OAUTH_TOKEN_URL is not set; oauthbearer gets its tokens there",
        )?;
        let ca = tls_file("WALLET_SYNC_KAFKA_SASL_OAUTH_CA_FILE", &self.kafka_sasl_oauth_ca_file);
        let tls = TlsFiles { ca, ..TlsFiles::default() };
        // The file is read once now, so that a bad one is refused at start.
        tls.for_http()?;
        let scope = self.kafka_sasl_oauth_scope.clone();
        let proxy = proxy::for_url(&token_url, |name| std::env::var(name).ok())?;
        let issuer = Issuer { token_url, client_id, client_secret, scope, tls, proxy, timeout };
        let extensions = self.kafka_sasl_oauth_extensions.clone();
        Ok(Credentials::Bearer { tokens: Arc::new(Tokens::new(issuer)), extensions })
    }

    fn any_oauth_setting(&self) -> Option<&'static str> {
        let settings = [
            ("TOKEN_URL", self.kafka_sasl_oauth_token_url.is_some()),
            ("SCOPE", self.kafka_sasl_oauth_scope.is_some()),
            ("CA_FILE", self.kafka_sasl_oauth_ca_file.is_some()),
            ("EXTENSIONS", !self.kafka_sasl_oauth_extensions.is_empty()),
        ];
        settings.into_iter().find_map(|(name, is_set)| is_set.then_some(name))
    }
}

fn token_url(text: &str) -> Result<Uri, &'static str> {
    http_url(text).ok_or("expected a URL such as https://HOST/oauth2/token")
}

impl ValueEnum for Mechanism {
    fn value_variants<'a>() -> &'a [Self] {
        &[Mechanism::Plain, Mechanism::ScramSha256, Mechanism::ScramSha512, Mechanism::OAuthBearer]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(match self {
            Mechanism::Plain => "plain",
            Mechanism::ScramSha256 => "scram-sha-256",
            Mechanism::ScramSha512 => "scram-sha-512",
            Mechanism::OAuthBearer => "oauthbearer",
        }))
    }
}
