//! Writes advice on how to change the code of an existing CloudFormation stack.

use std::collections::BTreeMap;

use serde_json::json;

use crate::{
    aws::iac::Drift,
    engine::Advice,
    model::{FieldKind, Maker, join},
};

/// Returns CDK code that makes the same tag changes in the stack. A deployment restores the tags
/// that its template sets, and leaves all other tags alone.
pub(in crate::aws::iac) fn tag_advice(drift: &Drift<'_>) -> Option<Advice> {
    let Some(Maker::CloudFormation { stack, logical_id }) = &drift.resource.maker else {
        return None;
    };
    let tags = drift.changes.iter().filter(|change| change.field.kind == FieldKind::Tag);
    let stated = tags.filter(|change| change.observed.is_some());
    let lines = stated.map(|change| {
        let key = json!(change.field.name);
        let call = match &change.desired {
            // The priority makes this tag override the one that the app adds elsewhere.
            Some(value) => format!("add({key}, {}, {{ priority: 300 }})", json!(value)),
            None => format!("remove({key})"),
        };
        format!("  Tags.of(it).{call};\n")
    });
    let body = Some(lines.collect::<String>()).filter(|body| !body.is_empty())?;
    Some(Advice {
        title: format!(
            "A deployment of stack {stack} can undo this. Make the same change to the Tags of \
             {logical_id};\nwith CDK, add this after the stack is built"
        ),
        language: "typescript".to_owned(),
        text: cdk_loop(&[logical_id], &body),
    })
}

/// Returns advice for each stack among `makers` on how to remove resources from the stack without
/// deleting them. `makers` are the makers of the resources that lbctl now owns.
pub fn retain_advice<'a>(makers: impl IntoIterator<Item = &'a Maker>) -> Vec<Advice> {
    let mut stacks = BTreeMap::<_, Vec<_>>::new();
    for maker in makers {
        if let Maker::CloudFormation { stack, logical_id } = maker {
            stacks.entry(stack).or_default().push(logical_id);
        }
    }
    let advice = |(stack, ids): (&String, Vec<&String>)| Advice {
        title: format!(
            "Stack {stack} must let go of {}, in two deployments.\n\
             1. Give each `DeletionPolicy: Retain`, as the CDK code below does, and deploy.\n\
             2. Only then remove them from the stack, and deploy again. In one step it deletes them",
            join(&ids)
        ),
        language: "typescript".to_owned(),
        text: cdk_loop(&ids, "  it.applyRemovalPolicy(RemovalPolicy.RETAIN);\n"),
    };
    stacks.into_iter().map(advice).collect()
}

/// Returns CDK code that runs `body` on each resource with one of these logical ids. The code has
/// to search, because tags give a resource's logical id but not the construct that created it.
fn cdk_loop(logical_ids: &[&String], body: &str) -> String {
    format!(
        "for (const it of stack.node.findAll().filter(CfnResource.isCfnResource)) {{\n  \
         if (!{}.includes(stack.resolve(it.logicalId))) continue;\n{body}}}\n",
        json!(logical_ids)
    )
}
