//! Gives a Service's fields back to the managers that owned them before a migration.
//!
//! Whoever removes a field and puts it back becomes its only manager. Helm or Flux could then neither
//! change nor remove it by server-side apply. So the first patch saves `managedFields` in an
//! annotation, where a later run finds them too, and the last patch restores them.

use k8s_openapi::{api::core::v1::Service, apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry};
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::k8s::client::FIELD_MANAGER;

pub const ANNOTATION: &str = "status.lbctl.io/field-managers";

/// Adds the annotation to a merge patch, unless an earlier patch has saved the managers.
pub fn save(object: &Service, patch: &mut Value) {
    if !object.annotations().contains_key(ANNOTATION) {
        let entries = object.managed_fields().iter().filter(|entry| !is_for_subresource(entry));
        patch["metadata"]["annotations"][ANNOTATION] =
            json!(Vec::from_iter(entries)).to_string().into();
    }
}

/// Returns the merge patch that restores the saved managers, if there are any. A manager that came
/// meanwhile keeps its fields.
pub fn restoring_patch(object: &Service) -> Option<Value> {
    let saved: Vec<ManagedFieldsEntry> =
        serde_json::from_str(object.annotations().get(ANNOTATION)?).unwrap_or_default();
    let is_replaced = |entry: &ManagedFieldsEntry| {
        entry.manager.as_deref() == Some(FIELD_MANAGER)
            || saved
                .iter()
                .any(|old| old.manager == entry.manager && old.operation == entry.operation)
    };
    let kept = object
        .managed_fields()
        .iter()
        .filter(|entry| is_for_subresource(entry) || !is_replaced(entry));
    Some(json!({"metadata": {
        "resourceVersion": object.resource_version(),
        "annotations": {ANNOTATION: null},
        "managedFields": Vec::from_iter(saved.iter().chain(kept)),
    }}))
}

fn is_for_subresource(entry: &ManagedFieldsEntry) -> bool {
    entry.subresource.as_ref().is_some_and(|name| !name.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(manager: &str, field: &str) -> Value {
        json!({"manager": manager, "operation": "Update", "fieldsV1": {field: {}}})
    }

    #[test]
    fn saved_managers_replace_their_own_entries_and_lbctls() {
        let service =
            |metadata| serde_json::from_value::<Service>(json!({"metadata": metadata})).unwrap();
        let mut patch = json!({});
        save(&service(json!({"managedFields": [entry("helm", "f:ranges")]})), &mut patch);

        let status = json!({"manager": "lbctl", "operation": "Update", "subresource": "status"});
        let now = [
            entry("helm", "f:rest"),
            entry("lbctl", "f:ranges"),
            entry("dns", "f:note"),
            status.clone(),
        ];
        let moved =
            service(json!({"annotations": patch["metadata"]["annotations"], "managedFields": now}));
        let restored = &restoring_patch(&moved).unwrap()["metadata"]["managedFields"];
        assert_eq!(*restored, json!([entry("helm", "f:ranges"), entry("dns", "f:note"), status]));
    }
}
