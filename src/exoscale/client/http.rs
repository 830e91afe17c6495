//! One signed request, with its retries.

use std::{error::Error, iter::successors, time::Duration};

use backon::{ExponentialBuilder, Retryable};
use reqwest::{
    Method, StatusCode, Url,
    header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue, RETRY_AFTER},
    redirect,
};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{credentials::Source, failure, unusable};
use crate::cloud::{CloudError, ErrorKind, Result};

const ATTEMPTS: usize = 6;
/// Jitter makes each pause up to twice as long, so that clients which were throttled together do not
/// return together.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(125))
    .with_max_times(ATTEMPTS - 1)
    .with_jitter();
/// lbctl honours a `Retry-After` header up to this long.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
const SIGNATURE_SECONDS: i64 = 600;
/// How much of a reply that is not Exoscale's JSON, such as a proxy's page, goes into an error.
const EXCERPT: usize = 200;

pub struct Request<'a> {
    /// As an IAM policy spells it.
    pub operation: &'a str,
    pub method: Method,
    pub url: Url,
    pub body: Option<Value>,
    /// Absent for what is public.
    pub signer: Option<&'a Source>,
}

/// One failed attempt.
struct Miss {
    kind: ErrorKind,
    message: String,
    /// Exoscale cannot have acted on it, so that even a write may be sent again.
    unheard: bool,
    retry_after: Option<Duration>,
}

impl Miss {
    /// The error once every attempt is spent.
    fn last(self, operation: &str) -> CloudError {
        let message = format!("{}, after {ATTEMPTS} tries", self.message);
        let error = failure(self.kind, operation, message);
        if self.unheard && self.kind == ErrorKind::Unsure {
            // A misspelt zone is a host that does not exist.
            error.hint("check the zone's spelling, EXOSCALE_API_ENDPOINT and the network")
        } else {
            error
        }
    }
}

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
        client.map(Self).map_err(|error| unusable(format!("no HTTP client: {}", causes(&error))))
    }

    pub async fn send<T: DeserializeOwned>(&self, request: &Request<'_>) -> Result<T> {
        let fail = |kind, message| failure(kind, request.operation, message);
        let may_retry = |miss: &Miss| {
            miss.unheard || (request.method == Method::GET && miss.kind == ErrorKind::Unsure)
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
            .adjust(|miss, backoff| backoff.map(|backoff| pause(backoff, miss.retry_after)))
            .notify(|miss, pause| {
                tracing::debug!(request.operation, ?pause, why = miss.message, "trying again")
            })
            .await
            .map_err(|miss| {
                if may_retry(&miss) {
                    miss.last(request.operation)
                } else {
                    fail(miss.kind, miss.message)
                }
            })??;
        let mut json = serde_json::from_str(&reply)
            .map_err(|error| fail(ErrorKind::Unsure, format!("its reply is not JSON: {error}")))?;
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
                .map_err(|_| unusable("the Exoscale API key has a control character in it"))?;
            header.set_sensitive(true);
            builder = builder.header(AUTHORIZATION, header);
        }
        if !body.is_empty() {
            builder = builder.header(CONTENT_TYPE, "application/json").body(body);
        }
        Ok(builder)
    }
}

pub fn decode<T: DeserializeOwned>(operation: &str, json: Value) -> Result<T> {
    serde_path_to_error::deserialize(json).map_err(|error| {
        CloudError::new(ErrorKind::Unsure, operation, format!("its reply cannot be read: {error}"))
    })
}

/// Makes a field that is null read as one that is left out.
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

async fn receive(request: reqwest::RequestBuilder) -> std::result::Result<String, Miss> {
    let lost = |error: reqwest::Error| Miss {
        kind: ErrorKind::Unsure,
        message: causes(&error),
        unheard: error.is_connect(),
        retry_after: None,
    };
    let reply = request.send().await.map_err(lost)?;
    let (status, retry_after) = (reply.status(), retry_after(reply.headers()));
    let text = reply.text().await.map_err(lost)?;
    if status.is_success() {
        return Ok(text);
    }
    let kind = kind(status);
    let message = format!("{} (HTTP {})", explanation(status, &text), status.as_u16());
    Err(Miss { kind, message, unheard: kind == ErrorKind::Throttled, retry_after })
}

fn kind(status: StatusCode) -> ErrorKind {
    match status {
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => ErrorKind::Denied,
        StatusCode::NOT_FOUND => ErrorKind::NotFound,
        StatusCode::CONFLICT => ErrorKind::Duplicate,
        StatusCode::TOO_MANY_REQUESTS => ErrorKind::Throttled,
        StatusCode::REQUEST_TIMEOUT => ErrorKind::Unsure,
        _ if status.is_server_error() => ErrorKind::Unsure,
        _ => ErrorKind::Refused,
    }
}

fn explanation(status: StatusCode, reply: &str) -> String {
    let json = serde_json::from_str::<Value>(reply).unwrap_or_default();
    let stated = ["message", "error"].iter().find_map(|key| json.get(key)?.as_str());
    match (stated, reply.trim()) {
        (Some(stated), _) => stated.to_owned(),
        (None, "") => status.canonical_reason().unwrap_or("no reason given").to_owned(),
        (None, text) => text.replace(char::is_control, " ").chars().take(EXCERPT).collect(),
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
        let hint = |kind, unheard| {
            Miss { kind, message: String::new(), unheard, retry_after: None }.last("list").hint
        };
        assert!(hint(ErrorKind::Unsure, true).unwrap().contains("the zone's spelling"));
        assert_eq!(
            [hint(ErrorKind::Unsure, false), hint(ErrorKind::Throttled, true)],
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
        assert_eq!(explain(&"é".repeat(999)).chars().count(), EXCERPT);
    }
}
