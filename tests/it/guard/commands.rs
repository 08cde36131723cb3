//! Commands as agents write them. [`super::shared`] explains placeholders such as `THEIRS` and `MINE`.

use super::helpers::Agent;
use super::shared::{Shared, mac};
use crate::support::assert_has;

#[track_caller]
fn check(denied: &[&str], passed: &[&str]) {
    let mac = mac();
    let shared = Shared::on(&mac);
    let missed = Vec::from_iter(denied.iter().filter(|command| shared.denial(command).is_none()));
    let hindered = Vec::from_iter(passed.iter().filter(|command| shared.denial(command).is_some()));
    assert!(missed.is_empty() && hindered.is_empty(), "not denied: {missed:#?}\ndenied: {hindered:#?}");
}

#[test]
fn any_program_that_is_given_the_device_is_denied() {
    check(
        &[
            "flutter run -d THEIRS",
            "flutter run -d 'iPhone 15' --release",
            "flutter run -d pixel",
            "fvm flutter test integration_test --device-id=THEIR_SERIAL",
            "axe tap -x 10 -y 20 --udid THEIRS",
            "axe describe-ui --udid THEIRS",
            "idb ui tap 1 2 --udid THEIRS",
            "fastlane scan --device 'iPhone 15'",
            "bundle exec fastlane scan --devices 'iPhone 16,iPhone 15'",
            "fastlane scan --device 'iPhone 15 (18.2)'",
            "fastlane ui_tests device:'iPhone 15'",
            "fastlane scan --destination 'platform=iOS Simulator,name=iPhone 15'",
            "maestro --device THEIRS test flows/",
            "maestro --device=THEIR_SERIAL test flows/",
            "npx react-native run-ios --simulator=\"iphone 15\"",
            "npx react-native run-android --deviceId THEIR_SERIAL",
            "npx -y expo@latest run:android --device Pixel_8",
            "npx cap run ios --target THEIRS",
            "npm run e2e -- --udid THEIRS",
            "yarn detox test -c ios --device-name 'iPhone 15'",
            "tuist test App -d 'iPhone 15'",
            "applesimutils --byId THEIRS --setPermissions photos=YES",
            "open -a Simulator --args -CurrentDeviceUDID THEIRS",
            "scrcpy -s R5CT10",
            "dotnet build -t:Run -p:_DeviceName=:v2:udid=THEIRS",
            "./scripts/ui-tests.sh THEIRS",
            "./scripts/ui-tests.sh 'iPhone 15'",
            "bash scripts/install.sh Pixel_8",
            "python3 tools/drive.py R5CT10",
            "a-tool-of-next-year poke --on THEIR_SERIAL",
            "a-tool-of-next-year --avd test",
            "make test DEVICE='iPhone 15'",
            "make test DESTINATION='platform=iOS Simulator,id=THEIRS'",
            "SIMULATOR_UDID=THEIRS npm run e2e",
            "export TARGET=THEIRS; ./run-tests",
            "curl -X POST localhost:4723/session -d '{\"capabilities\": {\"appium:udid\": \"THEIRS\"}}'",
            "python3 -c \"import subprocess; subprocess.run(['xcrun', 'simctl', 'erase', 'all'])\"",
            "node -e 'require(\"child_process\").execSync(\"adb -s THEIR_SERIAL reboot\")'",
            "npx react-native start --port 8082",
            "ANDROID_SERIAL=THEIR_SERIAL ./gradlew connectedCheck",
            "emulator -avd test",
            "xcrun simctl a-verb-of-next-year THEIRS",
            "xcrun simctl launch --stdout out.log THEIRS app",
            "python3 -c \"import uiautomator2; uiautomator2.connect('THEIR_SERIAL').click(1, 2)\"",
            "echo x > ~/Library/Developer/CoreSimulator/Devices/THEIRS/data/a.txt",
            "find ~/Library/Developer/CoreSimulator/Devices/THEIRS -name '*.db' -delete",
            "rm -rf \"$(xcrun simctl get_app_container THEIRS app data)\"/Documents",
            "avdmanager delete avd -n Pixel_8",
            "rm -rf ~/Library/Developer/CoreSimulator/Devices/THEIRS/data",
            "cp seed.db ~/Library/Developer/CoreSimulator/Devices/THEIRS/data/",
            "rm -rf $HOME/.android/avd/Pixel_8.avd",
            "sqlite3 ~/Library/Developer/CoreSimulator/Devices/THEIRS/data/TCC.db 'begin; DELETE FROM access; commit'",
            "sqlite3 ~/Library/Developer/CoreSimulator/Devices/THEIRS/data/TCC.db <<EOF\nupdate access set a = 1;\nEOF",
            "defaults write ~/Library/Developer/CoreSimulator/Devices/THEIRS/data/app.plist seen -bool true",
            "plutil -replace name -string x ~/Library/Developer/CoreSimulator/Devices/THEIRS/device.plist",
            "/usr/libexec/PlistBuddy -c 'Set :name x' ~/Library/Developer/CoreSimulator/Devices/THEIRS/device.plist",
            "sed -i '' s/2048/4096/ ~/.android/avd/Pixel_8.avd/config.ini",
            "adb -s THEIR_SERIAL shell \"sh -c 'getprop a; rm b'\"",
            "simbroker run --device 'iPhone 16' -- xcrun simctl boot THEIRS",
        ],
        &[
            "flutter run -d MINE",
            "flutter run -d 'iPhone 15 Pro'",
            "flutter run -d chrome",
            "axe tap -x 10 -y 20 --udid MINE",
            "fastlane scan --device 'iPhone 16'",
            "fastlane scan --device 'iPhone 15 (17.5)'",
            "maestro --device MY_SERIAL test flows/",
            "./scripts/ui-tests.sh 'iPhone 15 Pro'",
            "npx react-native start --port 8083",
            "simbroker run --device THEIRS -- fastlane scan --device 'iPhone 15'",
            "ssh mini flutter run -d THEIRS",
            "npx playwright test --project 'iPhone 15'",
            "avdmanager create avd -n Fresh -d Pixel_8 -k system-images",
            // An AVD is called `test`.
            "cargo test",
            "npm test -- --watch=false",
            "swift test --filter LoginTests",
            "cmake --build . --target test",
            "./gradlew test",
            "curl localhost:8082/status",
        ],
    );
}

