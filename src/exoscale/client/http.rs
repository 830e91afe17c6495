//! Sends one signed request, and retries it where that is safe.

use std::{error::Error, iter::successors, time::Duration};

use backon::{ExponentialBuilder, Retryable};
use reqwest::{
    Method, StatusCode, Url,
    header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue, RETRY_AFTER},
    redirect,
};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{credentials::Source, failure, setup_error};
use crate::cloud::{CloudError, ErrorKind, Result};

const ATTEMPTS: usize = 6;
/// Jitter makes each pause up to twice as long, so that clients which were throttled together do
/// not retry together.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(125))
    .with_max_times(ATTEMPTS - 1)
    .with_jitter();
/// lbctl honours a `Retry-After` header up to this long.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
const SIGNATURE_SECONDS: i64 = 600;
/// An error quotes this many characters of a reply that is not Exoscale's JSON, such as a proxy's
/// page.
const EXCERPT_LENGTH: usize = 200;

/// One request to the API, before it is signed.
pub struct Request<'a> {
    /// This is the operation's name as an IAM policy spells it.
    pub operation: &'a str,
    pub method: Method,
    pub url: Url,
    pub body: Option<Value>,
    /// This is absent for a public operation, which needs no signature.
    pub signer: Option<&'a Source>,
}

/// One failed attempt.
struct FailedAttempt {
    kind: ErrorKind,
    message: String,
    /// This is set if Exoscale cannot have acted on the request. Even a write may then be resent.
    had_no_effect: bool,
    retry_after: Option<Duration>,
}

impl FailedAttempt {
    /// Returns the error to report when no attempt is left.
    fn into_final_error(self, operation: &str) -> CloudError {
        let message = format!("{}, after {ATTEMPTS} tries", self.message);
        let error = failure(self.kind, operation, message);
        if self.had_no_effect && self.kind == ErrorKind::OutcomeUnknown {
            // A misspelt zone is a host that does not exist.
            error.hint("check the zone's spelling, EXOSCALE_API_ENDPOINT and the network")
        } else {
            error
        }
    }
}

/// The HTTP client for Exoscale's API.
#[derive(Debug)]
pub struct Http(reqwest::Client);

