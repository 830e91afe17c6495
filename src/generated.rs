//! Checks that the files which are generated from the code are up to date.

use std::{env, fs, path::Path};

/// Fails unless the project's file holds this text. With `UPDATE=1` it writes the file instead.
#[track_caller]
pub fn check(file: &str, text: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(file);
    if env::var_os("UPDATE").is_some() {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        return fs::write(path, text).unwrap();
    }
    let stored = fs::read_to_string(path).unwrap_or_default();
    let diff = similar::TextDiff::from_lines(stored.as_str(), text).unified_diff().to_string();
    assert!(stored == text, "{file} is out of date; run `UPDATE=1 cargo test`\n{diff}");
}

/// Fails unless a stored format still has the fields and values that it had when its version was
/// released. `UPDATE=1` writes the schema of a new version, and never replaces one.
#[track_caller]
pub fn check_frozen_schema<T: schemars::JsonSchema>(format: &str) {
    let without_comments =
        schemars::transform::RecursiveTransform(|schema: &mut schemars::Schema| {
            schema.remove("description");
        });
    let settings = schemars::generate::SchemaSettings::default().with_transform(without_comments);
    let settings = settings.with(|settings| settings.inline_subschemas = true);
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    schema.remove("title");
    let file = format!("tests/fixtures/formats/{format}.schema.json");
    let text = format!("{:#}\n", schema.as_value());
    match fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(&file)) {
        Ok(stored) => assert!(stored == text, "{file} no longer fits; raise the format's version"),
        Err(_) => check(&file, &text),
    }
}
