//! Buffers that the workers of a group's other ranks map too.

use tuner_core::plan::Element;

use super::machine::{Address, Machine};
use super::routines::{BufferOps, Span};
use super::{Parent, Work};
use crate::error::Result;

/// Memory that processes of one machine share. Dropping it frees and unmaps all of it.
pub trait PeerMemory {
    /// Memory that is aligned to 256 bytes, and the handle by which another process maps it.
    fn allocate(&mut self, bytes: u64) -> Result<(Address, Vec<u8>)>;

    /// Maps another process's allocation.
    fn map(&mut self, handle: &[u8]) -> Result<Address>;

    /// Unmaps all of other processes' allocations.
    fn unmap_all(&mut self);
}

/// One rank's shared buffers, and for each the table of all ranks' pointers.
#[derive(Default)]
pub struct Peers {
    memory: Option<Box<dyn PeerMemory>>,
    shared: Vec<Shared>,
}

struct Shared {
    arg: usize,
    start: Address,
    handle: Vec<u8>,
    table: Option<Span>,
}

impl Peers {
    /// Allocates the memory of argument `arg`.
    pub fn allocate(
        &mut self,
        ops: &mut BufferOps<impl Machine>,
        arg: usize,
        element: Element,
        count: u64,
    ) -> Result<Span> {
        let memory = match &mut self.memory {
            Some(memory) => memory,
            none => none.insert(ops.machine.peer_memory()?),
        };
        let (start, handle) = memory.allocate(count * element.size() as u64)?;
        self.shared.push(Shared {
            arg,
            start,
            handle,
            table: None,
        });
        // SAFETY: it was just allocated, and lasts as long as the buffers that own `self`.
        Ok(unsafe { Span::at(start, element, count) })
    }

    /// Maps the other ranks' buffers. The kernel's data starts `offset` bytes into each.
    pub fn connect(
        &mut self,
        ops: &mut BufferOps<impl Machine>,
        rank: usize,
        offset: u64,
        parent: Parent,
    ) -> Result<()> {
        let Some(memory) = &mut self.memory else {
            return Ok(());
        };
        for shared in &mut self.shared {
            let handles = parent.meet(shared.handle.clone());
            let mut pointers = Vec::new();
            for (owner, handle) in handles.iter().enumerate() {
                let start = if owner == rank {
                    shared.start
                } else {
                    memory.map(handle)?
                };
                pointers.extend((start + offset).to_ne_bytes());
            }
            let table = ops.allocate(Element::U64, handles.len() as u64)?;
            ops.upload(table, &pointers)?;
            shared.table = Some(table);
        }
        Ok(())
    }

    /// Unmaps the other ranks' buffers. This must happen before those ranks free them.
    pub fn disconnect(&mut self) {
        if let Some(memory) = &mut self.memory {
            memory.unmap_all();
        }
    }

    /// The table of pointers that stands for argument `arg`, if it is shared.
    pub fn table(&self, arg: usize) -> Option<Span> {
        self.shared.iter().find(|shared| shared.arg == arg)?.table
    }

    /// Waits until every rank's device has done all that it was given.
    pub fn settle(&self, ops: &mut BufferOps<impl Machine>, parent: Parent) -> Result<()> {
        // A download waits for the work before it.
        if let Some(table) = self.shared.first().and_then(|shared| shared.table) {
            ops.element(table, 0)?;
        }
        parent.meet(Vec::new());
        Ok(())
    }
}

/// The longest of the ranks' rough times, unless one has none. From equal times they work out
/// equal numbers of launches, without which some would wait in a barrier for ever.
pub fn common_time(rough_us: Option<f64>, Work { plan, parent, .. }: Work) -> Option<f64> {
    if !plan.is_group() {
        return rough_us;
    }
    let own = rough_us.map_or(Vec::new(), |time| time.to_le_bytes().into());
    parent
        .meet(own)
        .into_iter()
        .try_fold(0.0, |longest: f64, bytes| {
            Some(longest.max(f64::from_le_bytes(bytes.try_into().ok()?)))
        })
}
