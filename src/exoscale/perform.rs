//! Carries out a write: looks first, sends only what is still needed, and checks a create.

use std::collections::BTreeMap;

use super::{
    api::{Api, Call, Ended, LoadBalancerUpdate},
    model::{
        ListenerId, LoadBalancer, LoadBalancerId, NewListener, NewLoadBalancer, Settings, State,
        Write,
    },
};
use crate::{
    cloud::{CloudError, ErrorKind, Result},
    engine::apply::Progress,
    model::join,
};

/// Lets one write at a time at each load balancer. Exoscale runs one operation on it at a time,
/// and labels can only be replaced as a whole.
pub type LoadBalancerLocks = crate::keyed_lock::KeyedLock<LoadBalancerId>;

pub async fn perform(api: &dyn Api, locks: &LoadBalancerLocks, write: &Write) -> Result<Progress> {
    let id = match write {
        Write::CreateLoadBalancer(new) => return create_load_balancer(api, new).await,
        Write::UpdateLoadBalancer { load_balancer, .. }
        | Write::DeleteLoadBalancer(load_balancer)
        | Write::AddListener { load_balancer, .. }
        | Write::UpdateListener { load_balancer, .. }
        | Write::DeleteListener { load_balancer, .. } => load_balancer,
    };
    let _guard = locks.lock(id).await;
    let is_delete = matches!(write, Write::DeleteLoadBalancer(_) | Write::DeleteListener { .. });
    let now = match api.load_balancer(id).await? {
        Some(now) if !now.state.is_settled() => {
            return Ok(Progress::NotYet(format!("Exoscale is still at work on {}", now.name)));
        }
        Some(now) => now,
        None if is_delete => return Ok(Progress::Done),
        None => return Err(gone("load balancer", id)),
    };
    match write {
        Write::CreateLoadBalancer(new) => create_load_balancer(api, new).await,
        Write::UpdateLoadBalancer { name, description, labels, .. } => {
            send(api, update_load_balancer(&now, name, description, labels)).await
        }
        Write::DeleteLoadBalancer(_) => delete_load_balancer(api, &now).await,
        Write::AddListener { listener, .. } => add_listener(api, &now, listener).await,
        Write::UpdateListener { listener, settings, .. } => {
            send(api, update_listener(&now, listener, settings)?).await
        }
        Write::DeleteListener { listener, .. } => match now.listener(listener) {
            Some(_) => send(api, [Call::DeleteListener(now.id, listener.clone())]).await,
            None => Ok(Progress::Done),
        },
    }
}

async fn send(api: &dyn Api, calls: impl IntoIterator<Item = Call>) -> Result<Progress> {
    for call in calls {
        if let Ended::Busy(why) = api.call(&call).await? {
            return Ok(Progress::NotYet(why));
        }
    }
    Ok(Progress::Done)
}

/// Sends a create that a look found to be needed, and looks again for what it made.
async fn create(
    api: &dyn Api,
    call: Call,
    look: impl Future<Output = Result<Option<Progress>>>,
) -> Result<Progress> {
    let unsure = |message| CloudError::new(ErrorKind::Unsure, call.operation(), message);
    match api.call(&call).await {
        Ok(Ended::Busy(why)) => Ok(Progress::NotYet(why)),
        Ok(Ended::Done) => match look.await {
            Ok(Some(progress)) => Ok(progress),
            Ok(None) => Err(unsure("it succeeded, but what it made is not listed".into())),
            Err(error) if error.action == call.operation() => Err(unsure(error.message)),
            Err(error) => Err(unsure(format!("it succeeded, but cannot be checked: {error}"))),
        },
        // An earlier attempt that seemed lost may have landed since the look.
        Err(error) if error.kind == ErrorKind::Duplicate => look.await?.ok_or(error),
        Err(error) => Err(error),
    }
}

async fn create_load_balancer(api: &dyn Api, new: &NewLoadBalancer) -> Result<Progress> {
    let call = Call::CreateLoadBalancer(new.clone());
    let operation = call.operation();
    let look = || async move {
        let all = api.load_balancers().await?;
        let Some(found) = all.into_iter().find(|found| found.name == new.name) else {
            return Ok(None);
        };
        if !new.labels.iter().all(|(key, value)| found.labels.get(key) == Some(value)) {
            let message = format!("{} took the name {} just now; plan again", found.id, new.name);
            return Err(CloudError::new(ErrorKind::Duplicate, operation, message));
        }
        Ok(Some(match (found.state, found.ip) {
            // Unsure, so that the ledger keeps it for a destroy to find.
            (State::Error, _) => {
                let message = format!("Exoscale reports {} as failed; plan again", new.name);
                return Err(CloudError::new(ErrorKind::Unsure, operation, message));
            }
            (State::Creating, _) | (_, None) => {
                Progress::NotYet(format!("{} has no address yet", new.name))
            }
            (_, address) => Progress::Made { id: found.id.to_string(), address },
        }))
    };
    match look().await? {
        Some(progress) => Ok(progress),
        None => create(api, call, look()).await,
    }
}

