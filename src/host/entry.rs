//! What the system tells of a process, in the same form on every system.

/// A process's entry in the process table.
#[derive(Clone, Copy)]
pub(super) struct ProcessEntry {
    pub start: u64,
    pub parent: i32,
    pub is_stopped: bool,
    pub is_zombie: bool,
}

/// What a process was started with. Both lists are empty for a moment while it starts another program.
#[derive(Debug, Default, PartialEq)]
pub struct Invocation {
    pub arguments: Vec<String>,
    /// Each is `NAME=value`. macOS may withhold those of Apple's own programs.
    pub environment: Vec<String>,
}

impl Invocation {
    pub fn variable(&self, name: &str) -> Option<&str> {
        self.environment.iter().find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
    }

    /// Reads the answer to macOS's `KERN_PROCARGS2`: the number of arguments, the program's path with
    /// some padding, the arguments, and the environment up to an empty string.
    #[cfg(any(target_os = "macos", test))]
    pub(super) fn from_procargs(bytes: &[u8]) -> Option<Self> {
        let (count, rest) = bytes.split_first_chunk()?;
        let count = usize::try_from(i32::from_ne_bytes(*count)).ok()?;
        let mut strings = nul_terminated(rest).into_iter().skip(1).skip_while(String::is_empty);
        let arguments = strings.by_ref().take(count).collect();
        Some(Self { arguments, environment: strings.take_while(|pair| !pair.is_empty()).collect() })
    }
}

pub(super) fn nul_terminated(bytes: &[u8]) -> Vec<String> {
    String::from_utf8_lossy(bytes).split_terminator('\0').map(String::from).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn procargs_are_split_by_their_count() {
        let strings = b"/bin/tool\0\0\0\0tool\0\0A=1\0HOME=/Users/me\0B=\0\0\0ptr_munge=\0";
        let invocation = Invocation::from_procargs(&[&3_i32.to_ne_bytes()[..], strings].concat()).unwrap();
        assert_eq!(invocation.arguments, ["tool", "", "A=1"]);
        assert_eq!(invocation.environment, ["HOME=/Users/me", "B="]);
        assert_eq!(
            ["HOME", "HO", "A"].map(|name| invocation.variable(name)),
            [Some("/Users/me"), None, None]
        );
        assert_eq!(Invocation::from_procargs(b"\x01"), None);
    }
}
