//! Pinned memory that copies are staged through.

use std::ffi::c_uint;
use std::ptr::copy_nonoverlapping;

use tuner_core::transfer::{BOUNCE_BYTES, Direction};

use super::calls::{Copies, Job};
use crate::driver::{Error, Handle, Result, output};

/// Pinned memory, and an event for each slot that it is cut into, which tells when that is free.
pub struct Slots {
    copies: Copies,
    memory: *mut u8,
    bytes: usize,
    events: Vec<Handle>,
}

// SAFETY: any thread may use pinned memory and events.
unsafe impl Send for Slots {}
// SAFETY: threads that share it use different slots.
unsafe impl Sync for Slots {}

/// A piece of pinned memory and its event.
pub struct Slot<'a> {
    copies: &'a Copies,
    pub memory: *mut u8,
    event: Handle,
}

impl Slots {
    /// Pins `bytes`, for at most `count` slots. The context must be current.
    pub fn new(copies: Copies, bytes: usize, count: usize) -> Result<Self> {
        const DEVICE_MAP: c_uint = 2;
        const DISABLE_TIMING: c_uint = 2;
        // SAFETY: each call gets a place for its result.
        unsafe {
            let mut slots = Self {
                copies,
                memory: output(|memory| copies.calls.cuMemHostAlloc(memory, bytes, DEVICE_MAP))?
                    .cast(),
                bytes,
                events: Vec::new(),
            };
            for _ in 0..count {
                let event =
                    output(|event| copies.context.driver.cuEventCreate(event, DISABLE_TIMING))?;
                slots.events.push(event);
            }
            Ok(slots)
        }
    }

    /// The start of the memory.
    pub fn memory(&self) -> *mut u8 {
        self.memory
    }

    /// Its size.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Slot `index`, where each has `size` bytes.
    pub(super) fn slot(&self, index: usize, size: usize) -> Slot<'_> {
        assert!((index + 1) * size <= self.bytes);
        Slot {
            copies: &self.copies,
            memory: self.memory.wrapping_add(index * size),
            event: self.events[index],
        }
    }
}

impl Drop for Slots {
    fn drop(&mut self) {
        let _current = self.copies.context.enter();
        let _relaxed = self.copies.context.relax();
        // SAFETY: they are its own, and the memory goes only when no copy uses it.
        unsafe {
            for &event in &self.events {
                _ = self.copies.calls.cuEventSynchronize(event);
                _ = self.copies.context.driver.cuEventDestroy_v2(event);
            }
            _ = self.copies.calls.cuMemFreeHost(self.memory.cast());
        }
    }
}

impl Slot<'_> {
    pub fn is_free(&self) -> Result<bool> {
        // SAFETY: the event is live.
        match unsafe { self.copies.context.driver.cuEventQuery(self.event) } {
            Err(Error::NOT_READY) => Ok(false),
            other => other.map(|()| true),
        }
    }

    pub fn wait(&self) -> Result {
        // SAFETY: the event is live.
        unsafe { self.copies.calls.cuEventSynchronize(self.event) }
    }

    /// Marks it as in use until the job's stream has done what is queued now.
    pub fn mark(&self, job: &Job) -> Result {
        // SAFETY: the event is live, and the job vouches for its stream.
        unsafe {
            self.copies
                .context
                .driver
                .cuEventRecord(self.event, job.stream)
        }
    }
}

/// Bounce buffers, used in turn.
pub struct Bounce {
    slots: Slots,
    next: usize,
}

impl Bounce {
    const COUNT: usize = 8;
    /// The address in the buffer and the one on the device are equal modulo this.
    const ALIGNMENT: usize = 256;
    const SIZE: usize = BOUNCE_BYTES + 2 * Self::ALIGNMENT;

    pub fn new(copies: Copies) -> Result<Self> {
        let slots = Slots::new(copies, Self::COUNT * Self::SIZE, Self::COUNT)?;
        Ok(Self { slots, next: 0 })
    }

    /// Copies through the next buffer, whose leg to or from the device `send` queues.
    /// `false`, with nothing done, if that is too small or in use.
    pub fn copy(&mut self, job: &Job, send: impl FnOnce(&Job) -> Result) -> Result<bool> {
        let mut slot = self.slots.slot(self.next, Self::SIZE);
        self.next = (self.next + 1) % Self::COUNT;
        if job.bytes > BOUNCE_BYTES || !slot.is_free()? {
            return Ok(false);
        }
        let skew = (job.device as usize).wrapping_sub(slot.memory.addr()) % Self::ALIGNMENT;
        slot.memory = slot.memory.wrapping_add(skew);
        // SAFETY: the slot is free and, after the skew, still large enough.
        unsafe {
            if let Direction::ToDevice = job.direction {
                copy_nonoverlapping(job.host, slot.memory, job.bytes);
            }
            send(&job.through(slot.memory))?;
            slot.mark(job)?;
            if let Direction::ToHost = job.direction {
                slot.wait()?;
                copy_nonoverlapping(slot.memory, job.host, job.bytes);
            }
        }
        Ok(true)
    }
}
