//! Unlisted hosts that wait for the user's answer.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use sandbox_log::audit::{Audit, Record};
use sandbox_policy::network::rules::{Destination, Host, HostRule};
use sandbox_sys::locked;
use tokio::sync::watch;
use tokio::time::timeout;

/// How long a connection waits. Most clients give up later.
const HOLD: Duration = Duration::from_secs(25);
/// Past this many, the oldest gives way.
const MAX_WAITING: usize = 16;
const MAX_IN_A_MINUTE: usize = 10;
/// How long a yes for once waits for the client's next try.
const PASS_LASTS: Duration = Duration::from_secs(300);

/// One for each entry that `network.allow` lacks, however many connections want it.
#[derive(Clone)]
pub struct Question {
    pub id: u64,
    pub rule: HostRule,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    /// A yes for this connection.
    Pass,
    Listed,
    Declined,
    Unanswered,
}

pub struct Questions {
    state: Mutex<State>,
    /// Each question is a record there, which is also how the supervisor hears of it.
    audit: Audit,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<Waiting>,
    /// When the latest were asked.
    asked: VecDeque<Instant>,
    count: u64,
    /// Each yes for once, with the end of its time if it is still unused.
    passes: Vec<(HostRule, Option<Instant>)>,
    declined: Vec<HostRule>,
}

struct Waiting {
    question: Question,
    /// `None` while connections are held for it.
    verdict: watch::Sender<Option<Verdict>>,
}

impl Questions {
    pub(super) fn new(audit: Audit) -> Self {
        Self { state: Mutex::default(), audit }
    }

    /// Oldest first.
    pub fn waiting(&self) -> Vec<Question> {
        locked(&self.state).waiting.iter().map(|it| it.question.clone()).collect()
    }

    /// Says whether anybody can see question `id`. If not, its connections are refused at once.
    pub fn set_shown(&self, id: u64, is_shown: bool) {
        if let Some(it) = locked(&self.state).waiting.iter().find(|it| it.question.id == id) {
            it.verdict.send_replace(if is_shown { None } else { Some(Verdict::Unanswered) });
        }
    }

    /// Lets the held connections go on, or else the next one.
    pub fn pass_once(&self, rule: &HostRule) {
        let mut state = locked(&self.state);
        let is_used = state.settle(|asked| asked == rule, Verdict::Pass);
        state.passes.retain(|(earlier, _)| earlier != rule);
        state.passes.push((rule.clone(), (!is_used).then(|| Instant::now() + PASS_LASTS)));
    }

    pub fn decline(&self, rule: &HostRule) {
        let mut state = locked(&self.state);
        state.settle(|asked| asked == rule, Verdict::Declined);
        state.passes.retain(|(passed, _)| passed != rule);
        state.declined.push(rule.clone());
    }

    /// The ports of `host` that have had a yes for once.
    pub(super) fn passed_ports(&self, host: &Host) -> Vec<u16> {
        let state = locked(&self.state);
        let rules = state.passes.iter().filter(|(rule, _)| rule.covers(host));
        rules.flat_map(|(rule, _)| rule.ports()).copied().collect()
    }

    pub(super) fn settle_listed(&self, rule: &HostRule) {
        let is_answered = |asked: &HostRule| {
            asked
                .host()
                .is_some_and(|host| asked.ports().iter().any(|&it| rule.fits(host, Some(it))))
        };
        locked(&self.state).settle(is_answered, Verdict::Listed);
    }

    /// Says whether there was a yes for once to take back.
    pub(super) fn revoke(&self, rule: &HostRule) -> bool {
        let mut state = locked(&self.state);
        state.settle(|asked| rule.overlaps(asked), Verdict::Declined);
        state.passes.extract_if(.., |(passed, _)| rule.overlaps(passed)).count() > 0
    }

    /// Holds a connection until the answer comes, but not for long.
    pub(super) async fn ask(&self, to: &Destination) -> Verdict {
        if locked(&self.state).use_pass(to) {
            return Verdict::Pass;
        }
        let mut answer = match self.raise(to) {
            Ok(answer) => answer,
            Err(verdict) => return verdict,
        };
        match timeout(HOLD, answer.wait_for(Option::is_some)).await {
            Ok(Ok(verdict)) => verdict.unwrap_or(Verdict::Unanswered),
            _ => Verdict::Unanswered,
        }
    }

    /// Asks, unless the question is waiting, has been declined, or would be one too many.
    pub(super) fn raise(
        &self,
        to: &Destination,
    ) -> Result<watch::Receiver<Option<Verdict>>, Verdict> {
        let (mut state, rule) = (locked(&self.state), to.rule());
        if state.declined.contains(&rule) {
            return Err(Verdict::Declined);
        }
        if let Some(waiting) = state.waiting.iter().find(|it| it.question.rule == rule) {
            return Ok(waiting.verdict.subscribe());
        }
        state.asked.retain(|asked| asked.elapsed() < Duration::from_secs(60));
        if state.asked.len() == MAX_IN_A_MINUTE {
            return Err(Verdict::Unanswered);
        }
        if state.waiting.len() == MAX_WAITING {
            state.waiting.pop_front();
        }
        state.count += 1;
        state.asked.push_back(Instant::now());
        let (verdict, answer) = watch::channel(None);
        let question = Question { id: state.count, rule: rule.clone() };
        state.waiting.push_back(Waiting { question, verdict });
        drop(state);
        self.audit.record(&Record::new("ask").host(rule));
        Ok(answer)
    }
}

impl State {
    /// Says whether a connection was being held.
    fn settle(&mut self, is_meant: impl Fn(&HostRule) -> bool, verdict: Verdict) -> bool {
        let mut was_held = false;
        self.waiting.retain(|it| {
            let is_meant = is_meant(&it.question.rule);
            was_held |= is_meant && it.verdict.send(Some(verdict)).is_ok();
            !is_meant
        });
        was_held
    }

    fn use_pass(&mut self, to: &Destination) -> bool {
        let pass = self.passes.iter_mut().find(|(rule, _)| rule.allows(to));
        pass.and_then(|(_, end)| end.take()).is_some_and(|end| Instant::now() < end)
    }
}
