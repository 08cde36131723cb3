//! What differs between the clients: how each is pointed at the model, started, and names its tools.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

const MADE_UP_KEY: &str = "made-up-key-for-a-scripted-model";

#[derive(Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Client {
    Claude,
    Codex,
    Gemini,
    Copilot,
    Opencode,
}

impl Client {
    /// Leaves the client as it is once a user has signed in and trusted `project`. Gives its variables.
    pub fn sign_in(self, home: &Path, project: &Path, url: &str) -> Vec<(&'static str, String)> {
        let write = |path: &str, text: String| {
            fs::create_dir_all(home.join(path).parent().unwrap()).unwrap();
            fs::write(home.join(path), text).unwrap();
        };
        let (project, v1) = (project.to_str().unwrap(), format!("{url}/v1"));
        let variables = match self {
            Self::Claude => {
                let settings = json!({
                    "hasCompletedOnboarding": true,
                    "customApiKeyResponses": { "approved": [MADE_UP_KEY[MADE_UP_KEY.len() - 20..]] },
                    "projects": { project: { "hasTrustDialogAccepted": true } },
                });
                write(".claude.json", settings.to_string());
                vec![
                    ("ANTHROPIC_BASE_URL", url),
                    ("ANTHROPIC_API_KEY", MADE_UP_KEY),
                    ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
                    ("DISABLE_AUTOUPDATER", "1"),
                ]
            }
            Self::Codex => {
                let settings = format!(
                    "model = 'scripted'
                     model_provider = 'scripted'
                     check_for_update_on_startup = false
                     # The fake device tools write in the home folder.
                     sandbox_mode = 'danger-full-access'
                     [model_providers.scripted]
                     name = 'scripted'
                     base_url = '{v1}'
                     env_key = 'MODEL_KEY'
                     wire_api = 'responses'
                     [projects.'{project}']
                     trust_level = 'trusted'\n"
                );
                write(".codex/config.toml", settings);
                vec![("MODEL_KEY", MADE_UP_KEY)]
            }
            Self::Gemini => {
                let settings = json!({ "security": { "auth": { "selectedType": "gemini-api-key" } } });
                write(".gemini/settings.json", settings.to_string());
                vec![
                    ("GOOGLE_GEMINI_BASE_URL", url),
                    ("GEMINI_API_KEY", MADE_UP_KEY),
                    ("GEMINI_MODEL", "scripted"),
                    ("GEMINI_CLI_TRUST_WORKSPACE", "true"),
                ]
            }
            Self::Copilot => {
                write(".copilot/config.json", json!({ "trustedFolders": [project] }).to_string());
                vec![
                    ("COPILOT_PROVIDER_BASE_URL", &*v1),
                    ("COPILOT_PROVIDER_API_KEY", MADE_UP_KEY),
                    ("COPILOT_MODEL", "scripted"),
                    ("COPILOT_OFFLINE", "true"),
                    ("COPILOT_AUTO_UPDATE", "false"),
                ]
            }
            Self::Opencode => {
                let provider = json!({
                    "npm": "@ai-sdk/openai-compatible",
                    "options": { "baseURL": v1, "apiKey": MADE_UP_KEY },
                    "models": { "scripted": {} },
                });
                let settings = json!({ "model": "local/scripted", "provider": { "local": provider } });
                write(".config/opencode/opencode.json", settings.to_string());
                vec![("OPENCODE_DISABLE_MODELS_FETCH", "true"), ("OPENCODE_DISABLE_AUTOUPDATE", "true")]
            }
        };
        variables.into_iter().map(|(name, value)| (name, value.to_owned())).collect()
    }

    /// The arguments before a prompt, for one turn with no terminal. They approve what is not simbroker's,
    /// and no more of simbroker than the manual says to.
    pub fn headless(self) -> Vec<&'static str> {
        match self {
            Self::Claude => vec![
                "--allowedTools=Bash(xcrun *),Bash(job *),Bash(make *),Bash(xcodebuild *),mcp__phone",
                "--allowedTools=Bash(simbroker run *),Bash(bash -lc *),Bash(zsh -lc *)",
                "-p",
            ],
            // A user trusts the hooks once, in the terminal.
            Self::Codex => vec!["exec", "--dangerously-bypass-hook-trust"],
            Self::Gemini => vec!["--allowed-tools=run_shell_command", "-p"],
            Self::Copilot => vec!["--allow-tool=simbroker", "--allow-tool=shell", "--allow-tool=phone", "-p"],
            Self::Opencode => vec!["run"],
        }
    }

    /// The same, to go on with the last conversation.
    pub fn resuming(self) -> Vec<&'static str> {
        let more = if self == Self::Codex { &["resume", "--last"][..] } else { &["--continue"] };
        [&self.headless(), more].concat()
    }

    /// The same, in a terminal.
    pub fn interactive(self) -> Vec<&'static str> {
        let asking: &[&str] = if self == Self::Claude { &["--permission-mode=default"] } else { &[] };
        [asking, &self.headless()]
            .concat()
            .into_iter()
            .filter(|word| !["-p", "exec"].contains(word))
            .collect()
    }

    /// The arguments that register `program` as the MCP server `phone`.
    pub fn adding_server(self, program: &'static str) -> Vec<&'static str> {
        match self {
            Self::Gemini => vec!["mcp", "add", "--trust", "phone", program],
            _ => vec!["mcp", "add", "phone", "--", program],
        }
    }

    pub fn tool(self, server: &str, tool: &str) -> String {
        match self {
            Self::Claude => format!("mcp__{server}__{tool}"),
            Self::Codex => format!("mcp__{server}.{tool}"),
            Self::Gemini => format!("mcp_{server}_{tool}"),
            Self::Copilot => format!("{server}-{tool}"),
            Self::Opencode => format!("{server}_{tool}"),
        }
    }

    pub fn shell(self, command: &str) -> (&'static str, Value) {
        let input = json!({ "command": command, "description": "A step" });
        match self {
            Self::Claude => ("Bash", input),
            Self::Codex => ("exec_command", json!({ "cmd": command, "yield_time_ms": 30_000 })),
            Self::Gemini => ("run_shell_command", input),
            Self::Copilot | Self::Opencode => ("bash", input),
        }
    }

    pub fn subagent(self, prompt: &str) -> (&'static str, Value) {
        match self {
            Self::Codex => ("multi_agent_v1.spawn_agent", json!({ "message": prompt })),
            _ => {
                ("Agent", json!({ "description": "A helper", "prompt": prompt, "run_in_background": false }))
            }
        }
    }
}
