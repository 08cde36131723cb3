//! The broker words its advice for the command line. An agent that calls tools needs their names instead.

const TOOL_FOR_COMMAND: [(&str, &str); 4] = [
    ("`simbroker list`", "list_simulators"),
    ("`simbroker devices`", "list_simulators"),
    ("`simbroker release`", "release_simulator"),
    ("`simbroker renew`", "renew_simulator"),
];

/// Replaces flags with arguments, and commands with tools. What stands in quotes is somebody's label,
/// and what is left in backticks is a shell command, so those stay as they are.
pub fn for_tools(advice: &str) -> String {
    let mut advice = advice.to_owned();
    for (command, tool) in TOOL_FOR_COMMAND {
        advice = advice.replace(command, tool);
    }
    let mut reworded = String::new();
    let mut open_quote = None;
    for piece in advice.split_inclusive(|c: char| !c.is_ascii_alphanumeric() && c != '-') {
        let word = piece.trim_end_matches(|c: char| !c.is_ascii_alphanumeric() && c != '-');
        let separator = &piece[word.len()..];
        reworded += argument_for(word).filter(|_| open_quote.is_none()).unwrap_or(word);
        reworded += separator;
        if open_quote == Some(separator) {
            open_quote = None;
        } else if open_quote.is_none() && matches!(separator, "\"" | "`") {
            open_quote = Some(separator);
        }
    }
    reworded
}

fn argument_for(flag: &str) -> Option<&str> {
    match flag.strip_prefix("--")? {
        "wait" => Some("wait_seconds"),
        "ttl" => Some("ttl_seconds"),
        same @ ("class" | "device" | "name" | "os" | "need" | "label" | "boot" | "erase" | "headless"
        | "priority" | "workspace") => Some(same),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::for_tools;

    #[test]
    fn flags_become_arguments_but_not_in_labels_or_shell_commands() {
        for (advice, reworded) in [
            ("wait with --wait, or add a --need", "wait with wait_seconds, or add a need"),
            ("see `simbroker list` (or --os)", "see list_simulators (or os)"),
            ("\"é --wait\" came first; use --wait", "\"é --wait\" came first; use wait_seconds"),
            ("use `simbroker run --class x`, not --waiting", "use `simbroker run --class x`, not --waiting"),
        ] {
            assert_eq!(for_tools(advice), reworded);
        }
    }
}
