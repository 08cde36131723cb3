//! The real coding agents, against a scripted model. `.ci/clients` installs them and runs these tests.
//!
//! Each test plays the model: it answers the client's request with a tool call, and gets the tool's result
//! with the next request. The clients have no account and no network.

mod aiming;
mod client;
pub mod isolation;
mod model;
mod scenes;
mod stage;
mod wire;

use self::aiming::*;
use self::scenes::*;

/// The variable that names the folder with the clients' programs.
const CLIENTS: &str = "SIMBROKER_TEST_CLIENTS";

/// One test for each scene, with this client.
macro_rules! scenes {
    ($module:ident, $client:ident: $($scene:ident),*) => {
        mod $module {$(
            #[test]
            #[ignore = "needs the real clients, which .ci/clients installs"]
            fn $scene() {
                super::isolation::run(super::CLIENTS, || super::$scene(super::client::Client::$client));
            }
        )*}
    };
}

scenes!(claude, Claude:
    setup_lets_it_claim_and_turns_the_guard_on,
    user_setup_reaches_a_subfolder,
    another_servers_call_is_denied,
    a_subagent_shares_with_its_parent_and_not_its_sibling,
    a_resumed_conversation_still_owns_its_claim,
    an_idle_agent_yields_and_is_told,
    clearing_the_conversation_ends_its_claim,
    a_background_server_and_an_open_question_yield,
    a_long_command_keeps_the_device,
    isolated_subagents_each_have_their_own_workspace,
    entering_a_worktree_changes_the_workspace,
    an_isolated_subagents_booted_is_its_own,
    the_users_allow_and_deny_rules_still_hold,
    on_a_capacity_of_one_it_never_waits_behind_itself
);
scenes!(codex, Codex:
    the_workspace_is_the_conversations_and_not_the_servers,
    setup_lets_it_claim_and_turns_the_guard_on,
    user_setup_reaches_a_subfolder,
    another_servers_call_is_denied,
    a_subagent_shares_with_its_parent_and_not_its_sibling,
    a_resumed_conversation_still_owns_its_claim,
    an_idle_agent_yields_and_is_told,
    clearing_the_conversation_ends_its_claim,
    the_users_allow_and_deny_rules_still_hold,
    on_a_capacity_of_one_it_never_waits_behind_itself
);
scenes!(gemini, Gemini:
    setup_lets_it_claim_and_turns_the_guard_on,
    user_setup_reaches_a_subfolder,
    another_servers_call_is_denied
);
scenes!(copilot, Copilot:
    setup_lets_it_claim_and_turns_the_guard_on,
    user_setup_reaches_a_subfolder,
    another_servers_call_is_denied
);
scenes!(opencode, Opencode: setup_lets_it_claim);

mod together {
    #[test]
    #[ignore = "needs the real clients, which .ci/clients installs"]
    fn in_bash_each_worktree_gets_its_own_simulator() {
        super::isolation::run(super::CLIENTS, || super::each_worktree_gets_its_own_simulator("bash"));
    }

    #[test]
    #[ignore = "needs the real clients, which .ci/clients installs"]
    fn in_zsh_each_worktree_gets_its_own_simulator() {
        super::isolation::run(super::CLIENTS, || super::each_worktree_gets_its_own_simulator("zsh"));
    }
}
