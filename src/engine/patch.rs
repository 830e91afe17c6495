//! A change to a Service's manifest, as a merge patch in YAML.

use serde_json::json;

use super::Advice;

/// The title of a change that lbctl makes to the live Service.
pub const FOLLOW: &str =
    "Make the same change to the Service's manifest, or whatever applies it will undo it";

/// `None` if nothing changes. The values of `spec` must need no quotes.
pub fn advice<'a>(
    title: &str,
    annotations: impl IntoIterator<Item = (impl AsRef<str>, Option<&'a str>)>,
    spec: &[(&str, &str)],
) -> Option<Advice> {
    let annotations = annotations.into_iter().map(|(key, value)| annotation(key.as_ref(), value));
    let spec = spec.iter().map(|(key, value)| format!("  {key}: {value}\n"));
    let text = under("metadata:\n  annotations:\n", annotations) + &under("spec:\n", spec);
    (!text.is_empty()).then(|| Advice {
        title: title.to_owned(),
        language: "yaml".to_owned(),
        text,
    })
}

/// In a merge patch `null` removes. JSON's strings are YAML's too.
pub fn annotation(key: &str, value: Option<&str>) -> String {
    format!("    {key}: {}\n", json!(value))
}

/// A heading with nothing under it would read as `null`.
fn under(heading: &str, lines: impl Iterator<Item = String>) -> String {
    let lines: String = lines.collect();
    if lines.is_empty() { lines } else { format!("{heading}{lines}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_quoted_and_no_heading_stands_alone() {
        let text = |annotations: &[(&str, Option<&str>)], spec: &[(&str, &str)]| {
            advice(FOLLOW, annotations.iter().copied(), spec).map(|advice| advice.text)
        };
        assert_eq!(
            text(&[("a", Some("true")), ("b", None)], &[]).unwrap(),
            "metadata:\n  annotations:\n    a: \"true\"\n    b: null\n"
        );
        assert_eq!(text(&[], &[("type", "NodePort")]).unwrap(), "spec:\n  type: NodePort\n");
        assert_eq!(text(&[], &[]), None);
    }
}
