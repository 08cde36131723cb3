//! Commands that wait for nothing.

use crate::measure::{Samples, output, race, scaled, timed};
use crate::rig::{CURRENT, Rig, baseline};

fn with_long_history() -> Rig {
    let rig = Rig::new(70);
    rig.multiply_history(scaled(1_000_000) as u32);
    rig.sql("PRAGMA wal_checkpoint(TRUNCATE)");
    rig
}

pub fn claim() {
    let (old, plain, large) = (with_long_history(), Rig::new(70), Rig::new(700));
    let two_flocks = || timed(|| [(); 2].map(|()| output(&mut plain.flock(&["lock", "true"]))));
    let [flocks, base, history, many] = race(
        1000,
        [&two_flocks, &|| plain.claim_and_release(), &|| old.claim_and_release(), &|| {
            large.claim_and_release()
        }],
    );
    assert_eq!([&plain, &old, &large].map(|rig| rig.logged("call").len()), [1; 3], "a tool was started");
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
    let rig = Rig::new(70);
    rig.config(r#"{"capacity": 64}"#);
    let samples = std::thread::scope(|scope| {
        let callers: Vec<_> = (0..64)
            .map(|_| scope.spawn(|| (0..scaled(40)).map(|_| rig.claim_and_release()).collect::<Vec<_>>()))
            .collect();
        Samples(callers.into_iter().flat_map(|caller| caller.join().unwrap()).collect())
    });
    let spread = samples.millis_at(0.99) / samples.millis_at(0.5);
    samples.report(&format!("claim + release, 64 at once: p99 is {spread:.1} medians"), None);
}

pub fn worktree() {
    const NAME: &str = "claim + release in a git worktree, against the baseline";
    let Some(baseline) = baseline(NAME) else { return };
    let [before, now] = [baseline, &CURRENT].map(|binary| {
        let mut rig = Rig::fresh(binary, 70);
        rig.folder = rig.add_worktree("feature").join("ios/App");
        std::fs::create_dir_all(&rig.folder).unwrap();
        rig.claim_and_release();
        rig
    });
    let [base, current] = race(1000, [&|| before.claim_and_release(), &|| now.claim_and_release()]);
    base.report("claim + release in a git worktree, by the baseline", None);
    current.report(NAME, Some(&base));
}
