//! The conformance suite, against the library and the RPC. `README.md` describes its cases.

#![allow(clippy::unwrap_used)]

#[path = "../common/mod.rs"]
mod common;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use common::{Fixture, Run};
use sandbox::pattern::Patterns;
use sandbox::workspace::{self, Workspace};
use serde::Deserialize;
use serde_json::{Value, json};

type Tree = BTreeMap<String, Value>;
/// A result, or an error's kind and message.
type Answer = Result<Value, (String, String)>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Case {
    name: String,
    #[serde(default)]
    options: Options,
    #[serde(default)]
    before: Tree,
    steps: Vec<Step>,
    #[serde(default)]
    after: Tree,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Options {
    hide: Vec<String>,
    protect: Vec<String>,
    read_only: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Step {
    method: String,
    params: Value,
    result: Option<Value>,
    error: Option<String>,
    #[serde(default)]
    message: String,
}

#[test]
fn the_library_conforms() {
    run_suite(|_, root, case| {
        let workspace = Workspace::builder(root)
            .hide(Patterns::new(&case.options.hide).unwrap())
            .protect(Patterns::new(&case.options.protect).unwrap())
            .read_only(case.options.read_only)
            .open()
            .unwrap();
        let answers = case.steps.iter().map(|step| call(&workspace, &step.method, &step.params));
        answers
            .map(|it| it.map_err(|error| (error.kind().to_string(), error.to_string())))
            .collect()
    });
}

#[test]
fn the_rpc_conforms() {
    run_suite(|fixture, root, case| {
        let mut rpc = fixture.sandbox(&["rpc", "--workspace", root.to_str().unwrap()]);
        rpc.args(case.options.hide.iter().flat_map(|pattern| ["--hide", pattern]));
        rpc.args(case.options.protect.iter().flat_map(|pattern| ["--protect", pattern]));
        rpc.args(case.options.read_only.then_some("--read-only"));
        let requests = case.steps.iter().map(|Step { method, params, .. }| {
            format!(
                "{}\n",
                json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params })
            )
        });
        let answer = |line: &str| {
            let response: Value = serde_json::from_str(line).unwrap();
            let text = |at| response.pointer(at).unwrap().as_str().unwrap().to_owned();
            let failure = || (text("/error/data/kind"), text("/error/message"));
            response.get("result").cloned().ok_or_else(failure)
        };
        rpc.outcome_with(requests.collect::<String>()).ok().lines().map(answer).collect()
    });
}

fn run_suite(take_steps: impl Fn(&Fixture, &Path, &Case) -> Vec<Answer>) {
    let fixture = Fixture::new();
    let files = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/conformance")).unwrap();
    let files = files.map(|entry| entry.unwrap().path());
    let cases: Vec<_> = files
        .filter(|path| path.extension().is_some_and(|it| it == "json"))
        .flat_map(|path| serde_json::from_slice::<Vec<Case>>(&fs::read(path).unwrap()).unwrap())
        .collect();
    assert!(!cases.is_empty());
    for (index, mut case) in cases.into_iter().enumerate() {
        let root = fixture.mkdir(format!("{index}/workspace"));
        case.before.iter().for_each(|(path, node)| make(&fixture, &root.join(path), node));
        for step in &mut case.steps {
            let params = step.params.to_string().replace("$ROOT", root.to_str().unwrap());
            step.params = params.parse().unwrap();
        }

        let answers = take_steps(&fixture, &root, &case);
        assert_eq!(answers.len(), case.steps.len(), "{}", case.name);
        for (step, answer) in case.steps.iter().zip(answers) {
            let holds = match (&answer, &step.error) {
                (Ok(result), None) => step.result.as_ref().is_none_or(|it| matches(result, it)),
                (Err((kind, text)), Some(wanted)) => kind == wanted && text.contains(&step.message),
                _ => false,
            };
            assert!(holds, "{}: {} {} gave {answer:?}", case.name, step.method, step.params);
        }

        let (mut found, mut wanted) = (Tree::new(), case.before);
        survey(root.parent().unwrap(), "..", &mut found);
        wanted.extend(case.after);
        wanted.retain(|_, node| !node.is_null());
        assert_eq!(found, wanted, "{}", case.name);
    }
}

