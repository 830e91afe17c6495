//! Who asks for a lock, and on what terms.

use std::{env, fs, process, time::Duration};

const DEFAULT_LEASE: Duration = Duration::from_secs(30);

#[derive(Debug, Clone)]
pub struct Candidate {
    /// As others are told who holds the lock.
    pub name: String,
    pub role: Role,
    /// How long others wait after its last renewal, in whole seconds.
    pub(super) lease: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Asks the holder to yield, and waits this long for one that is alive.
    Command { patience: Duration },
    /// Waits for ever, and lets commands go first.
    Controller,
}

impl Candidate {
    /// This process, running a command such as `apply`.
    pub fn command(command: &str, patience: Duration) -> Self {
        let user = env::var("USER").or_else(|_| env::var("USERNAME"));
        let host = env::var("HOSTNAME").or_else(|_| fs::read_to_string("/etc/hostname"));
        let by = user.map(|user| format!(" by {user}")).unwrap_or_default();
        let on = host.map(|host| format!(" on {}", host.trim())).unwrap_or_default();
        Self {
            name: format!("lbctl {command}{by}{on} (pid {})", process::id()),
            role: Role::Command { patience },
            lease: DEFAULT_LEASE,
        }
    }

    pub fn controller(replica: &str) -> Self {
        Self { name: replica.to_owned(), role: Role::Controller, lease: DEFAULT_LEASE }
    }

    pub fn with_lease(self, lease: Duration) -> Self {
        Self { lease: Duration::from_secs(lease.as_secs().clamp(1, 3600)), ..self }
    }

    pub fn gives_up_after(&self, waited: Duration) -> bool {
        matches!(self.role, Role::Command { patience } if waited >= patience)
    }
}
