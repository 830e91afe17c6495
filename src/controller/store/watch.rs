//! Watches, as one stream of objects that are already cut down to what lbctl reads.

use std::{collections::HashSet, fmt::Debug, mem, sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::{
    StreamExt,
    stream::{self, BoxStream, SelectAll},
};
use k8s_openapi::api::{core::v1 as core, discovery::v1::EndpointSlice};
use kube::{
    Api, Resource, ResourceExt,
    api::DynamicObject,
    runtime::watcher::{self, Event, watcher},
};
use serde::de::DeserializeOwned;

use super::{Name, Pod, Update, WatchedService};
use crate::k8s::{Cluster, client::binding_resource, convert};

/// Objects in a page. One page of whole objects is all that is ever in memory of each kind.
const PAGE: u32 = 100;
/// The one kind that a cluster may lack. For any other, "not found" is a fault and not a listing.
const BINDINGS: &str = "TargetGroupBindings";
/// A watch that fails is started again for ever. Jitter makes each pause up to twice as long.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(250))
    .with_max_delay(Duration::from_secs(15))
    .without_max_times()
    .with_jitter();

enum Item {
    Update(Update),
    /// One watch has listed everything for the first time.
    Listed,
}

pub struct Watches {
    streams: SelectAll<BoxStream<'static, Item>>,
    unlisted: usize,
}

impl Watches {
    /// Without any `namespaces`, it watches them all.
    pub fn start(cluster: &Cluster, namespaces: &[String]) -> Self {
        let paged = watcher::Config::default().page_size(PAGE);
        let nodes = Api::<core::Node>::all(cluster.client());
        let mut streams = vec![follow("Nodes", nodes, paged.clone(), |name, node| {
            Update::Node(name, node.map(|node| convert::node(node).1))
        })];
        let everywhere = namespaces.is_empty().then_some(None);
        for namespace in namespaces.iter().map(|name| Some(name.as_str())).chain(everywhere) {
            streams.extend(namespaced(cluster, namespace, &paged));
        }
        Self { unlisted: streams.len(), streams: stream::select_all(streams) }
    }

    /// The next object of the first listing, or `None` once every kind is complete.
    pub async fn next_listed(&mut self) -> Option<Update> {
        while self.unlisted > 0 {
            match self.streams.next().await? {
                Item::Update(update) => return Some(update),
                Item::Listed => self.unlisted -= 1,
            }
        }
        None
    }

    pub async fn next(&mut self) -> Option<Update> {
        loop {
            if let Item::Update(update) = self.streams.next().await? {
                return Some(update);
            }
        }
    }
}

fn namespaced(
    cluster: &Cluster,
    namespace: Option<&str>,
    paged: &watcher::Config,
) -> [BoxStream<'static, Item>; 4] {
    let of_services = paged.clone().labels(convert::SERVICE_NAME_LABEL);
    let unfinished = paged.clone().fields("status.phase!=Succeeded,status.phase!=Failed");
    let services = api::<core::Service>(cluster, namespace);
    let slices = api::<EndpointSlice>(cluster, namespace);
    let pods = api::<core::Pod>(cluster, namespace);
    let bindings = match namespace {
        Some(name) => Api::namespaced_with(cluster.client(), name, &binding_resource()),
        None => Api::<DynamicObject>::all_with(cluster.client(), &binding_resource()),
    };
    [
        follow("Services", services, paged.clone(), |name, service| {
            Update::Service(name, service.map(WatchedService::new))
        }),
        follow("EndpointSlices", slices, of_services, |name, slice| {
            Update::Slice(name, slice.and_then(convert::slice))
        }),
        follow("Pods", pods, unfinished, |name, pod| Update::Pod(name, pod.and_then(Pod::new))),
        follow(BINDINGS, bindings, paged.clone(), |name, object| {
            let read = |it: &DynamicObject| convert::binding(&it.metadata, it.data.get("spec")?);
            Update::Binding(name, object.and_then(read))
        }),
    ]
}

fn api<K>(cluster: &Cluster, namespace: Option<&str>) -> Api<K>
where
    K: Resource<Scope = k8s_openapi::NamespaceResourceScope, DynamicType = ()>,
{
    match namespace {
        Some(name) => Api::namespaced(cluster.client(), name),
        None => Api::all(cluster.client()),
    }
}

/// Makes an update of an object, or of its absence.
type Convert<K> = fn(Name, Option<&K>) -> Update;

fn follow<K>(
    kind: &'static str,
    api: Api<K>,
    config: watcher::Config,
    convert: Convert<K>,
) -> BoxStream<'static, Item>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let start = (watcher(api, config).boxed(), KnownObjects::new(convert), BACKOFF.build());
    let steps = stream::unfold(start, move |(mut events, mut follower, mut retry)| async move {
        let items = match events.next().await? {
            Ok(event) => {
                if !matches!(event, Event::Init) {
                    retry = BACKOFF.build();
                }
                follower.see(event)
            }
            // The kind is not installed, so there are none. It may be installed later.
            Err(error) if is_absent(kind, &error) && !follower.listed => {
                follower.see(Event::InitDone)
            }
            Err(error) => {
                if !is_absent(kind, &error) {
                    tracing::warn!("cannot watch {kind}: {error}");
                }
                tokio::time::sleep(retry.next()?).await;
                Vec::new()
            }
        };
        Some((stream::iter(items), (events, follower, retry)))
    });
    steps.flatten().boxed()
}

