//! A search that the ranks of a job share. They need no common file system.

use super::messages::{Command, Report};
use super::station::{Port, Station, decline};
use super::try_hold;
use super::wires::{Post, RankPort};
use crate::cache::lock::Lock;
use crate::engine::backend::{Card, Sharing};
use crate::engine::expr::Seat;
use crate::engine::group::{Circle, mirror, terms};
use crate::engine::key::Environment;
use crate::engine::lab::{Halt, LocalLab, Supervisor};
use crate::engine::observer::Event;
use crate::engine::session::Order;
use crate::engine::store::history::History;
use crate::engine::store::journal::Journal;
use crate::engine::store::record::{Header, NamedShape, Record};
use crate::engine::workshop::{Survey, Workshop};
use crate::group;

/// What a rank measures with, and which physical device that is; or why it cannot.
type Offer = Result<(Environment, String), String>;

/// What became of one environment's search: its key, its shapes' histories and how many trials are new.
type Harvest = (Header, Vec<(NamedShape, Vec<Record>)>, usize);

impl Workshop {
    /// Carries out `order` with all ranks, each on its survey's card. Ranks with one device model
    /// and compiler share a search, which the lowest of them leads. Rank 0's cache gets all results.
    pub fn tune_across(
        &mut self,
        circle: &Circle,
        post: &dyn Post,
        survey: &mut Survey,
        order: &Order,
    ) -> Result<(), Halt> {
        terms::compare(circle, survey, &order.shapes, None)?;
        let own: Offer = survey.means().map(|(source, card)| {
            (
                Environment::new(&survey.plan, &source.toolchain, &card.device),
                group::machine() + &card.id,
            )
        });
        let offers = circle.gather(&own)?;
        if offers.iter().all(Result::is_err) {
            return circle.agree(own).map(drop);
        }
        if let Err(why) = &own {
            (self.observer)(Event::Warning(&format!(
                "rank {} cannot tune `{}`: {why}",
                circle.rank(),
                survey.plan.id()
            )));
        }
        let place = |rank: usize| offers[rank].as_ref().ok().map(|(_, place)| place);
        let alike = |&rank: &usize| matches!((&offers[rank], &own), (Ok((theirs, _)), Ok((ours, _))) if theirs == ours);
        let mut team: Vec<usize> = (0..offers.len()).filter(alike).collect();
        let first_on_card: Vec<usize> = team
            .iter()
            .copied()
            .filter(|&rank| team.iter().find(|&&other| place(other) == place(rank)) == Some(&rank))
            .collect();
        match survey.plan.kind.backend().sharing() {
            // Copies and commands use more of a machine than one device.
            _ if !survey.plan.kind.is_kernel() => team.truncate(1),
            Sharing::OnePerCard => team.clone_from(&first_on_card),
            Sharing::SideBySide => {}
        }

        let before = self.measured;
        let mut outcome: Option<Result<Harvest, Halt>> = None;
        match team.split_first() {
            Some((&leader, helpers)) if leader == circle.rank() => {
                let result = self.tune_spread(survey, order, &[], Some((post, helpers)));
                outcome = Some(
                    result.map(|()| harvest(survey, order, self.measured - before, leader != 0)),
                );
            }
            Some((&leader, helpers)) if helpers.contains(&circle.rank()) => {
                self.help(
                    survey,
                    &RankPort { post, leader },
                    first_on_card.contains(&circle.rank()),
                );
            }
            _ => {}
        }
        let mut result = Ok(());
        for (rank, outcome) in circle.gather(&outcome)?.into_iter().enumerate() {
            match outcome {
                Some(Ok(harvest)) if rank != 0 && circle.rank() == 0 => self.merge(survey, harvest),
                Some(Err(halt)) => result = result.and(Err(halt)),
                _ => {}
            }
        }
        result
    }

    /// Measures what the leader hands out. Of the ranks on one device, one `takes_lock`.
    fn help(&mut self, survey: &Survey, port: &dyn Port, takes_lock: bool) {
        let (source, card) = survey.means().expect("it has made an offer");
        // A search opens with this, once the leader holds its own locks.
        let Command::Rest = port.wait() else { return };
        let _lock = match takes_lock.then(|| try_hold(card)).transpose() {
            Ok(lock) => lock,
            Err(halt) => return decline(halt, port),
        };
        port.send(Report::Ready(1));
        let mut supervisor =
            Supervisor::new(survey.plan.kind, Card::clone(card), self.site.clone(), None);
        let mut lab = LocalLab::new(&self.compiler, &mut supervisor, source.clone(), Seat::ALONE);
        Station {
            sharers: 1,
            is_spare: true,
        }
        .serve(&mut lab, port);
    }

    /// Adds another leader's results to this cache.
    fn merge(&mut self, survey: &Survey, (header, shapes, measured): Harvest) {
        self.measured += measured;
        let path = self
            .store
            .journal_path(&survey.plan, &survey.key, &header.environment);
        let lock = Lock::private(&self.store.lock_path(&path));
        let _lock = self.hold(lock, &format!("the results of `{}`", header.kernel));
        let mut journal = Journal::open(self.store.clone(), path, header);
        for (shape, records) in shapes {
            if retell(journal.history(), &shape) != records {
                records
                    .into_iter()
                    .for_each(|record| journal.append(record));
            }
        }
    }
}

fn retell(history: &History, shape: &NamedShape) -> Vec<Record> {
    mirror::retell(
        shape,
        &history.shapes.get(shape).cloned().unwrap_or_default(),
    )
}

fn harvest(survey: &Survey, order: &Order, measured: usize, with_records: bool) -> Harvest {
    let journal = survey.journal.as_ref().expect("it has been tuned");
    let shapes = order
        .shapes
        .iter()
        .filter(|_| with_records)
        .map(|shape| survey.plan.name_shape(shape));
    let records = shapes.map(|shape| (shape.clone(), retell(journal.history(), &shape)));
    (journal.header().clone(), records.collect(), measured)
}
