//! An OIDC issuer's token endpoint, whose signed tokens the secured broker verifies.

use std::sync::LazyLock;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use openssl::hash::MessageDigest;
use openssl::pkey::{PKey, Private};
use openssl::rsa::Rsa;
use openssl::sign::Signer;
use percent_encoding::percent_decode;
use serde_json::{Value, json};

use super::http::{Reply, Request, reply};
use crate::support::daemon::Scratch;

pub const CLIENT_ID: &str = "wallet-client";
/// With characters that the client must encode.
pub const CLIENT_SECRET: &str = "pa55word+a/b:c%41=";
pub const ISSUER: &str = "test-issuer";
pub const AUDIENCE: &str = "kafka";

static KEY: LazyLock<PKey<Private>> =
    LazyLock::new(|| PKey::from_rsa(Rsa::generate(2048).unwrap()).unwrap());

/// The URL of the public key, for the broker.
pub fn key_set_url() -> String {
    static FILES: LazyLock<Scratch> = LazyLock::new(Scratch::create);
    let key = KEY.rsa().unwrap();
    let [n, e] = [key.n(), key.e()].map(|number| BASE64_URL_SAFE_NO_PAD.encode(number.to_vec()));
    let key = json!({"kty": "RSA", "kid": "1", "use": "sig", "alg": "RS256", "n": n, "e": e});
    let name = format!("keys-{}.json", fastrand::u64(..));
    format!("file:{}", FILES.write(&name, json!({"keys": [key]}).to_string()))
}

/// Answers a request for a token as RFC 6749 says.
pub fn grant(request: &Request, audience: &str, lifetime_s: i64) -> Reply {
    let login = request.header("authorization").and_then(|it| it.strip_prefix("Basic "));
    let login = BASE64_STANDARD.decode(login.unwrap_or_default()).unwrap();
    let parts = login.split(|byte| *byte == b':').map(|it| percent_decode(it).decode_utf8_lossy());
    let parts = Vec::from_iter(parts);
    if parts != [CLIENT_ID, CLIENT_SECRET] {
        // As careless issuers do, it quotes what it was sent.
        let refusal = json!({"error": "invalid_client", "error_description": parts.join(":")});
        return reply("401 Unauthorized", refusal.to_string());
    }
    if !request.body.starts_with(b"grant_type=client_credentials") {
        return reply("400 Bad Request", r#"{"error":"unsupported_grant_type"}"#);
    }
    let now = chrono::Utc::now().timestamp();
    let token = sign(
        &json!({"iss": ISSUER, "sub": CLIENT_ID, "aud": audience, "iat": now, "exp": now + lifetime_s}),
    );
    let granted = json!({"access_token": token, "token_type": "Bearer", "expires_in": lifetime_s});
    reply("200 OK", granted.to_string())
}

fn sign(claims: &Value) -> String {
    let parts = [&json!({"alg": "RS256", "kid": "1"}), claims];
    let signed = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let mut signer = Signer::new(MessageDigest::sha256(), &KEY).unwrap();
    let signature = signer.sign_oneshot_to_vec(signed.as_bytes()).unwrap();
    format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature))
}
