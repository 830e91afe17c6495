//! Expands the paths that a user names into a list of files.

use std::{
    collections::BTreeSet,
    fs, io,
    path::{Path, PathBuf},
};

use crate::source::{InputError, Source, unreadable};

const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

/// A place from which manifests are read.
pub enum Input {
    Stdin,
    Named(PathBuf),
    /// The file was found in a directory, so it may well not be a manifest.
    Found(PathBuf),
}

impl Input {
    pub fn open(&self) -> Result<Source, InputError> {
        match self {
            Self::Stdin => Source::read("standard input", io::stdin().lock()),
            Self::Named(path) | Self::Found(path) => Source::open(path),
        }
    }
}

/// Returns each file once, in the order of `paths`. The files of a directory are sorted by name.
pub fn expand(paths: &[PathBuf]) -> Vec<Result<Input, InputError>> {
    let mut walk = Walk::default();
    for path in paths {
        if !walk.is_new(path) {
            continue;
        }
        if path.as_os_str() == "-" {
            walk.inputs.push(Ok(Input::Stdin));
        } else if path.is_dir() {
            walk.directory(path);
        } else {
            walk.inputs.push(Ok(Input::Named(path.clone())));
        }
    }
    walk.inputs
}

#[derive(Default)]
struct Walk {
    inputs: Vec<Result<Input, InputError>>,
    seen: BTreeSet<PathBuf>,
}

impl Walk {
    /// Records a path, and returns whether it was not seen before. Paths are compared in canonical
    /// form, which also ends a loop of symbolic links.
    fn is_new(&mut self, path: &Path) -> bool {
        self.seen.insert(path.canonicalize().unwrap_or_else(|_| path.to_owned()))
    }

    fn directory(&mut self, directory: &Path) {
        let entries = fs::read_dir(directory)
            .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let paths: BTreeSet<PathBuf> = match entries {
            Ok(paths) => paths,
            Err(error) => {
                return self.inputs.push(Err(unreadable(&directory.display().to_string(), &error)));
            }
        };
        for path in paths.into_iter().filter(|path| !is_hidden(path)) {
            if path.is_dir() {
                if self.is_new(&path) {
                    self.directory(&path);
                }
            } else if is_manifest(&path) && self.is_new(&path) {
                self.inputs.push(Ok(Input::Found(path)));
            }
        }
    }
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

fn is_manifest(path: &Path) -> bool {
    path.extension().is_some_and(|extension| {
        EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known))
    })
}
