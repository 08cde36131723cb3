//! Whose simulators a stand-in's caller sees: its job's, or its conversation's, which its first use claims.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Duration;

use crate::agents::{identity, notes};
use crate::aim::{self, Action, Aimed, Purpose, Refused, Simulator, Wish};
use crate::broker::{Broker, Holdings, Silent};
use crate::cli::terminal::Terminal;
use crate::error::Result;
use crate::home::Home;
use crate::host::{self, Interrupt};
use crate::model::{
    Agent, Caller, Claim, Class, Device, Holder, JobToken, Need, Os, Relation, Request, Wait, Workspace,
    listed, same_name,
};
use crate::platform::ios;
use crate::store::Store;
use crate::workspace;

/// What a caller's environment says of it.
pub struct Who {
    home: Home,
    /// The innermost comes last.
    jobs: Vec<JobToken>,
    agent: Option<Agent>,
    workspace: Option<Workspace>,
}

/// Whose simulators the caller sees.
enum Viewer<'a> {
    /// It is in a job that has none, so nothing is aimed.
    Everybody,
    Job(&'a JobToken, Vec<&'a Claim>),
    /// It has outlived a job that had one, as a daemon may.
    EndedJob,
    /// With the conversation's claims in this workspace. There may be none yet.
    Agent(&'a Agent, Vec<&'a Claim>),
}

impl Who {
    pub fn find(home: Home) -> Option<Self> {
        let (jobs, agent) = (host::enclosing_jobs(), identity::of_shell());
        // After `cd /tmp`, only the hook knows where the agent works.
        let reported = || workspace::worktree_of(&notes::working_folder(&home, &agent.as_ref()?.session)?);
        let workspace =
            workspace::find(None).ok().flatten().or_else(|| reported().filter(|_| !workspace::is_named()));
        (!jobs.is_empty() || agent.is_some()).then_some(Self { home, jobs, agent, workspace })
    }

    fn broker(&self, is_silent: bool) -> Result<Broker> {
        let (home, store) = (self.home.clone(), Store::open(&self.home)?.or_read_only());
        let interrupt = Interrupt::new()?;
        Ok(match is_silent {
            true => Broker::new(home, store, Silent, interrupt),
            false => Broker::new(home, store, Terminal::default(), interrupt),
        })
    }

    fn viewer<'a>(&'a self, holdings: &'a Holdings) -> Viewer<'a> {
        let simulators = || holdings.claims().filter(|claim| claim.class == Class::IOS);
        let is_elsewhere = |claim: &Claim| claim.is_of_another_worktree(self.workspace.as_ref());
        let mut is_job_elsewhere = false;
        for job in self.jobs.iter().rev() {
            let mut claims: Vec<_> = simulators().filter(|claim| claim.is_used_by(job)).collect();
            // An agent that the job has started goes its own way in another worktree.
            let is_agent_inside = |claim: &Claim| {
                self.agent
                    .as_ref()
                    .is_some_and(|it| claim.agent.as_ref().is_none_or(|maker| maker.session != it.session))
            };
            if claims.first().is_some_and(|claim| is_agent_inside(claim) && is_elsewhere(claim)) {
                is_job_elsewhere = true;
                break;
            }
            let is_added = |claim: &&Claim| {
                claim.job.as_ref() == Some(job)
                    && claim.holder.run().is_none()
                    && !claim.is_implicit
                    && !claim.is_used_by(job)
            };
            claims.extend(simulators().filter(is_added).filter(|it| it.agent.is_none() || !is_elsewhere(it)));
            if !claims.is_empty() {
                return Viewer::Job(job, claims);
            }
        }
        let had_simulator = std::env::vars_os()
            .any(|(name, class)| name.to_string_lossy().starts_with("SIMBROKER_CLASS") && class == "ios");
        let is_job_over = |job: &JobToken| !holdings.claims().any(|claim| claim.is_used_by(job));
        if had_simulator && !is_job_elsewhere && self.jobs.last().is_some_and(is_job_over) {
            return Viewer::EndedJob;
        }
        let Some(agent) = &self.agent else { return Viewer::Everybody };
        let is_conversations = |claim: &&Claim| {
            claim.agent.as_ref().is_some_and(|maker| maker.shares_claims_with(agent))
                && claim.holder.run().is_none()
                && claim.unconfirmed_by.is_none()
                && !is_elsewhere(claim)
        };
        let mut claims: Vec<_> = simulators().filter(is_conversations).collect();
        // Those that were asked for come before those that were not, and in Codex a subagent's own come first.
        let rank =
            |claim: &Claim| (claim.is_implicit, agent.is_told_apart() && claim.agent.as_ref() != Some(agent));
        let best = claims.iter().map(|claim| rank(claim)).min();
        claims.retain(|claim| Some(rank(claim)) == best);
        Viewer::Agent(agent, claims)
    }

