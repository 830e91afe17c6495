//! The `lifecycle` overrides that keep Terraform's plan clean beside lbctl.

use std::collections::BTreeMap;

use hcl_edit::expr::Expression;

use super::{
    address::Address,
    arguments,
    hcl::{self, Hcl},
    state,
};
use crate::{
    iac::Drift,
    model::{Change, Facet, Field, Kind, Maker, Makers, Records},
    plan::Advice,
};

/// What one resource block must ignore, by its text. Its instances share it.
type Ignored = BTreeMap<String, Expression>;

/// One override file for each module.
pub fn advice(drifts: &[Drift<'_>], after: &Records, makers: &Makers) -> Vec<Advice> {
    let block_of = |address: Address| (address.directory(), (address.kind, address.name));
    let mut files = BTreeMap::<_, BTreeMap<_, Ignored>>::new();
    for Drift { resource, changes } in drifts {
        let Some(id) = &resource.id else { continue };
        let Some((file, block)) = Address::of(id, makers).map(block_of) else { continue };
        let needs =
            |it: &Change| ignoring(resource.kind, &it.field, it.observed.is_some(), id, makers);
        let ignored: Ignored = changes.iter().flat_map(needs).collect();
        if !ignored.is_empty() {
            files.entry(file).or_default().entry(block).or_default().extend(ignored);
        }
    }
    if files.is_empty() {
        return Vec::new();
    }
    // An override replaces the one before it, so it must hold all that lbctl has ever set.
    for (key, entry) in after.held.values().flat_map(|record| &record.resources) {
        let Some(id) = entry.id.as_ref().filter(|_| !entry.ownership.is_owned()) else { continue };
        let Some((file, block)) = Address::of(id, makers).map(block_of) else { continue };
        let Some(ignored) = files.get_mut(&file).and_then(|it| it.get_mut(&block)) else {
            continue;
        };
        for (field, claim) in &entry.claims {
            ignored.extend(ignoring(key.kind, field, claim.prior.is_some(), id, makers));
        }
    }
    let file = |(directory, blocks): (String, BTreeMap<(String, String), Ignored>)| {
        let blocks = blocks.into_iter().map(|((kind, name), ignored)| {
            let ignored = hcl::column(ignored.into_values());
            Hcl::resource(&kind, &name).set("lifecycle.ignore_changes", ignored)
        });
        Advice {
            title: format!(
                "Terraform would undo this. Make the same change in the code, or put this in \
                 lbctl_override.tf\nin {directory}, with whatever these resources ignore already"
            ),
            language: "hcl".to_owned(),
            text: hcl::render(blocks),
        }
    };
    files.into_iter().map(file).collect()
}

/// The entries of `ignore_changes` that cover a field.
pub(super) fn ignoring(
    kind: Kind,
    field: &Field,
    was_set: bool,
    id: &str,
    makers: &Makers,
) -> Ignored {
    let expressions = match field.facet {
        // A tag that was there may come from the provider's `default_tags`.
        Facet::Tag if was_set => ["tags", "tags_all"].map(|it| hcl::member(it, &field.name)).into(),
        Facet::Tag => vec![hcl::member("tags", &field.name)],
        // A group whose inbound rules are resources of their own puts up with more of them.
        Facet::Rule if state::parts(id, makers).any(may_be_inbound) => Vec::new(),
        _ => {
            let paths = arguments::for_field(kind, field).into_iter();
            paths.map(|path| hcl::reference(arguments::outermost(path), &[])).collect()
        }
    };
    expressions.into_iter().map(|it| (it.to_string(), it)).collect()
}

fn may_be_inbound(rule: &Maker) -> bool {
    Address::from_maker(rule).is_some_and(|it| it.kind != "aws_vpc_security_group_egress_rule")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_inbound_rule_resources_make_an_override_needless() {
        let ignored = |address: &str| {
            let part = Maker::Terraform { address: address.into() };
            let makers = Makers::from([(format!("sg-1 {address}"), part)]);
            let rule = Field::new(Facet::Rule, "tcp 80 sg-2");
            Vec::from_iter(ignoring(Kind::SecurityGroup, &rule, false, "sg-1", &makers).into_keys())
        };
        assert_eq!(ignored("aws_vpc_security_group_egress_rule.all"), ["ingress"]);
        assert!(ignored("aws_vpc_security_group_ingress_rule.ssh").is_empty());
    }
}
