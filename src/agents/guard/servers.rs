//! The tool calls of MCP servers: simbroker's own, and those of any server that drives devices.
//!
//! The user chooses a server's name, so a call is judged by the tool's name and by its arguments.

use serde_json::Value;

use super::action::{
    DeviceAction, DeviceEffect, Devices, Target, is_id, takes_device, takes_prose, words_of,
};
use super::{action, shell};

/// With no device, these tools take the first booted simulator.
const PICKS_FIRST_BOOTED: &str = "\
    DeviceInteractionStartSession install_app launch_app open_url record_video terminate_app ui_describe_all ui_describe_point \
    ui_find_element ui_swipe ui_tap ui_type ui_view uninstall_app";
/// With no device, a tool with one of these words in its name uses the one that the server was last given.
const DEVICE_WORDS: &str = "gesture sim sims simulator swipe tap touch";
/// So do these tools.
const DEVICE_TOOLS: &str = "key_sequence long_press snapshot_ui toggle_connect_hardware_keyboard toggle_software_keyboard wait_for_ui";
/// And these, but a browser or a desktop has them too. They count on a server that is known to drive devices.
const COMMON_WORDS: &str = "\
    back batch boot button click close control drag fill home install key launch open press reinstall screenshot \
    scroll shutdown snapshot type";
const DEVICE_SERVER_WORDS: [&str; 8] =
    ["adb", "android", "device", "emulator", "ios", "mobile", "sim", "xcode"];
/// Their devices are imitations in a browser.
const BROWSER_WORDS: &str = "browser chrome firefox playwright puppeteer";
const READING_WORDS: &str = "describe discover doctor get list read search show status";

pub struct ServerCall<'a> {
    pub server: &'a str,
    tool: &'a str,
    /// Of the tool's name.
    words: Vec<String>,
    arguments: &'a Value,
}

impl<'a> ServerCall<'a> {
    /// Claude Code and Codex write `mcp__SERVER__TOOL`, Gemini `mcp_SERVER_TOOL`, Copilot `SERVER-TOOL`, and Cursor `MCP:TOOL`.
    /// Any other name is one of the client's own tools.
    pub fn new(name: &'a str, arguments: &'a Value) -> Option<Self> {
        let (server, tool) = match (name.strip_prefix("mcp__"), name.strip_prefix("mcp_")) {
            (Some(rest), _) => rest.rsplit_once("__")?,
            (None, Some(rest)) => rest.split_once('_')?,
            (None, None) if name.starts_with("MCP:") || name.starts_with("DeviceInteraction") => {
                ("", name.trim_start_matches("MCP:"))
            }
            (None, None) => name.rsplit_once('-')?,
        };
        Some(Self { server, tool, words: words_of(tool), arguments })
    }

    /// `last_named` gives the device that this conversation last gave to the server.
    pub fn actions(&self, last_named: impl FnOnce() -> Option<String>) -> Vec<DeviceAction> {
        if self.is("release_simulator") {
            let id = self.arguments["claim_id"].as_str();
            return Vec::from_iter(id.map(|id| DeviceEffect::UseClaim.on(Target::Claim(id.to_owned()))));
        }
        if self.is_harmless() {
            return Vec::new();
        }
        let mut targets = self.named();
        if self.arguments["all"] == true && self.says("sim sims simulator simulators") {
            targets.push(Target::All(Devices::Simulators));
        }
        if targets.is_empty() {
            // A server that runs shell commands is a shell, unless it runs them elsewhere.
            let command = self.arguments["command"].as_str().or(self.arguments["cmd"].as_str());
            match command.filter(|_| self.arguments.get("host").is_none()) {
                Some(command) if !self.says("adb") => return shell::read(command).actions,
                _ => targets.extend(self.unnamed(last_named)),
            }
        }
        let effect = match () {
            () if self.says("delete erase") => DeviceEffect::Wipe,
            () if self.says("shutdown") => DeviceEffect::Stop,
            () => DeviceEffect::Drive,
        };
        targets.into_iter().map(|target| effect.on(target)).collect()
    }

