//! No worker can be started, so no server is either.
#![allow(missing_docs, reason = "linux/fork.rs describes each item")]

use std::fs::File;
use std::io;
use std::process::{Command, ExitStatus};

use super::child::Socket;
use super::decline;

pub struct ForkServer;

impl ForkServer {
    pub fn spawn(_command: Command, _role: &str) -> io::Result<Self> {
        decline()
    }

    pub fn fork(&self, _stderr: &File) -> io::Result<(u32, Socket)> {
        decline()
    }

    pub fn reap(&self, _id: u32) -> io::Result<ExitStatus> {
        decline()
    }
}

/// # Safety
/// It does nothing.
pub unsafe fn serve() -> io::Result<()> {
    decline()
}
