//! What a connection string means: which servers to try, as whom, and which of them will do.

use std::env;
use std::path::Path;
use std::time::Duration;

use anyhow::{anyhow, bail};
use postgres::Config;
use postgres::config::ChannelBinding;

use super::grammar::{self, URL_FORM};
use super::options::Options;
use super::server::{Server, TcpOptions};
use super::ssl::{Mode, Ssl};

pub struct Target {
    pub(super) servers: Vec<Server>,
    pub(super) wanted: Wanted,
    /// The crate's settings for the login, without the address, which the proxy fills in.
    pub(super) session: Config,
    pub(super) ssl: Ssl,
    pub(super) tcp: TcpOptions,
    pub(super) connect_timeout: Option<Duration>,
}

/// What a command does with the database.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    Write,
}

/// Which servers will do: libpq's `target_session_attrs`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Wanted {
    ReadWrite,
    ReadOnly,
    Primary,
    Standby,
    PreferStandby,
    /// What `any` is taken to mean: the primary is preferred, since a standby may lag.
    PreferPrimary,
}

impl Target {
    /// Takes libpq's URL or its `keyword=value` form, and fills the gaps from the environment.
    /// `password` replaces any other.
    pub fn parse(text: &str, password: Option<&str>, access: Access) -> anyhow::Result<Target> {
        let variable = |name: &str| Some(env::var_os(name)?.to_string_lossy().into_owned());
        let mut target = Target::parse_in(text, access, &variable, env::home_dir().as_deref())?;
        if let Some(password) = password {
            target.session.password(password);
        }
        Ok(target)
    }

    pub(super) fn parse_in(
        text: &str,
        access: Access,
        variable: &dyn Fn(&str) -> Option<String>,
        home: Option<&Path>,
    ) -> anyhow::Result<Target> {
        let target = Options::read(text, variable).and_then(|it| Target::of(&it, access, home));
        target.map_err(|error| match grammar::foreign_kind(text) {
            Some(kind) => anyhow!("this is {kind}; write it as {URL_FORM}"),
            None => error,
        })
    }

    fn of(options: &Options, access: Access, home: Option<&Path>) -> anyhow::Result<Target> {
        let ssl = Ssl::read(options, home)?;
        let mut servers = Server::list(options, ssl.mode == Mode::VerifyFull)?;
        let orders = [("disable", false), ("random", true)];
        if options.choice("load_balance_hosts", &orders)? == Some(true) {
            fastrand::shuffle(&mut servers);
        }
        let mut session = session(options)?;
        ssl.configure(&mut session);
        let connect_timeout = options.number("connect_timeout")?.filter(|seconds| *seconds > 0);
        Ok(Target {
            servers,
            wanted: wanted(options, access)?,
            session,
            ssl,
            tcp: TcpOptions::read(options)?,
            connect_timeout: connect_timeout.map(|seconds| Duration::from_secs(seconds.into())),
        })
    }
}

fn session(options: &Options) -> anyhow::Result<Config> {
    // These are fixed, so a value that asks for anything else is refused.
    options.choice("gssencmode", &[("disable", ()), ("prefer", ())])?;
    options.choice("client_encoding", &["UTF8", "UTF-8", "unicode", "auto"].map(|it| (it, ())))?;
    options.choice("min_protocol_version", &[("3.0", ())])?;

    let mut session = Config::new();
    options.text("user").map(|user| session.user(user));
    options.text("password").map(|password| session.password(password));
    options.text("dbname").map(|name| session.dbname(name));
    options.text("options").map(|options| session.options(options));
    let name = options.text("application_name").or(options.text("fallback_application_name"));
    session.application_name(name.unwrap_or(env!("CARGO_PKG_NAME")));
    let bindings = [
        ("disable", ChannelBinding::Disable),
        ("prefer", ChannelBinding::Prefer),
        ("require", ChannelBinding::Require),
    ];
    options.choice("channel_binding", &bindings)?.map(|binding| session.channel_binding(binding));
    Ok(session)
}

fn wanted(options: &Options, access: Access) -> anyhow::Result<Wanted> {
    let choices = [
        ("any", Wanted::PreferPrimary),
        ("read-write", Wanted::ReadWrite),
        ("read-only", Wanted::ReadOnly),
        ("primary", Wanted::Primary),
        ("standby", Wanted::Standby),
        ("prefer-standby", Wanted::PreferStandby),
    ];
    let wanted = options.choice("target_session_attrs", &choices)?.unwrap_or(Wanted::PreferPrimary);
    match (access, wanted) {
        (Access::Read, _) => Ok(wanted),
        (Access::Write, Wanted::ReadOnly | Wanted::Standby) => {
            bail!("target_session_attrs asks for a server without writes, and this command writes")
        }
        (Access::Write, _) => Ok(Wanted::ReadWrite),
    }
}
