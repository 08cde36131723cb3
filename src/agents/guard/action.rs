//! What a tool call would do, in terms that don't depend on the program or the server that does it.

use std::rc::Rc;

use crate::model::{Class, OsRange};

#[derive(Clone, Debug)]
pub struct DeviceAction {
    pub effect: DeviceEffect,
    pub target: Target,
    /// The devices that an enclosing `simbroker run` asks for by name. It waits until they are the caller's.
    pub claimed: Option<Rc<[String]>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DeviceEffect {
    Drive,
    /// Shut down, erase or delete.
    Stop,
    /// Release, revoke or run on a claim.
    UseClaim,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    /// The id, serial or name of a device, given where a device is expected.
    Device(String),
    /// The same, where only a simulator can be meant. simctl may take any of those that share a name.
    Simulator(String),
    /// An argument that may be anything. It means a device only if it is spelled exactly like one.
    Word(String),
    /// A simulator's name with a version. With none, the tool takes the newest.
    Destination {
        name: String,
        os: Option<OsRange>,
    },
    /// A whole id or name, or else the start of one, as Flutter takes it.
    Prefix(String),
    /// Whichever running simulator simctl picks.
    Booted,
    /// The tool is told no device, and picks one itself. The text says how to tell it.
    Unaimed(Devices, &'static str),
    /// An MCP server's default device, which the guard has not seen it being given.
    ServerDefault(Devices),
    All(Devices),
    /// A claim's id.
    Claim(String),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Devices {
    Simulators,
    Emulators,
    Both,
}

impl Devices {
    pub fn include(self, class: &Class) -> bool {
        (*class == Class::IOS && self != Self::Emulators)
            || (*class == Class::ANDROID && self != Self::Simulators)
    }
}

impl DeviceEffect {
    pub fn on(self, target: Target) -> DeviceAction {
        DeviceAction { effect: self, target, claimed: None }
    }
}
