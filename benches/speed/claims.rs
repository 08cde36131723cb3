//! Commands that wait for nothing.

use std::path::Path;
use std::time::Duration;

use crate::measure::{Samples, output, race, scaled, timed};
use crate::rig::{CURRENT, Rig, SETTLE, compare};

fn with_long_history() -> Rig {
    let rig = Rig::new(70);
    rig.multiply_history(scaled(1_000_000) as u32);
    rig.sql("PRAGMA wal_checkpoint(TRUNCATE)");
    rig
}

pub fn claim() {
    let in_worktree = |binary: &Path| Rig::fresh(binary, 70).in_worktree().warmed_up(1);
    let name = "claim and release in a worktree, with 70 simulators on the Mac";
    compare(name, 1000, in_worktree, Rig::claim_and_release);
    let name = "`run -- true` on a running device, less the tools' own time";
    compare(name, 1000, |binary| WarmRun::on(in_worktree(binary)), WarmRun::own_time);
    claim_at_scale();
}

struct WarmRun {
    rig: Rig,
    /// The programs that one such run starts, each with its arguments.
    programs: Vec<String>,
}

impl WarmRun {
    fn on(rig: Rig) -> Self {
        let run = || {
            let earlier = rig.logged("call ").len();
            output(&mut rig.command("run -- true"));
            std::thread::sleep(SETTLE);
            rig.logged("call ").split_off(earlier)
        };
        // The first boots the device, and the second takes in what that has changed.
        let [.., mut programs] = [(); 3].map(|()| run());
        assert_eq!((run(), rig.logged("booted").len()), (programs.clone(), 1), "the runs are not alike");
        programs.push("true".to_owned());
        Self { rig, programs }
    }

    /// One run, less the time that the same programs take without simbroker.
    fn own_time(&self) -> Duration {
        let alone = |line: &String| {
            let mut words = line.split(' ');
            let mut program = self.rig.program(words.next().unwrap());
            // Its status is not checked, since `simctl boot` fails on a running device.
            timed(|| program.args(words).output().unwrap())
        };
        timed(|| output(&mut self.rig.command("run -- true")))
            .saturating_sub(self.programs.iter().map(alone).sum())
    }
}

fn claim_at_scale() {
    let (old, plain, large) = (with_long_history(), Rig::new(70), Rig::new(700));
    let tool_calls = || [&plain, &old, &large].map(|rig| rig.logged("call").len());
    let calls_before = tool_calls();
    let two_flocks = || timed(|| [(); 2].map(|()| output(&mut plain.flock(&["lock", "true"]))));
    let [flocks, base, history, many] = race(
        1000,
        [&two_flocks, &|| plain.claim_and_release(), &|| old.claim_and_release(), &|| {
            large.claim_and_release()
        }],
    );
    assert_eq!(tool_calls(), calls_before, "a tool was started");
    flocks.report("two runs of flock FILE true", None);
    base.report("claim + release, 70 simulators, against those", Some(&flocks));
    history.report("  with 1,000,000 claims in history, against none", Some(&base));
    many.report("  with 700 simulators, against 70", Some(&base));
}

pub fn history() {
    let (short, long) = (Rig::new(70), with_long_history());
    short.multiply_history(20);
    short.sql("PRAGMA wal_checkpoint(TRUNCATE)");
    let newest = |rig: &Rig| timed(|| output(&mut rig.command("history --limit 20")));
    let [few, many] = race(500, [&|| newest(&short), &|| newest(&long)]);
    many.report("history --limit 20 of 1,000,000, against of 20", Some(&few));
}

pub fn crowd() {
    let rig = Rig::fresh(&CURRENT, 70);
    rig.config(r#"{"capacity": 64}"#);
    let rig = rig.warmed_up(64);
    let samples = std::thread::scope(|scope| {
        let callers: Vec<_> = (0..64)
            .map(|_| scope.spawn(|| (0..scaled(40)).map(|_| rig.claim_and_release()).collect::<Vec<_>>()))
            .collect();
        Samples(callers.into_iter().flat_map(|caller| caller.join().unwrap()).collect())
    });
    let spread = samples.millis_at(0.99) / samples.millis_at(0.5);
    samples.report(&format!("claim + release, 64 at once: p99 is {spread:.1} medians"), None);
}
