//! Today's binary and the released ones.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use testbed::{Proxy, Redis, locks, wait_until};

/// The first test to ask builds them, and the others wait.
static RELEASES: LazyLock<Result<Vec<Build>, String>> = LazyLock::new(|| {
    let lines = include_str!("releases.txt").lines();
    let commits = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
    commits.map(Build::of_commit).collect()
});

#[derive(Clone)]
pub struct Build {
    name: &'static str,
    pub program: PathBuf,
    /// The root of its source.
    pub source: PathBuf,
    /// New masters would otherwise start on a layout that holds the release back.
    keeps_layout_1: bool,
}

impl Build {
    fn today() -> Self {
        Self {
            name: "today's build",
            program: env!("CARGO_BIN_EXE_redlock-proxy").into(),
            source: env!("CARGO_MANIFEST_DIR").into(),
            keeps_layout_1: false,
        }
    }

    fn of_commit(commit: &'static str) -> Result<Self, String> {
        let script = Self::today().source.join("scripts/build-commit");
        let built = Command::new(script).arg(commit).output().unwrap();
        if !built.status.success() {
            return Err(String::from_utf8_lossy(&built.stderr).into_owned());
        }
        let program = Path::new(str::from_utf8(&built.stdout).unwrap().trim_end());
        Ok(Self {
            name: commit,
            program: program.into(),
            source: program.ancestors().nth(2).unwrap().join("source"),
            keeps_layout_1: false,
        })
    }

    /// For today's build, where it is the first on masters that the release will use too.
    pub fn pinned(&self) -> Self {
        Self {
            keeps_layout_1: true,
            ..self.clone()
        }
    }

    pub fn serve(&self, pool: impl AsRef<str>) -> Proxy {
        let pool = match self.keeps_layout_1 {
            true => pool.as_ref().replace("locks:\n", "locks:\n  layout: 1\n"),
            false => pool.as_ref().to_owned(),
        };
        Proxy::builder(&self.program).pool(pool).admin().start()
    }

    /// A proxy for which all of these masters vote. `more` is the rest of its pool.
    pub fn locking(&self, masters: &[Redis], more: &str) -> Proxy {
        let proxy = self.serve(lock_settings(masters, &[]) + more);
        wait_for_metric(&proxy, "redlock_master_voting", masters.len());
        proxy
    }
}

/// Calls `test` with each release and today's build, in that order.
pub fn beside_each_release(test: impl Fn(&Build, &Build)) {
    let releases = RELEASES.as_ref().unwrap_or_else(|cause| panic!("{cause}"));
    assert!(!releases.is_empty());
    for release in releases {
        println!("Beside {}:", release.name);
        test(release, &Build::today());
    }
}

/// As [`beside_each_release`], and then with the two swapped.
pub fn in_both_directions(test: impl Fn(&Build, &Build)) {
    beside_each_release(|old, new| {
        for (first, second) in [(old, new), (&new.pinned(), old)] {
            println!("First {}, then {}", first.name, second.name);
            test(first, second);
        }
    });
}

/// With a timeout that a busy machine does not meet, and with LOCKBREAK.
pub fn lock_settings(masters: &[impl Display], settings: &[&str]) -> String {
    locks(masters, &[settings, &["timeout: 10000"]].concat()) + "allow_commands: [LOCKBREAK]\n"
}

pub fn wait_for_metric(proxy: &Proxy, name: &str, value: usize) {
    let what = format!("{name} to be {value}");
    wait_until(&what, || proxy.metric(name, &[]) == Some(value as f64));
}