    /// `None` if it sees them all.
    pub fn simulators_to_show(&self) -> Result<Option<Vec<Device>>> {
        let broker = self.broker(true)?;
        let holdings = broker.holdings()?;
        Ok(Some(match self.viewer(&holdings) {
            Viewer::Everybody => return Ok(None),
            Viewer::EndedJob => Vec::new(),
            Viewer::Agent(agent, claims) if claims.is_empty() => {
                // In a sandbox nothing can be made, but the workspace may have its device already.
                let made = || {
                    holdings
                        .devices
                        .iter()
                        .find(|it| it.class == Class::IOS && self.is_free_for_me(it, &holdings))
                };
                let request = self.request(agent, vec![Need::any(Class::IOS)]);
                Vec::from_iter(broker.preview(&request).unwrap_or_else(|_| made().cloned()))
            }
            Viewer::Job(_, claims) | Viewer::Agent(_, claims) => {
                claims.iter().filter_map(|claim| holdings.device_of(claim).cloned()).collect()
            }
        }))
    }

    pub fn aim(&self, action: &Action, words: &[String]) -> Result<Aimed, Refused> {
        let first = action.wishes[0].0;
        self.try_to_aim(action, words).or_else(|error| match action.purpose {
            Purpose::Build => Ok(Ok(Aimed::default())),
            _ => Err(Refused {
                at: first,
                why: format!("{error}; {}", error.hint.clone().unwrap_or_default()),
            }),
        })?
    }