#[test]
fn a_name_that_ends_like_a_version_is_still_a_name() {
    let mac = mac();
    for name in ["iPhone 15 (18)", "CI (2)"] {
        mac.add_simulator(name, "iOS-18-2");
    }
    let shared = Shared::on(&mac);
    mac.claim("--device 'CI (2)'");
    assert!(shared.denial("npx expo run:ios --device 'CI (2)'").is_some());
    assert_eq!(shared.denial("npx expo run:ios --device 'iPhone 15 (18)'"), None);
}

#[test]
fn a_command_with_no_target_is_denied() {
    check(
        &[
            "adb shell input tap 1 2",
            "adb install -r app/build/app-debug.apk",
            "adb -e uninstall com.example",
            "adb wait-for-device shell am start -n com.example/.Main",
            "adb exec-out screencap -p > shot.png",
            "adb shell",
            "adb logcat -c",
            "adb reverse tcp:8081 tcp:8081",
            "adb emu kill",
            "source ~/.zshrc && adb shell pm clear com.example",
            "ANDROID_SERIAL= adb reboot",
            "(export ANDROID_SERIAL=MY_SERIAL); adb reboot",
            "export ANDROID_SERIAL=MY_SERIAL; unset ANDROID_SERIAL; adb reboot",
            "simbroker run -- adb install app.apk",
            "./gradlew connectedDebugAndroidTest",
            "cd android && ./gradlew :app:installDebug --stacktrace",
            "gradle clean connectedCheck",
            "./gradlew installFreeBeta",
            "./gradlew :app:installQa",
            "./gradlew uninstallAll",
            "sh ./gradlew connectedCheck",
            "agent-device open Settings --platform ios",
            "adb -s \"$(adb get-serialno)\" install app.apk",
            "flutter run",
            "flutter run --target lib/main_dev.dart",
            "flutter test integration_test/app_test.dart",
            "npx react-native run-ios",
            "npx expo run:android",
            "npx expo start --ios",
            "yarn ios",
            "npm run android",
            "maestro test flows/login.yaml",
            "bundle exec fastlane scan",
            "npx detox test -c ios.sim.debug",
            "idb ui tap 10 10",
            "xcodebuild -scheme App -sdk iphonesimulator test",
            "xcodebuild test -scheme App -destination 'platform=iOS Simulator'",
            "xcrun simctl openurl booted myapp://home",
            "axe tap --udid booted",
            "osascript -e 'tell application \"System Events\" to tell process \"Simulator\" to keystroke \"h\"'",
        ],
        &[
            "adb -s MY_SERIAL shell input tap 1 2",
            "adb -d install app.apk",
            "adb -s \"$SERIAL\" install app.apk",
            "export ANDROID_SERIAL=MY_SERIAL && adb install app.apk && ./gradlew connectedCheck",
            "ANDROID_SERIAL=$(cat .serial) ./gradlew installDebug",
            "eval \"$(simbroker claim --class android --boot --env)\" && adb install app.apk",
            "simbroker run --class android --headless -- ./gradlew connectedDebugAndroidTest",
            "simbroker run --claim MY_CLAIM -- adb install app.apk",
            "simbroker run -- maestro --device {udid} test flows/",
            "simbroker run -- npx detox test --configuration ios.sim.release",
            "simbroker run --need ios --need port -- npx expo run:ios --device {udid_1} --port {udid_2}",
            "./gradlew assembleDebug testDebugUnitTest assembleDebugAndroidTest lint",
            "./gradlew installDist",
            "./gradlew install installShadowDist installGitHooks installKotlinterPrePushHook",
            "./gradlew :desktop:installerZip installFrontend installToMavenLocal installDevTools",
            "./gradlew -p installer -I install.gradle run --args 'install foo'",
            "./gradlew check -x connectedCheck",
            "./gradlew connectedCheck --dry-run",
            "flutter build ios --simulator",
            "flutter test",
            "flutter pub get",
            "flutter pub run build_runner build",
            "npx expo start",
            "npx expo install expo-camera",
            "npm run ios -- --udid MINE",
            "npm install -g detox",
            "brew install maestro",
            "fastlane beta",
            "fastlane action scan",
            "npx cap run ios --list",
            "xcodebuild -scheme test build",
            "xcodebuild test -scheme Kit -destination platform=macOS",
            "xcodebuild test -scheme App -destination \"$DESTINATION\"",
        ],
    );
}

