//! Access tokens from an OIDC issuer, by the client credentials grant (KIP-768).

use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use ureq::http::Uri;
use ureq::{Agent, Proxy};

use super::ReadSecret;
use crate::sys::threads::lock;
use crate::sys::tls::TlsFiles;

/// After a failed request, logins share its error for this long instead of asking again.
const FAILURE_LIFETIME: Duration = Duration::from_secs(1);
/// The lifetime of a token that does not say when it expires.
const DEFAULT_LIFETIME: Duration = Duration::from_secs(60);
const MAX_LIFETIME: Duration = Duration::from_secs(24 * 3600);
const MAX_REPLY_BYTES: u64 = 1 << 20;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// RFC 6749's error codes. The rest of a refusal is never shown, for it may quote the secret.
const ERROR_CODES: [&str; 6] = [
    "invalid_request",
    "invalid_client",
    "invalid_grant",
    "unauthorized_client",
    "unsupported_grant_type",
    "invalid_scope",
];

pub struct Issuer {
    pub token_url: Uri,
    pub client_id: String,
    pub client_secret: ReadSecret,
    pub scope: Option<String>,
    pub tls: TlsFiles,
    pub proxy: Option<Proxy>,
    pub timeout: Duration,
}

/// One token for all connections, replaced by the first login that finds it ageing.
pub struct Tokens {
    issuer: Issuer,
    token: Mutex<Option<Token>>,
    /// The latest failure. Its lock is held for the length of a request, so that only one runs at a
    /// time.
    last_failure: Mutex<Option<IssuerFailure>>,
}

#[derive(Clone)]
struct Token {
    text: String,
    requested: Instant,
    lifetime: Duration,
}

struct IssuerFailure {
    cause: String,
    at: Instant,
}

impl Tokens {
    /// Asks for no token yet: an issuer that is down is an outage, not a bad setting.
    pub fn new(issuer: Issuer) -> Tokens {
        Tokens { issuer, token: Mutex::default(), last_failure: Mutex::default() }
    }

    /// The token to log in with. While the issuer is slow or down, the old token serves until it
    /// expires.
    pub(super) fn current(&self) -> anyhow::Result<String> {
        let cached = |is_usable: fn(&Token) -> bool| {
            lock(&self.token).clone().filter(is_usable).map(|token| token.text)
        };
        let mut last_failure = match (self.last_failure.try_lock(), cached(Token::is_valid)) {
            (Ok(guard), _) => guard,
            (Err(_), Some(token)) => return Ok(token),
            (Err(_), None) => lock(&self.last_failure),
        };
        if let Some(token) = cached(Token::is_fresh) {
            return Ok(token);
        }
        last_failure.take_if(|failure| failure.at.elapsed() > FAILURE_LIFETIME);
        let failure = match &*last_failure {
            Some(failure) => failure,
            None => match self.issuer.request() {
                Ok(token) => return Ok(lock(&self.token).insert(token).text.clone()),
                Err(error) => last_failure
                    .insert(IssuerFailure { cause: format!("{error:#}"), at: Instant::now() }),
            },
        };
        cached(Token::is_valid)
            .with_context(|| format!("no token from the OAuth issuer: {}", failure.cause))
    }

    pub(super) fn discard(&self, refused: &str) {
        lock(&self.token).take_if(|token| token.text == refused);
    }
}

impl Token {
    /// Whether the token is young enough to hand out. A connection logs in again after three
    /// quarters of its session, when this is false, and so gets a new token.
    fn is_fresh(&self) -> bool {
        self.requested.elapsed() < self.lifetime * 2 / 3
    }

    fn is_valid(&self) -> bool {
        self.requested.elapsed() < self.lifetime
    }
}

