//! The suspects of a kernel, as builds and commands need them.

use super::marks::{self, Evidence, Mark};
use crate::engine::key::digest_of;
use crate::engine::plan::{Config, Param, Plan, Shape};
use crate::engine::workshop::Survey;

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
            config: plan.params.iter().map(code).collect::<Option<_>>()?,
            device: mark.subject.device.clone(),
            shape: plan.shape_fields.iter().map(size).collect(),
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
pub fn list(survey: &Survey) -> Vec<Suspect> {
    let mut suspects = Vec::new();
    for mark in marks::against(&digest_of(&survey.key)) {
        let suspect = Suspect::of(&survey.plan, &mark);
        suspects.extend(suspect.filter(|suspect| !suspects.contains(suspect)));
    }
    suspects
}

/// The configs that may not win. A program lends winners to other devices, so none is exempt.
pub fn barred(survey: &Survey) -> Vec<Config> {
    let suspects = list(survey).into_iter();
    suspects.map(|suspect| suspect.config).collect()
}

/// Forgets the kernel's suspects, and what programs have re-tuned for themselves.
pub fn clear(survey: &Survey) -> std::io::Result<()> {
    let key = digest_of(&survey.key);
    crate::retune::kept::forget(&key)?;
    let marks = marks::against(&key);
    marks.iter().try_for_each(|mark| mark.amend("cleared"))
}
