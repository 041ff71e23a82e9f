//! Only workers need guarded memory, and there are none.
#![allow(missing_docs, reason = "linux/memory.rs describes each item")]

use std::convert::Infallible;
use std::io;

use super::decline;

pub struct Mapping(Infallible);

impl Mapping {
    pub fn private(_bytes: usize) -> io::Result<Self> {
        decline()
    }

    pub fn shared(_bytes: usize) -> io::Result<(Self, Vec<u8>)> {
        decline()
    }

    pub fn open(_handle: &[u8]) -> io::Result<Self> {
        decline()
    }

    pub fn address(&self) -> u64 {
        match self.0 {}
    }
}

pub fn keep_freed_memory() {}

pub fn footprint() -> Option<(u64, u64)> {
    None
}

pub fn available() -> Option<u64> {
    None
}
