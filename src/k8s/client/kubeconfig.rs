//! Chooses the cluster, the credentials and the proxy by the rules of kubectl.
//!
//! kube's own loader has other rules. It fails on a missing file or an empty entry of `NO_PROXY`,
//! applies `NO_PROXY` to `proxy-url`, and sends calls for loopback addresses to the proxy.

use std::{
    env,
    ffi::OsString,
    fs,
    io::ErrorKind,
    net::IpAddr,
    path::{Path, PathBuf},
};

use http::Uri;
use ipnet::IpNet;
use kube::{
    Config,
    config::{Cluster, ExecAuthCluster, Kubeconfig, KubeconfigError},
};

/// Returns the value of an environment variable. Tests supply their own.
type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

/// Reads the kubeconfig or, only if none exists, the pod's service account. An error never quotes
/// credentials.
pub(super) fn load(context: Option<&str>) -> Result<Config, String> {
    let variables = |name: &str| env::var(name).ok();
    let paths = paths(env::var_os("KUBECONFIG"), env::home_dir());
    let mut merged = Kubeconfig::default();
    let mut found = Vec::new();
    for path in &paths {
        let in_file = |cause: String| format!("the kubeconfig {} {cause}", path.display());
        if let Some(next) = read(path).map_err(in_file)? {
            merged = merged.merge(next).map_err(|error| in_file(file_fault(&error)))?;
            found.push(path.clone());
        }
    }
    if !found.is_empty() {
        return select(&merged, context, &variables)
            .map_err(|cause| format!("with the kubeconfig {}, {cause}", names(&found)));
    }
    match Config::incluster() {
        Ok(mut config) if context.is_none() => {
            config.proxy_url = proxy(None, &config.cluster_url, &variables)?;
            Ok(config)
        }
        _ if paths.is_empty() => Err("no kubeconfig is named".into()),
        _ => Err(format!("there is no kubeconfig at {}", names(&paths))),
    }
}

/// Returns the files that `KUBECONFIG` lists, or the default file if it is unset or empty.
pub(super) fn paths(list: Option<OsString>, home: Option<PathBuf>) -> Vec<PathBuf> {
    match list.filter(|list| !list.is_empty()) {
        Some(list) => env::split_paths(&list).filter(|path| !path.as_os_str().is_empty()).collect(),
        None => home.into_iter().map(|home| home.join(".kube").join("config")).collect(),
    }
}

fn names(paths: &[PathBuf]) -> String {
    paths.iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(", ")
}

/// Reads one file, if it exists. An error completes "the kubeconfig FILE ...".
fn read(path: &Path) -> Result<Option<Kubeconfig>, String> {
    if is_truncated_utf16(path) {
        return Err("cannot be read: it ends within a UTF-16 character".into());
    }
    match Kubeconfig::read_from(path) {
        Ok(mut kubeconfig) => {
            // kubectl writes an empty name for no context, and then a later file chooses one.
            kubeconfig.current_context.take_if(|name| name.is_empty());
            Ok(Some(kubeconfig))
        }
        Err(KubeconfigError::ReadConfig(error, _))
            if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
        {
            Ok(None)
        }
        Err(error) => Err(file_fault(&error)),
    }
}

/// kube panics on such a file. A pipe is not examined, because it can be read only once.
fn is_truncated_utf16(path: &Path) -> bool {
    path.is_file()
        && fs::read(path).is_ok_and(|bytes| {
            matches!(bytes[..], [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..]) && bytes.len() % 2 == 1
        })
}

fn file_fault(error: &KubeconfigError) -> String {
    match error {
        KubeconfigError::ReadConfig(error, _) => format!("cannot be read: {error}"),
        // The parser's message quotes the file, so only the position is taken from it.
        KubeconfigError::Parse(error) => {
            let position = error.location().map(|location| {
                format!(" at line {}, column {}", location.line(), location.column())
            });
            format!(
                "is malformed{}: the YAML is invalid, or a field is missing or has the wrong type",
                position.unwrap_or_default()
            )
        }
        other => format!("cannot be used: {other}"),
    }
}

/// Builds the client's settings for the named context, or else for the current one.
pub(super) fn select(
    kubeconfig: &Kubeconfig,
    context: Option<&str>,
    variables: Variables,
) -> Result<Config, String> {
    let name = context.or(kubeconfig.current_context.as_deref()).ok_or("no context is current")?;
    let context = kubeconfig.contexts.iter().find(|named| named.name == name);
    let context = context
        .and_then(|named| named.context.as_ref())
        .ok_or_else(|| format!("there is no context {name}"))?;
    let cluster = kubeconfig.clusters.iter().find(|named| named.name == context.cluster);
    let cluster = cluster
        .and_then(|named| named.cluster.as_ref())
        .ok_or_else(|| format!("the context {name} names a cluster that is not defined"))?;
    let user = kubeconfig.auth_infos.iter().find(|user| Some(&user.name) == context.user.as_ref());

    let server = cluster.server.as_deref().and_then(|server| server.parse::<Uri>().ok());
    let server = server.ok_or_else(|| format!("the context {name} has no valid server URL"))?;
    let mut config = Config::new(server);
    config.proxy_url = proxy(cluster.proxy_url.as_deref(), &config.cluster_url, variables)?;
    config.auth_info = user.and_then(|user| user.auth_info.clone()).unwrap_or_default();
    if let Some(namespace) = &context.namespace {
        config.default_namespace.clone_from(namespace);
    }
    apply_cluster(&mut config, cluster)?;
    Ok(config)
}