async fn add_listener(api: &dyn Api, now: &LoadBalancer, new: &NewListener) -> Result<Progress> {
    let call = Call::AddListener(now.id.clone(), new.clone());
    let (operation, port) = (call.operation(), new.settings.port());
    let look = |load_balancer: &LoadBalancer| match load_balancer.listener_on(port) {
        None => Ok(None),
        Some(found) if found.state == State::Deleting => {
            Ok(Some(Progress::NotYet(format!("port {port} is still being freed"))))
        }
        Some(found)
            if found.settings.name == new.settings.name
                && found.instance_pool == new.instance_pool =>
        {
            Ok(Some(Progress::Made { id: found.id.to_string(), address: None }))
        }
        Some(found) => {
            let message = format!("{} took port {port} just now; plan again", found.settings.name);
            Err(CloudError::new(ErrorKind::Duplicate, operation, message))
        }
    };
    if let Some(progress) = look(now)? {
        return Ok(progress);
    }
    // The operation names the load balancer, not the new listener.
    let again = async { api.load_balancer(&now.id).await?.as_ref().map_or(Ok(None), look) };
    create(api, call, again).await
}

async fn delete_load_balancer(api: &dyn Api, now: &LoadBalancer) -> Result<Progress> {
    let call = Call::DeleteLoadBalancer(now.id.clone());
    if now.listeners.iter().any(|listener| listener.state == State::Deleting) {
        return Ok(Progress::NotYet("a listener is still being deleted".into()));
    }
    if !now.listeners.is_empty() {
        let ports = join(now.listeners.iter().map(|listener| listener.settings.port()));
        let message = format!("{} has gained listeners on {ports}; plan again", now.name);
        return Err(CloudError::new(ErrorKind::InUse, call.operation(), message));
    }
    send(api, [call]).await
}

fn update_load_balancer(
    now: &LoadBalancer,
    name: &Option<String>,
    description: &Option<String>,
    label_changes: &BTreeMap<String, Option<String>>,
) -> Vec<Call> {
    let mut labels = now.labels.clone();
    for (key, value) in label_changes {
        match value {
            Some(value) => labels.insert(key.clone(), value.clone()),
            None => labels.remove(key),
        };
    }
    let mut update = LoadBalancerUpdate {
        name: name.clone().filter(|name| *name != now.name),
        description: description.clone().filter(|text| *text != now.description),
        labels: Some(labels).filter(|labels| *labels != now.labels),
    };
    // An update ignores empty values, which have routes of their own.
    let id = || now.id.clone();
    let description = update.description.take_if(|text| text.is_empty());
    let labels = update.labels.take_if(|labels| labels.is_empty());
    let calls = [
        (update != LoadBalancerUpdate::default()).then(|| Call::UpdateLoadBalancer(id(), update)),
        description.map(|_| Call::ClearDescription(id())),
        labels.map(|_| Call::ClearLabels(id())),
    ];
    calls.into_iter().flatten().collect()
}

fn update_listener(now: &LoadBalancer, id: &ListenerId, settings: &Settings) -> Result<Vec<Call>> {
    let found = &now.listener(id).ok_or_else(|| gone("listener", id))?.settings;
    let mut calls = Vec::new();
    if found != settings {
        calls.push(Call::UpdateListener(now.id.clone(), id.clone(), settings.clone()));
    }
    if settings.description.is_empty() && !found.description.is_empty() {
        calls.push(Call::ClearListenerDescription(now.id.clone(), id.clone()));
    }
    Ok(calls)
}

fn gone(what: &str, id: &str) -> CloudError {
    let message = format!("{what} {id} no longer exists; plan again");
    CloudError::new(ErrorKind::NotFound, "get-load-balancer", message)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::exoscale::{Snapshot, model::Inventory};

    #[tokio::test]
    async fn a_new_load_balancer_that_failed_is_not_waited_for() {
        let failed = serde_json::json!({"id": "7", "name": "shop", "state": "error"});
        let load_balancers = vec![serde_json::from_value(failed).unwrap()];
        let zone = Snapshot::new(Inventory { load_balancers, ..Inventory::default() });
        let new =
            NewLoadBalancer { name: "shop".into(), description: String::new(), labels: [].into() };
        let error = create_load_balancer(&zone, &new).await.unwrap_err();
        assert_eq!(error.kind, ErrorKind::Unsure);
        assert_eq!(error.message, "Exoscale reports shop as failed; plan again");
    }
}
