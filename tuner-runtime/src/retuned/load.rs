//! Turns re-tuned entries into what a table runs.

use std::any::{Any, TypeId};
use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use tuner_core::device::Device;
use tuner_core::digest::digest_of;
use tuner_core::packed::{Part, Unpacked};
use tuner_core::plan::Plan;
use tuner_core::record::SpaceSummary;
use tuner_core::retuned::{Entry, RuleEntry};
use tuner_core::select::{DeviceMatch, Pick};
use tuner_engine::backends::host::{image, object};
use tuner_sys::library::Library;
use tuner_sys::sync::lock;

use crate::choice::{Provenance, Record, Winner};
use crate::error::Error;
use crate::launch::embedded::{LOST, Rule, Spec};
use crate::launch::globals::FindGlobals;
use crate::launch::load::{self, Executor, Loaded};
use crate::launch::table::Candidate;

/// The most fields that tuner.toml allows in a shape.
const MAX_FIELDS: usize = 16;

/// What came of loading a binary. `None` if it is lost.
type Attempt<B> = Option<Result<Loaded<B>, Error>>;

/// Loads entries, and each of their binaries once.
pub(super) struct Loader<'a, B: Executor> {
    plan: &'a Plan,
    space: SpaceSummary,
    backend: &'a mut B,
    binary: &'a dyn Fn(&str) -> Option<Arc<[u8]>>,
    /// By digest and symbol.
    loaded: HashMap<(String, String), Attempt<B>>,
}

impl<'a, B: Executor> Loader<'a, B> {
    /// `binary` gives the binary with some digest.
    pub fn new(
        plan: &'a Plan,
        backend: &'a mut B,
        binary: &'a dyn Fn(&str) -> Option<Arc<[u8]>>,
    ) -> Self {
        Self {
            plan,
            space: SpaceSummary::of(plan),
            backend,
            binary,
            loaded: HashMap::new(),
        }
    }

    /// The winner of `entry`, unless its binary is lost.
    pub fn winner<K: Spec>(&mut self, entry: &Entry) -> Option<Candidate<K, B>> {
        let plan = self.plan;
        let sizes = plan.shape_from(&entry.shape)?;
        let (shape, config) = K::from_codes(&sizes, &plan.config_from(&entry.config)?)?;
        let load = || {
            let binary = (self.binary)(&entry.digest)?;
            let parts = Unpacked::of(&binary, &entry.symbol, Default::default())?.parts;
            let launched = parts.iter().filter(|part| part.step < K::STEPS.len());
            let load = |part: &Part| {
                (
                    part.step,
                    self.backend.load_retuned::<K>(&entry.device, part),
                )
            };
            Some(load::program::<K, B>(launched.map(load)))
        };
        let name = (entry.digest.clone(), entry.symbol.clone());
        let loaded = self.loaded.entry(name).or_insert_with(load).clone()?;
        let winner = leak::<K, _>(digest_of(entry), || {
            let device: &Device = Box::leak(Box::new(entry.device.clone()));
            Winner {
                device: &device.name,
                shape,
                config,
                time_us: entry.time_us,
                default_time_us: entry.default_time_us,
                __record: Record {
                    device,
                    shape: plan.describe_shape(&sizes).leak(),
                    reusable: entry.reusable
                        && entry.constraints.is_subset(&self.space.constraints),
                    bounds: plan.bounds_from(&entry.bounds).leak(),
                    provenance: Provenance::Tuned,
                    program: None,
                    image: None,
                },
            }
        });
        Some(Candidate::new(winner, DeviceMatch::Same, None, loaded))
    }

    /// The winners of `entry`, as members of its rule, unless a binary is lost.
    pub fn rule<K: Spec>(&mut self, entry: &RuleEntry) -> Option<Vec<Candidate<K, B>>> {
        let (plan, device) = (self.plan, &entry.winners.first()?.device);
        let resolved = entry.rule.resolve(plan, device)?;
        let numbered = entry.winners.iter().enumerate();
        let numbers = numbered.map(|(number, it)| Some((plan.shape_from(&it.shape)?, number)));
        let numbers: HashMap<_, _> = numbers.collect::<Option<_>>()?;
        let rule = leak::<K, Rule<K::Shape>>(digest_of(entry), || {
            let (plan, device): (_, &Device) = (plan.clone(), Box::leak(Box::new(device.clone())));
            let picks = entry.winners.iter().map(|it| (&it.shape, &it.config));
            let digest = digest_of(&(&entry.rule, plan.name_regions(), Vec::from_iter(picks)));
            let pick = move |shape: K::Shape| {
                let (fields, mut sizes) = (K::fields(shape), [0; MAX_FIELDS]);
                let sizes = sizes.get_mut(..fields.as_ref().len())?;
                for (size, &field) in sizes.iter_mut().zip(fields.as_ref()) {
                    *size = field.try_into().ok()?;
                }
                let pick = resolved.pick(plan.at(device, sizes))?;
                Some(Pick {
                    winner: (pick.winner).map(|leaf| numbers.get(leaf).copied().unwrap_or(LOST)),
                    is_inside: pick.is_inside,
                })
            };
            Rule {
                device,
                digest: digest.leak(),
                pick: Box::leak(Box::new(pick)),
            }
        });
        let member = |(number, entry)| {
            let mut candidate = self.winner::<K>(entry)?;
            candidate.rule = Some((rule, number));
            Some(candidate)
        };
        entry.winners.iter().enumerate().map(member).collect()
    }
}

/// Loads host code that a re-tune made. Returns its library, its function, and the one that finds its
/// globals, if it has any.
///
/// # Safety
/// `F` must be a pointer to a function of that signature. Neither may outlive the library.
pub(crate) unsafe fn load_library<K: Spec, F: Copy>(
    device: &Device,
    part: &Part,
) -> Result<(Library, F, Option<FindGlobals>), Error> {
    let refused = |why: &dyn std::fmt::Display| Error::no_binary(K::NAME, device, why.to_string());
    // SAFETY: it is the kernel's own source, compiled, and its digest was checked.
    let load = |folder: std::path::PathBuf| unsafe { image::load(part.bytes, &folder) };
    // Either may be on a file system that forbids running code.
    let library = load(std::env::temp_dir())
        .or_else(|why| load(tuner_sys::cache::folder().ok_or(why)?))
        .map_err(|why| refused(&why))?;
    // SAFETY: the caller's promise, and the shim's signature for globals.
    let (function, globals) = unsafe {
        let globals = library.function(&object::globals_symbol(&part.symbol));
        (library.function(&part.symbol), globals.ok())
    };
    Ok((library, function.map_err(|why| refused(&why))?, globals))
}

/// A `Choice` refers to its winner and may outlive the kernel, so each winner and rule is leaked, once.
fn leak<K: Spec, T: Any + Sync>(digest: String, make: impl FnOnce() -> T) -> &'static T {
    type Leaked = BTreeMap<(TypeId, String), &'static (dyn Any + Sync)>;
    static LEAKED: Mutex<Leaked> = Mutex::new(BTreeMap::new());
    let name = (TypeId::of::<(K, T)>(), digest);
    let mut leaked = lock(&LEAKED);
    let value: &dyn Any = *leaked
        .entry(name)
        .or_insert_with(|| Box::leak(Box::new(make())));
    value.downcast_ref().expect("its name holds its type")
}