/// Copies the cluster's TLS settings, and describes the cluster to an exec plugin that asks.
fn apply_cluster(config: &mut Config, cluster: &Cluster) -> Result<(), String> {
    // This conversion also loads the certificate authority, from its data or from its file.
    let loaded = ExecAuthCluster::try_from(cluster).map_err(|error| error.to_string())?;
    if let Some(bundle) = &loaded.certificate_authority_data {
        let blocks = pem::parse_many(bundle)
            .map_err(|_| "the certificate authority is not valid PEM".to_owned())?;
        let certificates = blocks.into_iter().filter(|block| block.tag() == "CERTIFICATE");
        config.root_cert = Some(certificates.map(pem::Pem::into_contents).collect());
    }
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or(false);
    config.disable_compression = cluster.disable_compression.unwrap_or(false);
    config.tls_server_name.clone_from(&cluster.tls_server_name);
    if let Some(plugin) = &mut config.auth_info.exec
        && plugin.provide_cluster_info
    {
        plugin.cluster = Some(loaded);
    }
    Ok(())
}

/// Returns the proxy for the server. The kubeconfig's `proxy-url` always applies. A proxy from the
/// environment does not apply to loopback addresses or to what `NO_PROXY` lists.
pub(super) fn proxy(
    proxy_url: Option<&str>,
    server: &Uri,
    variables: Variables,
) -> Result<Option<Uri>, String> {
    if let Some(url) = proxy_url.filter(|url| !url.is_empty()) {
        return parse_proxy("proxy-url", url).map(Some);
    }
    let in_either_case = |name: &str| {
        let values = [variables(name), variables(&name.to_lowercase())];
        values.into_iter().flatten().find(|value| !value.is_empty())
    };
    let (name, default_port) = match server.scheme_str() {
        Some("http") => ("HTTP_PROXY", 80),
        _ => ("HTTPS_PROXY", 443),
    };
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']).to_lowercase();
    let port = server.port_u16().unwrap_or(default_port);
    let no_proxy = in_either_case("NO_PROXY").unwrap_or_default().to_lowercase();
    let direct = host == "localhost"
        || host.parse::<IpAddr>().is_ok_and(|address| address.to_canonical().is_loopback())
        || no_proxy.split(',').any(|entry| exempts(entry.trim(), &host, port));
    match in_either_case(name) {
        Some(url) if !direct => parse_proxy(name, &url).map(Some),
        _ => Ok(None),
    }
}

/// Returns whether one entry of `NO_PROXY` covers the host and port.
fn exempts(entry: &str, host: &str, port: u16) -> bool {
    if entry == "*" {
        return true;
    }
    let address = host.parse::<IpAddr>().ok();
    if let Ok(network) = entry.parse::<IpNet>() {
        return address.is_some_and(|address| network.contains(&address));
    }
    let name = match entry.rsplit_once(':') {
        Some((name, listed_port)) if entry.parse::<IpAddr>().is_err() => {
            if listed_port.parse::<u16>() != Ok(port) {
                return false;
            }
            name.trim_matches(['[', ']'])
        }
        _ => entry,
    };
    if address.is_some() {
        return name.parse::<IpAddr>().ok() == address;
    }
    // A name covers itself and its subdomains. After `.` or `*.` it covers only the subdomains.
    let parent = name.strip_prefix("*.").or_else(|| name.strip_prefix('.')).unwrap_or(name);
    !parent.is_empty() && (host == name || host.ends_with(&format!(".{parent}")))
}

/// Parses a proxy's URL. The error leaves the URL out, because it may hold a password.
fn parse_proxy(setting: &str, url: &str) -> Result<Uri, String> {
    let invalid = || format!("{setting} is not an http, https or socks5 URL");
    let (scheme, rest) = url.split_once("://").unwrap_or(("http", url));
    let scheme = scheme.to_lowercase();
    let proxy = format!("{scheme}://{rest}").parse::<Uri>().map_err(|_| invalid())?;
    match (scheme.as_str(), proxy.authority()) {
        ("socks5" | "socks5h", Some(authority)) if authority.port().is_none() => {
            format!("{scheme}://{authority}:1080").parse::<Uri>().map_err(|_| invalid())
        }
        ("http" | "https" | "socks5" | "socks5h", Some(_)) => Ok(proxy.clone()),
        _ => Err(invalid()),
    }
}
