//! Parses Terraform addresses, such as `module.edge["eu"].aws_lb.this[0]`.

use hcl_edit::expr::{Expression, TraversalOperator};

use crate::model::{Maker, Makers};

/// The address of one resource instance in Terraform's state.
#[derive(Debug, Clone)]
pub struct Address {
    pub expression: Expression,
    /// These are the names of the module calls that lead to the resource, without their keys.
    pub modules: Vec<String>,
    /// These are the same calls with their keys, which tell one instance of a module from another.
    pub instance: Vec<String>,
    pub kind: String,
    pub name: String,
    /// This is true if the resource, or a module that contains it, has `count` or `for_each`.
    pub keyed: bool,
}

impl Address {
    /// Returns the address of the resource with this AWS id, if Terraform created it.
    pub fn of(id: &str, makers: &Makers) -> Option<Self> {
        Self::from_maker(makers.get(id)?)
    }

    pub fn from_maker(maker: &Maker) -> Option<Self> {
        let Maker::Terraform { address } = maker else { return None };
        let expression: Expression = address.parse().ok()?;
        let traversal = expression.as_traversal()?;
        // Each segment is a name and the key that follows it.
        let mut segments = vec![(traversal.expr.as_variable()?.to_string(), String::new())];
        for operator in &traversal.operators {
            match operator.value() {
                TraversalOperator::GetAttr(name) => {
                    segments.push((name.to_string(), String::new()))
                }
                TraversalOperator::Index(key) => segments.last_mut()?.1 = format!("[{key}]"),
                _ => return None,
            }
        }
        let keyed = segments.iter().any(|(_, key)| !key.is_empty());
        let ((name, _), (kind, _)) = (segments.pop()?, segments.pop()?);
        let calls = || segments.iter().skip(1).step_by(2);
        Some(Self {
            modules: calls().map(|(name, _)| name.clone()).collect(),
            instance: calls().map(|(name, key)| format!("{name}{key}")).collect(),
            expression,
            kind,
            name,
            keyed,
        })
    }

    /// Describes where the resource's code is, in words that can follow "in".
    pub fn directory(&self) -> String {
        if self.modules.is_empty() {
            return "the root module".to_owned();
        }
        format!("the source of module.{}", self.modules.join(".module."))
    }
}

impl std::fmt::Display for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.expression.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(text: &str) -> Option<Address> {
        Address::from_maker(&Maker::Terraform { address: text.into() })
    }

    #[test]
    fn keys_may_hold_dots_brackets_and_quotes() {
        let text = r#"module.net["a.b]\"c"].module.edge.aws_lb.this[0]"#;
        let found = address(text).unwrap();
        assert_eq!((&*found.kind, &*found.name, found.keyed), ("aws_lb", "this", true));
        assert_eq!(found.directory(), "the source of module.net.module.edge");
        assert_eq!(found.to_string(), text);
    }

    #[test]
    fn what_is_no_address_is_refused() {
        for text in ["", "aws_lb", "aws_lb.*", "file(\"x\").y"] {
            assert!(address(text).is_none(), "{text}");
        }
    }
}
