//! No file of crash marks is made, and a program runs as it does with no writable cache.
#![allow(missing_docs, reason = "linux/own_file.rs describes each item")]

use std::convert::Infallible;
use std::path::Path;

pub struct OwnFile(Infallible);

impl OwnFile {
    pub fn create(_folder: &Path, _extension: &str, _header: &str) -> Option<Self> {
        None
    }

    pub fn name(&self) -> Option<String> {
        match self.0 {}
    }

    pub fn append<const N: usize>(&self, _parts: [&[u8]; N]) {}
    pub fn remove(&self) {}
    pub fn close_inherited(&self) {}
}
