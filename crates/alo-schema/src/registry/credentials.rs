//! Where the registry is, and how the client signs in there.

use std::fmt;
use std::net::IpAddr;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use alo::BoxError;
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::FutureExt;
use futures::future::BoxFuture;
use percent_encoding::percent_decode_str;
use reqwest::Url;
use reqwest::header::HeaderValue;

pub(super) type TokenFn =
    Arc<dyn Fn() -> BoxFuture<'static, Result<String, BoxError>> + Send + Sync>;

#[derive(Clone)]
pub(super) enum Credentials {
    Basic { user: String, password: String },
    Bearer(String),
    BearerFrom(TokenFn),
}

/// An `Authorization` header, and the forms in which a server could quote its secret.
pub(super) struct Authorization {
    pub(super) header: HeaderValue,
    secrets: Vec<String>,
}

impl Credentials {
    pub(super) async fn authorization(&self) -> Result<Authorization, BoxError> {
        match self {
            Self::Basic { user, password } => {
                let pair = BASE64_STANDARD.encode(format!("{user}:{password}"));
                // A token may stand in the user's place.
                let secret = if password.is_empty() { user } else { password };
                Ok(Authorization::new("Basic", &pair, secret)?)
            }
            Self::Bearer(token) => Ok(Authorization::bearer(token)?),
            Self::BearerFrom(get) => {
                // A panic would poison the fetch, for all who share it.
                let token = AssertUnwindSafe(async { get().await }).catch_unwind().await;
                let token = token.map_err(|_| alo::fatal("`bearer_token_from` panicked"))?;
                Ok(Authorization::bearer(&token?)?)
            }
        }
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Basic { .. } => "Basic(***)",
            Self::Bearer(_) | Self::BearerFrom(_) => "Bearer(***)",
        })
    }
}

impl Authorization {
    pub(super) fn bearer(token: &str) -> Result<Self, &'static str> {
        // A secret that was mounted from a file often ends with a line break.
        match token.trim() {
            "" => Err("the bearer token is empty"),
            token => Self::new("Bearer", token, ""),
        }
    }

    fn new(scheme: &str, value: &str, password: &str) -> Result<Self, &'static str> {
        let header = HeaderValue::try_from(format!("{scheme} {value}"));
        let mut header = header.map_err(|_| "the bearer token has a control character")?;
        header.set_sensitive(true);
        let secrets = [value, password].into_iter().filter(|it| !it.is_empty());
        let secrets = secrets.map(str::to_owned).collect();
        Ok(Self { header, secrets })
    }

    pub(super) fn redact(&self, text: &str) -> String {
        let hide = |text: String, secret: &String| text.replace(secret, "***");
        self.secrets.iter().fold(text.to_owned(), hide)
    }
}

/// One of a registry's addresses.
#[derive(Debug)]
pub(super) struct Server {
    /// With no credentials in it, and no `/` at its end.
    pub(super) url: String,
    pub(super) credentials: Option<Credentials>,
    pub(super) is_on_loopback: bool,
}

impl Server {
    /// No error quotes the text, which may have a password where a parser does not see one.
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let expected = "expected one like https://registry:8081";
        let mut url = Url::parse(text).map_err(|cause| format!("{cause}; {expected}"))?;
        if !matches!(url.scheme(), "http" | "https") {
            return Err(format!("it is neither http nor https; {expected}"));
        }
        if url.query().is_some() || url.fragment().is_some() || url.path().contains('@') {
            let cause = "it has a `?`, a `#` or a stray `@`; in a password, percent-encode \
                         those and `/` and `,`";
            return Err(cause.to_owned());
        }
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let is_signed = !url.username().is_empty() || url.password().is_some();
        let credentials = is_signed.then(|| Credentials::Basic {
            user: decode(url.username()),
            password: decode(url.password().unwrap_or_default()),
        });
        // These fail only for a URL with no host, which an HTTP one has.
        let _ = (url.set_username(""), url.set_password(None));
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        Ok(Self {
            url: url.as_str().trim_end_matches('/').to_owned(),
            credentials,
            is_on_loopback: host == "localhost"
                || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()),
        })
    }
}
