//! Keeps the files that are generated from the code true.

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
