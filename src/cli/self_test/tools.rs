//! The checks of Xcode and the Android SDK that change no device.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use anyhow::{Result, bail, ensure};

use super::{REPORT, note, on_one_line};
use crate::broker::{Checkup, Verdict};
use crate::error::Code;
use crate::host::{self, CancelCheck, Interrupt, Tool};
use crate::model::{Invocation, counted};
use crate::platform::ios::Ios;
use crate::platform::{AndroidSdk, NotInstalled};

pub fn check(checkup: &mut Checkup, interrupt: &Interrupt) {
    let cancel = || if interrupt.is_cancelled() { bail!("interrupted") } else { Ok(()) };
    match Ios::new(None).compare_with_files(&cancel).map_err(anyhow::Error::downcast) {
        Ok((count, doubt)) => {
            let outcome = match doubt.filter(|_| count > 0) {
                Some(doubt) => {
                    Err(anyhow::anyhow!("the simulators' files can't stand in for simctl: {doubt}"))
                }
                None => Ok(format!("it lists {}, and no file disagrees", counted(count, "simulator"))),
            };
            let fix = format!("try again while no simulator is booting or stopping. If it stays, {REPORT}");
            note(checkup, "simctl", outcome, (Verdict::Warning, &fix));
            // Without Xcode, xcodebuild would open a dialog that offers to install it.
            let fix =
                "a test keeps its claim if it has the UDID in its arguments, or is under `simbroker run`";
            note(checkup, "xcode", xcodebuild(&cancel), (Verdict::Warning, fix));
        }
        Err(Ok(NotInstalled(why))) if why.code == Code::NoMatch => checkup.fine("simctl", why.message),
        Err(Ok(NotInstalled(why))) => checkup.failure("simctl", why),
        Err(Err(cause)) => checkup.problem("simctl", format!("{cause:#}"), "`simbroker doctor` may say more"),
    }
    checkup.fine(
        "android",
        AndroidSdk::locate(None).map_or("no SDK was found".to_owned(), |sdk| revisions(&sdk)),
    );
}

/// Its version, and whether macOS hides its environment as it does the shells'.
fn xcodebuild(cancel: &dyn CancelCheck) -> Result<String> {
    let (process, looks) = (Cell::new(None), RefCell::new(Vec::<Invocation>::new()));
    let look = || {
        looks.borrow_mut().extend(process.get().and_then(host::invocation));
        cancel.check()
    };
    let record = |started| {
        process.set(Some(started));
        Ok(())
    };
    let program = host::find_on_path("xcodebuild").unwrap_or_else(|| "xcodebuild".into());
    let output = Tool::new(program, &["-version"]).run_recorded(Duration::from_secs(45), &look, record)?;
    let version = on_one_line(&output.checked()?);
    // The last program counts, since the one on the PATH only starts the real one. A process shows nothing while
    // it starts or exits, so a look counts only if the next one found the same.
    let looks = looks.into_inner();
    let Some(steady) = looks.windows(2).rfind(|pair| pair[0] == pair[1] && !pair[0].arguments.is_empty())
    else {
        return Ok(format!(
            "{version}; not tried whether its environment can be read, since xcodebuild exited too soon"
        ));
    };
    ensure!(!steady[0].environment.is_empty(), "{version}; xcodebuild's environment is hidden");
    Ok(format!("{version}; xcodebuild's environment can be read"))
}

/// From the packages' own files, since running adb would leave its server behind.
fn revisions(sdk: &AndroidSdk) -> String {
    let revision = |package: &str| {
        let text =
            std::fs::read_to_string(sdk.root.join(package).join("source.properties")).unwrap_or_default();
        let revision = text.lines().find_map(|line| line.strip_prefix("Pkg.Revision="));
        format!("{package} {}", revision.unwrap_or("of no known version"))
    };
    format!("{}, {}", revision("emulator"), revision("platform-tools"))
}
