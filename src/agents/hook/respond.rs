//! From an event to its answer.

use std::sync::mpsc;
use std::time::Duration;

use anyhow::Context;
use serde_json::Value;

use super::answer::Answer;
use super::event::HookEvent;
use super::tool_call;
use crate::agents::client::Client;
use crate::agents::guard::{self, ToolUse};
use crate::agents::identity;
use crate::broker::{Broker, Silent};
use crate::error::Result;
use crate::home::Home;
use crate::host::Interrupt;
use crate::model::{Agent, ConversationEvent, Moment, printable};
use crate::store::Store;

/// A client drops the answer of a hook that takes 5 s, and a denial must not be lost to a locked database.
const RECORD_TIMEOUT: Duration = Duration::from_millis(3500);
/// A larger tool call is passed unread, so that the guard is always quick.
const MAX_JUDGED_BYTES: usize = 1 << 20;

/// What to print for this event, if anything.
pub fn respond(event: &[u8]) -> Option<Value> {
    let is_judged = event.len() <= MAX_JUDGED_BYTES;
    let event: HookEvent = serde_json::from_slice(event).ok()?;
    let moment = event.moment()?;
    let used = ToolUse::new(event.tool_name.as_deref().unwrap_or_default(), &event.tool_input);
    let is_judged = is_judged && moment == Moment::BeforeTool;
    let denial = is_judged.then(|| guard::denial(&used, agent(&event).as_ref())).flatten();
    let messages = report(&event, &used, moment, denial.is_some()).unwrap_or_default();
    let message = (!messages.is_empty()).then(|| format!("simbroker: {}", printable(&messages.join(" "))));
    let answer = match (denial, message) {
        (Some(denial), Some(message)) => Answer::Deny(format!("{denial}\n{message}")),
        (Some(denial), None) => Answer::Deny(denial),
        (None, Some(message)) if moment == Moment::Stop => Answer::Continue(message),
        (None, message) => Answer::Tell(message?),
    };
    Some(answer.for_client(&event))
}

fn agent(event: &HookEvent) -> Option<Agent> {
    identity::agent(event.client(), event.session()?, event.subagent())
}

/// Tells the broker of the event, if it could concern a claim. Gives the messages for the model.
fn report(event: &HookEvent, used: &ToolUse, moment: Moment, is_denied: bool) -> Option<Vec<String>> {
    let agent = agent(event)?;
    let home = Home::locate().ok()?;
    let call = tool_call::call(event, used).filter(|_| !is_denied);
    // A shell's environment names the conversation in all clients but Gemini, though not always the subagent.
    let needs_hook_to_name_caller = call.as_ref().is_some_and(|call| {
        call.is_claiming && (!call.is_shell || agent.subagent.is_some() || event.client() == Client::Gemini)
    });
    if !needs_hook_to_name_caller && !home.conversation_marker(&agent.session).exists() {
        return None;
    }

    let (mut uses, mut releases) = (Vec::new(), Vec::new());
    if moment == Moment::BeforeTool && !is_denied {
        uses = guard::claims_in_use(used, Some(&agent));
        uses.extend(tool_call::named_claims(used));
        releases = tool_call::released_claims(used);
    }
    let reported = ConversationEvent {
        agent,
        moment,
        has_background_work: event.has_background_work(),
        call,
        uses,
        releases,
        printed: tool_call::printed_claims(event, used),
        can_tell: is_denied || event.can_carry_news(),
        can_ask: event.can_be_continued(),
    };
    let (sender, receiver) = mpsc::channel();
    std::thread::Builder::new().spawn(move || sender.send(tell_broker(home, &reported))).ok()?;
    let recorded = receiver.recv_timeout(RECORD_TIMEOUT).ok()?;
    recorded.inspect_err(|error| tracing::debug!("the hook can't record its event: {error}")).ok()
}

fn tell_broker(home: Home, reported: &ConversationEvent) -> Result<Vec<String>> {
    let store = Store::open(&home)?;
    Broker::new(home, store, Silent, Interrupt::new().context("can't make a pipe")?).on_hook_event(reported)
}
