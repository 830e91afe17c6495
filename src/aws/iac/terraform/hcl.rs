//! Builds HCL, formatted as `terraform fmt` would format it. Text is always written as a string
//! literal, so Terraform never evaluates it.

use hcl_edit::{
    Decorate, Ident,
    expr::{
        Array, Expression, Object, ObjectKey, ObjectValue, ObjectValueTerminator, Traversal,
        TraversalOperator,
    },
    structure::{Attribute, Block, Body, Structure},
    template::StringTemplate,
};

const INDENT: &str = "  ";

/// A builder for one HCL block.
#[derive(Debug, Clone)]
pub struct Hcl(Block);

impl Hcl {
    pub fn block(name: &str) -> Self {
        Self(Block::new(Ident::new_sanitized(name)))
    }

    pub fn resource(kind: &str, name: &str) -> Self {
        Self(Block::builder(Ident::new_sanitized("resource")).labels([kind, name]).build())
    }

    /// Sets an argument. A path with dots sets it in nested blocks, which are created as needed.
    pub fn set(mut self, path: &str, value: impl Into<Expression>) -> Self {
        let value: Expression = value.into();
        set(&mut self.0.body, path, value.as_str().map(text).unwrap_or(value));
        self
    }

    /// Sets an argument if there is a value for it.
    pub fn set_some(self, path: &str, value: Option<impl Into<Expression>>) -> Self {
        value.into_iter().fold(self, |block, value| block.set(path, value))
    }

    /// Appends nested blocks.
    pub fn nest(mut self, blocks: impl IntoIterator<Item = Self>) -> Self {
        self.0.body.extend(blocks.into_iter().map(|block| block.0));
        self
    }
}

fn set(body: &mut Body, path: &str, value: Expression) {
    let Some((name, rest)) = path.split_once('.') else {
        return body.push(Attribute::new(Ident::new_sanitized(path), value));
    };
    if !body.has_blocks(name) {
        body.push(Hcl::block(name).0);
    }
    if let Some(block) = body.get_blocks_mut(name).next() {
        set(&mut block.body, rest, value);
    }
}

/// Returns a string literal in which `${` and `%{` are escaped. `hcl_edit` reliably escapes only
/// the first of them in a literal, so the value is split after each `{`.
pub fn text(value: impl ToString) -> Expression {
    let value = value.to_string();
    if value.contains('{') {
        value.split_inclusive('{').collect::<StringTemplate>().into()
    } else {
        value.into()
    }
}

/// Returns a list of string literals.
pub fn texts(values: impl IntoIterator<Item = impl ToString>) -> Expression {
    values.into_iter().map(text).collect()
}

/// Converts a value that AWS holds as text to a boolean or a number if it spells one. Any other
/// value becomes a string literal.
pub fn typed(value: &str) -> Expression {
    let number = value.parse::<u32>().ok().filter(|number| number.to_string() == value);
    value.parse::<bool>().map(Into::into).ok().or(number.map(Into::into)).unwrap_or(text(value))
}

/// Returns a reference such as `first.second.third`.
pub fn reference(first: &str, rest: &[&str]) -> Expression {
    let root = Ident::new_sanitized(first);
    let step = |name: &&str| TraversalOperator::GetAttr(Ident::new_sanitized(*name).into()).into();
    match rest {
        [] => root.into(),
        _ => Traversal::new(root, rest.iter().map(step).collect()).into(),
    }
}

/// Returns the expression `map["key"]`.
pub fn map_element(map: &str, key: &str) -> Expression {
    let index = TraversalOperator::Index(text(key)).into();
    Traversal::new(Ident::new_sanitized(map), vec![index]).into()
}

/// Returns the expression `block[0].argument`.
pub fn first_block_argument(block: &str, argument: &str) -> Expression {
    let argument = TraversalOperator::GetAttr(Ident::new_sanitized(argument).into());
    let steps = vec![TraversalOperator::Index(0.into()).into(), argument.into()];
    Traversal::new(Ident::new_sanitized(block), steps).into()
}

pub fn map<'a>(pairs: impl IntoIterator<Item = (&'a String, &'a String)>) -> Expression {
    pairs.into_iter().map(|(key, value)| (text(key), text(value))).collect()
}

/// Returns a list that is rendered with one item on each line.
pub fn multiline_list(items: impl IntoIterator<Item = Expression>) -> Expression {
    let mut array = Array::from_iter(items);
    array.set_trailing_comma(true);
    array.into()
}

