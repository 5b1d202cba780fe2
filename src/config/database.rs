//! How to reach PostgreSQL.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use clap::Args;
use clap::builder::PathBufValueParser;

use super::secret::Secret;
use super::tidy::{Tidy, tidy};
use super::{BadSettings, seconds};
use crate::postgres::{Access, Connector, Database, Target};

#[derive(Args)]
#[command(next_help_heading = "PostgreSQL")]
pub struct DatabaseSettings {
    /// postgres://USER@HOST[,HOST]/DATABASE, with libpq's options, such as ?sslmode=verify-full
    #[arg(long, env = "WALLET_SYNC_DATABASE_URL", value_name = "URL")]
    database_url: Option<String>,

    /// A file that holds the URL
    #[arg(long, env = "WALLET_SYNC_DATABASE_URL_FILE", value_name = "FILE")]
    #[arg(value_parser = Tidy(PathBufValueParser::new()))]
    database_url_file: Option<PathBuf>,

    /// The password, in place of one in the URL
    #[arg(long, env = "WALLET_SYNC_DATABASE_PASSWORD", value_name = "PASSWORD")]
    database_password: Option<String>,

    /// A file that holds the password
    #[arg(long, env = "WALLET_SYNC_DATABASE_PASSWORD_FILE", value_name = "FILE")]
    #[arg(value_parser = Tidy(PathBufValueParser::new()))]
    database_password_file: Option<PathBuf>,

    /// The limit on connecting and on a statement; a wait for a lock gets a third of it
    #[arg(long, env = "WALLET_SYNC_DATABASE_TIMEOUT", value_name = "SECONDS")]
    #[arg(default_value = "30", value_parser = Tidy(seconds))]
    pub database_timeout: Duration,
}

impl DatabaseSettings {
    /// A pool of connections to the first server that accepts writes.
    pub fn database(&self, connections: u32) -> Result<Database, BadSettings> {
        self.pool(connections, Access::Write)
    }

    /// A pool for commands that only read. A read-only role will do, and so will a standby.
    pub fn read_only_database(&self, connections: u32) -> Result<Database, BadSettings> {
        self.pool(connections, Access::Read)
    }

    fn pool(&self, connections: u32, access: Access) -> Result<Database, BadSettings> {
        const URL: &str = "WALLET_SYNC_DATABASE_URL";
        let url = Secret::new(
            URL,
            self.database_url.as_deref(),
            self.database_url_file.as_deref(),
        )?
        .with_context(|| {
            format!("{URL} is not set; set it, or --database-url, to postgres://USER@HOST/DATABASE")
        })?;
        let password = Secret::new(
            "WALLET_SYNC_DATABASE_PASSWORD",
            self.database_password.as_deref(),
            self.database_password_file.as_deref(),
        )?;
        let connector = Connector::new(move || {
            let password = password.as_ref().map(Secret::read).transpose()?;
            Target::parse(tidy(&url.read()?), password.as_deref(), access).context(URL)
        })?;
        Ok(Database::new(connector, connections, self.database_timeout))
    }
}