#[test]
fn taking_the_whole_machine_down_is_denied() {
    check(
        &[
            "killall Simulator",
            "killall -9 \"Simulator\" 2>/dev/null || true",
            "sudo killall -9 com.apple.CoreSimulator.CoreSimulatorService",
            "killall qemu-system-aarch64",
            "killall adb",
            "killall 'Device Hub'",
            "osascript -e 'quit app \"Device Hub\"'",
            "killall -9 CoreSimulatorService",
            "killall -m 'qemu.*'",
            "lsof -ti:5037 | xargs kill -9",
            "kill $(ps aux | awk '/qemu/ {print $2}')",
            "osascript -e 'quit app \"Simulator.app\"'",
            "xcrun simctl list devices -j | jq -r '.devices[][].udid' | xargs -n1 xcrun simctl erase",
            "for id in $(xcrun simctl list devices | grep -oE '[0-9A-F-]{36}'); do xcrun simctl shutdown $id; done",
            "pkill -f Simulator.app",
            "pkill -9 -f CoreSimulator",
            "pkill -f 'node|qemu-system'",
            "pkill emulator",
            "pkill -f 'qemu.*-avd Pixel_8'",
            "pkill -f THEIRS",
            "kill -9 $(pgrep -x Simulator)",
            "pgrep -f qemu-system | xargs kill",
            "ps aux | grep '[l]aunchd_sim' | grep -v grep | awk '{print $2}' | xargs kill -9",
            "adb kill-server && adb start-server",
            "osascript -e 'quit app \"Simulator\"'",
            "osascript <<EOF\ntell application \"Simulator\"\n  quit\nend tell\nEOF",
            "launchctl remove com.apple.CoreSimulator.CoreSimulatorService",
            "xcrun simctl delete all",
            "xcrun simctl runtime delete all",
            "rm -rf ~/Library/Developer/CoreSimulator/Devices/*",
            "rm -rf ~/Library/Developer/CoreSimulator",
            "flutter run -d all",
            "sudo shutdown -r now",
            "xcrun simctl list -j | jq -r '.devices[][] | select(.isAvailable | not) | .udid' | xargs xcrun simctl delete",
        ],
        &[
            "killall node Xcode Dock",
            "pkill -f metro",
            "pkill -f ios-simulator-mcp",
            "pkill -f 'adb logcat'",
            "pkill -f 'qemu.*-avd Tablet'",
            "pkill -0 Simulator",
            "pgrep -l Simulator",
            "kill 8082",
            "lsof -ti :8081 | xargs kill",
            "ps aux | grep Simulator",
            "adb start-server",
            "adb -P 5099 kill-server",
            "open -a Simulator",
            "osascript -e 'tell application \"Simulator\" to activate'",
            "osascript -e 'quit app \"Xcode\"'",
            "launchctl list | grep CoreSimulator",
            "rm -rf ~/Library/Developer/CoreSimulator/Caches ~/Library/Developer/Xcode/DerivedData",
            "xcrun simctl shutdown MINE",
        ],
    );
}

