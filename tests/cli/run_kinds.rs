//! `redlock-proxy run` with shared locks and permits.

use crate::setup::{Locking, finish, program, start_job};

const SLEEPER: &str = "echo pid=$$; exec sleep 90";

#[test]
fn shared_commands_and_permits_run_side_by_side_and_keep_others_out() {
    let locking = Locking::start();
    for (flags, third) in [(&["--shared"][..], 0), (&["--permits", "2"], 75)] {
        let jobs = [(); 2].map(|()| start_job(locking.run(flags, SLEEPER)).0);
        assert_eq!(finish(&mut locking.run(flags, "true")).code, Some(third));
        assert_eq!(finish(&mut locking.run(&[], "true")).code, Some(75));
        for job in jobs {
            assert_eq!(job.terminate().code(), Some(128 + 15));
        }
        assert!(locking.is_free());
    }
}

#[test]
fn flags_that_do_not_go_together_are_refused() {
    for flags in [
        "--shared --permits 2",
        "--shared --once 1h",
        "--permits 2 --once 1h",
        "--permits 0",
        "--permits 10001",
    ] {
        let line = format!("run job --url /nonexistent {flags} -- true");
        let words: Vec<&str> = line.split(' ').collect();
        assert_eq!(finish(&mut program(&words)).code, Some(2), "{flags}");
    }
}
