//! Processes that run a kernel together.

#[cfg(feature = "mpi")]
mod over_mpi;

#[cfg(feature = "mpi")]
pub use mpi;

use std::collections::{BTreeMap, BTreeSet};
use std::io;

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
pub fn gather(group: &dyn Group, bytes: &[u8]) -> io::Result<Vec<Vec<u8>>> {
    let all = group
        .all_gather(bytes)
        .map_err(|error| io::Error::other(format!("the group's all-gather failed: {error}")))?;
    if all.len() != group.size() || all.get(group.rank()).is_none_or(|own| own != bytes) {
        return Err(io::Error::other(
            "the group's all-gather must return every rank's bytes, in order",
        ));
    }
    Ok(all)
}

/// The same, for text.
pub fn gather_text(group: &dyn Group, text: &str) -> io::Result<Vec<String>> {
    let text_of = |bytes: &Vec<u8>| String::from_utf8_lossy(bytes).into_owned();
    Ok(gather(group, text.as_bytes())?
        .iter()
        .map(text_of)
        .collect())
}

/// An ID of this machine, which is the same in all its containers.
pub fn machine() -> String {
    std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default()
}

/// The name of the group's devices together, such as `4 ranks on 2 × NVIDIA H200`. This rank's device
/// is of `model`, and `id` tells it from the machine's others: ranks that share one are much slower.
pub fn name_devices(group: &dyn Group, model: &str, id: &str) -> io::Result<String> {
    let names = gather_text(group, model)?;
    let places = gather_text(group, &(machine() + id))?;
    let mut models = BTreeMap::<_, BTreeSet<_>>::new();
    for (name, place) in names.into_iter().zip(places) {
        models.entry(name).or_default().insert(place);
    }
    let counted = |(name, ids): (String, BTreeSet<_>)| match ids.len() {
        1 => name,
        count => format!("{count} × {name}"),
    };
    let models: Vec<_> = models.into_iter().map(counted).collect();
    Ok(match group.size() {
        1 => model.into(),
        size => format!("{size} ranks on {}", models.join(" and ")),
    })
}

/// Messages between the ranks of a job. Those from one rank to another keep their order.
pub trait PointToPoint {
    /// Sends `bytes` to `rank`.
    fn send(&self, rank: usize, bytes: &[u8]);

    /// The sender's rank and the bytes of the next message, if one has arrived.
    fn poll(&self) -> Option<(usize, Vec<u8>)>;
}
