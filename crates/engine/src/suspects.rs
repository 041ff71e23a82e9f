//! The suspects of a kernel, as builds and commands need them.

use tuner_core::digest::digest_of;
use tuner_core::plan::{Config, Instance, Param, Plan, Shape};
use tuner_core::record::decode;
use tuner_core::retuned::{Entry, RuleEntry};
use tuner_recovery::marks::{self, Evidence, Mark};

use crate::artifacts::Artifacts;
use crate::engine::ResolvedPlan;
use crate::entries::Build;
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
    /// How many more starts of a program go without it. `None` if it is confirmed, and so barred.
    pub starts_left: Option<u32>,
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
            starts_left: mark.pause.as_ref().map(|pause| pause.left()),
        })
    }

    /// Whether a program refuses to run `config` for `instance` because of it.
    pub fn rules_out(&self, instance: Instance, config: &Config) -> bool {
        self.config == *config
            && self.device == marks::device_field(instance.device)
            && instance.default_config().ok().as_ref() != Some(config)
    }

    /// When it runs again, in words.
    pub fn way_back(&self) -> String {
        match self.starts_left {
            None => "`retune --fresh` clears it".into(),
            Some(1) => "it runs again after one more start of the program".into(),
            Some(starts) => format!("it runs again after {starts} more starts of the program"),
        }
    }
}

/// The kernel's suspects, on any device. Those that stay out longest come first.
pub fn list(resolved: &ResolvedPlan) -> Vec<Suspect> {
    let marks = marks::against(&digest_of(&resolved.key));
    let all = marks
        .iter()
        .filter_map(|it| Suspect::of(&resolved.plan, it));
    let mut all: Vec<_> = all.collect();
    all.sort_by_key(|it| std::cmp::Reverse(it.starts_left.unwrap_or(u32::MAX)));
    let mut suspects = Vec::<Suspect>::new();
    for new in all {
        let is_same = |old: &Suspect| {
            (&old.config, &old.device, &old.shape) == (&new.config, &new.device, &new.shape)
        };
        if !suspects.iter().any(is_same) {
            suspects.push(new);
        }
    }
    suspects
}

/// The configs that may not win. Programs reuse winners on other devices, so all devices count.
///
/// A suspect that is only paused is not among them. It stays the winner, so that it is still there
/// when its pause ends.
pub fn barred(resolved: &ResolvedPlan) -> Vec<Config> {
    let suspects = list(resolved).into_iter();
    let confirmed = suspects.filter(|suspect| suspect.starts_left.is_none());
    confirmed.map(|suspect| suspect.config).collect()
}

/// The winner that a program has found for `instance`, to run while some of `suspects` are paused.
///
/// `None` if a program that embeds `built` would drop it when it loads the kernel.
pub fn substitute(
    store: &Store,
    resolved: &ResolvedPlan,
    instance: Instance,
    suspects: &[Suspect],
    built: &Artifacts,
) -> Option<Entry> {
    let (plan, build) = (
        instance.plan,
        Build::of(instance.plan, instance.device, built),
    );
    let folder = store.retuned_folder(&digest_of(&resolved.key));
    let read = |shape| std::fs::read(folder.join(build.file_name(shape, true))).ok();
    let is_suspect = |config: &str| {
        let is_it = |it: &&Suspect| plan.describe_config(&it.config) == config;
        let mut named = suspects.iter().filter(is_it);
        named.any(|it| it.device == marks::device_field(instance.device))
    };
    let alone = read(Some(instance.shape)).and_then(|bytes| decode(&bytes));
    let in_rule = || {
        let entry = decode(&read(None)?).filter(|it| build.keeps_rule(it, &is_suspect))?;
        pick(&entry, instance).cloned()
    };
    let entry = (alone.filter(|it| build.keeps(it, &is_suspect))).or_else(in_rule)?;
    let config = plan.config_from(&entry.config)?;
    let runs = !suspects.iter().any(|it| it.rules_out(instance, &config))
        && store.binary(&entry.digest).is_some();
    runs.then_some(entry)
}

/// The winner that `entry` has at the shape of `instance`, or else the one that its rule picks.
fn pick<'a>(entry: &'a RuleEntry, instance: Instance) -> Option<&'a Entry> {
    let at = |shape: &[i64]| {
        let named = instance.plan.name_shape(shape);
        entry.winners.iter().find(|it| it.shape == named)
    };
    let rule = entry.rule.resolve(instance.plan, instance.device)?;
    at(instance.shape).or_else(|| at(rule.pick(instance)?.winner?))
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
