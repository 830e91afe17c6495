//! Calls Exoscale's API v2 over HTTPS.

mod credentials;
mod http;
mod operation;

use std::time::Duration;

use async_trait::async_trait;
use reqwest::{Method, Url};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::{sync::OnceCell, time};

use self::{
    credentials::Source,
    http::{Http, Request, decode},
    operation::Operation,
};
use super::{
    api::{Api, Call, Ended},
    model::{Instance, LoadBalancer, LoadBalancerId, Pool, SksCluster},
};
use crate::{
    cloud::{CloudError, ErrorKind, Result},
    model::join,
};

const FIRST_POLL: Duration = Duration::from_millis(200);
const SLOWEST_POLL: Duration = Duration::from_secs(5);

/// A client for one zone. Missing or wrong settings are reported at the first call, so a run that
/// makes no call needs none of them.
#[derive(Debug)]
pub struct Client {
    zone: Result<String>,
    credentials: Result<Source>,
    /// This is `EXOSCALE_API_ENDPOINT`, the endpoint of any zone. The client asks it for the
    /// endpoint of its own zone.
    lookup_endpoint: Option<String>,
    /// This is `EXOSCALE_API_ENVIRONMENT`, the first word of the host name.
    environment: String,
    /// An operation may stay pending for this long.
    operation_timeout: Duration,
    session: OnceCell<(Http, Url)>,
}

impl Client {
    /// Returns a client for `zone`, or else for the zone that the environment names. The instance
    /// metadata service is never asked.
    pub fn new(zone: Option<String>, operation_timeout: Duration) -> Self {
        let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
        let zone =
            zone.or_else(|| variable("EXOSCALE_API_ZONE")).or_else(|| variable("EXOSCALE_ZONE"));
        Self {
            zone: checked_zone(zone),
            credentials: Source::from_environment(&variable),
            lookup_endpoint: variable("EXOSCALE_API_ENDPOINT"),
            environment: variable("EXOSCALE_API_ENVIRONMENT").unwrap_or_else(|| "api".into()),
            operation_timeout,
            session: OnceCell::new(),
        }
    }

    async fn connect(&self) -> Result<(Http, Url)> {
        let (zone, http) = (self.zone()?, Http::new()?);
        let endpoint = match &self.lookup_endpoint {
            Some(lookup_endpoint) => {
                look_up_endpoint(&http, &endpoint(lookup_endpoint)?, zone).await?
            }
            None => endpoint(&format!("https://{}-{zone}.exoscale.com/v2", self.environment))?,
        };
        Ok((http, endpoint))
    }

    async fn send<T: DeserializeOwned>(&self, operation: &str, route: Route<'_>) -> Result<T> {
        let signer = Some(self.credentials.as_ref().map_err(Clone::clone)?);
        let (http, endpoint) = self.session.get_or_try_init(|| self.connect()).await?;
        let (method, path, body) = route;
        http.send(&Request { operation, method, url: url_for(endpoint, &path), body, signer }).await
    }

    async fn get<T: DeserializeOwned>(&self, operation: &str, path: &[&str]) -> Result<T> {
        self.send(operation, (Method::GET, path.to_vec(), None)).await
    }

    /// Lists one kind of resource. The reply to `list-things` is `{"things": [...]}`.
    async fn list<T: DeserializeOwned>(&self, thing: &str) -> Result<Vec<T>> {
        let (operation, key) = (format!("list-{thing}s"), format!("{thing}s"));
        let mut reply: Value = self.get(&operation, &[thing]).await?;
        // A reply without the list is an error, so that it is not taken for an empty list.
        decode(&operation, reply.get_mut(&key).map(Value::take).unwrap_or_default())
    }

    async fn wait_for(&self, mut operation: Operation, action: &str) -> Result<Ended> {
        let (began, mut pause) = (time::Instant::now(), FIRST_POLL);
        loop {
            if let Some(result) = operation.result(action) {
                return result;
            }
            let outcome_unknown = |what: String| {
                let message = format!("operation {} {what}; it may yet finish", operation.id);
                CloudError::new(ErrorKind::OutcomeUnknown, action, message)
            };
            if began.elapsed() >= self.operation_timeout {
                let seconds = self.operation_timeout.as_secs();
                return Err(outcome_unknown(format!("is still pending after {seconds} s")));
            }
            time::sleep(pause).await;
            pause = SLOWEST_POLL.min(pause * 2);
            // The write was accepted, so any failure to poll leaves its result unknown.
            let polled = self.get("get-operation", &["operation", &operation.id]).await;
            operation =
                polled.map_err(|error| outcome_unknown(format!("cannot be followed: {error}")))?;
        }
    }
}

#[async_trait]
impl Api for Client {
    fn zone(&self) -> Result<&str> {
        self.zone.as_deref().map_err(Clone::clone)
    }

