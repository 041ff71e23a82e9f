//! Tunes a kernel that the ranks of a group run together.

mod circle;
mod holds;
mod lockstep;
mod member;
pub(super) mod mirror;
mod steps;
pub(super) mod terms;

pub use self::circle::Circle;
use self::member::Member;
use self::mirror::Mirror;
use self::steps::Leader;
use super::backend::Card;
use super::expr::Seat;
use super::key::Environment;
use super::lab::Halt;
use super::plan::ArgKind;
use super::session::{Order, Session};
use super::store::journal::Journal;
use super::store::record::{FORMAT, Header};
use super::workshop::{Survey, Workshop};
use crate::cache::lock::Lock;
use crate::group;

/// Why a process alone has no device for such a kernel.
pub const NEEDS_A_GROUP: &str =
    "only its group can tune it: from the program, or by `mpirun cargo-tuner retune --mpi`";

impl Workshop {
    /// Makes `survey` that of the group, in which this rank works on `card`.
    pub fn join(&self, circle: &Circle, survey: &mut Survey, card: &Card) -> Result<(), Halt> {
        let device =
            group::identify(circle.group, &card.device, &card.id).map_err(Halt::Unavailable)?;
        let source = circle.agree(survey.pick.clone())?.source;
        let environment = Environment::new(&survey.plan, &source.toolchain, &device);
        let path = self
            .store
            .journal_path(&survey.plan, &survey.key, &environment);
        let header = Header {
            format: FORMAT,
            kernel: survey.plan.id(),
            portable: survey.key.clone(),
            environment,
        };
        survey.journal = Some(Journal::open(self.store.clone(), path, header));
        survey.card = Ok(Card {
            device,
            ..card.clone()
        });
        Ok(())
    }

    /// Carries out rank 0's `order` with all ranks, each on its `card`. They end with the same
    /// results in their journals, or with the same error.
    pub fn tune_in_group(
        &mut self,
        circle: &Circle,
        survey: &mut Survey,
        card: Result<Card, String>,
        order: &Order,
    ) -> Result<(), Halt> {
        let card = circle.agree(card)?;
        self.join(circle, survey, &card)?;
        let (source, joined) = survey.means().map_err(Halt::Unavailable)?;
        let (source, device, plan) = (source.clone(), joined.device.clone(), survey.plan.clone());
        terms::compare(circle, survey, &order.shapes, Some(&device))?;
        let machines = circle.gather(&group::machine())?;
        let has_peers = plan
            .args
            .iter()
            .any(|arg| matches!(&arg.kind, ArgKind::Buffer(buffer) if buffer.peers));
        if has_peers && machines.iter().any(|machine| *machine != machines[0]) {
            return Err(Halt::Unavailable(
                "its ranks share memory, so they must be on one machine".into(),
            ));
        }

        let journal = survey.journal.as_mut().expect("it has joined");
        let lock_path = self.store.lock_path(journal.path());
        let is_keeper = holds::is_first_at(circle, &lock_path)?;
        let results = format!("the results of `{}`", plan.id());
        let _key_lock = self.hold_together(circle, &results, || {
            is_keeper.then(|| Lock::private(&lock_path))
        })?;
        journal.catch_up();
        let mut mirror = Mirror { journal, is_keeper };
        for shape in &order.shapes {
            let member = Member::new(circle, self, &source, &card, &device);
            mirror.reconcile(circle, &member, &plan.name_shape(shape))?;
        }
        mirror.settle(circle)?;

        let order = Order {
            barred: circle.gather(&order.barred)?.concat(),
            ..order.clone()
        };
        let seat = Seat {
            rank: device.ranks.own,
            world: device.ranks.world,
        };
        let session = Session {
            plan: &plan,
            device: &device,
            seat,
            order: &order,
        };
        if !circle.announce(Some(session.has_work(mirror.journal)))? {
            return Ok(());
        }
        let holds_device =
            circle.first_alike(&(group::machine(), card.id.clone()))? == circle.rank();
        let _device_lock = self.hold_together(circle, &card.device.name, || {
            holds_device.then(|| Lock::machine_wide(&card.id))
        })?;
        let mut measured = 0;
        let member = Member::new(circle, self, &source, &card, &device);
        let result = if circle.rank() == 0 {
            let mut leader = Leader::new(
                circle,
                member,
                mirror.journal.tap(),
                self.compiler.jobs() + 1,
            );
            let result = session.run(mirror.journal, &mut leader, &self.observer, &mut measured);
            leader.end(result)
        } else {
            steps::follow(circle, member, &mut mirror, &mut measured)
        };
        self.measured += measured;
        result.and(mirror.settle(circle))
    }
}
