//! The RPC's `fs` methods, and `open`. Each is one call, and holds no rule of its own.

use std::fmt::Display;
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use sandbox::pattern::Patterns;
use sandbox::workspace::{EntryType, Error, Result, Workspace};
use serde::Deserialize;
use serde_json::{Value, json};

/// The longest request, and the most that one `fs.read` returns.
pub const LIMIT: usize = 64 << 20;

#[derive(Deserialize)]
#[serde(tag = "method", content = "params", deny_unknown_fields)]
enum Request {
    #[serde(rename = "open")]
    Open(Options),
    #[serde(rename = "fs.read")]
    Read { path: PathBuf, offset: Option<u64>, length: Option<u64> },
    #[serde(rename = "fs.write")]
    Write { path: PathBuf, content: String, encoding: Option<Encoding> },
    #[serde(rename = "fs.append")]
    Append { path: PathBuf, content: String, encoding: Option<Encoding> },
    #[serde(rename = "fs.patch")]
    Patch { patch: String, path: Option<String> },
    #[serde(rename = "fs.diff")]
    Diff { old: PathBuf, new: PathBuf },
    #[serde(rename = "fs.list")]
    List { path: Option<PathBuf> },
    #[serde(rename = "fs.info")]
    Info { path: PathBuf },
    #[serde(rename = "fs.exists")]
    Exists { path: PathBuf, r#type: Option<EntryType> },
    #[serde(rename = "fs.mkdir")]
    Mkdir { path: PathBuf },
    #[serde(rename = "fs.copy")]
    Copy { source: PathBuf, destination: PathBuf },
    #[serde(rename = "fs.move")]
    Move { source: PathBuf, destination: PathBuf },
    #[serde(rename = "fs.delete")]
    Delete { path: PathBuf, recursive: Option<bool> },
    #[serde(rename = "fs.history")]
    History {},
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Options {
    root: PathBuf,
    #[serde(default)]
    hide: Vec<String>,
    #[serde(default)]
    protect: Vec<String>,
    #[serde(default)]
    read_only: bool,
}

#[derive(Deserialize)]
enum Encoding {
    #[serde(rename = "utf-8", alias = "utf8")]
    Utf8,
    #[serde(rename = "base64")]
    Base64,
}

pub fn answer(workspace: &mut Option<Workspace>, request: &[u8]) -> Vec<u8> {
    let request = serde_json::from_slice(request).map_err(invalid);
    let response = match request.and_then(|request| perform(workspace, request)) {
        Ok(result) => json!({ "result": result }),
        Err(error) => json!({ "error": { "kind": error.kind(), "message": error.to_string() } }),
    };
    response.to_string().into()
}

fn perform(opened: &mut Option<Workspace>, request: Request) -> Result<Value> {
    let done = |()| json!({});
    let Some(workspace) = opened else {
        let Request::Open(options) = request else { return Err(invalid("call `open` first")) };
        *opened = Some(open(options)?);
        return Ok(json!({}));
    };
    Ok(match request {
        // A host may pass a model's requests straight on, and those must not lift the rules.
        Request::Open(_) => return Err(invalid("already open; use one instance a workspace")),
        Request::Read { path, offset, length } => read(workspace, path, offset, length)?,
        Request::Write { path, content, encoding } => {
            let bytes = decode(content, encoding)?;
            workspace.write(path, &bytes).map(|()| json!({ "bytes": bytes.len() }))?
        }
        Request::Append { path, content, encoding: encoding @ Some(Encoding::Base64) } => {
            let bytes = decode(content, encoding)?;
            workspace.append(path, &bytes).map(|()| json!({ "bytes": bytes.len() }))?
        }
        Request::Append { path, content, .. } => {
            workspace.append_text(path, &content).map(|()| json!({ "bytes": content.len() }))?
        }
        Request::Patch { patch, path } => {
            let files = workspace.patch(&patch, path.as_deref())?;
            json!({ "files": Vec::from_iter(files.iter().map(|path| path.to_string_lossy())) })
        }
        Request::Diff { old, new } => json!({ "diff": workspace.diff(old, new)? }),
        Request::List { path } => json!({ "entries": workspace.list(path.unwrap_or(".".into()))? }),
        Request::Info { path } => json!(workspace.info(path)?),
        Request::Exists { path, r#type } => json!({ "exists": workspace.exists(path, r#type)? }),
        Request::Mkdir { path } => workspace.mkdir(path).map(done)?,
        Request::Copy { source, destination } => workspace.copy(source, destination).map(done)?,
        Request::Move { source, destination } => workspace.rename(source, destination).map(done)?,
        Request::Delete { path, recursive } => {
            workspace.delete(path, recursive.unwrap_or(false)).map(done)?
        }
        Request::History {} => json!({ "records": workspace.history() }),
    })
}

fn open(options: Options) -> Result<Workspace> {
    Workspace::builder(options.root)
        .hide(Patterns::new(options.hide).map_err(invalid)?)
        .protect(Patterns::new(options.protect).map_err(invalid)?)
        .read_only(options.read_only)
        .open()
}

fn read(
    from: &Workspace,
    path: PathBuf,
    offset: Option<u64>,
    length: Option<u64>,
) -> Result<Value> {
    let length = length.unwrap_or(u64::MAX).min(LIMIT as u64 + 1);
    let bytes = from.read_range(path, offset.unwrap_or(0), Some(length))?;
    if bytes.len() > LIMIT {
        let reason = format!("the file is over {} MiB; give `offset` and `length`", LIMIT >> 20);
        return Err(Error::TooLarge { reason });
    }
    Ok(match str::from_utf8(&bytes) {
        Ok(text) => json!({ "content": text, "encoding": "utf-8" }),
        Err(_) => json!({ "content": BASE64_STANDARD.encode(bytes), "encoding": "base64" }),
    })
}

fn decode(content: String, encoding: Option<Encoding>) -> Result<Vec<u8>> {
    let mut bytes = content.into_bytes();
    let Some(Encoding::Base64) = encoding else { return Ok(bytes) };
    bytes.retain(|byte| !byte.is_ascii_whitespace());
    BASE64_STANDARD
        .decode(bytes)
        .map_err(|error| invalid(format!("content is not base64: {error}")))
}

fn invalid(problem: impl Display) -> Error {
    // The parser quotes what it was given, at any length.
    Error::Invalid { reason: format!("{:.400}", problem.to_string()) }
}
