//! One request to one server, and what its answer means.

use std::error::Error as StdError;
use std::time::Duration;

use alo::{Error, ErrorKind};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, RETRY_AFTER};
use reqwest::{Response, StatusCode};
use serde::de::IgnoredAny;
use serde_json::Value;

use super::Http;
use crate::frame::Id;
use crate::registry::api::{Answer, Refusal, Request, UNKNOWN_ID};
use crate::registry::credentials::{Authorization, Server};

const MEDIA_TYPE: &str = "application/vnd.schemaregistry.v1+json";

const MAY_LACK_THE_RIGHT: &str = "the credentials may lack the right to read it";

/// How much of a registry's reason is shown.
const MAX_REASON_CHARS: usize = 1_000;

const MAX_REASON_BYTES: usize = 1 << 20;

const MAX_RETRY_AFTER: Duration = Duration::from_mins(1);

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

pub(super) struct Call<'a> {
    request: Request<'a>,
    pub(super) path: String,
    body: Option<Vec<u8>>,
}

pub(super) enum Failure {
    Refused(Refusal),
    Outage(Outage),
}

pub(super) struct Outage {
    pub(super) cause: String,
    pub(super) retry_after: Duration,
}

impl Outage {
    pub(super) fn of_all(outages: &[Self]) -> Self {
        let retry_after = outages.iter().map(|outage| outage.retry_after).min();
        Self {
            cause: Vec::from_iter(outages.iter().map(|outage| &*outage.cause)).join("; "),
            retry_after: retry_after.unwrap_or_default(),
        }
    }
}

impl Failure {
    fn outage(cause: String) -> Self {
        let retry_after = Duration::ZERO;
        Self::Outage(Outage { cause, retry_after })
    }

    fn fatal(cause: String) -> Self {
        Self::Refused(Refusal::Fatal(cause))
    }
}

impl<'a> Call<'a> {
    pub(super) fn new(request: Request<'a>) -> Result<Self, Refusal> {
        let (path, document) = match request {
            Request::Schema(Id::Number(id), None) => (format!("/schemas/ids/{id}"), None),
            Request::Schema(Id::Number(id), Some(subject)) => {
                let subject = utf8_percent_encode(subject, ESCAPED);
                (format!("/schemas/ids/{id}?subject={subject}"), None)
            }
            Request::Schema(Id::Guid(guid), _) => (format!("/schemas/guids/{guid}"), None),
            // A version that was deleted softly is still what older schemas refer to.
            Request::Version(subject, version) => {
                let subject = path_of(subject)?;
                (format!("{subject}/versions/{version}?deleted=true"), None)
            }
            Request::Latest(subject) => (path_of(subject)? + "/versions/latest", None),
            Request::LookUp(subject, document) => (path_of(subject)?, Some(document)),
            Request::Register(subject, document) => {
                (path_of(subject)? + "/versions", Some(document))
            }
        };
        let body = document.map(serde_json::to_vec).transpose();
        Ok(Self {
            request,
            path,
            body: body.map_err(|cause| Refusal::Invalid(cause.to_string()))?,
        })
    }

    /// Whether a refusal may nack a message.
    pub(super) fn is_for_a_message(&self) -> bool {
        matches!(self.request, Request::Schema(..) | Request::Version(..))
    }
}

fn path_of(subject: &str) -> Result<String, Refusal> {
    match subject {
        // No escape keeps these from being taken as steps in a path.
        "" | "." | ".." => Err(Refusal::Invalid(format!("{subject:?} cannot be a subject"))),
        _ => Ok(format!(
            "/subjects/{}",
            utf8_percent_encode(subject, ESCAPED)
        )),
    }
}

impl Http {
    pub(super) async fn exchange(
        &self,
        server: &Server,
        call: &Call<'_>,
    ) -> Result<Answer, Failure> {
        let exchange = tokio::time::timeout(self.timeout, self.send(server, call));
        exchange.await.unwrap_or_else(|_| {
            let cause = format!("{} gave no answer in {:?}", server.url, self.timeout);
            Err(Failure::outage(cause))
        })
    }