impl Http {
    pub fn new() -> Result<Self> {
        let client = reqwest::Client::builder()
            .user_agent(concat!("lbctl/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(REQUEST_TIMEOUT)
            // A signature is for one path on one host.
            .redirect(redirect::Policy::none())
            .build();
        client.map(Self).map_err(|error| setup_error(format!("no HTTP client: {}", causes(&error))))
    }

    pub async fn send<T: DeserializeOwned>(&self, request: &Request<'_>) -> Result<T> {
        let fail = |kind, message| failure(kind, request.operation, message);
        let may_retry = |failed: &FailedAttempt| {
            failed.had_no_effect
                || (request.method == Method::GET && failed.kind == ErrorKind::OutcomeUnknown)
        };
        // Each attempt is signed afresh. A request that cannot be built is not tried again.
        let attempt = || async {
            match self.build(request) {
                Ok(built) => receive(built).await.map(Ok),
                Err(error) => Ok(Err(error)),
            }
        };
        let reply = attempt
            .retry(BACKOFF)
            .when(may_retry)
            .adjust(|failed, backoff| backoff.map(|backoff| pause(backoff, failed.retry_after)))
            .notify(|failed, pause| {
                tracing::debug!(request.operation, ?pause, why = failed.message, "trying again")
            })
            .await
            .map_err(|failed| {
                if may_retry(&failed) {
                    failed.into_final_error(request.operation)
                } else {
                    fail(failed.kind, failed.message)
                }
            })??;
        let mut json = serde_json::from_str(&reply).map_err(|error| {
            fail(ErrorKind::OutcomeUnknown, format!("its reply is not JSON: {error}"))
        })?;
        drop_nulls(&mut json);
        decode(request.operation, json)
    }

    fn build(&self, request: &Request<'_>) -> Result<reqwest::RequestBuilder> {
        let Request { method, url, body, signer, .. } = request;
        let mut builder = self.0.request(method.clone(), url.clone());
        let body = body.as_ref().map(Value::to_string).unwrap_or_default();
        if let Some(signer) = signer {
            let expires = jiff::Timestamp::now().as_second() + SIGNATURE_SECONDS;
            let signature = signer.current()?.sign(method.as_str(), url.path(), &body, expires)?;
            let mut header = HeaderValue::try_from(signature)
                .map_err(|_| setup_error("the Exoscale API key has a control character in it"))?;
            header.set_sensitive(true);
            builder = builder.header(AUTHORIZATION, header);
        }
        if !body.is_empty() {
            builder = builder.header(CONTENT_TYPE, "application/json").body(body);
        }
        Ok(builder)
    }
}

/// Deserializes a reply. An error names the field that could not be read.
pub fn decode<T: DeserializeOwned>(operation: &str, json: Value) -> Result<T> {
    serde_path_to_error::deserialize(json).map_err(|error| {
        CloudError::new(
            ErrorKind::OutcomeUnknown,
            operation,
            format!("its reply cannot be read: {error}"),
        )
    })
}

/// Removes null fields, so that they deserialize like fields that are left out.
fn drop_nulls(json: &mut Value) {
    match json {
        Value::Object(fields) => {
            fields.retain(|_, value| !value.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

async fn receive(request: reqwest::RequestBuilder) -> std::result::Result<String, FailedAttempt> {
    let network_error = |error: reqwest::Error| FailedAttempt {
        kind: ErrorKind::OutcomeUnknown,
        message: causes(&error),
        had_no_effect: error.is_connect(),
        retry_after: None,
    };
    let reply = request.send().await.map_err(network_error)?;
    let (status, retry_after) = (reply.status(), retry_after(reply.headers()));
    let text = reply.text().await.map_err(network_error)?;
    if status.is_success() {
        return Ok(text);
    }
    let kind = kind(status);
    let message = format!("{} (HTTP {})", explanation(status, &text), status.as_u16());
    Err(FailedAttempt { kind, message, had_no_effect: kind == ErrorKind::Throttled, retry_after })
}

fn kind(status: StatusCode) -> ErrorKind {
    match status {
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => ErrorKind::Denied,
        StatusCode::NOT_FOUND => ErrorKind::NotFound,
        StatusCode::CONFLICT => ErrorKind::Duplicate,
        StatusCode::TOO_MANY_REQUESTS => ErrorKind::Throttled,
        StatusCode::REQUEST_TIMEOUT => ErrorKind::OutcomeUnknown,
        _ if status.is_server_error() => ErrorKind::OutcomeUnknown,
        _ => ErrorKind::Refused,
    }
}

fn explanation(status: StatusCode, reply: &str) -> String {
    let json = serde_json::from_str::<Value>(reply).unwrap_or_default();
    let stated = ["message", "error"].iter().find_map(|key| json.get(key)?.as_str());
    match (stated, reply.trim()) {
        (Some(stated), _) => stated.to_owned(),
        (None, "") => status.canonical_reason().unwrap_or("no reason given").to_owned(),
        (None, text) => text.replace(char::is_control, " ").chars().take(EXCERPT_LENGTH).collect(),
    }
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    headers.get(RETRY_AFTER)?.to_str().ok()?.parse().ok().map(Duration::from_secs)
}

/// Adds the back-off to the pause that the server asks for.
fn pause(backoff: Duration, retry_after: Option<Duration>) -> Duration {
    retry_after.unwrap_or_default().min(LONGEST_PAUSE) + backoff
}

fn causes(error: &(dyn Error + 'static)) -> String {
    let chain = successors(Some(error), |error| (*error).source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_grow_and_honour_retry_after_within_a_bound() {
        let millis = |attempt: usize, after: Option<u64>| {
            let backoff = backon::BackoffBuilder::build(BACKOFF).nth(attempt - 1).unwrap();
            pause(backoff, after.map(Duration::from_secs)).as_millis()
        };
        assert!((125..=250).contains(&millis(1, None)));
        assert!((2000..=4000).contains(&millis(5, None)));
        assert!((7125..=7250).contains(&millis(1, Some(7))));
        assert!((30_125..=30_250).contains(&millis(1, Some(u64::MAX))));
    }

    #[test]
    fn only_a_host_that_was_never_reached_points_at_the_zone() {
        let hint = |kind, had_no_effect| {
            FailedAttempt { kind, message: String::new(), had_no_effect, retry_after: None }
                .into_final_error("list")
                .hint
        };
        assert!(hint(ErrorKind::OutcomeUnknown, true).unwrap().contains("the zone's spelling"));
        assert_eq!(
            [hint(ErrorKind::OutcomeUnknown, false), hint(ErrorKind::Throttled, true)],
            [None, None]
        );
    }

    #[test]
    fn every_form_of_error_reply_is_explained() {
        let explain = |reply| explanation(StatusCode::BAD_GATEWAY, reply);
        assert_eq!(explain(r#"{"message": "first", "error": "second"}"#), "first");
        assert_eq!(explain(r#"{"error": "second"}"#), "second");
        assert_eq!(explain("<p>\nplain\n"), "<p> plain");
        assert_eq!(explain(""), "Bad Gateway");
        assert_eq!(explain(&"é".repeat(999)).chars().count(), EXCERPT_LENGTH);
    }
}
