//! Exoscale's API v2 over HTTPS.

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

/// Settings that are missing or wrong show at the first call, so that a run which needs no call
/// needs none of them.
#[derive(Debug)]
pub struct Client {
    zone: Result<String>,
    credentials: Result<Source>,
    /// `EXOSCALE_API_ENDPOINT`: any zone's endpoint, which is asked for this zone's.
    directory: Option<String>,
    /// `EXOSCALE_API_ENVIRONMENT`, the first word of the host name.
    environment: String,
    /// How long an operation may stay pending.
    patience: Duration,
    session: OnceCell<(Http, Url)>,
}

impl Client {
    /// `zone` beats the environment's. The instance metadata service is never asked.
    pub fn new(zone: Option<String>, patience: Duration) -> Self {
        let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
        let zone =
            zone.or_else(|| variable("EXOSCALE_API_ZONE")).or_else(|| variable("EXOSCALE_ZONE"));
        Self {
            zone: checked_zone(zone),
            credentials: Source::from_environment(&variable),
            directory: variable("EXOSCALE_API_ENDPOINT"),
            environment: variable("EXOSCALE_API_ENVIRONMENT").unwrap_or_else(|| "api".into()),
            patience,
            session: OnceCell::new(),
        }
    }

    async fn connect(&self) -> Result<(Http, Url)> {
        let (zone, http) = (self.zone()?, Http::new()?);
        let endpoint = match &self.directory {
            Some(directory) => look_up(&http, &endpoint(directory)?, zone).await?,
            None => endpoint(&format!("https://{}-{zone}.exoscale.com/v2", self.environment))?,
        };
        Ok((http, endpoint))
    }

    async fn send<T: DeserializeOwned>(&self, operation: &str, route: Route<'_>) -> Result<T> {
        let signer = Some(self.credentials.as_ref().map_err(Clone::clone)?);
        let (http, endpoint) = self.session.get_or_try_init(|| self.connect()).await?;
        let (method, path, body) = route;
        http.send(&Request { operation, method, url: below(endpoint, &path), body, signer }).await
    }

    async fn get<T: DeserializeOwned>(&self, operation: &str, path: &[&str]) -> Result<T> {
        self.send(operation, (Method::GET, path.to_vec(), None)).await
    }

    /// The reply to `list-things` is `{"things": [...]}`.
    async fn list<T: DeserializeOwned>(&self, thing: &str) -> Result<Vec<T>> {
        let (operation, key) = (format!("list-{thing}s"), format!("{thing}s"));
        let mut reply: Value = self.get(&operation, &[thing]).await?;
        // A reply without the list is an error: it must not pass for an empty one.
        decode(&operation, reply.get_mut(&key).map(Value::take).unwrap_or_default())
    }

    async fn follow(&self, mut operation: Operation, action: &str) -> Result<Ended> {
        let (began, mut pause) = (time::Instant::now(), FIRST_POLL);
        loop {
            if let Some(end) = operation.end(action) {
                return end;
            }
            let unsure = |what: String| {
                let message = format!("operation {} {what}; it may yet finish", operation.id);
                CloudError::new(ErrorKind::Unsure, action, message)
            };
            if began.elapsed() >= self.patience {
                let seconds = self.patience.as_secs();
                return Err(unsure(format!("is still pending after {seconds} s")));
            }
            time::sleep(pause).await;
            pause = SLOWEST_POLL.min(pause * 2);
            // Whatever stops a poll, the write itself was accepted.
            let polled = self.get("get-operation", &["operation", &operation.id]).await;
            operation = polled.map_err(|error| unsure(format!("cannot be followed: {error}")))?;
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
        self.follow(operation, call.operation()).await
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

async fn look_up(http: &Http, directory: &Url, zone: &str) -> Result<Url> {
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
    let url = below(directory, &["zone"]);
    let request =
        Request { operation: "list-zones", method: Method::GET, url, body: None, signer: None };
    let Zones { zones } = http.send(&request).await?;
    let found = zones.iter().find(|known| known.name == zone).ok_or_else(|| {
        let known = join(zones.iter().map(|zone| &zone.name));
        unusable(format!("{directory} knows no zone {zone}, only {known}"))
    })?;
    endpoint(&found.api_endpoint)
}

/// The zone becomes part of a host name.
fn checked_zone(zone: Option<String>) -> Result<String> {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    match zone {
        Some(zone) if !zone.is_empty() && zone.chars().all(is_plain) => Ok(zone),
        Some(zone) => Err(unusable(format!("{zone:?} is not an Exoscale zone, such as ch-gva-2"))),
        None => Err(unusable("no Exoscale zone: pass --region, or set EXOSCALE_ZONE")),
    }
}

fn endpoint(text: &str) -> Result<Url> {
    Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme())).ok_or_else(|| {
        unusable(format!("{text:?} is not an endpoint like https://api-ch-gva-2.exoscale.com/v2"))
    })
}

/// Each segment is escaped, so that no id can name another route.
fn below(endpoint: &Url, path: &[&str]) -> Url {
    let mut url = endpoint.clone();
    if let Ok(mut segments) = url.path_segments_mut() {
        segments.pop_if_empty().extend(path);
    }
    url
}

fn unusable(message: impl Into<String>) -> CloudError {
    failure(ErrorKind::Credentials, "connect", message.into())
}

fn failure(kind: ErrorKind, operation: &str, message: String) -> CloudError {
    let error = CloudError::new(kind, operation, message);
    match kind {
        ErrorKind::Credentials => error.hint("--snapshot FILE plans without credentials"),
        // Exoscale answers 403 to all three.
        ErrorKind::Denied => {
            error.hint("check the key's IAM role, its secret and this machine's clock")
        }
        _ => error,
    }
}
