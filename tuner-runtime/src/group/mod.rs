//! Processes that run a kernel together.

#[cfg(feature = "mpi")]
pub mod mpi;

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use crate::device::{Device, Ranks};

/// The processes that run a kernel with `group = true` together.
///
/// Implement it on the transport that the program already has. With the `mpi` feature, every
/// communicator of the `mpi` crate is one. It is used only on the thread that passes it, and only
/// during that call.
pub trait Group {
    /// This process's number, below [`Self::size`].
    fn rank(&self) -> usize;

    /// How many processes there are.
    fn size(&self) -> usize;

    /// Waits until every rank has called this, and returns their `bytes` in the order of the ranks.
    /// Their lengths may differ.
    ///
    /// # Errors
    /// If a rank is gone. The tuner has no other way to learn of that.
    fn all_gather(&self, bytes: &[u8]) -> io::Result<Vec<Vec<u8>>>;
}

/// [`Group::all_gather`], with a check of what it promises.
pub(crate) fn gather(group: &dyn Group, bytes: &[u8]) -> Result<Vec<Vec<u8>>, String> {
    let all = group
        .all_gather(bytes)
        .map_err(|error| format!("the group's all-gather failed: {error}"))?;
    if all.len() != group.size() || all.get(group.rank()).is_none_or(|own| own != bytes) {
        return Err("the group's all-gather must return every rank's bytes, in order".into());
    }
    Ok(all)
}

/// The same, for text.
pub(crate) fn gather_text(group: &dyn Group, text: &str) -> Result<Vec<String>, String> {
    let text_of = |bytes: &Vec<u8>| String::from_utf8_lossy(bytes).into_owned();
    Ok(gather(group, text.as_bytes())?
        .iter()
        .map(text_of)
        .collect())
}

/// What this machine has in common with its containers, and with no other machine.
pub(crate) fn machine() -> String {
    std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default()
}

/// This rank's `device` as a part of the group, named like `4 ranks on 2 × NVIDIA H200`. `card`
/// tells it from the machine's other devices: ranks that share one have quite other times.
pub(crate) fn identify(group: &dyn Group, device: &Device, card: &str) -> Result<Device, String> {
    let names = gather_text(group, &device.name)?;
    let places = gather_text(group, &(machine() + card))?;
    let mut models = BTreeMap::<_, BTreeSet<_>>::new();
    for (name, place) in names.into_iter().zip(places) {
        models.entry(name).or_default().insert(place);
    }
    let counted = |(name, cards): (String, BTreeSet<_>)| match cards.len() {
        1 => name,
        count => format!("{count} × {name}"),
    };
    let models: Vec<_> = models.into_iter().map(counted).collect();
    let name = match group.size() {
        1 => device.name.clone(),
        size => format!("{size} ranks on {}", models.join(" and ")).into(),
    };
    let ranks = Ranks {
        world: group.size() as u32,
        own: group.rank() as u32,
    };
    Ok(Device {
        name,
        ranks,
        ..device.clone()
    })
}
