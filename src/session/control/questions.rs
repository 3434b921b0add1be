//! Takes the network's questions to whoever can answer, and the answers back.

use sandbox_confine::Error;
use sandbox_net::Question;
use sandbox_policy::save::Addition;

use super::Control;
use super::client::{Client, Role};
use crate::audit::Record;
use crate::control::protocol::{Answer, Reply};
use crate::session::{Notice, Session};

impl Session<'_> {
    pub(super) fn questions(&self) -> Vec<Question> {
        self.network.service().map(|it| it.questions().waiting()).unwrap_or_default()
    }

    /// A client that answers takes the place of the dialogs. A library's sandbox never shows those.
    pub(super) fn show_questions(&mut self, control: &mut Control) {
        let (waiting, mut has_client) = (self.questions(), false);
        for client in control.clients.values_mut() {
            has_client |= update(client, &waiting);
        }
        let may_prompt = !has_client && control.live.owner.is_none();
        control.prompter.update(&waiting, may_prompt.then_some((&self.plan, &control.entry)));
        if let Some(network) = self.network.service() {
            for Question { id, .. } in waiting {
                network.questions().set_shown(id, has_client || control.prompter.may_answer(id));
            }
        }
    }

    pub(super) fn hear_prompt(&mut self, control: &mut Control) {
        if let Some((id, answer)) = control.prompter.take_answer()
            && let Err(error) = self.answer(control, id, answer)
        {
            self.notices.push(Notice::Answer(error));
        }
    }

    pub(super) fn answer(
        &mut self,
        control: &Control,
        id: u64,
        answer: Answer,
    ) -> Result<(), Error> {
        let question = self.questions().into_iter().find(|question| question.id == id);
        let Question { rule, .. } =
            question.ok_or_else(|| Error::new("that question is no longer waiting"))?;
        let record = Record::new("answer").host(&rule).approved(Some(answer != Answer::No));
        let network = self.network.wake()?;
        let result = match answer {
            Answer::No => {
                network.questions().decline(&rule);
                Ok(())
            }
            Answer::Once => network.allow_once(&rule).map_err(Error::new),
            Answer::Run | Answer::Always => self.allow_host(&rule),
        };
        self.audited(record, result)?;
        if answer == Answer::Always {
            self.save(control, &[Addition::of_network("allow", rule)])?;
        }
        Ok(())
    }
}

/// Tells `client` what has changed, if it is one that answers, and says whether it is.
pub fn update(client: &mut Client, waiting: &[Question]) -> bool {
    let is_behind = client.has_unsent();
    let Role::Answering { told } = &mut client.role else { return false };
    if is_behind {
        return true;
    }
    let settled = told.extract_if(.., |id| waiting.iter().all(|question| question.id != *id));
    let mut replies = Vec::from_iter(settled.map(|id| Reply::Settled { id }));
    for Question { id, rule } in waiting {
        if told.insert(*id) {
            replies.push(Reply::Question { id: *id, host: rule.to_string() });
        }
    }
    replies.iter().for_each(|reply| client.tell(reply));
    true
}