fn is_absent(kind: &str, error: &watcher::Error) -> bool {
    kind == BINDINGS
        && matches!(error, watcher::Error::InitialListFailed(kube::Error::Api(status)) if status.code == 404)
}

/// Turns a fresh listing into the deletions that the watch missed.
struct KnownObjects<K> {
    convert: Convert<K>,
    /// The names of the objects that are kept.
    known: HashSet<Name>,
    /// Those that the listing in hand has yet to show.
    unconfirmed: HashSet<Name>,
    listed: bool,
}

impl<K: Resource> KnownObjects<K> {
    fn new(convert: Convert<K>) -> Self {
        Self { convert, known: HashSet::new(), unconfirmed: HashSet::new(), listed: false }
    }

    fn see(&mut self, event: Event<K>) -> Vec<Item> {
        match event {
            Event::Apply(object) | Event::InitApply(object) => {
                vec![self.update(name_of(&object), Some(&object))]
            }
            Event::Delete(object) => vec![self.update(name_of(&object), None)],
            Event::Init => {
                self.unconfirmed.clone_from(&self.known);
                Vec::new()
            }
            Event::InitDone => {
                let first = !mem::replace(&mut self.listed, true);
                let gone = mem::take(&mut self.unconfirmed).into_iter();
                let deletions = gone.map(|name| self.update(name, None));
                deletions.chain(first.then_some(Item::Listed)).collect()
            }
        }
    }

    fn update(&mut self, name: Name, object: Option<&K>) -> Item {
        let update = (self.convert)(Arc::clone(&name), object);
        self.unconfirmed.remove(&name);
        if update.keeps_something() {
            self.known.insert(name);
        } else {
            self.known.remove(&name);
        }
        Item::Update(update)
    }
}

fn name_of(object: &impl Resource) -> Name {
    match object.namespace() {
        Some(namespace) => format!("{namespace}/{}", object.name_any()).into(),
        None => object.name_any().into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(name: &str) -> core::Node {
        let mut node = core::Node::default();
        node.metadata.name = Some(name.into());
        node
    }

    fn told(events: impl IntoIterator<Item = Event<core::Node>>) -> Vec<String> {
        let mut follower =
            KnownObjects::new(|name, node| Update::Node(name, node.map(|it| convert::node(it).1)));
        let items = events.into_iter().flat_map(|event| follower.see(event));
        let words = items.map(|item| match item {
            Item::Update(Update::Node(name, Some(_))) => format!("+{name}"),
            Item::Update(Update::Node(name, None)) => format!("-{name}"),
            _ => "listed".to_owned(),
        });
        words.collect()
    }

    #[test]
    fn only_bindings_can_be_absent() {
        let status = serde_json::from_value(serde_json::json!({"code": 404})).unwrap();
        let error = watcher::Error::InitialListFailed(kube::Error::Api(status));
        assert!(is_absent(BINDINGS, &error) && !is_absent("Services", &error));
    }

    #[test]
    fn only_a_whole_listing_deletes_what_it_lacks() {
        use Event::{Init, InitApply, InitDone};
        let first = [Init, InitApply(node("a")), InitApply(node("b")), InitDone];
        let cut_short = [Init, InitApply(node("b"))];
        let whole = [Init, InitApply(node("a")), InitDone];
        let events = first.into_iter().chain(cut_short).chain(whole);
        assert_eq!(told(events), ["+a", "+b", "listed", "+b", "+a", "-b"]);
    }
}