    async fn load_balancers(&self) -> Result<Vec<LoadBalancer>> {
        self.list("load-balancer").await
    }

    async fn load_balancer(&self, id: &LoadBalancerId) -> Result<Option<LoadBalancer>> {
        match self.get("get-load-balancer", &["load-balancer", id]).await {
            Err(error) if error.kind == ErrorKind::NotFound => Ok(None),
            reply => reply.map(Some),
        }
    }

    async fn pools(&self) -> Result<Vec<Pool>> {
        self.list("instance-pool").await
    }

    async fn instances(&self) -> Result<Vec<Instance>> {
        self.list("instance").await
    }

    async fn sks_clusters(&self) -> Result<Vec<SksCluster>> {
        self.list("sks-cluster").await
    }

    async fn call(&self, call: &Call) -> Result<Ended> {
        let operation = self.send(call.operation(), route(call)).await?;
        self.wait_for(operation, call.operation()).await
    }
}

type Route<'a> = (Method, Vec<&'a str>, Option<Value>);

fn route(call: &Call) -> Route<'_> {
    let (method, mut path, body): Route<'_> = match call {
        Call::CreateLoadBalancer(new) => (Method::POST, vec![], Some(json!(new))),
        Call::UpdateLoadBalancer(id, update) => (Method::PUT, vec![id], Some(json!(update))),
        Call::ClearDescription(id) => (Method::DELETE, vec![id, "description"], None),
        Call::ClearLabels(id) => (Method::DELETE, vec![id, "labels"], None),
        Call::DeleteLoadBalancer(id) => (Method::DELETE, vec![id], None),
        Call::AddListener(id, new) => (Method::POST, vec![id, "service"], Some(json!(new))),
        Call::UpdateListener(id, listener, settings) => {
            (Method::PUT, vec![id, "service", listener], Some(json!(settings)))
        }
        Call::ClearListenerDescription(id, listener) => {
            (Method::DELETE, vec![id, "service", listener, "description"], None)
        }
        Call::DeleteListener(id, listener) => (Method::DELETE, vec![id, "service", listener], None),
    };
    path.insert(0, "load-balancer");
    (method, path, body)
}

async fn look_up_endpoint(http: &Http, lookup_endpoint: &Url, zone: &str) -> Result<Url> {
    #[derive(Deserialize)]
    struct Zones {
        zones: Vec<Zone>,
    }

    #[derive(Deserialize)]
    #[serde(rename_all = "kebab-case")]
    struct Zone {
        name: String,
        api_endpoint: String,
    }

    // The list is public, and a restricted key that asks for it is refused.
    let url = url_for(lookup_endpoint, &["zone"]);
    let request =
        Request { operation: "list-zones", method: Method::GET, url, body: None, signer: None };
    let Zones { zones } = http.send(&request).await?;
    let found = zones.iter().find(|known| known.name == zone).ok_or_else(|| {
        let known = join(zones.iter().map(|zone| &zone.name));
        setup_error(format!("{lookup_endpoint} knows no zone {zone}, only {known}"))
    })?;
    endpoint(&found.api_endpoint)
}

/// Checks the zone's name, since it becomes part of a host name.
fn checked_zone(zone: Option<String>) -> Result<String> {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    match zone {
        Some(zone) if !zone.is_empty() && zone.chars().all(is_plain) => Ok(zone),
        Some(zone) => {
            Err(setup_error(format!("{zone:?} is not an Exoscale zone, such as ch-gva-2")))
        }
        None => Err(setup_error("no Exoscale zone: pass --region, or set EXOSCALE_ZONE")),
    }
}

fn endpoint(text: &str) -> Result<Url> {
    Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme())).ok_or_else(|| {
        setup_error(format!(
            "{text:?} is not an endpoint like https://api-ch-gva-2.exoscale.com/v2"
        ))
    })
}

/// Appends a path to an endpoint. Each segment is escaped, so that no id can name another route.
fn url_for(endpoint: &Url, path: &[&str]) -> Url {
    let mut url = endpoint.clone();
    if let Ok(mut segments) = url.path_segments_mut() {
        segments.pop_if_empty().extend(path);
    }
    url
}

fn setup_error(message: impl Into<String>) -> CloudError {
    failure(ErrorKind::Credentials, "connect", message.into())
}

fn failure(kind: ErrorKind, operation: &str, message: String) -> CloudError {
    let error = CloudError::new(kind, operation, message);
    match kind {
        ErrorKind::Credentials => error.hint("--snapshot FILE plans without credentials"),
        // Exoscale answers 403 to a wrong role, a wrong secret and a wrong clock alike.
        ErrorKind::Denied => {
            error.hint("check the key's IAM role, its secret and this machine's clock")
        }
        _ => error,
    }
}
