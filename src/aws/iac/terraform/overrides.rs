//! The `lifecycle` overrides that keep Terraform's plan clean beside lbctl.

use std::collections::BTreeMap;

use hcl_edit::expr::Expression;

use super::{address::Address, arguments, hcl, hcl::Hcl, state};
use crate::{
    aws::iac::Drift,
    engine::Advice,
    ledger::Records,
    model::{Field, FieldKind, Kind, Maker, Makers},
};

/// What one resource block must ignore, by its text. Its instances share it.
type Ignored = BTreeMap<String, Expression>;

/// By a module's directory, then by a block's type and name.
type Files = BTreeMap<String, BTreeMap<(String, String), Ignored>>;

pub struct Overrides<'a> {
    makers: &'a Makers,
    /// An override replaces the one before it, so it must hold all that lbctl has ever set.
    standing: Files,
}

impl<'a> Overrides<'a> {
    /// `after` is the ledger as the plan leaves it.
    pub fn new(after: &Records, makers: &'a Makers) -> Self {
        let mut standing = Files::new();
        for (key, entry) in after.by_owner.values().flat_map(|record| &record.resources) {
            let Some(id) = entry.id.as_ref().filter(|_| !entry.ownership.is_owned()) else {
                continue;
            };
            let fields = entry.claims.iter().map(|(field, claim)| (field, claim.prior.is_some()));
            ignore(&mut standing, key.kind, id, fields, makers);
        }
        Self { makers, standing }
    }

    /// One override file for each module.
    pub(in crate::aws::iac) fn advice(&self, drifts: &[Drift<'_>]) -> Vec<Advice> {
        let mut files = Files::new();
        for Drift { resource, changes } in drifts {
            let Some(id) = &resource.id else { continue };
            let fields = changes.iter().map(|it| (&it.field, it.observed.is_some()));
            ignore(&mut files, resource.kind, id, fields, self.makers);
        }
        files.into_iter().map(|(directory, blocks)| self.file(&directory, blocks)).collect()
    }

    fn file(&self, directory: &str, blocks: BTreeMap<(String, String), Ignored>) -> Advice {
        let standing = self.standing.get(directory);
        let blocks = blocks.into_iter().map(|(block, mut ignored)| {
            ignored.extend(standing.and_then(|it| it.get(&block)).cloned().unwrap_or_default());
            let ignored = hcl::column(ignored.into_values());
            Hcl::resource(&block.0, &block.1).set("lifecycle.ignore_changes", ignored)
        });
        Advice {
            title: format!(
                "Terraform would undo this. Make the same change in the code, or put this in \
                 lbctl_override.tf\nin {directory}, with whatever these resources ignore already"
            ),
            language: "hcl".to_owned(),
            text: hcl::render(blocks),
        }
    }
}

/// Has a resource's block, if Terraform has one, ignore fields. Each comes with whether it was set.
fn ignore<'f>(
    files: &mut Files,
    kind: Kind,
    id: &str,
    fields: impl Iterator<Item = (&'f Field, bool)>,
    makers: &Makers,
) {
    let Some(address) = Address::of(id, makers) else { return };
    let ignored: Ignored =
        fields.flat_map(|(field, was_set)| ignoring(kind, field, was_set, id, makers)).collect();
    if !ignored.is_empty() {
        let blocks = files.entry(address.directory()).or_default();
        blocks.entry((address.kind, address.name)).or_default().extend(ignored);
    }
}

/// The entries of `ignore_changes` that cover a field.
pub(super) fn ignoring(
    kind: Kind,
    field: &Field,
    was_set: bool,
    id: &str,
    makers: &Makers,
) -> Ignored {
    let expressions = match field.kind {
        // A tag that was there may come from the provider's `default_tags`.
        FieldKind::Tag if was_set => {
            ["tags", "tags_all"].map(|it| hcl::member(it, &field.name)).into()
        }
        FieldKind::Tag => vec![hcl::member("tags", &field.name)],
        // A group whose inbound rules are resources of their own puts up with more of them.
        FieldKind::Rule if state::parts(id, makers).any(may_be_inbound) => Vec::new(),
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
            let rule = Field::new(FieldKind::Rule, "tcp 80 sg-2");
            Vec::from_iter(ignoring(Kind::SecurityGroup, &rule, false, "sg-1", &makers).into_keys())
        };
        assert_eq!(ignored("aws_vpc_security_group_egress_rule.all"), ["ingress"]);
        assert!(ignored("aws_vpc_security_group_ingress_rule.ssh").is_empty());
    }
}
