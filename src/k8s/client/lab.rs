//! Gives tests the lab's API server, and a proxy to it that can be made to fail.

use std::{env, future::pending, sync::Arc};

use axum::{
    Router,
    body::{Body, to_bytes},
    extract::{Request, State},
    http::{Method, StatusCode},
    response::{IntoResponse, Response},
};
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Client, ResourceExt, api::PostParams};
use parking_lot::Mutex;
use serde_json::json;

use crate::k8s::Cluster;

/// A failure that a test injects into a [`Link`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// No call is answered.
    Cut,
    /// The next write to a path that contains this text takes effect, but its reply is a 500.
    LoseReply(&'static str),
}

/// An in-process proxy to the API server, which can be made to fail.
#[derive(Clone)]
pub struct Link {
    upstream: Client,
    fault: Arc<Mutex<Option<Fault>>>,
}

/// Returns the lab's cluster and a new namespace for the test.
pub async fn cluster() -> (Cluster, String) {
    assert!(env::var_os("LAB").is_some(), "this needs the lab: run it with scripts/test");
    let cluster = Cluster::connect(Some("lab")).await.unwrap();
    let namespace = serde_json::from_value(json!({"metadata": {"generateName": "test-"}})).unwrap();
    let api = Api::<Namespace>::all(cluster.client());
    let name = api.create(&PostParams::default(), &namespace).await.unwrap().name_any();
    (cluster, name)
}

impl Link {
    /// Returns a link to the cluster, and a client whose calls go through that link.
    pub fn to(cluster: &Cluster) -> (Self, Cluster) {
        let link = Self { upstream: cluster.client(), fault: Arc::default() };
        let router = Router::new().fallback(forward).with_state(link.clone());
        (link, Cluster { client: Client::new(router, "default") })
    }

    pub fn set(&self, fault: Fault) {
        *self.fault.lock() = Some(fault);
    }

    pub fn fault(&self) -> Option<Fault> {
        *self.fault.lock()
    }
}

async fn forward(State(link): State<Link>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let lose = match link.fault() {
        Some(Fault::Cut) => pending().await,
        Some(Fault::LoseReply(path)) => {
            head.method != Method::GET && head.uri.path().contains(path)
        }
        None => false,
    };
    let body = to_bytes(body, usize::MAX).await.unwrap();
    let reply = link.upstream.send(Request::from_parts(head, body.into())).await.unwrap();
    if lose {
        *link.fault.lock() = None;
        return StatusCode::INTERNAL_SERVER_ERROR.into_response();
    }
    reply.map(Body::new)
}
