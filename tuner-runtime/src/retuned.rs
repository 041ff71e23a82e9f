//! The winners of re-tunes, kept so that later starts need neither a worker nor a journal.

use std::any::Any;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use tuner_core::device::Device;
use tuner_core::digest::digest_of;
use tuner_core::plan::Plan;
use tuner_core::record::{SpaceSummary, decode, encode};
use tuner_core::retuned::Entry;
use tuner_core::select::DeviceMatch;
use tuner_engine::artifacts;
use tuner_engine::retune::Retuned;
use tuner_engine::store::Store;
use tuner_engine::suspects::{SUBSTITUTE_EXTENSION, entry_holds};
use tuner_recovery::history::CrashHistory;
use tuner_sys::cache;
use tuner_sys::sync::lock;

use crate::choice::{Provenance, Record, Winner};
use crate::error::Error;
use crate::launch::embedded::Spec;
use crate::launch::load::{Executor, crash_history};
use crate::launch::table::Candidate;

/// The error for a kernel that cannot be re-tuned.
pub(crate) fn cannot<K: Spec>(reason: impl ToString) -> Error {
    Error::Retune {
        kernel: K::NAME,
        reason: reason.to_string(),
    }
}

/// The plan that the program carries.
pub(crate) fn plan<K: Spec>() -> Result<Plan, Error> {
    let mut plan = Plan::from_json(K::PLAN.map_err(cannot::<K>)?);
    let file = |&(path, text): &(&str, &str)| (path.into(), text.into());
    plan.kernel_mut().code.files = K::FILES.iter().map(file).collect();
    Ok(plan)
}

/// The config that the build embedded for this device and shape.
fn built_winner<K: Spec>(device: &Device, shape: K::Shape) -> Option<String> {
    let mut winners = K::WINNERS.iter();
    let winner = winners.find(|it| it.__record.device == device && it.shape == shape)?;
    Some(winner.config.to_string())
}

/// The winners of a re-tune, with their binaries. They are saved too, if the cache can be written.
pub(crate) fn keep<K: Spec>(plan: &Plan, retuned: &Retuned) -> Vec<(Entry, Arc<[u8]>)> {
    let Retuned {
        artifacts,
        barred,
        paused,
        ..
    } = retuned;
    let entry = |winner: &artifacts::Winner| {
        let image = &artifacts.programs[winner.program?].images[winner.image?];
        let (shape, _) = K::from_codes(&winner.shape, &winner.config)?;
        let crashes = crash_history::<K>(&winner.device, 0);
        // A pause may have ended during the re-tune, and must still end this entry.
        let suspects = barred.iter().filter_map(|config| {
            let text = plan.describe_config(config);
            (paused.contains(config) || crashes.suspects(&text)).then_some(text)
        });
        let entry = Entry {
            device: winner.device.clone(),
            shape: plan.name_shape(&winner.shape),
            config: plan.name_config(&winner.config),
            time_us: winner.score.value,
            default_time_us: winner.default_score.value,
            reusable: winner.reusable,
            constraints: (*SpaceSummary::of(plan).constraints).clone(),
            digest: image.digest.clone(),
            symbol: image.symbol.clone(),
            replaces: built_winner::<K>(&winner.device, shape),
            headers: Some(K::HEADERS.into()),
            suspects: suspects.collect(),
        };
        if let Some(store) = store() {
            store.keep_binary(&image.digest, &image.bytes);
            let name = digest_of(&(&entry.device, &entry.shape));
            let mut file = store.retuned_folder(K::KEY).join(name);
            if !paused.is_empty() {
                file.set_extension(SUBSTITUTE_EXTENSION);
            }
            store.write(&file, &encode(&entry));
        }
        Some((entry, image.bytes.clone()))
    };
    artifacts.winners.iter().filter_map(entry).collect()
}

fn store() -> Option<Store> {
    Some(Store::new(cache::folder()?, Arc::new(|_| {})))
}

/// Loads what earlier re-tunes found for `device`, skipping entries that are damaged or stale.
pub(crate) fn recall<K: Spec, B: Executor>(
    backend: &mut B,
    device: &Device,
    crashes: &CrashHistory,
) -> Vec<Candidate<K, B>> {
    let files = store().and_then(|store| store.retuned_folder(K::KEY).read_dir().ok());
    let Some((files, plan)) = files.and_then(|files| Some((files, plan::<K>().ok()?))) else {
        return Vec::new();
    };
    let mut paths: Vec<_> = files.flatten().map(|file| file.path()).collect();
    let is_substitute = |path: &PathBuf| path.extension() == Some(SUBSTITUTE_EXTENSION.as_ref());
    paths.retain(|path| path.extension().is_none() || is_substitute(path));
    // Of two winners for one shape, the first runs.
    paths.sort_by_key(|path| (!is_substitute(path), path.clone()));
    let read = |path| {
        let entry: Entry = decode(&std::fs::read(path).ok()?)?;
        let (sizes, codes) = (
            plan.shape_from(&entry.shape)?,
            plan.config_from(&entry.config)?,
        );
        let (shape, _) = K::from_codes(&sizes, &codes)?;
        let instance = plan.at(device, &sizes);
        let built = built_winner::<K>(device, shape);
        let is_suspect = |config: &str| crashes.suspects(config);
        let holds = entry.device == *device
            && entry_holds(&entry, instance, &codes, K::HEADERS, built, is_suspect);
        let binary = store().filter(|_| holds)?.binary(&entry.digest)?;
        let candidate = load(&entry, &plan, backend, &binary)?;
        // One that is refused here must not push the build's winner out.
        (!candidate.is_refused()).then_some(candidate)
    };
    paths.into_iter().filter_map(read).collect()
}

/// Loads the `binary` of `entry`.
pub(crate) fn load<K: Spec, B: Executor>(
    entry: &Entry,
    plan: &Plan,
    backend: &mut B,
    binary: &[u8],
) -> Option<Candidate<K, B>> {
    let loaded = backend.load_retuned(K::NAME, &entry.device, binary, &entry.symbol);
    Some(Candidate::new(
        winner::<K>(entry, plan)?,
        DeviceMatch::Same,
        loaded,
    ))
}

/// A `Choice` refers to its winner and may outlive the kernel, so each is leaked, once.
fn winner<K: Spec>(entry: &Entry, plan: &Plan) -> Option<&'static Winner<K::Shape, K::Config>> {
    type Leaked = BTreeMap<(std::any::TypeId, String), &'static (dyn Any + Sync)>;
    static LEAKED: Mutex<Leaked> = Mutex::new(BTreeMap::new());
    let sizes = plan.shape_from(&entry.shape)?;
    let (shape, config) = K::from_codes(&sizes, &plan.config_from(&entry.config)?)?;
    let leak = || -> &'static (dyn Any + Sync) {
        let device: &Device = Box::leak(Box::new(entry.device.clone()));
        Box::leak(Box::new(Winner {
            device: &device.name,
            shape,
            config,
            time_us: entry.time_us,
            default_time_us: entry.default_time_us,
            __record: Record {
                device,
                shape: plan.describe_shape(&sizes).leak(),
                reusable: entry.reusable
                    && entry
                        .constraints
                        .is_subset(&SpaceSummary::of(plan).constraints),
                provenance: Provenance::Tuned,
                program: None,
                image: None,
            },
        }))
    };
    let name = (std::any::TypeId::of::<K>(), digest_of(entry));
    let winner: &dyn Any = *lock(&LEAKED).entry(name).or_insert_with(leak);
    winner.downcast_ref()
}
