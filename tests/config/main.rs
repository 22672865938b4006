//! Settings files, through `redlock-proxy -t -c FILE`.

mod examples;
mod folder;
mod refusals;
mod secrets;
mod shared_servers;
mod syntax;
mod tls;
mod users;

use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

/// Three lines that start a good pool.
const HEAD: &str = "main:\n  listen: 127.0.0.1:22121\n  redis: true\n";
const SERVERS: &str = "  servers:\n    - 127.0.0.1:6379:1\n";

struct Verdict {
    status: Option<i32>,
    output: String,
}

impl Verdict {
    fn of_path(path: &Path) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_redlock-proxy"));
        command
            .arg("-t")
            .arg("-c")
            .arg(path)
            .env("CLIENT_PASSWORD", "pw");
        let output = command.output().unwrap();
        Self {
            status: output.status.code(),
            output: String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
        }
    }

    fn of(file: impl AsRef<[u8]>) -> Self {
        let folder = TempDir::new().unwrap();
        let path = folder.path().join("proxy.yml");
        fs::write(&path, file).unwrap();
        Self::of_path(&path)
    }

    /// For a pool whose line 4 onwards is `settings`, with one shard unless they list their own.
    fn of_settings(settings: &str) -> Self {
        let indented: String = settings.lines().map(|line| format!("  {line}\n")).collect();
        let has_shards = settings.starts_with("servers") || settings.starts_with("cluster");
        Self::of(format!(
            "{HEAD}{indented}{}",
            if has_shards { "" } else { SERVERS }
        ))
    }

    #[track_caller]
    fn assert_accepted(&self) {
        assert_eq!(self.status, Some(0), "{}", self.output);
    }

    /// `place` is what follows the file's name: the line, then the key.
    #[track_caller]
    fn assert_refused(&self, place: &str, words: &str) {
        let output = &self.output;
        assert_eq!(self.status, Some(1), "expected {place}: {words}\n{output}");
        assert!(
            output.contains(&format!("proxy.yml: {place}")),
            "expected {place}\n{output}"
        );
        assert!(output.contains(words), "expected {words}\n{output}");
    }
}
