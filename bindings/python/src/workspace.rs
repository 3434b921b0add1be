//! Each method is one call of the library, made without the GIL.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::UNIX_EPOCH;

use pyo3::prelude::*;
use pyo3::{PyTraverseError, PyVisit};
use sandbox::ask::Asker;
use sandbox::audit::Audit;
use sandbox::exec::{self, Call, Tools};
use sandbox::workspace::{Entry, EntryType, Error, Result, Workspace};
use sandbox_policy::units::parse_duration;
use sandbox_policy::{Overrides, Plan};
use serde_json::{Value, json};

use crate::asking;
use crate::error::{exception, unusable};

/// The name, path, type, size and time of an entry.
type Fields = (OsString, OsString, String, Option<u64>, f64);

/// `FileOptions` of the package.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Options {
    policy: Vec<PathBuf>,
    repo: bool,
    read_only: bool,
    protect: Vec<String>,
    hide: Vec<String>,
    mask: Vec<String>,
    hold: Vec<String>,
    isolation: Option<String>,
    audit_log: Option<PathBuf>,
    timeout: Option<String>,
}

/// Ends a tool from another thread.
#[pyclass(frozen, module = "sandbox._native")]
pub struct Cancel(exec::Cancel);

#[pymethods]
impl Cancel {
    #[new]
    fn new() -> Self {
        Self(exec::Cancel::default())
    }

    fn cancel(&self) {
        self.0.cancel();
    }
}

#[pyclass(frozen, module = "sandbox._native")]
pub struct Files {
    workspace: Workspace,
    tools: Tools,
    ask: Option<Py<PyAny>>,
}

#[pymethods]
impl Files {
    /// Opens the workspace that `sandbox rpc` would serve with these options.
    ///
    /// It keeps the GIL, since it reads the environment, which Python changes under that lock.
    #[new]
    fn new(
        py: Python,
        root: Option<PathBuf>,
        options: Options,
        confirm: Vec<String>,
        ask: Option<Py<PyAny>>,
        warns: bool,
    ) -> PyResult<Self> {
        let (workspace, tools) =
            open(root, options, &confirm, warns).map_err(|error| unusable(py, error))?;
        Ok(Self { workspace, tools, ask })
    }

    /// Opens `root` with nothing hidden, protected or asked.
    #[staticmethod]
    fn without_policy(py: Python, root: PathBuf) -> PyResult<Self> {
        let workspace = Workspace::open(root).map_err(|error| exception(py, error))?;
        Ok(Self { workspace, tools: Tools::default(), ask: None })
    }

    fn read(
        &self,
        py: Python,
        path: PathBuf,
        offset: u64,
        length: Option<u64>,
    ) -> PyResult<Vec<u8>> {
        self.look(py, |files| files.read_range(path, offset, length))
    }

    fn write(&self, py: Python, path: PathBuf, contents: &[u8]) -> PyResult<()> {
        self.change(py, |files| files.write(path, contents))
    }

    fn append(&self, py: Python, path: PathBuf, contents: &[u8]) -> PyResult<()> {
        self.change(py, |files| files.append(path, contents))
    }

    fn append_text(&self, py: Python, path: PathBuf, text: &str) -> PyResult<()> {
        self.change(py, |files| files.append_text(path, text))
    }

    fn patch(&self, py: Python, patch: &str, path: Option<&str>) -> PyResult<Vec<OsString>> {
        let changed = self.change(py, |files| files.patch(patch, path))?;
        Ok(changed.into_iter().map(OsString::from).collect())
    }

    fn diff(&self, py: Python, old: PathBuf, new: PathBuf) -> PyResult<String> {
        self.look(py, |files| files.diff(old, new))
    }

    fn entries(&self, py: Python, path: PathBuf) -> PyResult<Vec<Fields>> {
        self.look(py, |files| Ok(files.list(path)?.into_iter().map(fields).collect()))
    }

    fn info(&self, py: Python, path: PathBuf) -> PyResult<Fields> {
        self.look(py, |files| files.info(path).map(fields))
    }

    fn exists(&self, py: Python, path: PathBuf, kind: Option<&str>) -> PyResult<bool> {
        self.look(py, |files| files.exists(path, kind.map(entry_type).transpose()?))
    }

