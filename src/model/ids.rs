//! Names and ids, each its own type so that one can't stand in for another.

use std::borrow::Cow;
use std::fmt;
use std::path::Path;
use std::str::FromStr;

use super::text::serde_as_text;

const MAX_BYTES: usize = 1024;

macro_rules! text_type {
    ($(#[$doc:meta])* $type:ident, $noun:literal) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $type(Cow<'static, str>);

        impl $type {
            pub fn as_str(&self) -> &str {
                &self.0
            }

            /// For text that simbroker or a device tool made. A user's goes through `FromStr`.
            /// This is not `From`, which clap would pick in place of that.
            pub fn trusted(text: impl Into<String>) -> Self {
                Self(text.into().into())
            }
        }

        impl FromStr for $type {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                if text.trim().is_empty() {
                    Err(concat!($noun, " can't be empty").to_owned())
                } else if text.len() > MAX_BYTES {
                    Err(format!("{} is at most 1 KiB, and this one has {} bytes", $noun, text.len()))
                } else if text.contains('\0') {
                    Err(concat!($noun, " can't hold a NUL character").to_owned())
                } else {
                    Ok(Self::trusted(text))
                }
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.as_str())
            }
        }

        serde_as_text!($type);
    };
}

macro_rules! random_ids {
    ($($type:ident),*) => {$(
        impl $type {
            /// Sixteen hex digits: short enough for a table, long enough never to repeat.
            pub fn random() -> Self {
                let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
                Self::trusted(format!("{:016x}", high ^ low))
            }
        }
    )*};
}

text_type!(ClaimId, "a claim id");
text_type!(
    /// A request, from its arrival on. An MCP ticket has the same form.
    WaiterId,
    "a ticket"
);
text_type!(
    /// Changes whenever a chore changes hands, which shuts out the worker who had it.
    ChoreToken,
    "a token"
);
text_type!(
    /// A UDID, an AVD name or a declared string.
    DeviceId,
    "a device"
);
text_type!(
    /// A kind of device with one capacity: `ios`, `android` or a declared one.
    Class,
    "a class"
);
text_type!(
    /// One run of the machine, from power-on to shutdown.
    BootId,
    "a boot id"
);
text_type!(
    /// A user's own words: a label or a reason.
    Label,
    "a label or reason"
);
text_type!(
    /// The top folder of a worktree, or any other key under which a caller wants a device of its own.
    Workspace,
    "a workspace"
);
text_type!(
    /// Tells a file or folder from an earlier one at the same path.
    FileStamp,
    "a stamp"
);
random_ids!(ClaimId, WaiterId, ChoreToken);

impl Class {
    pub const IOS: Self = Self(Cow::Borrowed("ios"));
    pub const ANDROID: Self = Self(Cow::Borrowed("android"));
    /// The classes whose devices are booted, and take memory.
    pub const BOOTABLE: [Self; 2] = [Self::IOS, Self::ANDROID];
}

impl Workspace {
    /// The folder that it names. A key that is no path has none, and so is never gone.
    pub fn folder(&self) -> Option<&Path> {
        Some(Path::new(self.as_str())).filter(|path| path.is_absolute())
    }
}

impl Label {
    /// As much of `text` as fits.
    pub fn clipped(text: &str) -> Self {
        Self::trusted(&text[..text.floor_char_boundary(MAX_BYTES)])
    }
}

/// What the devices of a class can do. Code asks this, and never compares the names of classes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClassKind {
    Simulator,
    Emulator,
    /// Listed in `config.json`: a name for anything scarce.
    Declared,
}

impl Class {
    pub fn kind(&self) -> ClassKind {
        if *self == Self::IOS {
            ClassKind::Simulator
        } else if *self == Self::ANDROID {
            ClassKind::Emulator
        } else {
            ClassKind::Declared
        }
    }

    pub fn is_declared(&self) -> bool {
        self.kind() == ClassKind::Declared
    }

    /// Whether its devices are booted, erased and stopped, and take memory while they run.
    pub fn can_boot(&self) -> bool {
        !self.is_declared()
    }

    /// Whether a device is stopped when its claim ends, unless the config keeps it warm.
    pub fn stops_on_release(&self) -> bool {
        self.kind() == ClassKind::Emulator
    }

    /// Whether its tool is on machines that have no use for it, and opens a dialog there, as `xcrun` does.
    pub fn has_intrusive_tool(&self) -> bool {
        self.kind() == ClassKind::Simulator
    }

    /// Whether a booted device has an adb serial.
    pub fn has_serials(&self) -> bool {
        self.kind() == ClassKind::Emulator
    }
}