#[test]
fn shell_forms_are_looked_into() {
    check(
        &[
            "bash <<EOF\nxcrun simctl boot THEIRS\nEOF",
            "bash <<'EOF' 2>&1 | tail -5\nset -e\nSIM=THEIRS\nxcrun simctl boot \"$SIM\"\nEOF",
            "SIM=THEIRS; zsh -s <<-EOF; echo done\n\txcrun simctl boot $SIM\n\tEOF",
            "cat <<EOF | sh\nadb -s THEIR_SERIAL reboot\nEOF",
            "cat <<A; sh <<B\nhello\nA\nkillall Simulator\nB",
            "sh <<< 'xcrun simctl erase THEIRS'",
            "echo 'xcrun simctl erase THEIRS' | bash",
            "cat >/tmp/go.sh <<'EOF'\nxcrun simctl boot THEIRS\nEOF\nchmod +x /tmp/go.sh && /tmp/go.sh",
            "cat >notes.md <<EOF\nRun `xcrun simctl erase all` to start again.\nEOF",
            "python3 - <<'EOF'\nimport subprocess\nsubprocess.run([\"xcrun\", \"simctl\", \"boot\", \"THEIRS\"])\nEOF",
            "adb -s THEIR_SERIAL shell <<EOF\ninput tap 1 2\nEOF",
            "xcrun simctl boot ${UDID:-THEIRS}",
            ": \"${UDID:=THEIRS}\"; xcrun simctl boot \"$UDID\"",
            "tee go.sh <<'EOF' >/dev/null\nadb kill-server\nEOF\nbash go.sh",
            "phone() { adb -s THEIR_SERIAL \"$@\"; }; phone shell input tap 1 2",
            "printf '%s\\n' MINE THEIRS | while read -r id; do xcrun simctl boot $id; done",
            "id=$(xcrun simctl list -j | jq -r '.devices[][] | select(.name == \"iPhone 15\") | .udid'); xcrun simctl boot $id",
            "xcrun simctl boot \"${A:-${B:-iPhone 15}}\"",
            "UDID=\"${1:-booted}\"; xcrun simctl launch \"$UDID\" app",
            "SIM='iPhone 15'; xcrun simctl boot \"$SIM\"",
            "xcrun simctl boot iPhone\\ 15",
            "xcrun simctl boot $'iPhone 15'",
            "ADB=\"adb -s THEIR_SERIAL\"; $ADB shell input keyevent 4",
            "ARGS=(-s THEIR_SERIAL); adb \"${ARGS[@]}\" reboot",
            "SIMS=(MINE THEIRS); for sim in \"${SIMS[@]}\"; do xcrun simctl erase \"$sim\"; done",
            "for sim in MINE THEIRS; do id=$sim; xcrun simctl erase $id; done",
            "(SIM=THEIRS; xcrun simctl boot $SIM)",
            "if true; then SIM=THEIRS; xcrun simctl boot $SIM; fi",
            "case $1 in ios | mac) xcrun simctl boot THEIRS ;; *) echo no ;; esac",
            "boot() { xcrun simctl boot \"$1\"; }; boot THEIRS",
            "sh -c 'xcrun simctl boot \"$0\"' THEIRS",
            "trap 'xcrun simctl shutdown all' EXIT; make",
            "echo THEIRS | xargs xcrun simctl shutdown",
            "echo THEIRS | xargs -I{} xcrun simctl boot {}",
            "xcrun simctl list devices | grep Booted | grep -oE '[0-9A-F-]{36}' | xargs -n1 xcrun simctl shutdown",
            "UDID=$(xcrun simctl list devices | grep 'iPhone 15 (' | head -1 | cut -d'(' -f2); xcrun simctl boot $UDID",
            "adb devices | grep emulator | cut -f1 | while read -r serial; do adb -s $serial emu kill; done",
            "$(xcrun -f simctl) boot THEIRS",
            "diff <(xcrun simctl launch THEIRS app) expected",
            "find . -name '*.apk' -exec adb install {} \\;",
            "retry 3 adb install app.apk",
            "script -q /dev/null xcrun simctl shutdown all",
            "watch -n 5 'adb shell input keyevent 82'",
            "tmux new -d -s app 'cd app && flutter run -d THEIRS'",
            "for sim in ${(f)list}; do echo $sim; done; killall Simulator",
            "echo $((1 << 3))\nkillall Simulator",
            "killall Simulator\necho 'unclosed",
            "xcrun simctl boot THEIRS\r\n",
            "id=$(xcrun simctl list -j | jq -r '.devices[][] | select(.name == \"iPhone 16\") | .udid'); xcrun simctl boot $id",
            "id=$(xcrun simctl list | awk -F'[()]' '/iPhone 15 Pro/ {print $2}'); xcrun simctl boot $id",
            "id=$(xcrun simctl list | grep \"$NAME\" | grep -oE '[0-9A-F-]{36}'); xcrun simctl boot $id",
        ],
        &[
            "bash <<EOF\nxcrun simctl boot MINE\nEOF",
            "UDID=MINE; xcrun simctl boot ${UDID:-THEIRS}",
            "simbroker run -- sh -c 'xcrun simctl launch ${SIMBROKER_UDID:-booted} app'",
            "SIM=MINE; (SIM=THEIRS); xcrun simctl boot $SIM",
            "bash -n <<EOF\nkillall Simulator\nEOF",
            "cat >reset.sh <<'EOF'\nkillall Simulator\nEOF\nchmod +x reset.sh",
            "python3 - <<'EOF'\nopen('notes.md', 'w').write('xcrun simctl erase THEIRS')\nEOF",
            "[[ $a == x || $sim == THEIRS ]] && echo theirs",
            "case $sim in THEIRS) echo theirs ;; Pixel_8 | R5CT10) echo too ;; esac",
            "UDID=THEIRS",
            "echo \"${UDID:-THEIRS}\"",
            "adb -s MY_SERIAL shell <<EOF\ninput tap 1 2\nEOF",
        ],
    );
}