impl Issuer {
    fn request(&self) -> anyhow::Result<Token> {
        let config = Agent::config_builder()
            .tls_config(self.tls.for_http()?)
            .proxy(self.proxy.clone())
            .timeout_global(Some(self.timeout))
            .http_status_as_error(false)
            .max_redirects(0);
        let [id, secret] = [&self.client_id, &(self.client_secret)()?]
            .map(|text| utf8_percent_encode(text, RESERVED).to_string());
        let login = format!("Basic {}", BASE64_STANDARD.encode(format!("{id}:{secret}")));
        let scope = self.scope.as_deref().map(|scope| ("scope", scope));

        let requested = Instant::now();
        let mut response = Agent::from(config.build())
            .post(&self.token_url)
            .header("Authorization", login)
            .header("Accept", "application/json")
            .send_form([("grant_type", "client_credentials")].into_iter().chain(scope))?;
        let body = response.body_mut().with_config().limit(MAX_REPLY_BYTES).read_to_vec()?;
        let reply: Value = serde_json::from_slice(&body).unwrap_or_default();
        if !response.status().is_success() {
            let code = ERROR_CODES.iter().find(|code| reply["error"] == **code);
            let code = code.map(|code| format!(", {code}")).unwrap_or_default();
            bail!("it answered HTTP {}{code}", response.status());
        }
        let text = reply["access_token"].as_str().context("its reply has no access_token")?;
        let is_token = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic());
        ensure!(is_token, "its access_token is malformed");
        let lifetime = lifetime(&reply, chrono::Utc::now().timestamp());
        Ok(Token { text: text.to_owned(), requested, lifetime })
    }
}

/// The shorter of the reply's `expires_in` and, for a JWT, the time until the `exp` that the
/// broker goes by.
fn lifetime(reply: &Value, now: i64) -> Duration {
    let seconds = |value: &Value| value.as_f64().or_else(|| value.as_str()?.parse().ok());
    let until_exp = || {
        let claims = reply["access_token"].as_str()?.split('.').nth(1)?;
        let claims: Value =
            serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(claims).ok()?).ok()?;
        Some(seconds(&claims["exp"])? - now as f64)
    };
    let stated = [seconds(&reply["expires_in"]), until_exp()].into_iter().flatten();
    let stated = stated.filter_map(|seconds| Duration::try_from_secs_f64(seconds).ok());
    stated.min().unwrap_or(DEFAULT_LIFETIME).min(MAX_LIFETIME)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicU32, Ordering};

    use serde_json::json;

    use super::*;

    #[test]
    fn an_ageing_token_serves_through_an_outage_until_it_expires() {
        static REQUESTS: AtomicU32 = AtomicU32::new(0);
        // Every request fails at the secret, before anything is sent.
        let client_secret = Arc::new(|| {
            REQUESTS.fetch_add(1, Ordering::Relaxed);
            bail!("out of order")
        });
        let tokens = Tokens::new(Issuer {
            token_url: Uri::default(),
            client_id: String::new(),
            client_secret,
            scope: None,
            tls: TlsFiles::default(),
            proxy: None,
            timeout: Duration::ZERO,
        });
        let at_age = |seconds| {
            let requested = Instant::now() - Duration::from_secs(seconds);
            let lifetime = Duration::from_secs(100);
            *lock(&tokens.token) = Some(Token { text: "old".to_owned(), requested, lifetime });
            tokens.current().map_err(|error| error.to_string())
        };
        assert_eq!((at_age(1), REQUESTS.load(Ordering::Relaxed)), (Ok("old".to_owned()), 0));
        assert_eq!((at_age(70), REQUESTS.load(Ordering::Relaxed)), (Ok("old".to_owned()), 1));
        let request_in_flight = lock(&tokens.last_failure);
        assert_eq!(at_age(70), Ok("old".to_owned()));
        drop(request_in_flight);
        assert_eq!(at_age(101), Err("no token from the OAuth issuer: out of order".to_owned()));
    }

    #[test]
    fn a_token_lasts_for_the_shortest_time_that_is_stated() {
        let jwt = format!("e30.{}.c2ln", BASE64_URL_SAFE_NO_PAD.encode(r#"{"exp":1200}"#));
        for (reply, seconds) in [
            (json!({"access_token": "opaque", "expires_in": 300}), 300),
            (json!({"access_token": "opaque", "expires_in": "3599"}), 3599),
            (json!({"access_token": "opaque", "expires_in": 1e15}), 24 * 3600),
            (json!({"access_token": "opaque", "expires_in": -1}), 60),
            (json!({"access_token": "opaque"}), 60),
            (json!({"access_token": jwt}), 200),
            (json!({"access_token": jwt, "expires_in": 300}), 200),
            (json!({"access_token": jwt, "expires_in": 100}), 100),
        ] {
            assert_eq!(lifetime(&reply, 1000).as_secs(), seconds, "{reply}");
        }
    }
}