pub fn render(blocks: impl IntoIterator<Item = Hcl>) -> String {
    lay_out(blocks.into_iter().map(|block| block.0).collect(), 0).to_string()
}

/// Renders one argument by itself.
pub fn argument(name: &str, value: Expression) -> String {
    lay_out(Body::from_iter([Attribute::new(Ident::new_sanitized(name), value)]), 0).to_string()
}

/// Formats a body. The one-line arguments come first, with their `=` aligned. Every other item
/// follows after a blank line.
fn lay_out(body: Body, depth: usize) -> Body {
    let is_line = |item: &Structure| {
        item.as_attribute().is_some_and(|attribute| !is_multiline(&attribute.value))
    };
    let (lines, rest): (Vec<_>, Vec<_>) = body.into_iter().partition(is_line);
    let keys = lines.iter().filter_map(Structure::as_attribute);
    let width = keys.map(|line| line.key.len()).max().unwrap_or_default();
    let (indent, aligned) = (INDENT.repeat(depth), lines.len());
    let mut items: Vec<_> = lines.into_iter().chain(rest).collect();
    for (index, item) in items.iter_mut().enumerate() {
        let gap = if index >= aligned && index > 0 { "\n" } else { "" };
        item.decor_mut().set_prefix(format!("{gap}{indent}"));
        match item {
            Structure::Attribute(line) if index < aligned => {
                let padding = " ".repeat(1 + width - line.key.len());
                line.key.decor_mut().set_suffix(padding);
            }
            Structure::Attribute(multiline) => break_into_lines(&mut multiline.value, &indent),
            Structure::Block(block) => {
                block.body = lay_out(std::mem::take(&mut block.body), depth + 1);
                block.body.decor_mut().set_suffix(indent.clone());
            }
        }
    }
    items.into()
}

fn is_multiline(value: &Expression) -> bool {
    value.is_object() || value.as_array().is_some_and(Array::trailing_comma)
}

fn break_into_lines(value: &mut Expression, indent: &str) {
    let line = format!("\n{indent}{INDENT}");
    match value {
        Expression::Array(array) => {
            array.iter_mut().for_each(|item| item.decor_mut().set_prefix(line.clone()));
            array.set_trailing(format!("\n{indent}"));
        }
        Expression::Object(object) => {
            let length =
                |key: &ObjectKey| key.as_expr().map_or(0, |key| key.to_string().chars().count());
            let width = object.iter().map(|(key, _)| length(key)).max().unwrap_or_default();
            let entry = |(mut key, mut value): (ObjectKey, ObjectValue)| {
                let padding = " ".repeat(1 + width - length(&key));
                key.decorate((line.clone(), padding));
                value.set_terminator(ObjectValueTerminator::None);
                (key, value)
            };
            *object = std::mem::take(object).into_iter().map(entry).collect::<Object>();
            object.set_trailing(format!("\n{indent}"));
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Tags;

    #[test]
    fn blocks_are_laid_out_as_terraform_would() {
        let tags = Tags::from([("a".into(), "1".into()), ("team/x".into(), "web".into())]);
        let block = Hcl::resource("aws_lb", "edge")
            .set("tags", map(&tags))
            .set("name", "edge")
            .set("lifecycle.ignore_changes", multiline_list([map_element("tags", "a")]))
            .set("internal", true);
        let expected = r#"resource "aws_lb" "edge" {
  name     = "edge"
  internal = true

  tags = {
    "a"      = "1"
    "team/x" = "web"
  }

  lifecycle {
    ignore_changes = [
      tags["a"],
    ]
  }
}
"#;
        assert_eq!(render([block]), expected);
    }

    #[test]
    fn text_stays_text() {
        let hostile = "${file(\"/etc/passwd\")} %{ if true }\n\"}\\";
        let body: Body = render([Hcl::block("locals").set("tag", hostile)]).parse().unwrap();
        let block = body.blocks().next().unwrap();
        assert_eq!(block.body.get_attribute("tag").unwrap().value.as_str(), Some(hostile));
    }

    #[test]
    fn every_marker_is_escaped_whatever_comes_before_it() {
        let (value, literal) = ("${a} %${b} $%{c} $${d}", r#""$${a} %$${b} $%%{c} $$${d}""#);
        assert_eq!(text(value).to_string(), literal);
        let block = render([Hcl::block("locals").set("path", value)]);
        assert_eq!(block, format!("locals {{\n  path = {literal}\n}}\n"));
    }
}