    fn try_to_aim(&self, action: &Action, words: &[String]) -> Result<Result<Aimed, Refused>> {
        let broker = self.broker(false)?;
        let mut holdings = broker.holdings()?;
        // Commands that run side by side must end up on one device.
        let mut turn = None;
        while let Viewer::Agent(agent, claims) = self.viewer(&holdings)
            && let Some(needs) = self.unmet_needs(action, &claims, &holdings)
        {
            if turn.is_none() {
                turn = Some(self.take_turn(agent)?);
            } else {
                let boot = !matches!(action.purpose, Purpose::ShutDown | Purpose::Erase);
                let lease = broker.claim(&Request { boot, ..self.request(agent, needs) })?;
                lease.confirm(&broker, None)?;
                holdings = broker.holdings()?;
                break;
            }
            holdings = broker.holdings()?;
        }
        drop(turn);

        let refuse = |why: String| Ok(Err(Refused { at: action.wishes[0].0, why }));
        let (user, claims) = match self.viewer(&holdings) {
            Viewer::Everybody => return Ok(Ok(Aimed::default())),
            Viewer::EndedJob if action.purpose == Purpose::Build => return Ok(Ok(Aimed::default())),
            Viewer::EndedJob => {
                return refuse(
                    "the claim of the `simbroker run` that started this program has ended".to_owned(),
                );
            }
            Viewer::Job(job, claims) => (job.as_str(), claims),
            Viewer::Agent(agent, claims) => {
                // A model's name is enough to tell apart those that were claimed by that name.
                let is_vague = |(_, wish): &(usize, Wish)| match wish {
                    Wish::Id(_) => false,
                    Wish::Like { .. } => !claims[0].is_implicit,
                    Wish::Booted | Wish::All => true,
                };
                let is_told_apart =
                    agent.is_told_apart() && claims.iter().all(|it| it.agent.as_ref() == Some(agent));
                if claims.len() > 1
                    && !is_told_apart
                    && action.purpose != Purpose::Build
                    && action.wishes.iter().any(is_vague)
                {
                    let ids = listed(
                        claims.iter().map(|claim| format!("{} ({})", claim.device, claim.device_name)),
                    );
                    return refuse(format!(
                        "this conversation holds several simulators, so name yours by its UDID: {ids}"
                    ));
                }
                (agent.session.as_str(), claims)
            }
        };
        let (claims, mut own): (Vec<_>, Vec<_>) =
            claims.into_iter().filter_map(|it| Some((it, simulator(it, user, &holdings)?))).unzip();
        if own.is_empty() && action.purpose == Purpose::Build {
            own = self.unclaimed_for(action, &holdings);
        }
        let aimed =
            aim::aim(action, words, &own, &holdings.devices, &|id| self.why_off_limits(id, &holdings));
        for (at, model) in
            aimed.iter().flat_map(|aimed| &aimed.uses).filter(|_| action.purpose != Purpose::Build)
        {
            let (claim, model) = (claims[*at], model.as_ref().filter(|_| !claims[*at].is_implicit));
            // An error passes, since from a sandbox the database can only be read.
            if let Ok(false) = broker.note_use(claim, user, model.map(String::as_str)) {
                // Another command of the job was first, or the claim has just ended.
                return self.try_to_aim(action, words);
            }
        }
        Ok(aimed)
    }

