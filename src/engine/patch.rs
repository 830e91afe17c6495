//! Writes a change to a Service's manifest as a merge patch in YAML.

use serde_json::json;

use super::Advice;

/// The title of the advice that goes with a change which lbctl makes to the live Service.
pub const UPDATE_MANIFEST_TITLE: &str =
    "Make the same change in the Service's manifest, or the next deployment will undo it";

/// Returns the patch as advice, or `None` if nothing changes. The values in `spec` must be valid
/// YAML without quotes.
pub fn advice<'a>(
    title: &str,
    annotations: impl IntoIterator<Item = (impl AsRef<str>, Option<&'a str>)>,
    spec: &[(&str, &str)],
) -> Option<Advice> {
    let annotations = Vec::from_iter(annotations);
    let title = if annotations.iter().any(|(_, value)| value.is_none()) {
        format!("{title}. Remove each annotation that is null here")
    } else {
        title.to_owned()
    };
    let annotations = annotations.iter().map(|(key, value)| annotation(key.as_ref(), *value));
    let spec = spec.iter().map(|(key, value)| format!("  {key}: {value}\n"));
    let text =
        with_heading("metadata:\n  annotations:\n", annotations) + &with_heading("spec:\n", spec);
    (!text.is_empty()).then(|| Advice { title, language: "yaml".to_owned(), text })
}

/// Returns the line of a patch that sets an annotation, or that removes it with `null`. The value
/// is written as JSON, since a JSON string is also a YAML string.
pub fn annotation(key: &str, value: Option<&str>) -> String {
    format!("    {key}: {}\n", json!(value))
}

/// Returns the lines under their heading. If there are no lines, the heading is left out, because
/// YAML would read it as `null`.
fn with_heading(heading: &str, lines: impl Iterator<Item = String>) -> String {
    let lines: String = lines.collect();
    if lines.is_empty() { lines } else { format!("{heading}{lines}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_quoted_and_no_heading_stands_alone() {
        let text = |annotations: &[(&str, Option<&str>)], spec: &[(&str, &str)]| {
            advice(UPDATE_MANIFEST_TITLE, annotations.iter().copied(), spec)
                .map(|advice| advice.text)
        };
        assert_eq!(
            text(&[("a", Some("true")), ("b", None)], &[]).unwrap(),
            "metadata:\n  annotations:\n    a: \"true\"\n    b: null\n"
        );
        assert_eq!(text(&[], &[("type", "NodePort")]).unwrap(), "spec:\n  type: NodePort\n");
        assert_eq!(text(&[], &[]), None);
    }

    #[test]
    fn the_title_explains_null_only_if_the_patch_has_one() {
        let title = |value| advice("Do this", [("a", value)], &[]).unwrap().title;
        assert_eq!(title(Some("b")), "Do this");
        assert_eq!(title(None), "Do this. Remove each annotation that is null here");
    }
}
