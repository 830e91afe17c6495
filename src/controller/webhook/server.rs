//! Serves HTTP over TLS. A client that is slow or silent holds up no other.

use std::{sync::Arc, time::Duration};

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{ServerConfig, crypto::aws_lc_rs},
};

use super::Certificate;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// This is longer than the 90 s for which the API server keeps an idle connection. The API server
/// therefore never sends a request on a connection that is just being closed.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
/// An error of `accept`, such as too many open files, is likely to repeat at once.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

pub async fn serve(listener: TcpListener, certificate: Certificate, routes: Router) {
    let builder = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()));
    let config = match builder.with_safe_default_protocol_versions() {
        Ok(builder) => builder.with_no_client_auth().with_cert_resolver(Arc::new(certificate)),
        Err(error) => return tracing::error!("cannot serve the webhook: {error}"),
    };
    let acceptor = TlsAcceptor::from(Arc::new(config));
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                drop(tokio::spawn(serve_one(acceptor.clone(), stream, routes.clone())))
            }
            Err(error) => {
                tracing::warn!("the webhook cannot accept a connection: {error}");
                sleep(PAUSE_AFTER_ERROR).await;
            }
        }
    }
}

async fn serve_one(acceptor: TlsAcceptor, stream: TcpStream, routes: Router) {
    let stream = match timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream)).await {
        Ok(Ok(stream)) => stream,
        // This is the only sign that the API server does not trust the certificate.
        Ok(Err(error)) => {
            return tracing::warn!("a TLS handshake with the webhook failed: {error}");
        }
        Err(_) => return,
    };
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
    let served = http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes));
    if let Err(error) = served.await {
        tracing::debug!("a connection to the webhook ended: {error}");
    }
}
