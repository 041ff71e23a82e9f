//! One search over many devices: a machine's own, or those of a job's ranks.

mod messages;
mod ranks;
mod scheduler;
mod station;
#[cfg(test)]
mod tests;
mod wires;

pub use self::messages::{Command, Links, Report};
pub use self::scheduler::Scheduler;
pub use self::wires::Post;
use self::wires::Wires;
use super::backend::Card;
use super::expr::Seat;
use super::lab::{Halt, LocalLab, Supervisor};
use super::session::Order;
use super::workshop::{Survey, Workshop};
use crate::cache::lock::Lock;

/// `card`'s lock, unless another process holds it. Where locks do not work, work goes on without.
fn try_hold(card: &Card) -> Result<Option<Lock>, Halt> {
    let lock = Lock::machine_wide(&card.id).ok();
    match lock.as_ref().map(Lock::try_take) {
        Some(Ok(false)) => Err(Halt::Unavailable("another process holds its device".into())),
        _ => Ok(lock),
    }
}

impl Workshop {
    /// As [`Self::tune`], but on all of this machine's free devices of the survey's model.
    pub fn tune_widely(&mut self, survey: &mut Survey, order: &Order) -> Result<(), Halt> {
        let kind = survey.plan.kind;
        let mut others = Vec::new();
        if let Ok(own) = &survey.card
            && kind.is_kernel()
        {
            others = self.cards(kind).unwrap_or_default();
            others.retain(|card| card.device == own.device && card.id != own.id);
        }
        if others.is_empty() {
            return self.tune(survey, order);
        }
        self.tune_spread(survey, order, &others, None)
    }

    /// Tunes with the help of this machine's `others` and of `ranks`, which are told when to stop.
    fn tune_spread(
        &mut self,
        survey: &mut Survey,
        order: &Order,
        others: &[Card],
        ranks: Option<(&dyn Post, &[usize])>,
    ) -> Result<(), Halt> {
        let (source, card) = survey
            .means()
            .map(|(source, card)| (source.clone(), card.clone()))
            .map_err(Halt::Unavailable)?;
        let (plan, site, observer) = (
            survey.plan.clone(),
            self.site.clone(),
            self.observer.clone(),
        );
        let target = plan.kind.backend().target(&plan, &card.device);
        let helpers = ranks.map_or(&[][..], |(_, ranks)| ranks);
        let mut has_searched = false;
        let result = self.tune_through(survey, order, |first, compiler, search| {
            has_searched = true;
            let (free, _locks): (Vec<&Card>, Vec<_>) = others
                .iter()
                .filter_map(|card| Some((card, try_hold(card).ok()?)))
                .unzip();
            let cards = [&card].into_iter().chain(free.iter().copied());
            let names = cards
                .map(|card| format!("device {}", card.ordinal))
                .chain(helpers.iter().map(|rank| format!("rank {rank}")));
            let supervise =
                |&card: &&Card| Supervisor::new(plan.kind, card.clone(), site.clone(), None);
            let mut supervisors: Vec<_> = free.iter().map(supervise).collect();
            let mut labs = vec![first];
            labs.extend(supervisors.iter_mut().map(|supervisor| {
                LocalLab::new(compiler, supervisor, source.clone(), Seat::ALONE)
            }));
            let foresee = |shape: &[i64], config: &[i64]| {
                if let Ok(unit) = plan.at(&card.device, shape).unit(config) {
                    compiler.prefetch(&source, Some(&unit), &target);
                }
            };
            std::thread::scope(|scope| {
                let mut wires = Wires::new(scope, labs, ranks);
                search(&mut Scheduler::new(
                    &mut wires,
                    names.collect(),
                    &observer,
                    &foresee,
                ))
            })
        });
        if let Some((post, ranks)) = ranks.filter(|_| !has_searched) {
            ranks
                .iter()
                .for_each(|&rank| wires::send(post, rank, &Command::Stop));
        }
        result
    }
}
