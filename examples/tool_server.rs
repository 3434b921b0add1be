//! A tool server of one's own: a model's calls in, one JSON object a line, and the results out.
//!
//! ```sh
//! echo '{"tool": "list", "path": "src"}' | cargo run --no-default-features --example tool_server -- .
//! ```
//!
//! It checks no path itself. The `Workspace` does, on the file that each path leads to.

use std::io::{self, BufRead, Read, Write};

use sandbox::pattern::Patterns;
use sandbox::workspace::{Error, Operation, Workspace};
use serde::Deserialize;
use serde_json::{Value, json};

/// The longest request, and the most that one `read` returns.
const LIMIT: u64 = 1 << 20;

#[derive(Deserialize)]
#[serde(tag = "tool", rename_all = "snake_case", deny_unknown_fields)]
enum Call {
    List { path: String },
    Read { path: String, offset: Option<u64> },
    Write { path: String, text: String },
    Patch { patch: String },
    Delete { path: String },
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let root = std::env::args_os().nth(1).ok_or("usage: tool_server DIRECTORY")?;
    let workspace = Workspace::builder(root)
        .hide(Patterns::new([".env", "*.pem"])?)
        .protect(Patterns::new([".git"])?)
        // Also asked when a patch deletes a file. A real server would put the question to its user.
        .confirm(&[Operation::Delete])
        .ask(|request| request.paths.iter().all(|path| path.starts_with("scratch")))
        .open()?;

    let (mut input, mut line) = (io::stdin().lock(), Vec::new());
    while input.by_ref().take(LIMIT).read_until(b'\n', &mut line)? > 0 {
        let result = if line.len() as u64 == LIMIT && !line.ends_with(b"\n") {
            input.skip_until(b'\n')?;
            Err(Error::TooLarge { reason: format!("a request has at most {LIMIT} bytes") })
        } else {
            let call = serde_json::from_slice(&line);
            call.map_err(|error| Error::Invalid { reason: error.to_string() })
                .and_then(|call| serve(&workspace, call))
        };
        let reply = result
            .unwrap_or_else(|error| json!({ "error": error.to_string(), "kind": error.kind() }));
        writeln!(io::stdout(), "{reply}")?;
        line.clear();
    }
    Ok(())
}

fn serve(workspace: &Workspace, call: Call) -> Result<Value, Error> {
    Ok(match call {
        Call::List { path } => json!({ "entries": workspace.list(path)? }),
        Call::Read { path, offset } => {
            let bytes = workspace.read_range(path, offset.unwrap_or(0), Some(LIMIT))?;
            json!({ "text": String::from_utf8_lossy(&bytes), "bytes": bytes.len() })
        }
        Call::Write { path, text } => {
            workspace.write(path, &text).map(|()| json!({ "bytes": text.len() }))?
        }
        Call::Patch { patch } => json!({ "changed": workspace.patch(&patch, None)?.len() }),
        Call::Delete { path } => workspace.delete(path, true).map(|()| json!({}))?,
    })
}
