//! The winners of re-tunes, kept so that later starts need neither a worker nor a journal.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};

use super::job::Harvest;
use crate::cache;
use crate::choice::Winner;
use crate::device::Device;
use crate::engine::assembly;
use crate::engine::key::digest_of;
use crate::engine::plan::Plan;
use crate::engine::search::Space;
use crate::engine::store::Store;
use crate::engine::store::record::{Extent, NamedConfig, NamedShape, decode, encode};
use crate::launch::embedded::{Provenance, Record, Spec};
use crate::launch::live::Runner;
use crate::launch::table::Candidate;
use crate::recovery::lock;
use crate::recovery::witness::Docket;

/// One winner. docs/recovery.md describes it; released ones must stay readable.
#[derive(Serialize, Deserialize)]
pub(super) struct Entry {
    device: Device,
    shape: NamedShape,
    config: NamedConfig,
    time_us: f64,
    default_time_us: f64,
    lendable: bool,
    /// The constraints that it was probed under. It is lent only while all of them stand.
    #[serde(default)]
    constraints: BTreeSet<String>,
    digest: String,
    symbol: String,
    /// The build's own winner then. It gives way to a later build that has another.
    replaces: Option<String>,
    /// The suspects then. It lapses when one of them is cleared.
    suspects: Vec<String>,
}

/// The folder with one file for each device and shape of the kernel with this key.
fn folder(key: &str) -> Option<PathBuf> {
    Some(cache::folder()?.join("retuned").join(key))
}

/// Forgets the entries of the kernel with this key.
pub(crate) fn forget(key: &str) -> io::Result<()> {
    let folder = folder(key).filter(|folder| folder.exists());
    folder.map_or(Ok(()), std::fs::remove_dir_all)
}

/// The config that the build embedded for this device and shape.
fn built_winner<K: Spec>(device: &Device, shape: K::Shape) -> Option<String> {
    let mut winners = K::WINNERS.iter();
    let winner = winners.find(|it| it.__record.device == device && it.shape == shape)?;
    Some(winner.config.to_string())
}

/// The harvest's winners with their binaries. They are saved too, if the cache can be written.
pub(super) fn keep<K: Spec>(plan: &Plan, harvest: &Harvest) -> Vec<(Entry, Arc<[u8]>)> {
    let Harvest {
        assembly, barred, ..
    } = harvest;
    let entry = |winner: &assembly::Winner| {
        let image = &assembly.programs[winner.program].images[winner.image?];
        let (shape, _) = K::from_codes(&winner.shape, &winner.config)?;
        let docket = Docket::read::<K>(&winner.device, 0);
        let barred = barred.iter().map(|config| plan.describe_config(config));
        let entry = Entry {
            device: winner.device.clone(),
            shape: plan.name_shape(&winner.shape),
            config: plan.name_config(&winner.config),
            time_us: winner.time_us,
            default_time_us: winner.default_time_us,
            lendable: winner.lendable,
            constraints: Extent::of(plan).constraints,
            digest: image.digest.clone(),
            symbol: image.symbol.clone(),
            replaces: built_winner::<K>(&winner.device, shape),
            suspects: barred.filter(|config| docket.suspects(config)).collect(),
        };
        if let Some((folder, store)) = folder(K::KEY).zip(store()) {
            store.keep_binary(&image.digest, &image.bytes);
            _ = entry.save(folder);
        }
        Some((entry, image.bytes.clone()))
    };
    assembly.winners.iter().filter_map(entry).collect()
}

fn store() -> Option<Store> {
    Some(Store::new(cache::folder()?, Arc::new(|_| {})))
}

/// Loads what earlier re-tunes found for `device`, as far as it is whole and still holds.
pub(crate) fn recall<K: Spec, B: Runner>(
    backend: &mut B,
    device: &Device,
    docket: &Docket,
) -> Vec<Candidate<K, B>> {
    let files = folder(K::KEY).and_then(|folder| folder.read_dir().ok());
    let Some((files, plan)) = files.and_then(|files| Some((files, super::plan::<K>().ok()?)))
    else {
        return Vec::new();
    };
    let mut paths: Vec<_> = files.flatten().map(|file| file.path()).collect();
    paths.sort();
    let load = |path| {
        let entry: Entry = decode(&std::fs::read(path).ok()?)?;
        let (sizes, codes) = (
            plan.shape_from(&entry.shape)?,
            plan.config_from(&entry.config)?,
        );
        let (shape, _) = K::from_codes(&sizes, &codes)?;
        let setting = plan.at(device, &sizes);
        let holds = entry.device == *device
            && (Space::of(setting).contains(&codes) || setting.default_config().ok()? == codes)
            && built_winner::<K>(device, shape).is_none_or(|now| Some(now) == entry.replaces)
            && entry.suspects.iter().all(|config| docket.suspects(config));
        let binary = store().filter(|_| holds)?.binary(&entry.digest)?;
        let candidate = entry.load(&plan, backend, &binary)?;
        // One that is refused here must not push the build's winner out.
        (!candidate.is_refused()).then_some(candidate)
    };
    paths.into_iter().filter_map(load).collect()
}

impl Entry {
    fn save(&self, folder: PathBuf) -> io::Result<()> {
        cache::create_private(&folder)?;
        let mut file = tempfile::NamedTempFile::new_in(&folder)?;
        file.write_all(&encode(self))?;
        file.persist(folder.join(digest_of(&(&self.device, &self.shape))))?;
        Ok(())
    }

    pub fn load<K: Spec, B: Runner>(
        &self,
        plan: &Plan,
        backend: &mut B,
        binary: &[u8],
    ) -> Option<Candidate<K, B>> {
        let loaded = backend.adopt(K::NAME, &self.device, binary, &self.symbol);
        Some(Candidate::new(self.winner::<K>(plan)?, true, loaded))
    }

    /// A `Choice` refers to its winner and may outlive the kernel, so each is leaked, once.
    fn winner<K: Spec>(&self, plan: &Plan) -> Option<&'static Winner<K::Shape, K::Config>> {
        type Leaked = BTreeMap<(std::any::TypeId, String), &'static (dyn Any + Sync)>;
        static LEAKED: Mutex<Leaked> = Mutex::new(BTreeMap::new());
        let sizes = plan.shape_from(&self.shape)?;
        let (shape, config) = K::from_codes(&sizes, &plan.config_from(&self.config)?)?;
        let leak = || -> &'static (dyn Any + Sync) {
            let device: &Device = Box::leak(Box::new(self.device.clone()));
            Box::leak(Box::new(Winner {
                device: &device.name,
                shape,
                config,
                time_us: self.time_us,
                default_time_us: self.default_time_us,
                __record: Record {
                    device,
                    shape: plan.describe_shape(&sizes).leak(),
                    lendable: self.lendable
                        && self.constraints.is_subset(&Extent::of(plan).constraints),
                    provenance: Provenance::Tuned,
                    program: 0,
                    image: None,
                },
            }))
        };
        let name = (std::any::TypeId::of::<K>(), digest_of(self));
        let winner: &dyn Any = *lock(&LEAKED).entry(name).or_insert_with(leak);
        winner.downcast_ref()
    }
}

#[cfg(test)]
mod tests {
    use super::{Entry, decode};

    #[test]
    fn an_entry_of_version_1_opens() {
        let entry: Entry = decode(include_bytes!("../recovery/fixture/v1.retuned")).unwrap();
        assert_eq!(entry.shape["n"], 8192);
        assert_eq!(entry.config["METHOD"].to_string(), "bisect");
        assert_eq!(entry.suspects, ["METHOD = direct"]);
    }
}