#[test]
fn reading_and_mentioning_pass() {
    check(
        &[
            "adb -s THEIR_SERIAL emu avd stop",
            "adb -s THEIR_SERIAL emu avd snapshot load clean",
            "adb -s THEIR_SERIAL shell 'getprop a > /sdcard/a'",
            "adb -s THEIR_SERIAL shell 'getprop a && reboot'",
            "adb -s THEIR_SERIAL shell 'echo $(am force-stop app)'",
            "adb -s THEIR_SERIAL shell wm size 100x200",
            "adb -s THEIR_SERIAL shell settings put global animator_duration_scale 0",
            "xcrun simctl spawn THEIRS log erase --all",
            "xcrun simctl io THEIRS screenshot shot.png",
            "node -e \"console.log('iPhone 15')\"",
        ],
        &[
            "adb -s THEIR_SERIAL emu avd name",
            "adb -s THEIR_SERIAL emu avd snapshot list",
            "adb -s THEIR_SERIAL shell 'getprop a 2>/dev/null'",
            "adb -s THEIR_SERIAL shell 'ps -A 2>&1 | grep example; getprop b'",
            "adb -s THEIR_SERIAL shell dumpsys activity activities | grep Resumed",
            "adb -s THEIR_SERIAL shell wm size",
            "adb -s THEIR_SERIAL shell run-as com.example cat files/log.txt",
            "adb -s THEIR_SERIAL get-state",
            "adb -s THEIR_SERIAL pull /sdcard/log.txt",
            "adb wait-for-device shell 'while [ -z \"$(getprop sys.boot_completed)\" ]; do sleep 1; done'",
            "adb shell getprop ro.build.version.sdk",
            "adb logcat -d | tail -50",
            "adb devices -l",
            "emulator -list-avds",
            "xcodebuild test -showBuildSettings -destination id=THEIRS",
            "xcodebuild -scheme App -showdestinations",
            "xcodebuild build-for-testing -destination 'platform=iOS Simulator,name=iPhone 15'",
            "xcrun simctl listapps THEIRS",
            "xcrun simctl getenv THEIRS HOME",
            "xcrun simctl spawn THEIRS launchctl list",
            "xcrun simctl spawn booted log show --last 1m --predicate 'process == \"A\" && x > 1'",
            "xcrun simctl create Fresh 'iPhone 15'",
            "xcrun simctl list devices | grep THEIRS",
            "idb list-apps --udid THEIRS",
            "flutter logs -d THEIRS",
            "flutter devices",
            "xcrun devicectl device info apps --device THEIRS",
            "idb crash list --udid THEIRS",
            "adb -s THEIR_SERIAL shell ip addr",
            "adb -s THEIR_SERIAL shell timeout 5 logcat",
            "xcrun simctl list -j | python3 -c \"import json, sys; print('THEIRS' in json.load(sys.stdin))\"",
            "zgrep THEIRS build.log.gz",
            "flutter run --help",
            "echo 'iPhone 15' THEIRS >> devices.txt",
            "printf '%s\\n' THEIR_SERIAL",
            "grep -rn THEIRS .",
            "rg 'adb kill-server' docs",
            "sed -i '' 's/iPhone 15/iPhone 16/' Makefile",
            "jq '.devices[][] | select(.udid == \"THEIRS\")' devices.json",
            "git commit -m 'Stop running killall Simulator on THEIRS'",
            "git commit -m \"$(cat <<'EOF'\nDon't run (adb kill-server) or `killall Simulator`\nEOF\n)\"",
            "git checkout -b Pixel_8",
            "gh issue create --title 'iPhone 15' --body 'It fails on THEIRS'",
            "notify-team --message THEIRS",
            "notify-team 'The tests failed on THEIRS again'",
            "curl -d '{\"text\": \"iPhone 15\"}' localhost:9000/chat",
            "ls ~/Library/Developer/CoreSimulator/Devices/THEIRS/data",
            "sqlite3 ~/Library/Developer/CoreSimulator/Devices/THEIRS/data/TCC.db 'select last_update from access'",
            "defaults read ~/Library/Developer/CoreSimulator/Devices/THEIRS/data/app.plist",
            "sed -n /ram/p ~/.android/avd/Pixel_8.avd/config.ini",
            "adb -s THEIR_SERIAL shell sh -c 'getprop a'",
            "adb -s THEIR_SERIAL shell \"sh -c 'getprop a | grep b'\"",
            "open ~/Library/Logs/CoreSimulator/THEIRS",
            "cp ~/Library/Developer/CoreSimulator/Devices/THEIRS/device.plist /tmp",
            "mkdir -p shots/THEIRS && rm -rf shots/Pixel_8",
            "./report --out results/THEIRS.xml",
            "which adb flutter",
        ],
    );
}

