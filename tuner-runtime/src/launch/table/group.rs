//! A table from which all ranks of a group pick the same config.

use std::collections::{HashMap, HashSet};

use tuner_core::device::{Device, Ranks};
use tuner_sys::group::{Group, gather_text};

use super::{Candidate, Table};
use crate::error::Error;
use crate::launch::embedded::Spec;
use crate::launch::load::Backend;

impl<K: Spec, B: Backend> Table<K, B> {
    /// This table with only the winners that every rank has and can run, in rank 0's order.
    pub fn agreed(&self, group: &dyn Group) -> Result<Self, Error> {
        let gather = |text: &str| gather_text(group, text).map_err(Error::in_group::<K>);
        let default =
            K::default_config(K::FIRST_SHAPE, &self.device).map(|config| config.to_string());
        let specs = gather(&format!(
            "{:?}",
            (
                K::NAME,
                K::KEY,
                K::CONSTRAINTS,
                K::BORROW,
                K::SAME_ACROSS,
                default.ok()
            )
        ))?;
        if let Some(rank) = specs.iter().position(|spec| *spec != specs[0]) {
            let reason = format!("rank {rank} has another spec or default than rank 0");
            return Err(Error::in_group::<K>(reason));
        }

        let usable = || self.candidates.iter().filter(|it| !it.is_refused());
        let own: Vec<_> = usable().map(Candidate::describe).collect();
        let lists = gather(&own.join("\n"))?;
        let sets: Vec<HashSet<_>> = lists.iter().map(|list| list.lines().collect()).collect();
        let is_common = |line: &&str| sets.iter().all(|set| set.contains(line));
        let mut by_line = HashMap::new();
        for (line, candidate) in own.iter().zip(usable()) {
            by_line.entry(line.as_str()).or_insert(candidate);
        }
        let common = lists[0].lines().filter(is_common).filter_map(|line| {
            let candidate = *by_line.get(line)?;
            Some(Candidate {
                refused: candidate.refused.clone(),
                loaded: candidate.loaded.clone(),
                ..*candidate
            })
        });
        let candidates: Vec<_> = common.collect();
        let has_lost_some = candidates.len() < self.candidates.len()
            || lists
                .iter()
                .any(|list| list.lines().count() > candidates.len());
        let no_winner = match has_lost_some {
            true => "not every rank of its group has the winner and can run it",
            false => self.no_winner,
        };

        let Device {
            sm,
            sm_count,
            max_shared,
            ranks,
            ..
        } = self.device;
        let member = |(own, numbers): (u32, &String)| {
            let mut numbers = numbers.split(' ').map(|number| number.parse().ok());
            Some(Device {
                sm: numbers.next()??,
                sm_count: numbers.next()??,
                max_shared: numbers.next()??,
                ranks: Ranks { own, ..ranks },
                ..self.device.clone()
            })
        };
        let devices = gather(&format!("{sm} {sm_count} {max_shared}"))?;
        Ok(Self {
            default_tracker: self.default_tracker,
            members: (0..).zip(&devices).filter_map(member).collect(),
            ..self.with_candidates(candidates, no_winner)
        })
    }
}

impl<K: Spec, B: Backend> Candidate<K, B> {
    /// All that decides where it is picked, on one line.
    fn describe(&self) -> String {
        let (shape, config) = (K::fields(self.winner.shape), self.winner.config.to_string());
        let (record, rule) = (&self.winner.__record, self.rule.map(|(it, _)| it.digest));
        let reuse = (record.reusable, record.bounds);
        format!("{:?}", (shape.as_ref(), config, reuse, rule, self.device))
    }
}
