//! Answers a client's requests.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, GetPromptRequestParams,
    GetPromptResponse, GetPromptResult, Implementation, ListPromptsResult, ListToolsResult,
    PaginatedRequestParams, ProgressNotificationParam, Prompt, PromptArgument, PromptMessage, Role,
    ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use tokio::sync::watch;

use super::Server;
use super::confirm::Questions;
use super::screen::Arguments;
use super::tools::{Caller, Failure, TOOLS};
use crate::audit::Record;
use crate::exec::Cancel;
use crate::text::{plain, plain_path};

const PROMPT: &str = "edit_files";
const GUIDE: &str = include_str!("guide.txt");

#[derive(Clone)]
pub struct Handler(pub(super) Arc<Server>);

impl Handler {
    fn instructions(&self) -> String {
        let Server { workspace, programs, .. } = &*self.0;
        let (reading, editing) = GUIDE.split_once("\n\n").unwrap_or_default();
        let editing =
            if workspace.is_read_only() { "The workspace is read-only." } else { editing };
        let running = match self.0.runner {
            Some(_) => "\nrun_command runs anything else, such as builds, tests and servers.",
            None => "",
        };
        format!(
            "The workspace is {} (Linux). Paths are relative to it, or absolute inside it.\n\
             shell_exec runs one of these, with no shell and no network: {}.{running}\n\n\
             {reading}\n\n{editing}",
            plain_path(workspace.root()),
            programs.whitelist().join(", "),
        )
    }
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().enable_prompts().build())
            .with_server_info(Implementation::new("sandbox", env!("CARGO_PKG_VERSION")))
            .with_instructions(self.instructions())
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let (is_read_only, can_run) = (self.0.workspace.is_read_only(), self.0.runner.is_some());
        let listed = TOOLS.iter().filter_map(|tool| tool.listing(is_read_only, can_run));
        Ok(ListToolsResult::with_all_items(listed.collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        mut context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let Some(tool) = TOOLS.iter().find(|tool| tool.name == request.name) else {
            self.0.workspace.record(Record::new("mcp").failed("malformed request"));
            let problem = plain(format!("no tool is named {:.300}", request.name));
            return Err(ErrorData::invalid_params(problem, None));
        };
        let parsed = match take_arguments(&mut context) {
            Some(Arguments(json)) => tool.job(&json),
            None => tool.job("{}"),
        };
        let job = match parsed {
            Ok(job) => job,
            Err(problem) => {
                // The parser's own message may quote contents.
                self.0.workspace.record(Record::new("mcp").failed("malformed request"));
                return Ok(CallToolResult::error(vec![ContentBlock::text(problem)]).into());
            }
        };
        let (mut questions, workspace) = Questions::new(&self.0, &request, &context);
        let ending = EndOnDrop(Cancel::default());
        let (progress, latest) = watch::channel(String::new());
        let caller =
            Caller { server: self.0.clone(), workspace, cancel: ending.0.clone(), progress };
        let work = tokio::task::spawn_blocking(move || job(&caller));
        let result = tokio::select! {
            result = work => result.map_err(|error| ErrorData::internal_error(error.to_string(), None))?,
            never = questions.relay() => match never {},
            never = report_progress(&context, &latest) => match never {},
            () = context.ct.cancelled() => return Err(ErrorData::internal_error("cancelled", None)),
        };
        Ok(match (result, questions.unanswered()) {
            (Ok(block), _) => CallToolResult::success(vec![block]).into(),
            (Err(_), Some(question)) => question.into(),
            (Err(Failure(text)), None) => {
                CallToolResult::error(vec![ContentBlock::text(text)]).into()
            }
        })
    }

    async fn list_prompts(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListPromptsResult, ErrorData> {
        let task = PromptArgument::new("task").with_description("What to do").with_required(false);
        let description = "Work by searching and editing, without reading or rewriting whole files";
        Ok(ListPromptsResult::with_all_items(vec![Prompt::new(
            PROMPT,
            Some(description),
            Some(vec![task]),
        )]))
    }

    async fn get_prompt(
        &self,
        request: GetPromptRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<GetPromptResponse, ErrorData> {
        if request.name != PROMPT {
            return Err(ErrorData::invalid_params(format!("the only prompt is {PROMPT}"), None));
        }
        let task = request.arguments.as_ref().and_then(|arguments| arguments.get("task")?.as_str());
        let task = task.map(|task| format!("\nThe task: {task}")).unwrap_or_default();
        let text = format!("{}\n{}{task}", self.instructions(), include_str!("example.txt"));
        Ok(GetPromptResult::new(vec![PromptMessage::new_text(Role::User, text)]).into())
    }
}

/// Each second, if the client has asked for it. Clients that hear of progress wait longer.
async fn report_progress(
    context: &RequestContext<RoleServer>,
    latest: &watch::Receiver<String>,
) -> Infallible {
    let Some(token) = context.meta.get_progress_token() else {
        return std::future::pending().await;
    };
    let mut seconds = 0.0;
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        seconds += 1.0;
        let message = latest.borrow().clone();
        let progress = ProgressNotificationParam::new(token.clone(), seconds).with_message(message);
        // A client that has gone cancels the call.
        let _ = context.peer.notify_progress(progress).await;
    }
}

/// The arguments that `screen` took out of the message. On stdio they are in the request's
/// extensions; over HTTP, in those of the HTTP request.
fn take_arguments(context: &mut RequestContext<RoleServer>) -> Option<Arguments> {
    let extensions = &mut context.extensions;
    if let Some(arguments) = extensions.remove() {
        return Some(arguments);
    }
    extensions.get_mut::<hyper::http::request::Parts>()?.extensions.remove()
}

/// A call that the client has given up leaves no program running.
struct EndOnDrop(Cancel);

impl Drop for EndOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}