    /// The device that later calls with no device will go to. `Some(None)` when that is no longer known.
    pub fn new_default(&self) -> Option<Option<String>> {
        if self.is("session_clear_defaults session_use_defaults_profile") {
            return Some(None);
        }
        let fields = self.arguments.as_object().filter(|_| !self.is_harmless())?;
        // XcodeBuildMCP's `deviceId` is a real phone, and the other two mostly mean something else.
        let is_default = |key: &str| takes_device(key) && !["deviceId", "destination", "uuid"].contains(&key);
        let mut devices = fields.iter().filter(|(key, _)| is_default(key));
        let device = devices.find_map(|(_, value)| value.as_str().filter(|text| !text.is_empty()))?;
        Some(Some(device.to_owned()))
    }

    /// Whether it is one of these tools. In Gemini's names, part of the server's may be left in front.
    fn is(&self, tools: &str) -> bool {
        let is_it = |tool| self.tool.strip_suffix(tool).is_some_and(|it| it.is_empty() || it.ends_with('_'));
        tools.split_ascii_whitespace().any(is_it)
    }

    fn says(&self, words: &str) -> bool {
        words.split_ascii_whitespace().any(|word| self.words.iter().any(|own| own == word))
    }

    fn is_harmless(&self) -> bool {
        let is_browser = |word: &String| BROWSER_WORDS.split(' ').any(|browser| browser == word);
        // What is on a device's screen is its holder's, and looking at it gives the caller wrong answers.
        let only_reads = self.says(READING_WORDS) && !self.says("bar screenshot ui elements");
        let only_builds = self.says("build clean") && !self.says("install run test");
        only_reads
            || only_builds
            || self.is("claim_simulator renew_simulator open_sim open_simulator")
            || words_of(self.server).iter().chain(&self.words).any(is_browser)
    }

    /// The devices in the arguments, at any depth.
    fn named(&self) -> Vec<Target> {
        let mut targets = Vec::new();
        let mut pending = vec![("", self.arguments)];
        while let Some((key, value)) = pending.pop() {
            match value {
                Value::Object(fields) => pending.extend(fields.iter().map(|(key, it)| (key.as_str(), it))),
                Value::Array(items) => pending.extend(items.iter().map(|item| (key, item))),
                Value::String(text) if takes_device(key) || (is_id(text) && !takes_prose(key)) => {
                    targets.extend(action::target(key, text));
                }
                _ => {}
            }
        }
        targets
    }

    /// Where a call that names no device would land.
    fn unnamed(&self, last_named: impl FnOnce() -> Option<String>) -> Option<Target> {
        let server = self.server.to_lowercase();
        let platform = self.arguments["platform"].as_str().unwrap_or(&server).to_lowercase();
        let is_android = ["adb", "android", "emulator"].iter().any(|word| platform.contains(word));
        let devices = if is_android || self.says("adb android") {
            Devices::Emulators
        } else if platform.contains("device") || platform.contains("mobile") {
            Devices::Both
        } else {
            Devices::Simulators
        };
        let is_simulator_screenshot = self.is("screenshot") && self.arguments.get("output_path").is_some();
        if self.is(PICKS_FIRST_BOOTED) || is_simulator_screenshot || self.says("adb") {
            return Some(Target::Unaimed(devices, "give the tool its `udid`, `serial` or `device` argument"));
        }
        let is_sure = self.says(DEVICE_WORDS) || self.is(DEVICE_TOOLS);
        if (!is_sure && !self.says(COMMON_WORDS)) || self.says("device mac macos") {
            return None;
        }
        // simbroker's sandbox has a `screenshot`, of a simulator that it has claimed.
        let drives_devices = DEVICE_SERVER_WORDS.iter().any(|word| server.contains(word))
            && !server.contains("simbroker")
            && !server.contains("sandbox");
        match last_named() {
            Some(device) => Some(action::device(&device)),
            None => (is_sure || drives_devices).then_some(Target::ServerDefault(devices)),
        }
    }
}
