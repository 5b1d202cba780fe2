//! Splits a connection string into keywords and values, by libpq's grammar.
//!
//! The `postgres` crate's parser will not do: it knows few of the keywords, and reads some strings
//! otherwise than libpq.

use anyhow::{Context, bail, ensure};
use percent_encoding::percent_decode_str;

pub const URL_FORM: &str = "postgres://USER[:PASSWORD]@HOST[:PORT]/DATABASE[?sslmode=verify-full]";

const ENCODE: &str = "percent-encode the user, password and database (@ is %40, / is %2F)";

pub struct Pair {
    pub keyword: String,
    pub value: String,
    /// Whether an error may quote the keyword. After a password it may be the password's tail.
    pub is_quotable: bool,
}

/// Returns the pairs in order. Of two with the same keyword, the later wins.
pub fn parse(text: &str) -> anyhow::Result<Vec<Pair>> {
    let mut pairs = Pairs::default();
    match text.strip_prefix("postgres://").or(text.strip_prefix("postgresql://")) {
        Some(url) => pairs.read_url(url)?,
        None => pairs.read_keywords(text)?,
    }
    let has_nul = pairs.found.iter().any(|pair| pair.value.contains('\0'));
    ensure!(!has_nul, "it holds a NUL character");
    Ok(pairs.found)
}

/// Names the driver that a refused string seems to be written for.
pub fn foreign_kind(text: &str) -> Option<&'static str> {
    const NPGSQL: [&str; 8] =
        ["host", "server", "port", "database", "username", "user id", "userid", "password"];
    let text = text.to_lowercase();
    let is_npgsql =
        |part: &&str| part.split_once('=').is_some_and(|(key, _)| NPGSQL.contains(&key.trim()));
    if text.starts_with("jdbc:") {
        Some("a JDBC URL")
    } else if !text.contains("://") && text.split(';').filter(is_npgsql).count() > 1 {
        Some("an Npgsql (.NET) connection string")
    } else {
        None
    }
}

#[derive(Default)]
struct Pairs {
    found: Vec<Pair>,
    is_quotable: bool,
}

impl Pairs {
    fn push(&mut self, keyword: &str, value: String) {
        self.found.push(Pair { keyword: keyword.to_owned(), value, is_quotable: self.is_quotable });
    }

    /// Reads pairs of `keyword = value`, separated by white space. A value may be in single quotes,
    /// and a backslash escapes the next character.
    fn read_keywords(&mut self, text: &str) -> anyhow::Result<()> {
        let mut rest = text.trim_start_matches(is_space);
        while !rest.is_empty() {
            let (keyword, after) = split_before(rest, |c| c == '=' || is_space(c));
            let Some(after) = after.trim_start_matches(is_space).strip_prefix('=') else {
                bail!("expected {URL_FORM}, or keyword=value pairs with any spaces in 'quotes'")
            };
            let after = after.trim_start_matches(is_space);
            let is_quoted = after.starts_with('\'');
            let (mut chars, mut value) = (after[usize::from(is_quoted)..].chars(), String::new());
            loop {
                match chars.next() {
                    Some('\\') => value.extend(chars.next()),
                    Some('\'') if is_quoted => break,
                    None if is_quoted => bail!("a quoted value has no closing quote"),
                    Some(c) if is_quoted || !is_space(c) => value.push(c),
                    _ => break,
                }
            }
            self.push(keyword, value);
            self.is_quotable = !self.has_password();
            rest = chars.as_str().trim_start_matches(is_space);
        }
        Ok(())
    }

    /// `[user[:password]@][host][:port][,...][/dbname][?keyword=value[&...]]`
    fn read_url(&mut self, url: &str) -> anyhow::Result<()> {
        let (credentials, rest) = split_credentials(url)?;
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        let (location, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (servers, dbname) = location.split_once('/').unwrap_or((location, ""));
        // A second @ means that the first was in the password, whose tail would pass for a host.
        let has_second_at = servers.contains('@') || !password.is_empty() && dbname.contains('@');
        ensure!(!has_second_at, "the URL has a second @; {ENCODE}");

        let servers: Vec<_> = servers.split(',').map(split_port).collect::<Result<_, _>>()?;
        let (hosts, ports): (Vec<_>, Vec<_>) = servers.into_iter().unzip();
        let (host, port) = (hosts.join(","), ports.join(","));
        for (keyword, value) in [
            ("user", user),
            ("password", password),
            ("host", &host),
            ("port", &port),
            ("dbname", dbname),
        ] {
            if !value.is_empty() {
                self.push(keyword, decode(value)?);
            }
        }

        self.is_quotable = !query.contains('@');
        for parameter in query.split_terminator('&') {
            let (keyword, value) =
                parameter.split_once('=').context("an option in the URL has no =")?;
            // Otherwise `a=1;sslmode=require` would lose its sslmode without a word.
            let is_one_option = keyword == "options" || !value.trim_end_matches('=').contains('=');
            ensure!(is_one_option, "an option in the URL has a second =; separate options with &");
            match (decode(keyword)?.as_str(), decode(value)?) {
                ("ssl", value) if value == "true" => self.push("sslmode", "require".to_owned()),
                (keyword, value) => self.push(keyword, value),
            }
            self.is_quotable &= !keyword.contains("password");
        }
        Ok(())
    }

    fn has_password(&self) -> bool {
        self.found.iter().any(|pair| pair.keyword.contains("password"))
    }
}

/// Splits a URL into the credentials before its `@`, if it has any, and the rest.
fn split_credentials(url: &str) -> anyhow::Result<(&str, &str)> {
    let Some((before, after)) = url.split_once('@') else { return Ok(("", url)) };
    let (location, query) = before.split_once('?').unwrap_or((before, ""));
    let Some((server, _)) = location.split_once('/') else {
        // In `host?password=a@b`, libpq would take the password's tail for the host.
        let is_in_options = ["user=", "password="].iter().any(|option| query.contains(option));
        ensure!(!is_in_options, "the URL's options have an @; {ENCODE}");
        return Ok((before, after));
    };
    if query.contains('=') {
        return Ok(("", url));
    }
    // Generated passwords often have a slash. libpq would take `user:pass/word@host` for a host, a
    // port and a database; it is read as a password wherever that other reading is absurd.
    let is_password = split_port(server).is_ok_and(|(_, port)| {
        server.contains(':') && after.contains('/') || port.contains(char::is_alphabetic)
    });
    ensure!(is_password, "it is unclear what the @ in the URL belongs to; {ENCODE}");
    Ok((before, after))
}

fn split_port(server: &str) -> anyhow::Result<(&str, &str)> {
    let Some(bracketed) = server.strip_prefix('[') else {
        return Ok(server.split_once(':').unwrap_or((server, "")));
    };
    let address = bracketed.strip_suffix(']').map(|address| (address, ""));
    address.or(bracketed.split_once("]:")).context("host: expected [IPV6-ADDRESS]:PORT")
}

fn decode(text: &str) -> anyhow::Result<String> {
    let decoded = percent_decode_str(text).decode_utf8().ok();
    Ok(decoded.context("a %-escape in the URL is not UTF-8; % itself is %25")?.into_owned())
}

fn split_before(text: &str, is_end: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(is_end).unwrap_or(text.len()))
}

/// Whether C's `isspace`, which libpq uses, would take this for white space.
fn is_space(c: char) -> bool {
    c.is_ascii_whitespace() || c == '\x0b'
}
