//! Which of the entries that re-tunes have stored a program still uses.

use std::collections::HashMap;
use std::path::PathBuf;

use tuner_core::device::Device;
use tuner_core::digest::digest_of;
use tuner_core::plan::{Plan, Shape};
use tuner_core::retuned::{Entry, RuleEntry};

use crate::artifacts::Artifacts;
use crate::session::progress::may_run;

/// The extension of the entry for a winner or a rule that runs only while a suspect is paused.
pub const SUBSTITUTE_EXTENSION: &str = "substitute";

/// What a program embeds for one kernel and device.
pub struct Build<'a> {
    /// The kernel.
    pub plan: &'a Plan,
    /// The device.
    pub device: &'a Device,
    /// The digest of the headers from outside the package, or nothing.
    pub headers: &'a str,
    /// The config of the winner at each shape, as text.
    pub winners: HashMap<Shape, String>,
    /// The digest of the rule.
    pub rule: Option<String>,
}

impl<'a> Build<'a> {
    /// That of a program which embeds `artifacts`.
    pub fn of(plan: &'a Plan, device: &'a Device, artifacts: &'a Artifacts) -> Self {
        let own = artifacts.winners.iter().filter(|it| it.device == *device);
        let winners = own.map(|it| (it.shape.clone(), plan.describe_config(&it.config)));
        Self {
            plan,
            device,
            headers: artifacts.outside_headers.as_deref().unwrap_or_default(),
            winners: winners.collect(),
            rule: (artifacts.rule(device)).map(|rule| artifacts.rule_digest(plan, rule)),
        }
    }

    /// What an entry for `shape` replaces: the winner there, or the rule if the ranges hold the shape.
    pub fn at(&self, shape: &[i64]) -> Option<String> {
        let is_held = || (self.plan.space.ranges.as_ref()).is_some_and(|it| it.hold_like(shape));
        let rule = || self.rule.as_ref().filter(|_| is_held());
        self.winners.get(shape).or_else(rule).cloned()
    }

    /// The name of the file for the entry at `shape`, or for the rule.
    pub fn file_name(&self, shape: Option<&[i64]>, is_substitute: bool) -> PathBuf {
        let shape = shape.map(|shape| self.plan.name_deciding_fields(shape));
        let extension = if is_substitute {
            SUBSTITUTE_EXTENSION
        } else {
            ""
        };
        PathBuf::from(digest_of(&(self.device, shape))).with_extension(extension)
    }

    /// Whether the program uses `entry`. `is_suspect` takes a config as text.
    pub fn keeps(&self, entry: &Entry, is_suspect: &dyn Fn(&str) -> bool) -> bool {
        let built = (self.plan.shape_from(&entry.shape)).and_then(|shape| self.at(&shape));
        (built.is_none() || built == entry.replaces) && self.suits(entry, is_suspect)
    }

    /// The same for a rule.
    pub fn keeps_rule(&self, entry: &RuleEntry, is_suspect: &dyn Fn(&str) -> bool) -> bool {
        (self.rule.is_none() || self.rule == entry.replaces)
            && entry.winners.iter().all(|it| self.suits(it, is_suspect))
    }

    fn suits(&self, entry: &Entry, is_suspect: &dyn Fn(&str) -> bool) -> bool {
        let plan = self.plan;
        let found = plan
            .shape_from(&entry.shape)
            .zip(plan.config_from(&entry.config));
        entry.device == *self.device
            && entry.headers.as_ref().is_none_or(|it| it == self.headers)
            && entry.same_across == plan.name_same_across()
            && found.is_some_and(|(shape, it)| may_run(plan.at(self.device, &shape), &it, &[]))
            && entry.suspects.iter().all(|config| is_suspect(config))
    }
}
