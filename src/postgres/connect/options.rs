//! libpq's options, from the connection string or else from their `PG*` variables.

use std::collections::BTreeMap;

use anyhow::{Context, bail, ensure};

use super::grammar::{self, Pair};

/// The keywords that are read, each with its variable, if it has one that is read.
const SUPPORTED: &[(&str, Option<&str>)] = &[
    ("host", Some("PGHOST")),
    ("hostaddr", Some("PGHOSTADDR")),
    ("port", Some("PGPORT")),
    ("dbname", Some("PGDATABASE")),
    ("user", Some("PGUSER")),
    ("password", Some("PGPASSWORD")),
    ("options", Some("PGOPTIONS")),
    ("application_name", Some("PGAPPNAME")),
    ("fallback_application_name", None),
    ("client_encoding", None),
    ("target_session_attrs", Some("PGTARGETSESSIONATTRS")),
    ("load_balance_hosts", Some("PGLOADBALANCEHOSTS")),
    ("connect_timeout", Some("PGCONNECT_TIMEOUT")),
    ("tcp_user_timeout", None),
    ("keepalives", None),
    ("keepalives_idle", None),
    ("keepalives_interval", None),
    ("keepalives_count", None),
    ("channel_binding", Some("PGCHANNELBINDING")),
    ("gssencmode", Some("PGGSSENCMODE")),
    ("min_protocol_version", Some("PGMINPROTOCOLVERSION")),
    ("sslmode", Some("PGSSLMODE")),
    ("sslnegotiation", Some("PGSSLNEGOTIATION")),
    ("sslrootcert", Some("PGSSLROOTCERT")),
    ("sslcrl", Some("PGSSLCRL")),
    ("sslcert", Some("PGSSLCERT")),
    ("sslkey", Some("PGSSLKEY")),
    ("sslpassword", None),
    ("sslcertmode", Some("PGSSLCERTMODE")),
    ("sslsni", Some("PGSSLSNI")),
    ("ssl_min_protocol_version", Some("PGSSLMINPROTOCOLVERSION")),
    ("ssl_max_protocol_version", Some("PGSSLMAXPROTOCOLVERSION")),
];

/// Keywords that are accepted and ignored. They tune only what is never used: GSSAPI, TLS
/// compression and newer protocol versions.
const WITHOUT_EFFECT: &[&str] =
    &["krbsrvname", "gsslib", "gssdelegation", "sslcompression", "max_protocol_version"];

/// Keywords that are refused. A variable is listed if passing over it could make a connection less
/// secure than psql's.
const UNSUPPORTED: &[(&str, Option<&str>)] = &[
    ("service", Some("PGSERVICE")),
    ("requirepeer", Some("PGREQUIREPEER")),
    ("require_auth", Some("PGREQUIREAUTH")),
    ("sslcrldir", Some("PGSSLCRLDIR")),
    ("passfile", None),
    ("replication", None),
    ("sslkeylogfile", None),
    ("scram_client_key", None),
    ("scram_server_key", None),
    ("oauth_issuer", None),
    ("oauth_client_id", None),
    ("oauth_client_secret", None),
    ("oauth_scope", None),
];

