//! The suspects of a kernel, as builds and commands need them.

use tuner_core::digest::digest_of;
use tuner_core::plan::{Config, Param, Plan, Shape};
use tuner_recovery::marks::{self, Evidence, Mark};

use crate::engine::ResolvedPlan;
use crate::store::Store;

/// A config that was running when a program died.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Suspect {
    /// The config.
    pub config: Config,
    /// The device, in words.
    pub device: String,
    /// The shape that it was launched at, if that is known.
    pub shape: Option<Shape>,
    /// What happened, in words.
    pub reason: String,
}

impl Suspect {
    /// The suspect of `mark`, if it is one and `plan` still has its config.
    pub(crate) fn of(plan: &Plan, mark: &Mark) -> Option<Self> {
        let config = format!(", {}, ", mark.subject.config);
        // A string may hold a comma, so values are looked for rather than split off.
        let code = |param: &Param| {
            let text = |&code: &i64| format!(", {} = {}, ", param.name, param.value(code));
            let codes = param.codes().into_iter();
            let present = codes.filter(|code| config.contains(&marks::field(&text(code))));
            present.max_by_key(|code| text(code).len())
        };
        let size = |name: &String| {
            let mut fields = mark.shape.split(", ").flat_map(|it| it.split_once(" = "));
            let size: i64 = fields.find(|(field, _)| field == name)?.1.parse().ok()?;
            (size >= 0).then_some(size)
        };
        mark.is_suspect().then_some(Self {
            config: plan.space.params.iter().map(code).collect::<Option<_>>()?,
            device: mark.subject.device.clone(),
            shape: plan.space.shape_fields.iter().map(size).collect(),
            reason: match &mark.evidence {
                Evidence::Fault(fault) => format!("it was running at a fault: {fault}"),
                Evidence::Unfinished(runs) => {
                    format!("{runs} runs in a row died during its first launch")
                }
            },
        })
    }
}

/// The kernel's suspects, on any device.
pub fn list(resolved: &ResolvedPlan) -> Vec<Suspect> {
    let mut suspects = Vec::new();
    for mark in marks::against(&digest_of(&resolved.key)) {
        let suspect = Suspect::of(&resolved.plan, &mark);
        suspects.extend(suspect.filter(|suspect| !suspects.contains(suspect)));
    }
    suspects
}

/// The configs that may not win. Programs reuse winners on other devices, so all devices count.
pub fn barred(resolved: &ResolvedPlan) -> Vec<Config> {
    let suspects = list(resolved).into_iter();
    suspects.map(|suspect| suspect.config).collect()
}

/// Forgets the kernel's suspects, and what programs have re-tuned for themselves.
pub fn clear(store: &Store, resolved: &ResolvedPlan) -> std::io::Result<()> {
    let key = digest_of(&resolved.key);
    let retuned = store.retuned_folder(&key);
    if retuned.exists() {
        std::fs::remove_dir_all(retuned)?;
    }
    let marks = marks::against(&key);
    marks.iter().try_for_each(|mark| mark.amend("cleared"))
}
