//! Gets a token by the client credentials grant of RFC 6749.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use alo::BoxError;
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use futures::FutureExt;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use reqwest::{Certificate, Client, StatusCode, Url, redirect};
use serde_json::Value;

use super::{Token, TokenFn};

const MAX_ANSWER_BYTES: usize = 1 << 20;

/// How much of the provider's reason for a refusal is shown.
const MAX_REASON_CHARS: usize = 400;

/// For a token that comes with no word on its life.
const ASSUMED_LIFE: Duration = Duration::from_mins(5);

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

/// A token endpoint, and what to say to it.
pub(crate) struct Endpoint {
    pub(crate) url: Url,
    pub(crate) client_id: String,
    pub(crate) client_secret: String,
    pub(crate) scope: Option<String>,
    /// The RFC has the id and the secret encoded, and Java's client by default does not.
    pub(crate) encodes_credentials: bool,
    /// The system's are trusted only if there are none.
    pub(crate) authorities: Vec<Certificate>,
    pub(crate) connect_timeout: Duration,
}

impl Endpoint {
    pub(crate) fn parse_url(text: &str) -> Result<Url, String> {
        let url = Url::parse(text).map_err(|cause| format!("expected an https URL: {cause}"))?;
        if !matches!(url.scheme(), "http" | "https") {
            return Err("expected an https URL; for a token in a file, use `Kafka::oauth`".into());
        }
        if !url.username().is_empty() || url.password().is_some() {
            return Err("give the client's id and secret in settings of their own".into());
        }
        Ok(url)
    }

    pub(crate) fn parse_authorities(pem: &[u8]) -> Result<Vec<Certificate>, &'static str> {
        let found = Certificate::from_pem_bundle(pem).ok();
        let none = "expected certificates as PEM, which `keytool -list -rfc` makes of a Java store";
        found.filter(|found| !found.is_empty()).ok_or(none)
    }

    pub(crate) fn into_token_fn(self) -> Result<TokenFn, alo::Error> {
        if self.url.scheme() == "http" && !self.is_on_loopback() {
            tracing::warn!("the OIDC token endpoint is not https: the secret is sent in the clear");
        }
        let failed =
            |cause| alo::Error::config("cannot set up OIDC's HTTP client").caused_by(cause);
        let (client, endpoint) = (self.client().map_err(failed)?, Arc::new(self));
        Ok(Box::new(move || {
            Arc::clone(&endpoint).get_token(client.clone()).boxed()
        }))
    }

    fn is_on_loopback(&self) -> bool {
        let host = self.url.host_str().unwrap_or_default();
        let ip = host.trim_matches(['[', ']']).parse::<IpAddr>();
        host == "localhost" || ip.is_ok_and(|ip| ip.is_loopback())
    }

    async fn get_token(self: Arc<Self>, client: Client) -> Result<Token, BoxError> {
        // Its query may hold a key.
        let (origin, path) = (self.url.origin().ascii_serialization(), self.url.path());
        let what = format!("the token endpoint {origin}{path}");
        let asked_at = SystemTime::now();
        let (status, body) = self.ask(&client).await.map_err(|cause| {
            let text = format!("the request to {what} failed");
            alo::Error::new(alo::ErrorKind::Connect, text).caused_by(cause)
        })?;
        let token = self.read(status, &body, asked_at);
        Ok(token.map_err(|cause| format!("{what} {cause}"))?)
    }

    fn client(&self) -> reqwest::Result<Client> {
        let mut client = Client::builder()
            .user_agent(concat!("alo/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(self.connect_timeout)
            // Requests are too far apart for a connection to last.
            .pool_max_idle_per_host(0)
            // The secret goes only where the user said.
            .redirect(redirect::Policy::none());
        if !self.authorities.is_empty() {
            client = client.tls_certs_only(self.authorities.clone());
        }
        if self.is_on_loopback() {
            client = client.no_proxy();
        }
        client.build()
    }

    async fn ask(&self, client: &Client) -> Result<(StatusCode, Vec<u8>), BoxError> {
        let mut form = "grant_type=client_credentials".to_owned();
        if let Some(scope) = &self.scope {
            form.extend(["&scope=", &encode(scope)]);
        }
        let (id, secret) = self.credentials();
        let request = client
            .post(self.url.clone())
            .basic_auth(id, Some(secret))
            .header(ACCEPT, "application/json")
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
            .body(form);
        let mut answer = request.send().await.map_err(reqwest::Error::without_url)?;
        let mut body = Vec::new();
        while let Some(chunk) = answer.chunk().await.map_err(reqwest::Error::without_url)? {
            if body.len() + chunk.len() > MAX_ANSWER_BYTES {
                return Err("the answer is larger than 1 MiB".into());
            }
            body.extend_from_slice(&chunk);
        }
        Ok((answer.status(), body))
    }

    fn credentials(&self) -> (String, String) {
        match self.encodes_credentials {
            true => (encode(&self.client_id), encode(&self.client_secret)),
            false => (self.client_id.clone(), self.client_secret.clone()),
        }
    }

    /// Of the body, the error shows only the provider's reason: the rest may hold a token.
    fn read(&self, status: StatusCode, body: &[u8], asked_at: SystemTime) -> Result<Token, String> {
        let body = body.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(body);
        let answer: Value = serde_json::from_slice(body).unwrap_or_default();
        if let (true, Some(value)) = (status.is_success(), answer["access_token"].as_str()) {
            let stated = seconds(&answer["expires_in"]).and_then(|it| asked_at.checked_add(it));
            let expires_at = match (stated, claimed_expiry(value)) {
                // A claim that has passed may only mean that our clock is ahead.
                (Some(stated), Some(claimed)) if claimed > asked_at => stated.min(claimed),
                (Some(at), _) | (None, Some(at)) => at,
                (None, None) => asked_at + ASSUMED_LIFE,
            };
            return Ok(Token::new(value, expires_at));
        }
        let reason = ["error", "error_description"].map(|field| answer[field].as_str());
        let reason = Vec::from_iter(reason.into_iter().flatten()).join(": ");
        let reason = self.redact(&reason).replace(char::is_control, " ");
        let reason = String::from_iter(reason.chars().take(MAX_REASON_CHARS));
        Err(match &*reason {
            "" if status.is_success() => format!("answers {status}, but with no `access_token`"),
            "" if status.is_redirection() => format!("answers {status}, which is not followed"),
            "" => format!("answers {status}"),
            _ => format!("answers {status}: {reason}"),
        })
    }

    /// A provider may quote the request.
    fn redact(&self, text: &str) -> String {
        let (id, secret) = self.credentials();
        let header = BASE64_STANDARD.encode(format!("{id}:{secret}"));
        let forms = [&header, &secret, &self.client_secret];
        (forms.into_iter()).fold(text.to_owned(), |text, form| text.replace(form, "***"))
    }
}

fn encode(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

/// Some providers write the number as a string.
fn seconds(value: &Value) -> Option<Duration> {
    let number = value.as_f64().or_else(|| value.as_str()?.parse().ok())?;
    Duration::try_from_secs_f64(number).ok()
}

/// The `exp` of a JWT, which is what a broker goes by.
fn claimed_expiry(token: &str) -> Option<SystemTime> {
    let claims = token.split('.').nth(1)?.trim_end_matches('=');
    let claims: Value =
        serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(claims).ok()?).ok()?;
    UNIX_EPOCH.checked_add(seconds(&claims["exp"])?)
}