fn matches(found: &Value, wanted: &Value) -> bool {
    match (found, wanted) {
        (Value::Object(found), Value::Object(wanted)) => {
            wanted.iter().all(|(key, value)| found.get(key).is_some_and(|it| matches(it, value)))
        }
        (Value::Array(found), Value::Array(wanted)) => {
            found.len() == wanted.len() && found.iter().zip(wanted).all(|(a, b)| matches(a, b))
        }
        _ => found == wanted,
    }
}

fn make(fixture: &Fixture, path: &Path, node: &Value) {
    match (node.as_str(), node["base64"].as_str(), node["link"].as_str()) {
        (Some(text), ..) => fixture.write(path, text),
        (_, Some(encoded), _) => fixture.write(path, BASE64_STANDARD.decode(encoded).unwrap()),
        (.., Some(target)) => fixture.symlink(target, path),
        _ => fixture.mkdir(path),
    };
}

/// Adds what is at `path`, and below it, to `tree`.
fn survey(path: &Path, name: &str, tree: &mut Tree) {
    let node = if let Ok(target) = path.read_link() {
        json!({ "link": target })
    } else if let Ok(bytes) = fs::read(path) {
        let encoded = || json!({ "base64": BASE64_STANDARD.encode(&bytes) });
        str::from_utf8(&bytes).map_or_else(|_| encoded(), Value::from)
    } else {
        let children: Vec<_> = path.read_dir().unwrap().map(|it| it.unwrap().file_name()).collect();
        for child in &children {
            survey(&path.join(child), &format!("{name}/{}", child.display()), tree);
        }
        if !children.is_empty() || name == "../workspace" {
            return;
        }
        json!({})
    };
    tree.insert(name.trim_start_matches("../workspace/").into(), node);
}

fn call(workspace: &Workspace, method: &str, params: &Value) -> workspace::Result<Value> {
    let text = |name: &str| params[name].as_str().unwrap();
    let content = || match params["encoding"].as_str() {
        Some("base64") => BASE64_STANDARD.decode(text("content")).unwrap(),
        _ => text("content").into(),
    };
    let written = |()| json!({ "bytes": content().len() });
    Ok(match method {
        "fs.read" => {
            let (offset, length) = (params["offset"].as_u64(), params["length"].as_u64());
            let bytes = workspace.read_range(text("path"), offset.unwrap_or(0), length)?;
            match str::from_utf8(&bytes) {
                Ok(content) => json!({ "content": content, "encoding": "utf-8" }),
                Err(_) => json!({ "content": BASE64_STANDARD.encode(bytes), "encoding": "base64" }),
            }
        }
        "fs.write" => workspace.write(text("path"), content()).map(written)?,
        "fs.append" => workspace.append(text("path"), content()).map(written)?,
        "fs.patch" => json!({ "files": workspace.patch(text("patch"), params["path"].as_str())? }),
        "fs.diff" => json!({ "diff": workspace.diff(text("old"), text("new"))? }),
        "fs.list" => json!({ "entries": workspace.list(params["path"].as_str().unwrap_or("."))? }),
        "fs.info" => json!(workspace.info(text("path"))?),
        "fs.exists" => {
            let kind = Option::deserialize(&params["type"]).unwrap();
            json!({ "exists": workspace.exists(text("path"), kind)? })
        }
        "fs.mkdir" => json!(workspace.mkdir(text("path"))?),
        "fs.copy" => json!(workspace.copy(text("source"), text("destination"))?),
        "fs.move" => json!(workspace.rename(text("source"), text("destination"))?),
        "fs.delete" => json!(workspace.delete(text("path"), params["recursive"] == true)?),
        "fs.history" => json!({ "records": workspace.history() }),
        _ => panic!("no method is named {method}"),
    })
}
