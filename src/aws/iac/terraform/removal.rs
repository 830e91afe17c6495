//! `moved` and `removed` blocks that make Terraform forget what lbctl now owns.

use std::collections::BTreeSet;

use super::{address::Address, hcl, hcl::Hcl, state};
use crate::{aws::model::LoadBalancerDetails, engine::Advice, model::Makers};

/// `taken` holds the ids that lbctl owns from now on.
pub fn advice(
    details: &LoadBalancerDetails,
    taken: &BTreeSet<String>,
    makers: &Makers,
) -> Option<Advice> {
    let eips =
        details.load_balancer.resource.zones.values().filter_map(|zone| zone.allocation.as_deref());
    let ids = details.parts().map(|(part, _)| part.id().to_owned()).chain(eips.map(str::to_owned));
    let (owned, others): (Vec<_>, Vec<_>) = ids.partition(|id| taken.contains(id));
    let with_parts = |ids: Vec<String>| -> Vec<Address> {
        let all =
            ids.iter().flat_map(|id| makers.get(id).into_iter().chain(state::parts(id, makers)));
        all.filter_map(Address::from_maker).collect()
    };
    let mut forgotten = with_parts(owned);
    if forgotten.is_empty() {
        return None;
    }
    // Dropping a module's call deletes whatever in it has no `removed` block.
    let (beside, kept): (Vec<_>, Vec<_>) = with_parts(others).into_iter().partition(|other| {
        !other.instance.is_empty() && forgotten.iter().any(|it| it.instance == other.instance)
    });
    let notes = [
        listed("lbctl does not own these, but they would be deleted with their module:", &beside),
        listed("Terraform keeps these. Where they refer to the others, put in the ids:", &kept),
    ];
    forgotten.extend(beside);
    Some(Advice {
        title: "Terraform must forget what lbctl now owns. Save this in the root module, remove \
                these resources (or their key or module call) and any override for them from the \
                code, and check with `lbctl guard` that the plan deletes nothing"
            .to_owned(),
        language: "hcl".to_owned(),
        text: notes.concat() + &hcl::render(blocks(&forgotten)),
    })
}

fn listed(heading: &str, addresses: &[Address]) -> String {
    if addresses.is_empty() {
        return String::new();
    }
    let lines: Vec<_> = addresses.iter().map(|address| format!("#   {address}\n")).collect();
    format!("# {heading}\n{}\n", lines.concat())
}

/// `removed` takes no instance key, and would forget every instance. So one instance is first moved
/// to an address that nothing declares.
fn blocks(addresses: &[Address]) -> impl Iterator<Item = Hcl> {
    addresses.iter().flat_map(|address| {
        let removed =
            |from| Hcl::block("removed").set("from", from).set("lifecycle.destroy", false);
        if !address.keyed {
            return vec![removed(address.expression.clone())];
        }
        let unused = format!("lbctl_{}", crate::model::digest(&address.to_string()));
        let unused = hcl::reference(&address.kind, &[&unused]);
        let moved = Hcl::block("moved").set("from", address.expression.clone());
        vec![moved.set("to", unused.clone()), removed(unused)]
    })
}