    async fn send(&self, server: &Server, call: &Call<'_>) -> Result<Answer, Failure> {
        let url = format!("{}{}", server.url, call.path);
        let mut request = match call.body.clone() {
            Some(body) => (self.client.post(url).header(CONTENT_TYPE, MEDIA_TYPE)).body(body),
            None => self.client.get(url),
        };
        request = request.header(ACCEPT, format!("{MEDIA_TYPE}, application/json"));
        let authorization = authorization(server).await?;
        if let Some(authorization) = &authorization {
            request = request.header(AUTHORIZATION, authorization.header.clone());
        }
        let response = request.send().await;
        let mut response = response.map_err(|cause| broken(server, cause))?;
        let status = response.status();
        if !status.is_success() {
            let body = match read(server, &mut response, MAX_REASON_BYTES).await {
                // Only its body tells an unknown id from a wrong URL. Any other status says enough.
                Err(failure) if status == StatusCode::NOT_FOUND => return Err(failure),
                body => body.unwrap_or_default(),
            };
            let reason = Reason::new(&body, authorization.as_ref());
            return Err(reason.failure(server, call, &response));
        }
        // JSON's escapes can make a text six times as long.
        let max_bytes = (self.max_schema_bytes.saturating_mul(6)).saturating_add(64 << 10);
        let body = read(server, &mut response, max_bytes).await?;
        // A web page is a wrong URL's at any size, and must nack nothing.
        if body.len() > max_bytes && begins_an_object(&body) {
            let too_large = Refusal::over("max_schema_bytes", self.max_schema_bytes);
            return Err(Failure::Refused(too_large));
        }
        serde_json::from_slice(&body).map_err(|_| {
            let url = &server.url;
            Failure::fatal(format!(
                "{url} answers {status}, but not as a schema registry does: check the URL"
            ))
        })
    }
}

async fn authorization(server: &Server) -> Result<Option<Authorization>, Failure> {
    let Some(credentials) = &server.credentials else {
        return Ok(None);
    };
    let authorization = credentials.authorization().await.map_err(|cause| {
        let error = Error::wrap(ErrorKind::Connect, cause);
        let cause = format!("cannot get a token for the schema registry: {error}");
        match error.is_fatal() {
            true => Failure::fatal(cause),
            false => Failure::outage(cause),
        }
    })?;
    Ok(Some(authorization))
}

/// The body, or as much of it as shows that it is over `max_bytes`.
async fn read(
    server: &Server,
    response: &mut Response,
    max_bytes: usize,
) -> Result<Vec<u8>, Failure> {
    let (mut body, has_length) = (Vec::new(), response.content_length().is_some());
    while let Some(chunk) = (response.chunk().await).map_err(|cause| broken(server, cause))? {
        body.extend_from_slice(&chunk);
        if body.len() > max_bytes {
            return Ok(body);
        }
    }
    // With no length, a connection that breaks looks like the end of the body.
    let is_unfinished = || serde_json::from_slice::<IgnoredAny>(&body).is_err_and(|it| it.is_eof());
    if !has_length && begins_an_object(&body) && is_unfinished() {
        let cause = format!("the answer of {} was cut short", server.url);
        return Err(Failure::outage(cause));
    }
    Ok(body)
}

fn begins_an_object(body: &[u8]) -> bool {
    body.trim_ascii_start().starts_with(b"{")
}

