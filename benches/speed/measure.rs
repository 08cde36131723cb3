//! Taking times, and printing them.

use std::process::Command;
use std::time::{Duration, Instant};

/// A debug build's figures mean nothing, so it does only enough to show that a part works.
pub fn scaled(count: usize) -> usize {
    if cfg!(debug_assertions) { count.div_ceil(40) } else { count }
}

/// A row that is no time.
pub fn note(name: &str, result: impl std::fmt::Display) {
    println!("{name:68} {result}");
}

pub struct Samples(pub Vec<Duration>);

impl Samples {
    pub fn millis_at(&self, share: f64) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort();
        sorted[(sorted.len() as f64 * share).ceil() as usize - 1].as_secs_f64() * 1e3
    }

    pub fn report(&self, name: &str, baseline: Option<&Self>) {
        let [median, p99] = [0.5, 0.99].map(|share| self.millis_at(share));
        let ratios = baseline
            .map(|base| format!("{:13.2} {:6.2}", median / base.millis_at(0.5), p99 / base.millis_at(0.99)));
        println!("{name:68} {median:6.2}ms {p99:6.2}ms   {}", ratios.unwrap_or_default());
    }
}

/// Takes turns among the contestants, so that whatever else the machine does falls on all alike.
pub fn race<const N: usize>(rounds: usize, contestants: [&dyn Fn() -> Duration; N]) -> [Samples; N] {
    let mut samples = [(); N].map(|()| Samples(Vec::new()));
    for round in 0..scaled(rounds) {
        for turn in (0..N).map(|turn| (turn + round) % N) {
            samples[turn].0.push(contestants[turn]());
        }
    }
    samples
}

pub fn timed<T>(work: impl FnOnce() -> T) -> Duration {
    let began = Instant::now();
    work();
    began.elapsed()
}

pub fn output(command: &mut Command) -> Vec<u8> {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    output.stdout
}
