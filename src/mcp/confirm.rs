//! Getting a yes during one call: from `confirm_command`, or from the user through the client.

use std::convert::Infallible;
use std::hash::{BuildHasher as _, RandomState};
use std::sync::LazyLock;

use rmcp::RoleServer;
use rmcp::model::{
    CallToolRequestParams, ElicitRequest, ElicitRequestParams, ElicitResult, ElicitationAction,
    ElicitationSchema, InputRequest, InputRequiredResult,
};
use rmcp::service::RequestContext;
use serde::Deserialize as _;
use tokio::sync::{mpsc, oneshot};

use super::Server;
use crate::ask::question;
use crate::workspace::{Answer, Request, Workspace};

const KEY: &str = "confirm";

/// The client's side of one call's questions, which come from the thread that does the work.
pub struct Questions<'a> {
    context: &'a RequestContext<RoleServer>,
    asked: mpsc::UnboundedReceiver<(Request, oneshot::Sender<Answer>)>,
    /// The fingerprint of a question from an earlier round, and its answer.
    answered: Option<(String, Answer)>,
    unanswered: Option<InputRequiredResult>,
}

impl<'a> Questions<'a> {
    /// Also gives the workspace that asks them.
    pub fn new(
        server: &Server,
        call: &CallToolRequestParams,
        context: &'a RequestContext<RoleServer>,
    ) -> (Self, Workspace) {
        let (sender, asked) = mpsc::unbounded_channel();
        let asker = server.asker.clone();
        let unconfined = server.unconfined.clone();
        let workspace = server.workspace.asking(move |request| {
            let request = request.clone();
            if let Some(asker) = asker.clone() {
                return unconfined.run(move || asker.ask(&request)).unwrap_or(Answer::Nobody);
            }
            let (reply, answer) = oneshot::channel();
            if sender.send((request, reply)).is_err() {
                return Answer::Nobody;
            }
            answer.blocking_recv().unwrap_or(Answer::Nobody)
        });
        let response = call.input_responses.as_ref().and_then(|responses| responses.get(KEY));
        let answer = response.and_then(|response| ElicitResult::deserialize(response).ok());
        let answered = call.request_state.clone().zip(answer.as_ref().map(as_answer));
        (Self { context, asked, answered, unanswered: None }, workspace)
    }

    /// Passes questions on for as long as it is polled.
    pub async fn relay(&mut self) -> Infallible {
        while let Some((request, reply)) = self.asked.recv().await {
            let _ = reply.send(self.ask(&request).await);
        }
        std::future::pending().await
    }

    /// The question with which the call must be sent again, if there is one.
    pub fn unanswered(self) -> Option<InputRequiredResult> {
        self.unanswered
    }

    async fn ask(&mut self, request: &Request) -> Answer {
        let offer = self.context.client_capabilities().and_then(|client| client.elicitation);
        // A client that offers elicitation without naming a kind supports forms.
        if !offer.is_some_and(|offer| offer.form.is_some() || offer.url.is_none()) {
            return Answer::Nobody;
        }
        let form = ElicitRequestParams::FormElicitationParams {
            meta: None,
            message: question(request),
            requested_schema: ElicitationSchema::new(Default::default()),
        };
        if self.context.protocol_version().is_none_or(|version| version.has_initialize()) {
            return match self.context.peer.create_elicitation(form).await {
                Ok(result) => as_answer(&result),
                Err(_) => Answer::Nobody,
            };
        }
        // Later versions of the protocol ask by ending the call, and the client repeats it.
        let fingerprint = fingerprint(request);
        match self.answered.take() {
            Some((earlier, answer)) if earlier == fingerprint => answer,
            _ => {
                let forms = [(KEY.into(), InputRequest::Elicitation(ElicitRequest::new(form)))];
                self.unanswered =
                    Some(InputRequiredResult::new(Some(forms.into()), Some(fingerprint)));
                Answer::Later
            }
        }
    }
}

fn as_answer(result: &ElicitResult) -> Answer {
    (result.action == ElicitationAction::Accept).into()
}

/// A keyed hash of the change that was shown, so that an answer cannot approve another.
fn fingerprint(request: &Request) -> String {
    static KEYS: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    format!("{:016x}", KEYS.hash_one((&request.summary, &request.diff)))
}
