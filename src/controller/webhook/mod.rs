//! Serves the mutating admission webhook that makes pods safe to roll behind a load balancer.
//!
//! It needs no leadership, so every replica answers. It never denies a pod: where it cannot decide, it
//! allows the pod unchanged.

mod certificate;
mod mutation;
mod server;
mod services;

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    body::{Body, to_bytes},
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
    routing::post,
};
pub use certificate::Certificate;
use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::{
    Api, ResourceExt,
    core::admission::{AdmissionRequest, AdmissionResponse, AdmissionReview, Operation},
};
use mutation::Injection;
use services::Services;
use tokio::{net::TcpListener, sync::OnceCell, time::timeout};

use crate::{
    config::Config,
    k8s::{Cluster, ClusterError, client::timed, metadata::WEBHOOK_PATH},
};

/// The API server accepts no object above 3 MiB, and a review adds little to that.
const MOST_REQUEST_BYTES: usize = 4 * 1024 * 1024;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);
/// The chart's webhooks time out after 5 s. An answer before that can tell the user what went wrong.
const DECISION_TIMEOUT: Duration = Duration::from_secs(4);
/// Before Kubernetes 1.30, the API server refuses a pod with a `sleep` hook.
const FIRST_MINOR_WITH_SLEEP: u32 = 30;

/// The webhook's settings, and what it knows of the cluster.
pub struct Webhook {
    cluster: Cluster,
    services: Services,
    pre_stop_sleep: u32,
    has_sleep_hooks: OnceCell<bool>,
}

impl Webhook {
    /// Starts to watch the Services of these namespaces, or of all if there is none.
    pub fn start(
        cluster: Cluster,
        config: Arc<Config>,
        namespaces: &[String],
        pre_stop_sleep: u32,
    ) -> Self {
        let services = Services::watch(&cluster, config, namespaces);
        Self { cluster, services, pre_stop_sleep, has_sleep_hooks: OnceCell::new() }
    }

    /// Serves `/mutate-pod` over HTTPS until the process ends.
    pub async fn serve(self, listener: TcpListener, certificate: Certificate) {
        let routes = Router::new().route(WEBHOOK_PATH, post(review)).with_state(Arc::new(self));
        server::serve(listener, certificate, routes).await;
    }

    async fn answer(&self, request: &AdmissionRequest<Pod>) -> AdmissionResponse {
        let mut response = AdmissionResponse::from(request);
        let (Some(pod), Some(namespace)) = (&request.object, &request.namespace) else {
            return response;
        };
        if request.operation != Operation::Create || request.sub_resource.is_some() {
            return response;
        }
        let problem = match timeout(DECISION_TIMEOUT, self.injection_for(namespace, pod)).await {
            Ok(Ok(None)) => return response,
            Ok(Ok(Some(injection))) => match response.clone().with_patch(injection.patch(pod)) {
                Ok(patched) => return patched,
                Err(error) => error.to_string(),
            },
            Ok(Err(error)) => error.to_string(),
            Err(_) => "the API server did not answer in time".to_owned(),
        };
        let warning =
            format!("lbctl left the pod unchanged, so a rollout may lose connections: {problem}");
        tracing::warn!(namespace, "{warning}");
        response.warnings = Some(vec![warning]);
        response
    }

    async fn injection_for(
        &self,
        namespace: &str,
        pod: &Pod,
    ) -> Result<Option<Injection>, ClusterError> {
        if !self.services.is_ip_target(namespace, pod.labels()).await {
            return Ok(None);
        }
        let namespaces = Api::<Namespace>::all(self.cluster.client());
        let found =
            timed(format!("read the namespace {namespace}"), namespaces.get(namespace)).await?;
        Ok(match Injection::of_namespace(found.labels(), self.pre_stop_sleep) {
            Some(Injection::GateAndSleep { .. }) if !self.has_sleep_hooks().await? => {
                Some(Injection::Gate)
            }
            injection => injection,
        })
    }

    async fn has_sleep_hooks(&self) -> Result<bool, ClusterError> {
        let ask = async || {
            let client = self.cluster.client();
            let version =
                timed("read the API server's version", client.apiserver_version()).await?;
            // EKS gives a minor version such as `29+`.
            let minor = version.minor.trim_end_matches('+').parse::<u32>();
            let is_too_old = minor.is_ok_and(|minor| minor < FIRST_MINOR_WITH_SLEEP);
            if is_too_old {
                tracing::warn!("pods get no preStop sleep, because that needs Kubernetes 1.30");
            }
            Ok(!is_too_old)
        };
        self.has_sleep_hooks.get_or_try_init(ask).await.copied()
    }
}

async fn review(State(webhook): State<Arc<Webhook>>, body: Body) -> Response {
    let request = match read_request(body).await {
        Ok(request) => request,
        Err(refusal) => return refusal.into_response(),
    };
    let json = serde_json::to_vec(&webhook.answer(&request).await.into_review());
    json.map(|json| ([(CONTENT_TYPE, "application/json")], json))
        .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
        .into_response()
}

async fn read_request(body: Body) -> Result<AdmissionRequest<Pod>, (StatusCode, String)> {
    let bytes = timeout(BODY_TIMEOUT, to_bytes(body, MOST_REQUEST_BYTES))
        .await
        .map_err(|_| {
            (StatusCode::REQUEST_TIMEOUT, "the request did not arrive in time\n".to_owned())
        })?
        .map_err(|_| {
            (StatusCode::PAYLOAD_TOO_LARGE, "the request is larger than 4 MiB\n".to_owned())
        })?;
    let malformed = |problem: String| {
        (StatusCode::BAD_REQUEST, format!("this is not an AdmissionReview of a Pod: {problem}\n"))
    };
    let review: AdmissionReview<Pod> =
        serde_json::from_slice(&bytes).map_err(|error| malformed(error.to_string()))?;
    review.try_into().map_err(|_| malformed("it has no request".to_owned()))
}