    fn mkdir(&self, py: Python, path: PathBuf) -> PyResult<()> {
        self.change(py, |files| files.mkdir(path))
    }

    fn copy(&self, py: Python, source: PathBuf, destination: PathBuf) -> PyResult<()> {
        self.change(py, |files| files.copy(source, destination))
    }

    #[pyo3(name = "move")]
    fn rename(&self, py: Python, source: PathBuf, destination: PathBuf) -> PyResult<()> {
        self.change(py, |files| files.rename(source, destination))
    }

    fn delete(&self, py: Python, path: PathBuf, recursive: bool) -> PyResult<()> {
        self.change(py, |files| files.delete(path, recursive))
    }

    fn exec<'py>(
        &self,
        py: Python<'py>,
        command: String,
        args: Vec<OsString>,
        stdin: &[u8],
        cancel: &Cancel,
    ) -> PyResult<Bound<'py, PyAny>> {
        let binary: PathBuf = py.import("sandbox")?.call_method0("binary")?.extract()?;
        let tools = self.tools.clone().launcher(binary);
        let call = Call::new(command).args(args).stdin(stdin).cancelled_by(&cancel.0);
        to_python(py, json!(self.change(py, |files| tools.run(files, &call))?))
    }

    fn history<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        to_python(py, json!(self.workspace.history()))
    }

    fn close(&self, py: Python) -> PyResult<()> {
        self.change(py, |files| {
            self.tools.close();
            files.close();
            Ok(())
        })
    }

    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        visit.call(&self.ask)
    }
}

impl Files {
    fn look<T: Send>(
        &self,
        py: Python,
        look: impl FnOnce(&Workspace) -> Result<T> + Send,
    ) -> PyResult<T> {
        py.detach(|| look(&self.workspace)).map_err(|error| exception(py, error))
    }

    fn change<T: Send>(
        &self,
        py: Python,
        change: impl FnOnce(&Workspace) -> Result<T> + Send,
    ) -> PyResult<T> {
        asking::change(py, &self.workspace, self.ask.as_ref(), change)
    }
}

fn open(
    workspace: Option<PathBuf>,
    options: Options,
    confirm: &[String],
    warns: bool,
) -> Result<(Workspace, Tools), Box<dyn std::error::Error>> {
    let Options {
        policy,
        repo,
        read_only,
        protect,
        hide,
        mask,
        hold,
        isolation,
        audit_log,
        timeout,
    } = options;
    let mut overrides = Overrides {
        policy,
        workspace,
        repo,
        read_only,
        protect,
        hide,
        mask,
        hold,
        audit_log,
        ..Overrides::default()
    };
    if let Some(word) = isolation {
        overrides.isolation = Some(word.parse().map_err(|fix| format!("isolation: {fix}"))?);
    }
    if let Some(text) = timeout {
        overrides.timeout = Some(parse_duration(&text).map_err(|fix| format!("timeout: {fix}"))?);
    }
    let mut policy = overrides.policy(None)?;
    policy.rpc.confirm.append(&mut serde_json::from_value(json!(confirm))?);
    let plan = Plan::new(&policy)?;
    if warns {
        policy.notices.iter().chain(plan.warnings()).for_each(sandbox::text::say);
    }
    let builder = sandbox::files::workspace(&plan, Audit::open_if(plan.audit_log())?)?;
    let asker = Asker::new(&plan)?;
    Ok((builder.ask(move |request| asker.ask(request)).open()?, Tools::of(&plan)))
}

fn to_python(py: Python, value: Value) -> PyResult<Bound<PyAny>> {
    py.import("json")?.call_method1("loads", (value.to_string(),))
}

fn fields(entry: Entry) -> Fields {
    let since_epoch = entry.modified.duration_since(UNIX_EPOCH);
    let modified =
        since_epoch.map_or_else(|before| -before.duration().as_secs_f64(), |it| it.as_secs_f64());
    (entry.name.into(), entry.path.into(), entry.kind.to_string(), entry.size, modified)
}

fn entry_type(name: &str) -> Result<EntryType> {
    serde_json::from_value(name.into())
        .map_err(|error| Error::Invalid { reason: error.to_string() })
}
