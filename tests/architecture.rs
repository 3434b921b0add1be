//! The boundaries that docs/architecture.md gives an auditor.

#![allow(clippy::unwrap_used)]

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn sources(path: &Path) -> Vec<PathBuf> {
    if path.is_file() {
        return if path.extension() == Some("rs".as_ref()) { vec![path.into()] } else { vec![] };
    }
    fs::read_dir(path).unwrap().flat_map(|entry| sources(&entry.unwrap().path())).collect()
}

/// The lines below `path` that are not blank, comments or a closing test module.
fn code(path: impl AsRef<Path>) -> Vec<String> {
    let mut lines = Vec::new();
    for file in sources(&root().join(path)) {
        let text = fs::read_to_string(file).unwrap();
        let before_tests = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        for line in before_tests.lines().map(str::trim) {
            if !line.is_empty() && !line.starts_with("//") {
                lines.push(line.to_owned());
            }
        }
    }
    lines
}

fn manifest(directory: impl AsRef<Path>) -> toml::Table {
    fs::read_to_string(root().join(directory).join("Cargo.toml")).unwrap().parse().unwrap()
}

fn crates() -> Vec<PathBuf> {
    fs::read_dir(root().join("crates")).unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn confine_stays_small() {
    let all = code("crates/confine/src").len();
    let without_broker = all - code("crates/confine/src/broker").len();
    println!("{all} lines, {without_broker} without the broker");
    assert!(without_broker <= 3400 && all < 7400);
}

#[test]
fn confine_reads_no_policy_and_prints_nothing() {
    let mut pending = vec![String::from("sandbox-confine")];
    while let Some(name) = pending.pop() {
        let Some(ours) = name.strip_prefix("sandbox-") else {
            assert!(!["toml", "clap", "tokio"].contains(&name.as_str()), "{name}");
            continue;
        };
        assert!(["confine", "guard", "log", "sys"].contains(&ours), "{name}");
        let manifest = manifest(Path::new("crates").join(ours));
        pending.extend(manifest["dependencies"].as_table().unwrap().keys().cloned());
    }
    for line in code("crates/confine/src") {
        assert!(!line.contains("println!") && !line.contains("say("), "{line}");
    }
}

#[test]
fn every_crate_but_sys_forbids_unsafe() {
    assert_eq!(manifest("")["workspace"]["lints"]["rust"]["unsafe_code"].as_str(), Some("forbid"));
    for directory in crates().into_iter().chain([root().into()]) {
        if !directory.ends_with("crates/sys") {
            assert_eq!(manifest(&directory)["lints"]["workspace"].as_bool(), Some(true));
        }
    }
}

/// Cargo refuses a cycle between crates, but not between the modules of the top one.
#[test]
fn no_top_level_modules_import_each_other() {
    let mut modules = BTreeMap::new();
    for entry in fs::read_dir(root().join("src")).unwrap() {
        let path = entry.unwrap().path();
        modules
            .insert(path.file_stem().unwrap().to_str().unwrap().to_owned(), code(&path).join(" "));
    }
    let mut imports = BTreeMap::new();
    for (name, text) in &modules {
        let mut used = BTreeSet::new();
        for rest in text.split("crate::").skip(1) {
            let is_list = rest.starts_with('{');
            let path = if is_list { rest.split(';').next().unwrap() } else { rest };
            let words = path.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
            used.extend(words.take(if is_list { usize::MAX } else { 1 }));
        }
        used.retain(|word| modules.contains_key(*word) && word != name);
        imports.insert(name.as_str(), used);
    }
    assert!(imports["cli"].contains("session"));

    // Take away the modules that import nothing which is left. Only a cycle stays.
    loop {
        let left: BTreeSet<_> = imports.keys().copied().collect();
        imports.retain(|_, used| !used.is_disjoint(&left));
        if imports.len() == left.len() {
            break;
        }
    }
    assert!(imports.is_empty(), "{imports:#?}");
}

#[test]
fn the_guide_names_files_and_tests_that_exist() {
    let guide = fs::read_to_string(root().join("docs/architecture.md")).unwrap();
    let mut checked = 0;
    for link in guide.split("](../").skip(1) {
        let (path, rest) = link.split_once(')').unwrap();
        assert!(root().join(path).exists(), "{path}");
        if let Some(name) = rest.strip_prefix(": `").filter(|_| path.starts_with("tests/")) {
            let function = format!("fn {}(", name.split('`').next().unwrap());
            assert!(code(path).iter().any(|line| line.starts_with(&function)), "{function}");
            checked += 1;
        }
    }
    for guarantee in sandbox_policy::guarantee::Guarantee::ALL {
        assert!(guide.contains(&format!("| `{}` |", guarantee.name())), "{guarantee:?}");
    }
    assert!(checked >= sandbox_policy::guarantee::Guarantee::ALL.len());
}
