//! `deploy/kubernetes/roll-masters`, on real masters and a stand-in for kubectl.

use std::process::Command;
use std::{env, fs};

use testbed::{Process, Redis, locks, proxy, wait_until};

use crate::secured::{ready, wait_for_metric};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const PROGRAM: &str = env!("CARGO_BIN_EXE_redlock-proxy");

#[test]
fn a_master_is_restarted_only_while_all_vote() {
    let masters = Redis::start_many(5);
    let proxy = ready(
        proxy!()
            .pool(locks(&masters, &["timeout: 1s", "max_ttl: 1s"]))
            .admin(),
    );
    wait_for_metric(&proxy, "redlock_master_voting", 5);
    let requests = tempfile::tempdir().unwrap();
    let roll = |patience: &str| {
        let path = format!("{ROOT}/tests/operations/bin:{}", env::var("PATH").unwrap());
        let mut script = Command::new(format!("{ROOT}/deploy/kubernetes/roll-masters"));
        script
            .arg(patience)
            .env("PATH", path)
            .env("PROGRAM", PROGRAM);
        script
            .env("SETTINGS", proxy.config_path())
            .env("REQUESTS", requests.path());
        Process::spawn("roll-masters", &mut script)
    };

    masters[..2].iter().for_each(Redis::kill);
    let stopped = roll("1s");
    assert_eq!(stopped.wait_for_exit().code(), Some(1));
    assert!(stopped.log().contains("have not settled"));
    assert_eq!(fs::read_dir(&requests).unwrap().count(), 0);

    let rolling = roll("1m");
    masters[..2].iter().for_each(Redis::restart);
    for (index, master) in masters.iter().enumerate() {
        let request = requests.path().join(index.to_string());
        wait_until("the next deletion", || request.exists());
        let mut check = Command::new(PROGRAM);
        let said = check
            .args(["check", "-c"])
            .arg(proxy.config_path())
            .output();
        let said = String::from_utf8(said.unwrap().stdout).unwrap();
        assert!(said.contains("5 of 5 masters may vote"), "{said}");
        master.restart();
        fs::remove_file(request).unwrap();
    }
    assert_eq!(rolling.wait_for_exit().code(), Some(0));
}
