//! The real React Native and Expo CLIs, under `run` and in an agent's shell. `.ci/mobile-clis` installs them and
//! runs these tests.
//!
//! Each takes the first booted simulator that it is shown. They have no network, and Apple's tools are fakes.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs};

use crate::aiming::made_for;
use crate::clients::isolation;
use crate::support::{Mac, Running, until_within};

/// The variable that names the `node_modules` with the CLIs.
const MODULES: &str = "SIMBROKER_TEST_MOBILE_CLIS";
const REACT_NATIVE: &str = "rnc-cli run-ios --no-packager";
const EXPO: &str = "expo-internal run:ios --no-install --no-bundler";

const MAC_TOOLS: [&str; 8] =
    ["PlistBuddy", "defaults", "lsappinfo", "open", "osascript", "xcode-select", "xcodebuild", "xcrun"];
const INFO: &str = r#"<?xml version="1.0"?><plist><dict><key>CFBundleIdentifier</key><string>example.app</string></dict></plist>"#;
/// The parser wants each kind of object between such comments.
const XCODE_PROJECT: &str = r#"// !$*UTF8*$!
{
  objects = {
/* Begin PBXProject section */
    PROJECT = { isa = PBXProject; targets = (TARGET,); buildConfigurationList = LIST; };
/* End PBXProject section */
/* Begin PBXNativeTarget section */
    TARGET = { isa = PBXNativeTarget; name = App; productType = "com.apple.product-type.application"; buildConfigurationList = LIST; };
/* End PBXNativeTarget section */
/* Begin XCConfigurationList section */
    LIST = { isa = XCConfigurationList; buildConfigurations = (DEBUG,); };
/* End XCConfigurationList section */
/* Begin XCBuildConfiguration section */
    DEBUG = { isa = XCBuildConfiguration; name = Debug; buildSettings = { SDKROOT = iphoneos; PRODUCT_BUNDLE_IDENTIFIER = example.app; INFOPLIST_FILE = App/Info.plist; }; };
/* End XCBuildConfiguration section */
  };
  rootObject = PROJECT;
}
"#;
/// An app that is already built. The package `expo` is a stub, since it has nothing to do with devices.
const APP: [(&str, &str); 12] = [
    ("package.json", r#"{"name": "app", "dependencies": {"expo": "*", "react-native": "*"}}"#),
    ("app.json", r#"{"expo": {"platforms": ["ios"], "ios": {"bundleIdentifier": "example.app"}}}"#),
    ("react-native.config.js", "exports.project = { ios: { automaticPodsInstallation: false } };"),
    ("build/App.app/Info.plist", INFO),
    ("ios/App/AppDelegate.swift", ""),
    ("ios/App/Info.plist", INFO),
    ("ios/App.xcodeproj/project.pbxproj", XCODE_PROJECT),
    (
        "ios/App.xcodeproj/xcshareddata/xcschemes/App.xcscheme",
        r#"<Scheme><LaunchAction buildConfiguration="Debug"/></Scheme>"#,
    ),
    ("ios/Podfile", ""),
    ("node_modules/expo/package.json", r#"{"name": "expo", "version": "59.0.0"}"#),
    ("node_modules/expo/bundledNativeModules.json", "{}"),
    (
        "node_modules/expo/internal/unstable-autolinking-exports.js",
        "module.exports = new Proxy({}, { get: () => () => ({}) });",
    ),
];

/// A Mac with the app, where a person and a nightly job each have a simulator booted that is listed first.
struct Project {
    mac: Mac,
    modules: PathBuf,
    others: [String; 2],
}

impl Project {
    fn new() -> Self {
        let (mac, modules) = (Mac::unconfigured(), PathBuf::from(env::var_os(MODULES).unwrap()));
        let write = |path: &str, text: &str| {
            fs::create_dir_all(mac.home.join(path).parent().unwrap()).unwrap();
            fs::write(mac.home.join(path), text).unwrap();
        };
        APP.iter().for_each(|(path, text)| write(&format!("app/{path}"), text));
        symlink(modules.join("react-native"), mac.home.join("app/node_modules/react-native")).unwrap();
        write("as_macos.cjs", include_str!("../fakes/as_macos.cjs"));
        for path in MAC_TOOLS.map(|tool| format!("tools/{tool}")) {
            write(&path, include_str!("../fakes/mac_tool.sh"));
            fs::set_permissions(mac.home.join(path), fs::Permissions::from_mode(0o755)).unwrap();
        }
        let persons = mac.add_simulator("iPhone 16", "iOS-18-2");
        write("last-shown", &persons);
        mac.sh(&format!("xcrun simctl boot {persons}; mkdir -p app/.git Xcode.app/Contents/Developer/Applications/Simulator.app")).ok();
        let others = [persons, mac.claim("--boot --os 18.2 --label nightly").udid];
        Self { mac, modules, others }
    }

    /// Runs a script in the app. Gives all that Apple's tools were asked meanwhile.
    #[track_caller]
    fn run(&self, script: &str) -> Vec<String> {
        let (home, modules) = (self.mac.home.display(), self.modules.display());
        let before = self.mac.logged("asked").len();
        let mut shell = self.mac.program("/bin/bash");
        shell
            .args(["-ec", script])
            .current_dir(self.mac.home.join("app"))
            .env("PATH", format!("{home}/tools:{home}/bin:{modules}/.bin:/usr/bin:/bin"))
            .env("NODE_OPTIONS", format!("--require={home}/as_macos.cjs"))
            .env("NODE_PATH", format!("{home}/app/node_modules"))
            .envs(
                ["CI", "EXPO_NO_TELEMETRY", "EXPO_OFFLINE", "EXPO_UNSTABLE_HEADLESS"].map(|name| (name, "1")),
            );
        let mut running = Running::start(&mut shell);
        until_within(Duration::from_secs(300), "the CLI exits", || running.has_exited());
        let asked = self.mac.logged("asked").split_off(before);
        let ran = running.finish();
        assert_eq!(ran.status, 0, "{script}\n{}{}{asked:#?}", ran.stdout, ran.stderr);
        asked
    }

    #[track_caller]
    fn assert_touches_only_its_own(&self, script: &str) {
        let asked = self.run(script);
        let [own] = made_for(&self.mac, "app").try_into().unwrap();
        for step in ["-destination id=", "simctl install ", "simctl launch "] {
            assert!(asked.iter().any(|call| call.contains(&format!("{step}{own}"))), "{step}: {asked:#?}");
        }
        let names_another = |call: &String| self.others.iter().any(|udid| call.contains(udid));
        assert!(!asked.iter().any(names_another), "{script}: {asked:#?}");
    }
}

fn touches_only_its_own_simulator(cli: &str, naming: &str) {
    let project = Project::new();
    project.assert_touches_only_its_own(&format!("simbroker run -- {cli}"));
    project.assert_touches_only_its_own(&format!("simbroker run -- {cli} {naming} 'iPhone 16'"));

    // Left to itself, it takes somebody else's.
    let asked = project.run(&format!("simbroker run --no-aim -- {cli}"));
    let is_on_another =
        |call: &String| project.others.iter().any(|udid| call.contains(&format!("install {udid}")));
    assert!(asked.iter().any(is_on_another), "{asked:#?}");

    // In an agent's shell it is shown a simulator that is shut down, and claims that by booting it.
    let project = Project::new();
    let event = r#"{"hook_event_name": "SessionStart", "session_id": "a"}"#;
    project.assert_touches_only_its_own(&format!(
        "echo '{event}' | CLAUDE_ENV_FILE=$HOME/env simbroker guard; . $HOME/env
         CLAUDE_CODE_SESSION_ID=a CLAUDE_PID={} {cli}",
        std::process::id()
    ));
    let held = project.mac.sql("SELECT udid FROM active_claims WHERE workspace LIKE '%/app'");
    assert_eq!(held, made_for(&project.mac, "app"));
}

#[test]
#[ignore = "needs the real CLIs, which .ci/mobile-clis installs"]
fn react_native_touches_only_its_own_simulator() {
    isolation::run(MODULES, || touches_only_its_own_simulator(REACT_NATIVE, "--simulator"));
}

#[test]
#[ignore = "needs the real CLIs, which .ci/mobile-clis installs"]
fn expo_touches_only_its_own_simulator() {
    isolation::run(MODULES, || touches_only_its_own_simulator(EXPO, "--device"));
}