pub struct Options(BTreeMap<&'static str, OptionValue>);

pub struct OptionValue {
    pub text: String,
    /// The keyword or the variable that set it, for errors.
    pub name: &'static str,
}

fn keywords() -> impl Iterator<Item = (&'static str, Option<&'static str>)> {
    let without_effect = WITHOUT_EFFECT.iter().map(|keyword| (*keyword, None));
    SUPPORTED.iter().chain(UNSUPPORTED).copied().chain(without_effect)
}

impl Options {
    pub fn read(text: &str, variable: &dyn Fn(&str) -> Option<String>) -> anyhow::Result<Options> {
        let mut options = Options(BTreeMap::new());
        for pair in grammar::parse(text)? {
            options.set(pair)?;
        }
        for (keyword, name) in keywords() {
            if let Some(name) = name
                && let Some(text) = variable(name)
            {
                options.0.entry(keyword).or_insert(OptionValue { text, name });
            }
        }
        if variable("PGREQUIRESSL").is_some_and(|text| text.starts_with('1')) {
            let value = OptionValue { text: "require".to_owned(), name: "PGREQUIRESSL" };
            options.0.entry("sslmode").or_insert(value);
        }
        if let Some(value) = UNSUPPORTED.iter().find_map(|(keyword, _)| options.get(keyword)) {
            bail!("{} is not supported", value.name);
        }
        Ok(options)
    }

    fn set(&mut self, Pair { keyword, value, is_quotable }: Pair) -> anyhow::Result<()> {
        let (keyword, text) = match keyword.as_str() {
            "requiressl" if value.starts_with('1') => ("sslmode", "require".to_owned()),
            "requiressl" => ("sslmode", "prefer".to_owned()),
            // This is the `postgres` crate's name for the same option.
            "keepalives_retries" => ("keepalives_count", value),
            keyword => (keyword, value),
        };
        let Some((name, _)) = keywords().find(|(known, _)| *known == keyword) else {
            let is_word = keyword.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'_');
            if is_quotable && is_word && (1..=40).contains(&keyword.len()) {
                bail!("{keyword} is not one of libpq's options");
            }
            bail!(
                "it has an option that libpq does not know (not shown: it may be part of a \
                 password); expected {}",
                grammar::URL_FORM
            );
        };
        // After a wrong separator the password lands in another value, which the server may quote.
        let squeezed = text.to_lowercase().replace(' ', "");
        let holds_password = ["password=", "pwd="].iter().any(|key| squeezed.contains(key));
        ensure!(
            name.ends_with("password") || !holds_password,
            "{name} runs on into the password; separate options with & in a URL, else with spaces"
        );
        self.0.insert(name, OptionValue { text, name });
        Ok(())
    }

    /// An option's value. As in libpq, an empty value hides the variable and then counts as unset.
    pub fn get(&self, keyword: &str) -> Option<&OptionValue> {
        debug_assert!(keywords().any(|(known, _)| known == keyword), "{keyword}");
        self.0.get(keyword).filter(|value| !value.text.is_empty())
    }

    pub fn text(&self, keyword: &str) -> Option<&str> {
        self.get(keyword).map(|value| value.text.as_str())
    }

    /// The entries of a list with commas, each checked by `parse`.
    pub fn list<T>(
        &self,
        keyword: &str,
        expected: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> anyhow::Result<Vec<T>> {
        let Some(OptionValue { text, name }) = self.get(keyword) else { return Ok(Vec::new()) };
        let entries: Option<_> = text.split(',').map(parse).collect();
        entries.with_context(|| format!("{name}: expected {expected}"))
    }

    /// Reads an option that must be one of `choices`. An empty value is refused, as libpq does:
    /// `sslmode=$UNSET` must not mean `prefer`.
    pub fn choice<T: Copy>(
        &self,
        keyword: &str,
        choices: &[(&str, T)],
    ) -> anyhow::Result<Option<T>> {
        let Some(OptionValue { text, name }) = self.0.get(keyword) else { return Ok(None) };
        // libpq ignores case only in names with capitals, such as UTF8 and TLSv1.2.
        let is_match = |word: &str| {
            word == text || word.contains(char::is_uppercase) && word.eq_ignore_ascii_case(text)
        };
        match choices.iter().find(|(word, _)| is_match(word)) {
            Some((_, choice)) => Ok(Some(*choice)),
            None => {
                let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
                bail!("{name}: the supported values are {}", words.join(", "))
            }
        }
    }

    /// Reads an option that is a whole number. Any number below 1 is returned as zero.
    pub fn number(&self, keyword: &str) -> anyhow::Result<Option<u32>> {
        let Some(OptionValue { text, name }) = self.get(keyword) else { return Ok(None) };
        let number: Option<i32> = text.trim().parse().ok();
        let number = number.with_context(|| format!("{name}: expected a whole number"))?;
        Ok(Some(number.max(0).unsigned_abs()))
    }
}