    /// A build claims nothing. But a listing has shown the workspace's simulator under its model's name, which the
    /// real tool may not know.
    fn unclaimed_for<'a>(&self, action: &Action, holdings: &'a Holdings) -> Vec<Simulator<'a>> {
        let made = holdings.devices.iter().filter(|it| it.class == Class::IOS && it.record.made().is_some());
        made.filter(|device| self.is_free_for_me(device, holdings))
            .map(|device| Simulator { device, is_up: false, stands_for: None })
            .filter(|it| action.wishes.iter().any(|(_, wish)| it.is_exactly(wish)))
            .collect()
    }

    fn take_turn(&self, agent: &Agent) -> Result<Option<std::fs::File>> {
        // A few files serve all conversations, so that none has to be cleaned up.
        let number =
            BuildHasherDefault::<DefaultHasher>::new().hash_one((&agent.session, &self.workspace)) % 1024;
        self.home.lock(&format!("{}/turn-{number}", host::STAND_IN_FOLDER), Duration::MAX, || Ok(()))
    }

    /// What an agent's command must claim before it can run, if anything.
    fn unmet_needs(&self, action: &Action, claims: &[&Claim], holdings: &Holdings) -> Option<Vec<Need>> {
        if matches!(action.purpose, Purpose::Build | Purpose::Manage)
            || claims.iter().any(|it| !it.is_implicit)
        {
            return None;
        }
        let mut own: Vec<_> = claims.iter().filter_map(|claim| simulator(claim, "", holdings)).collect();
        let (mut needs, mut are_all_met) = (Vec::new(), true);
        for (_, wish) in &action.wishes {
            if let Some(at) = own.iter().position(|it| it.is_exactly(wish)) {
                needs.push(Need { device: Some(own.remove(at).device.id.clone()), ..Need::any(Class::IOS) });
            } else if let Some(need) = self.need_for(wish, holdings) {
                needs.push(need);
                are_all_met = false;
            }
        }
        (!are_all_met).then_some(needs)
    }

    /// `None` for a device that is not this workspace's to claim, such as a person's.
    fn need_for(&self, wish: &Wish, holdings: &Holdings) -> Option<Need> {
        let any = Need::any(Class::IOS);
        let is_it = |device: &&Device| {
            // Of the made ones, a model's name means the newest OS, which the workspace may not have yet.
            let is_named = match wish {
                Wish::Like { name: Some(name), .. } => {
                    device.record.made().is_none() || same_name(name, &device.name)
                }
                _ => matches!(wish, Wish::Id(_)),
            };
            is_named
                && Simulator { device, is_up: false, stands_for: None }.is_exactly(wish)
                && self.is_free_for_me(device, holdings)
        };
        if let Some(device) = holdings.devices.iter().filter(|it| it.class == Class::IOS).find(is_it) {
            return Some(Need { device: Some(device.id.clone()), ..any });
        }
        let (name, os) = match wish {
            Wish::Booted | Wish::All => return Some(any),
            Wish::Id(_) => return None,
            Wish::Like { name: Some(name), os, .. } => {
                (aim::family(name).map(|_| Some(glob::Pattern::escape(name)))?, os)
            }
            Wish::Like { name: None, platform, os } => {
                (platform.and_then(any_model_of).map(str::to_owned), os)
            }
        };
        Some(Need { name: name.and_then(|name| name.parse().ok()), is_name_pinned: true, os: *os, ..any })
    }

    fn is_free_for_me(&self, device: &Device, holdings: &Holdings) -> bool {
        let is_mine = device
            .record
            .made()
            .is_none_or(|made| made.workspace == self.workspace.as_ref().map(workspace::identify));
        is_mine
            && holdings.config.in_pool(device)
            && (device.record.made().is_some() || !device.is_started_outside())
            && holdings.claims().all(|claim| claim.device != device.id)
    }

    fn request(&self, agent: &Agent, needs: Vec<Need>) -> Request {
        let client = identity::client_process(agent);
        Request {
            holder: client.map_or(Holder::Anonymous, Holder::Server),
            workspace: self.workspace.clone(),
            agent: Some(Agent { subagent: None, ..agent.clone() }),
            agent_pid: host::agent_pid(),
            wait: Wait::FOREVER,
            gives_up_on_deadlock: true,
            is_implicit: true,
            ..Request::new(needs, host::working_folder())
        }
    }

    fn why_off_limits(&self, id: &str, holdings: &Holdings) -> Option<String> {
        let device = holdings.devices.iter().find(|device| same_name(device.id.as_str(), id))?;
        let Some(claim) = holdings.claims().find(|claim| claim.device == device.id) else {
            let owner = &device.record.made()?.workspace;
            let is_mine = owner.as_ref().map(|id| &id.name) == self.workspace.as_ref();
            return (!is_mine).then(|| format!("{} was made for another workspace", device.name));
        };
        let caller =
            Caller { agent: self.agent.clone(), inherited: host::inherited_claims(), ..Caller::default() };
        let is_of_my_job =
            |job| claim.is_used_by(job) || (claim.job.as_ref() == Some(job) && claim.holder.run().is_none());
        let is_mine = self.jobs.iter().any(is_of_my_job) || caller.relation(claim) != Relation::Other;
        (!is_mine).then(|| format!("{} is held by \"{}\"", device.name, claim.origin().name()))
    }
}

fn simulator<'a>(claim: &Claim, user: &str, holdings: &'a Holdings) -> Option<Simulator<'a>> {
    let device = holdings.device_of(claim)?;
    let is_up = ios::is_up_on_disk(&device.id).unwrap_or_else(|| device.is_running());
    let stands_for = claim.stands_for.as_ref().filter(|it| it.user == user).map(|it| it.model.clone());
    Some(Simulator { device, is_up, stands_for })
}

fn any_model_of(platform: Os) -> Option<&'static str> {
    match platform {
        Os::Watch => Some("Apple Watch*"),
        Os::Tv => Some("Apple TV*"),
        Os::Vision => Some("Apple Vision*"),
        Os::Ios | Os::Android => None,
    }
}
