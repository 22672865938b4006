//! One acquisition: what is asked for, and the id that makes asking again safe.

use nix::unistd::{gethostname, getppid};

use crate::cli::flags::RunFlags;

pub struct Claim {
    pub id: String,
    /// A LOCK was sent, and its reply never came.
    pub may_be_granted: bool,
    /// False once a proxy of the first release has refused the option.
    pub sends_id: bool,
    owner: String,
    shared: bool,
    permits: Option<String>,
}

impl Claim {
    /// For the keeper, whose parent is the process that the user started.
    pub fn new(flags: &RunFlags) -> Self {
        let host = gethostname().unwrap_or_default();
        let default_owner = || format!("{}:{}", host.display(), getppid());
        Self {
            id: hex::encode(rand::random::<[u8; 16]>()),
            may_be_granted: false,
            sends_id: true,
            owner: flags.owner.clone().unwrap_or_else(default_owner),
            shared: flags.shared,
            permits: flags.permits.map(|count| count.to_string()),
        }
    }

    pub fn options(&self) -> Vec<&str> {
        let mut options = vec!["OWNER", &self.owner];
        if self.sends_id {
            options.extend(["ID", &self.id]);
        }
        if self.shared {
            options.push("SHARED");
        }
        if let Some(count) = &self.permits {
            options.extend(["PERMITS", count]);
        }
        options
    }
}
