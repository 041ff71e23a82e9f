//! Backends with nothing to compile.
//!
//! All their configs share one empty binary, so their plans list the parameters as scalar
//! arguments, by which the engine tells candidates apart.

use std::path::Path;

use super::assembly::Image;
use super::backend::{Backend, Card, Compilation, Product, Site, Toolchain};
use super::bench::Bench;
use super::plan::Plan;
use crate::device::Device;
use crate::dims::Resources;

/// Stands for the compiler and the target.
const NONE: &str = "none";

/// What is left of [`Backend`] where nothing is compiled.
pub trait Uncompiled: Sync {
    /// See [`Backend::runs_programs`].
    const RUNS_PROGRAMS: bool = false;

    /// See [`Backend::cards`].
    fn cards(&self) -> Result<Vec<Card>, String>;

    /// See [`Backend::open`].
    fn open(&self, card: &Card) -> Result<Box<dyn Bench>, String>;

    /// See [`Backend::typical_device`].
    fn typical_device(&self) -> Device;
}

impl<T: Uncompiled> Backend for T {
    fn cards(&self) -> Result<Vec<Card>, String> {
        Uncompiled::cards(self)
    }

    fn open(&self, card: &Card) -> Result<Box<dyn Bench>, String> {
        Uncompiled::open(self, card)
    }

    fn typical_device(&self, _: &Plan) -> Device {
        Uncompiled::typical_device(self)
    }

    fn runs_programs(&self) -> bool {
        T::RUNS_PROGRAMS
    }

    fn toolchains(&self, _: &Plan, _: &Site) -> Result<Vec<Toolchain>, String> {
        Ok(vec![Toolchain {
            identity: NONE.into(),
            system_headers: String::new(),
            command: Vec::new(),
            at_run_time: false,
        }])
    }

    fn support_source(&self) -> String {
        String::new()
    }

    fn compile(&self, _: &Compilation) -> Result<Product, String> {
        Ok(Product {
            bytes: Vec::new(),
            symbol: String::new(),
            resources: Resources::default(),
            mismatch: None,
        })
    }

    fn target(&self, _: &Plan, _: &Device) -> String {
        NONE.into()
    }

    fn portable_targets(&self, _: &Plan, _: &Site) -> Vec<String> {
        vec![NONE.into()]
    }

    fn install(&self, _: &Plan, _: &Image, _: &Site, _: &Path) -> Result<Vec<String>, String> {
        Ok(Vec::new())
    }
}