#[test]
fn another_holders_claim_is_not_ended_or_used() {
    check(
        &[
            "simbroker release THEIR_CLAIM",
            "simbroker --json release MY_CLAIM THEIR_CLAIM",
            "SIMBROKER_CLAIM_ID=THEIR_CLAIM simbroker release",
            "simbroker revoke THEIR_CLAIM",
            "simbroker revoke --reason 'I need it' 'iPhone 15'",
            "~/.cargo/bin/simbroker take THEIRS --ttl 1h",
            "simbroker take Pixel_8",
            "simbroker take --label mine --boot 'iPhone 15'",
            "simbroker take THEIR_SERIAL",
            "simbroker list --json | jq -r '.claims[].claim_id' | xargs -n1 simbroker release",
            "simbroker run --claim THEIR_CLAIM -- make test",
            "simbroker run --claim=THEIR_CLAIM -- make test",
            "SIMBROKER_USE_CLAIM=THEIR_CLAIM simbroker run -- make test",
            "export SIMBROKER_USE_CLAIM=THEIR_CLAIM; make test",
            "simbroker release $(simbroker list --json | jq -r '.claims[] | select(.label == \"mine\") | .claim_id')",
        ],
        &[
            "simbroker release MY_CLAIM",
            "simbroker release \"$SIMBROKER_CLAIM_ID\"",
            "simbroker revoke MINE --reason 'iPhone 15'",
            "simbroker run --claim MY_CLAIM -- make test",
            "simbroker check THEIR_CLAIM",
            "simbroker claim --device THEIRS --wait 10m",
            "simbroker run --device 'iPhone 15' -- ./ui-tests {udid}",
            "simbroker history --device THEIRS",
            "simbroker take 'iPhone 16'",
        ],
    );
}

