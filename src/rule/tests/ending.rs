//! When a claim ends, and what follows. In these tables, processes are named by their state.

use std::time::Duration;

use super::scene::{NOW, Scene, ScenePool};
use crate::config;
use crate::model::{
    Borrower, Chore, ChoreKind, ChoreState, Claim, EndReason, Holder, Job, LiveClaim, Liveness, PidSpace,
    Process, ProcessTable, Run, listed,
};
use crate::rule::{ClaimEnd, due};

const fn process(pid: i32) -> Process {
    Process { pid, start: Some(1), space: PidSpace { id: 0, born: 0 } }
}

const ALIVE: Process = process(1);
const GONE: Process = process(2);
const SUSPENDED: Process = process(3);
const IN_CONTAINER: Process = process(4);
const ENDER: Process = process(5);

struct Processes;

impl ProcessTable for Processes {
    fn liveness(&self, process: Process) -> Liveness {
        match process {
            GONE => Liveness::Gone,
            IN_CONTAINER => Liveness::InnerNamespace,
            _ => Liveness::Alive,
        }
    }

    fn is_stopped(&self, process: Process) -> bool {
        process == SUSPENDED
    }
}

fn claim_of(device: &str, holder: Holder) -> Claim {
    Claim { holder, ..Scene::new(ScenePool::Lent, "", &format!("{device} held:ann")).claims.remove(0) }
}

fn job(runner: Process, command: Process) -> Run {
    Run::Started(Job { runner, command, session: None })
}

fn lent_to(run: Run) -> Claim {
    Claim { borrower: Some(Borrower { run, last_heartbeat: NOW.awake }), ..claim_of("p1", Holder::Anonymous) }
}

fn end<'a>(claim: &'a Claim, reason: &'a EndReason) -> ClaimEnd<'a> {
    ClaimEnd { claim, reason, now: &NOW, processes: &Processes, ender: ENDER, is_by_own_job: false }
}

#[test]
fn a_claim_ends_with_its_holder_or_else_by_its_deadline() {
    use EndReason::{ConversationEnded as Over, Expired, HolderDied, Released};
    let held_by = |holder| claim_of("p1", holder);
    // The claim, and why it ends before its deadline and after it.
    let rows = [
        (held_by(Holder::Anonymous), None, Some(Expired)),
        (held_by(Holder::Process(ALIVE)), None, None),
        (held_by(Holder::Process(SUSPENDED)), None, None),
        (held_by(Holder::Server(GONE)), Some(HolderDied), Some(HolderDied)),
        (held_by(Holder::Process(IN_CONTAINER)), None, Some(Expired)),
        (held_by(Holder::Run(job(GONE, ALIVE))), None, None),
        (held_by(Holder::Run(job(ALIVE, GONE))), None, None),
        (held_by(Holder::Run(job(SUSPENDED, GONE))), Some(Released), Some(Released)),
        (held_by(Holder::Run(job(GONE, GONE))), Some(HolderDied), Some(HolderDied)),
        (
            Claim { unconfirmed_by: Some(GONE), ..held_by(Holder::Process(ALIVE)) },
            Some(HolderDied),
            Some(HolderDied),
        ),
        (Claim { has_conversation_ended: true, ..held_by(Holder::Server(ALIVE)) }, Some(Over), Some(Over)),
        (Claim { has_conversation_ended: true, ..held_by(Holder::Anonymous) }, None, Some(Expired)),
        (Claim { holder: Holder::Process(GONE), ..lent_to(job(ALIVE, ALIVE)) }, None, None),
        (lent_to(job(GONE, ALIVE)), None, None),
        (lent_to(job(GONE, GONE)), None, Some(Expired)),
        (lent_to(Run::Starting(GONE)), None, Some(Expired)),
    ];
    for (claim, before, after) in rows {
        let why = |was_rebooted, is_past_grace| {
            due(&LiveClaim { claim: claim.clone(), was_rebooted, is_past_grace }, &Processes, NOW.awake)
        };
        assert_eq!((why(false, false), why(false, true)), (before, after), "{claim:?}");
        assert_eq!(why(true, false), Some(EndReason::Rebooted));
    }
}

#[test]
fn an_end_owes_the_eviction_of_jobs_and_the_stop_of_an_emulator() {
    use EndReason::{HolderDied, Rebooted, Released, Revoked};
    let (simulator, emulator) = (|run| claim_of("p1", Holder::Run(run)), |holder| claim_of("e1", holder));
    let rows = [
        (claim_of("p1", Holder::Anonymous), Released, "", ""),
        (simulator(job(ALIVE, ALIVE)), Revoked, "", "evict"),
        (simulator(job(ALIVE, ALIVE)), Released, "", "evict"),
        (simulator(job(GONE, GONE)), HolderDied, "", "evict"),
        (simulator(job(ENDER, GONE)), Released, "", ""),
        (lent_to(job(ALIVE, ALIVE)), Released, "", "evict"),
        (emulator(Holder::Anonymous), Released, "", "stop"),
        (emulator(Holder::Anonymous), Released, r#"{"android_keep_emulator_on_release": true}"#, ""),
        (emulator(Holder::Anonymous), Released, "{broken", ""),
        (emulator(Holder::Run(job(GONE, GONE))), HolderDied, "", "evict, stop"),
        (emulator(Holder::Run(job(GONE, GONE))), Rebooted, "", ""),
    ];
    for (claim, reason, config, expected) in rows {
        let config = config::parse(config).ok().map(Option::unwrap_or_default);
        let owed = end(&claim, &reason).owes(config.as_ref());
        assert_eq!(listed(owed.iter().map(|chore| chore.kind)), expected, "{reason:?} {claim:?}");
    }
}

#[test]
fn a_boot_that_may_still_come_counts_as_the_holders() {
    use EndReason::{HolderDied, Rebooted, Released, Revoked};
    let claim = Claim { expires_at: NOW.wall + Duration::from_hours(1), ..claim_of("p1", Holder::Anonymous) };
    let boot = |worker: Option<Process>, tool| {
        let state =
            worker.map_or(ChoreState::Owed, |worker| ChoreState::Underway { worker, until: NOW.awake });
        vec![Chore { state, tool, ..Chore::for_claim(ChoreKind::Boot, &claim) }]
    };
    // The chores on its device, and for how many seconds a boot is still its holder's.
    let rows = [
        (Released, Vec::new(), Some(0)),
        (Revoked, boot(Some(ALIVE), None), Some(30)),
        (Released, boot(None, Some(GONE)), Some(30)),
        (HolderDied, boot(Some(GONE), Some(ALIVE)), Some(30)),
        (HolderDied, boot(Some(GONE), Some(GONE)), Some(0)),
        (Revoked, vec![Chore::for_claim(ChoreKind::Erase, &claim)], Some(0)),
        (Rebooted, boot(Some(ALIVE), None), None),
    ];
    for (reason, preparing, expected) in rows {
        let until = end(&claim, &reason).last_moment_to_boot(&preparing, || NOW.wall);
        assert_eq!(until.map(|it| it.since(NOW.wall).as_secs()), expected, "{reason:?} {preparing:?}");
    }
}
