//! No worker can be started, so no process has a role, and the rest is never reached.
#![allow(missing_docs, reason = "linux/child.rs describes each item")]

use std::io;
use std::process::{Child, Command};

/// It is never made, and only has the methods of Linux's socket.
pub use std::net::TcpStream as Socket;

use super::decline;

pub fn own_program(_wrapper: &[String]) -> io::Result<Command> {
    decline()
}

pub fn spawn_apart(_command: &mut Command) -> io::Result<Child> {
    decline()
}

pub fn spawn_connected(_command: Command, _role: &str) -> io::Result<(Child, Socket)> {
    decline()
}

pub fn role() -> Option<String> {
    None
}

pub fn take_socket() -> io::Result<Socket> {
    decline()
}

pub fn is_closed(_socket: &Socket) -> bool {
    true
}

pub fn restore_name() {}
pub fn kill_own_group() {}
pub fn kill_group(_leader: u32) {}
pub fn disable_core_dumps() {}
pub fn adopt_orphans() {}
pub fn kill_descendants() {}