#[test]
fn each_kind_of_denial_says_what_to_do_instead() {
    let mac = mac();
    let shared = Shared::on(&mac);
    for (command, parts) in [
        ("adb shell input tap 1 2", ["names no device", "Tablet (MY_SERIAL)", "`-s SERIAL`"]),
        ("./gradlew connectedCheck", ["Pixel_8 (THEIR_SERIAL)", "MY_SERIAL", "`ANDROID_SERIAL=SERIAL`"]),
        ("killall Simulator", ["all devices", "iPhone 15 (THEIRS)", "iPhone 15 Pro (MINE)"]),
        ("simbroker release THEIR_CLAIM", ["claim is somebody else's", "THEIRS", "claim_simulator"]),
    ] {
        let parts = parts.map(|part| shared.fill(part));
        assert_has(&shared.denial(command).unwrap(), &parts.each_ref().map(String::as_str));
    }
}

#[test]
fn a_holder_that_is_alone_on_the_machine_is_not_hindered() {
    let mac = mac();
    let agent = Agent::on(&mac);
    agent.claim("--boot");
    agent.claim("--class android --boot");
    agent.assert_passed(&["adb shell input tap 1 2", "flutter run", "killall Simulator", "adb kill-server"]);
}

#[test]
fn tools_that_take_every_simulator_down_or_pick_an_emulator_themselves_are_denied() {
    check(
        &[
            "fastlane snapshot --devices MINE",
            "fastlane run capture_ios_screenshots",
            "fastlane scan --device MINE --force_quit_simulator true",
            "fastlane run scan device:MINE force_quit_simulator:true",
            "SCAN_FORCE_QUIT_SIMULATOR=1 fastlane scan --device MINE",
            "simbroker run -- fastlane run reset_simulator_contents",
            "android run --apks=app.apk",
            "android screen capture --output=a.png",
            "android emulator stop",
            "android --sdk /opt/sdk run --apks app.apk",
            "npx expo start -a",
            "npx expo run android",
            "npx @react-native-community/cli run-android",
            "fastlane run capture_android_screenshots",
            "simbroker run --class android -- fastlane screengrab",
            "tuist test",
            "xcrun simctl --set ~/Library/Developer/CoreSimulator/Devices erase all",
            "android emulator stop Pixel_8",
            "simbroker run --class android -- npx react-native run-android",
            "ANDROID_SERIAL=emulator-5600 npx expo start --android",
            "ANDROID_SERIAL=emulator-5600 npm run android",
        ],
        &[
            "fastlane snapshot init",
            "fastlane scan --device MINE --force_quit_simulator false",
            "android run --device=emulator-5600 --apks=app.apk",
            "android emulator list",
            "simbroker run -- tuist test",
            "tuist generate",
            "android docs search run",
            "npx react-native run-android --device emulator-5600",
        ],
    );
    let mac = mac();
    let denial = Shared::on(&mac).denial("npm run android").unwrap();
    assert!(denial.contains("--device SERIAL") && !denial.contains("--udid"), "{denial}");
}