fn broken(server: &Server, error: reqwest::Error) -> Failure {
    let (is_unsendable, error) = (error.is_builder(), error.without_url());
    let causes = std::iter::successors(Some(&error as &dyn StdError), |&error| error.source());
    let causes = Vec::from_iter(causes.map(ToString::to_string));
    let at = format!("the schema registry at {}", server.url);
    // No TLS library's error has a type for this that reqwest passes on. The outermost that speaks
    // of it says what is wrong with the certificate.
    if let Some(cause) = causes.iter().find(|cause| cause.contains("certificate")) {
        let advice = "check its name, and the CA in `ca_pem`";
        return Failure::fatal(format!("{at}: {cause}; {advice}"));
    }
    // What OpenSSL, by its version, makes of an answer in plain HTTP.
    let signs = ["wrong version number", "packet length too long"];
    if (causes.iter()).any(|cause| signs.iter().any(|sign| cause.contains(sign))) {
        let advice = "check the URL, which may need `http://`";
        return Failure::fatal(format!("{at} does not answer with TLS; {advice}"));
    }
    let text = format!("{at}: {}", causes.last().map_or("", String::as_str));
    match is_unsendable {
        true => Failure::Refused(Refusal::Invalid(text)),
        false => Failure::outage(text),
    }
}

/// The body of a refusal.
struct Reason {
    code: Option<u64>,
    /// Empty, or a colon and the registry's message.
    message: String,
}

impl Reason {
    fn new(body: &[u8], authorization: Option<&Authorization>) -> Self {
        let body: Value = serde_json::from_slice(body).unwrap_or_default();
        let message = body["message"].as_str().map(|message| {
            let message = authorization.map_or(message.to_owned(), |it| it.redact(message));
            let message = message.replace(char::is_control, " ");
            String::from_iter(": ".chars().chain(message.chars().take(MAX_REASON_CHARS)))
        });
        Self {
            code: body["error_code"].as_u64(),
            message: message.unwrap_or_default(),
        }
    }

    /// Only a registry's own word that it lacks an id may nack a message. Any other 404 is that of
    /// a wrong URL, and would send the whole topic to the dead letters.
    fn failure(&self, server: &Server, call: &Call<'_>, response: &Response) -> Failure {
        let (url, status, message) = (&server.url, response.status(), &self.message);
        let said = format!("the schema registry at {url} answers {status}{message}");
        let refusal = match (status, call.request, self.code) {
            (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, ..) => {
                Refusal::Fatal(match server.credentials {
                    Some(_) => format!("{said}; it refuses the credentials"),
                    None => format!("{said}; no credentials are set"),
                })
            }
            _ if status.is_server_error() || matches!(status.as_u16(), 408 | 425 | 429) => {
                return Failure::Outage(Outage {
                    cause: said,
                    retry_after: retry_after(response).unwrap_or_default(),
                });
            }
            (StatusCode::NOT_FOUND, Request::Schema(..), Some(40403)) => {
                Refusal::Missing(match server.credentials {
                    // Karapace does not tell the two apart.
                    Some(_) => format!("{UNKNOWN_ID}, or {MAY_LACK_THE_RIGHT}"),
                    None => UNKNOWN_ID.to_owned(),
                })
            }
            (_, Request::Schema(Id::Guid(guid), _), _) => Refusal::Fatal(format!(
                "{said}; check the URL, and that it has GUIDs: a record's header has {guid}"
            )),
            (_, Request::Schema(..), _) => Refusal::Fatal(format!("{said}; check the URL")),
            (StatusCode::NOT_FOUND, _, Some(40401..=40403)) => {
                Refusal::Missing(format!("the registry does not have it{message}"))
            }
            (StatusCode::CONFLICT, Request::Register(..), _) => Refusal::Invalid(format!(
                "the schema is incompatible with an earlier version{message}"
            )),
            (StatusCode::UNPROCESSABLE_ENTITY, ..) => Refusal::Invalid(said),
            (StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE, ..)
                if call.body.is_some() =>
            {
                Refusal::Invalid(said)
            }
            _ => Refusal::Fatal(format!("{said}; check the URL")),
        };
        Failure::Refused(refusal)
    }
}

fn retry_after(response: &Response) -> Option<Duration> {
    let seconds = response.headers().get(RETRY_AFTER)?.to_str().ok()?;
    Some(Duration::from_secs(seconds.parse().ok()?).min(MAX_RETRY_AFTER))
}
