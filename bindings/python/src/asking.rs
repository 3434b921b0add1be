//! Questions, put to a Python function or on the terminal.

use std::cell::{Cell, RefCell};

use pyo3::prelude::*;
use sandbox::ask::terminal;
use sandbox::text::plain_lines;
use sandbox::workspace::{Answer, Error, Request, Result, Workspace};

use crate::error::exception;

thread_local! {
    static IS_ASKING: Cell<bool> = const { Cell::new(false) };
    static RAISED: RefCell<Option<PyErr>> = const { RefCell::new(None) };
}

/// Runs `change` without the GIL. Its questions go to `ask`, if there is one, and whatever that
/// raises counts as no and is raised again here.
pub fn change<T: Send>(
    py: Python,
    workspace: &Workspace,
    ask: Option<&Py<PyAny>>,
    change: impl FnOnce(&Workspace) -> Result<T> + Send,
) -> PyResult<T> {
    if IS_ASKING.get() {
        // It could wait for the very change that is being asked about.
        let reason = "`ask` may read a workspace, but not change it, close it or run a tool".into();
        return Err(exception(py, Error::Invalid { reason }));
    }
    let asking = ask.map(|ask| ask.clone_ref(py));
    let asking = asking.map(|ask| workspace.asking(move |request| put(&ask, request)));
    let result = py.detach(|| change(asking.as_ref().unwrap_or(workspace)));
    RAISED.take().map_or_else(|| result.map_err(|error| exception(py, error)), Err)
}

fn put(ask: &Py<PyAny>, request: &Request) -> bool {
    let paths: Vec<_> = request.paths.iter().map(|path| path.as_os_str()).collect();
    let fields = (request.operation.name(), paths, &request.summary, &request.diff);
    IS_ASKING.set(true);
    // Only a `bool` will do: the coroutine that an `async def` returns must not count as yes.
    let answer = Python::attach(|py| ask.bind(py).call1(fields)?.extract::<bool>());
    IS_ASKING.set(false);
    answer.map_err(|error| RAISED.set(Some(error))).unwrap_or(false)
}

/// Asks as the binary does. The answer is `yes`, `always`, `no`, or `nobody` with no terminal.
#[pyfunction]
pub fn ask_on_terminal(
    py: Python,
    operation: &str,
    summary: &str,
    details: &str,
) -> PyResult<&'static str> {
    let operation = operation.parse().map_err(|error| exception(py, error))?;
    let mut request = Request::new(operation, summary);
    request.diff = plain_lines(details);
    let ask = || terminal::open().map(|tty| terminal::ask(&tty, &request, None));
    Ok(match py.detach(ask) {
        Some(Answer::Yes) => "yes",
        Some(Answer::Always) => "always",
        Some(Answer::Nobody) | None => "nobody",
        Some(_) => "no",
    })
}
