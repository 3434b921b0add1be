//! The methods. Each turns its parameters into one call, and holds no rule of its own.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::lines::Lease;
use super::message::{Call, Content, Encoding, Failure, List};
use super::{MESSAGE_LIMIT, Server};
use crate::exec::{self, Cancel, Output};
use crate::text::plain_path;
use crate::workspace::{Entry, EntryType, Error, Workspace};

/// A `result`. The large ones are written out without becoming a [`Value`] first.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Reply {
    Content(Content),
    Entries { entries: Vec<Entry> },
    Output(Output),
    Other(Value),
}

/// Binds each of a call's parameters to a variable of its name, and refuses any other.
macro_rules! params {
    ($call:expr, { $($name:ident: $type:ty),* }) => {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Params { $($name: $type),* }
        let Params { $($name),* } = $call.params()?;
    };
}

impl Server {
    /// Runs one method. Whatever is large in the reply must be drawn from `lease`.
    pub(super) fn dispatch(
        &self,
        call: &Call,
        lease: &mut Lease,
        workspace: &Workspace,
        cancel: &Cancel,
    ) -> Result<Reply, Failure> {
        Ok(Reply::Other(match &*call.method {
            "fs.read" => {
                params!(call, { path: PathBuf, offset: Option<u64>, length: Option<u64> });
                let admit = |size| match usize::try_from(size) {
                    Ok(size @ ..=MESSAGE_LIMIT) => lease.grow(size),
                    _ => Err(too_long(&path)),
                };
                let bytes = workspace.read_admitted(&path, offset.unwrap_or(0), length, admit)?;
                return Ok(Reply::Content(Content::new(bytes)));
            }
            method @ ("fs.write" | "fs.append") => {
                params!(call, { path: PathBuf, content: String, encoding: Option<Encoding> });
                let encoding = encoding.unwrap_or_default();
                if method == "fs.append" && matches!(encoding, Encoding::Utf8) {
                    workspace.append_text(path, &content)?;
                    json!({ "bytes": content.len() })
                } else {
                    let bytes = Content { content, encoding }.into_bytes()?;
                    match method {
                        "fs.write" => workspace.write(path, &bytes)?,
                        _ => workspace.append(path, &bytes)?,
                    }
                    json!({ "bytes": bytes.len() })
                }
            }
            "fs.patch" => {
                params!(call, { patch: String, path: Option<String> });
                let files = workspace.patch(&patch, path.as_deref())?;
                json!({ "files": Vec::from_iter(files.iter().map(|path| path.to_string_lossy())) })
            }
            "fs.diff" => {
                params!(call, { old: PathBuf, new: PathBuf });
                let _turn = self.diffing.lock();
                let diff = workspace.diff(old, new)?;
                lease.grow(diff.len())?;
                json!({ "diff": diff })
            }
            "fs.list" => {
                params!(call, { path: Option<PathBuf> });
                let _turn = self.listing.lock();
                let entries = workspace.list(path.unwrap_or_else(|| ".".into()))?;
                let size = |entry: &Entry| size_of_val(entry) + 2 * entry.path.as_os_str().len();
                lease.grow(entries.iter().map(size).sum())?;
                return Ok(Reply::Entries { entries });
            }
            "fs.info" => {
                params!(call, { path: PathBuf });
                json!(workspace.info(path)?)
            }
            "fs.exists" => {
                params!(call, { path: PathBuf, r#type: Option<EntryType> });
                json!({ "exists": workspace.exists(path, r#type)? })
            }
            "fs.mkdir" => {
                params!(call, { path: PathBuf });
                workspace.mkdir(path)?;
                json!({})
            }
            "fs.copy" => {
                params!(call, { source: PathBuf, destination: PathBuf });
                workspace.copy(source, destination)?;
                json!({})
            }
            "fs.move" => {
                params!(call, { source: PathBuf, destination: PathBuf });
                workspace.rename(source, destination)?;
                json!({})
            }
            "fs.delete" => {
                params!(call, { path: PathBuf, recursive: Option<bool> });
                workspace.delete(path, recursive.unwrap_or(false))?;
                json!({})
            }
            "fs.history" => json!({ "records": workspace.history() }),
            "exec.run" => {
                params!(call, {
                    command: String,
                    args: Option<List<String>>,
                    stdin: Option<String>,
                    encoding: Option<Encoding>,
                    directory: Option<PathBuf>
                });
                let content = stdin.unwrap_or_default();
                let encoding = encoding.unwrap_or_default();
                let call = exec::Call::new(command)
                    .args(args.unwrap_or_default().0)
                    .stdin(Content { content, encoding }.into_bytes()?)
                    .current_dir(directory.unwrap_or_default())
                    .cancelled_by(cancel);
                let tools = self.tools.clone();
                let workspace = workspace.clone();
                let output = self.unconfined.run(move || tools.run(&workspace, &call))??;
                lease.grow(output.stdout.len() + output.stderr.len())?;
                return Ok(Reply::Output(output));
            }
            "why" => self.why(call)?,
            _ => return Err(call.unknown()),
        }))
    }
}

fn too_long(path: &std::path::Path) -> Error {
    let path = plain_path(path);
    let limit = MESSAGE_LIMIT >> 20;
    Error::TooLarge { reason: format!("'{path}' is over {limit} MiB; give `offset` and `length`") }
}
