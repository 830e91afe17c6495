//! Tests that no module imports in a circle.
//!
//! It compares the modules that have the same parent. A module may use what its parent defines.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use petgraph::{algo::tarjan_scc, graph::DiGraph};

fn source_files(directory: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { source_files(&path) } else { vec![path] }).collect()
}

/// Returns each path that starts with `crate` or `super`. It expands the braces of `use` declarations.
fn paths_in(code: &str) -> Vec<Vec<&str>> {
    let (mut paths, mut prefixes, mut current) = (Vec::new(), Vec::<Vec<&str>>::new(), Vec::new());
    let mut rest = code;
    while let Some(first) = rest.chars().next() {
        let word = rest
            .find(|letter: char| !letter.is_alphanumeric() && letter != '_')
            .unwrap_or(rest.len());
        let length = if rest.starts_with("::{") {
            prefixes.push(current.clone());
            3
        } else if rest.starts_with("::") {
            2
        } else if word > 0 {
            current.push(&rest[..word]);
            word
        } else {
            paths.push(current);
            if first == '}' {
                prefixes.pop();
            }
            current = prefixes.last().cloned().unwrap_or_default();
            first.len_utf8()
        };
        rest = &rest[length..];
    }
    paths.retain(|path| matches!(path.first(), Some(&"crate" | &"super")));
    paths
}

/// Returns the two modules with the same parent that contain the user and the path, if they differ.
fn edge(user: &[&str], path: &[&str], modules: &BTreeSet<String>) -> Option<(String, String)> {
    let levels_up = path.iter().take_while(|part| **part == "super").count();
    let base = if levels_up == 0 { &[] } else { &user[..user.len() - levels_up] };
    let used = [base, &path[levels_up.max(1)..]].concat();
    let depth = user.iter().zip(&used).position(|(one, other)| one != other)?;
    let (from, to) = (user[..=depth].join("::"), used[..=depth].join("::"));
    modules.contains(&to).then_some((from, to))
}

#[test]
fn no_module_imports_in_a_circle() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let module_of = |file: &Path| {
        let path = file.strip_prefix(&root).unwrap().with_extension("");
        let parts: Vec<_> =
            path.iter().map(|part| part.to_str().unwrap()).filter(|part| *part != "mod").collect();
        parts.join("::")
    };
    let files = source_files(&root);
    let modules: BTreeSet<_> = files.iter().map(|file| module_of(file)).collect();
    let mut edges = BTreeSet::new();
    for file in files.iter().filter(|file| {
        file.extension().is_some_and(|end| end == "rs") && !file.ends_with("tests.rs")
    }) {
        let text = fs::read_to_string(file).unwrap();
        let without_tests = text.lines().take_while(|line| *line != "mod tests {");
        let code = without_tests
            .filter(|line| !line.trim_start().starts_with("//"))
            .collect::<Vec<_>>()
            .join("\n");
        let module = module_of(file);
        let user: Vec<_> = module.split("::").collect();
        edges.extend(paths_in(&code).iter().filter_map(|path| edge(&user, path, &modules)));
    }
    assert!(
        edges.contains(&("aws::plan".to_owned(), "aws::resources".to_owned())),
        "imports were not found"
    );

    let modules = Vec::from_iter(&modules);
    let place = |module| u32::try_from(modules.binary_search(&module).unwrap()).unwrap();
    let graph =
        DiGraph::<(), ()>::from_edges(edges.iter().map(|(from, to)| (place(from), place(to))));
    let circles = tarjan_scc(&graph).into_iter().filter(|nodes| nodes.len() > 1);
    let circles: Vec<Vec<_>> =
        circles.map(|nodes| nodes.iter().map(|node| modules[node.index()]).collect()).collect();
    assert!(circles.is_empty(), "these modules import each other: {circles:?}");
}
