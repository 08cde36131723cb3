//! `tool LABEL MANNER DEVICE...` is the innermost program of a user's job. It drives its devices until it
//! is signalled, and notes each signal. Its manner is one of:
//!
//! - a number: it tidies up for that many milliseconds after the first signal, and exits;
//! - `stubborn`: it goes on;
//! - `daemon`: it leaves the session first, and tidies up for 100 ms.

use std::time::Duration;

use nix::sys::signal::{SigSet, Signal};

use crate::world::World;

pub fn run(world: &World, label: &str, manner: &str, devices: &[&str]) {
    let signals: SigSet =
        [Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP, Signal::SIGUSR1].into_iter().collect();
    signals.thread_block().unwrap();
    if manner == "daemon" {
        nix::unistd::setsid().unwrap();
    }
    // The kernel drops these locks when the tool dies, so they show who is really on a device.
    let _using: Vec<_> = devices.iter().map(|device| world.begin_use(device, label)).collect();
    world.log(format!("started {label} {}", std::process::id()));
    std::thread::scope(|scope| {
        let next_signal = move || world.log(format!("got {label} {}", signals.wait().unwrap()));
        scope.spawn(|| {
            while !world.has_ended() {
                std::thread::sleep(Duration::from_millis(50));
            }
            std::process::exit(1);
        });
        next_signal();
        scope.spawn(move || {
            loop {
                next_signal();
            }
        });
        if manner != "stubborn" {
            std::thread::sleep(Duration::from_millis(manner.parse().unwrap_or(100)));
            world.step("tidy");
            world.log(format!("tidied {label}"));
            std::process::exit(0);
        }
    });
}
