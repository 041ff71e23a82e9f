//! Pinned memory that copies are staged through.

use std::ffi::c_uint;
use std::ptr::copy_nonoverlapping;

use super::link::{Job, Link, Status};
use super::table::{BOUNCE_BYTES, Direction};
use crate::backends::cuda::driver::{DriverError, Handle, output};

/// Pinned memory, and an event for each slot that it is cut into, which tells when that is free.
pub struct Slots {
    link: Link,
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
    link: &'a Link,
    pub memory: *mut u8,
    event: Handle,
}

impl Slots {
    /// Pins `bytes`, for at most `count` slots. The context must be current.
    pub fn new(link: Link, bytes: usize, count: usize) -> Status<Self> {
        const DEVICE_MAP: c_uint = 2;
        const DISABLE_TIMING: c_uint = 2;
        // SAFETY: each call gets a place for its result.
        unsafe {
            let mut slots = Self {
                link,
                memory: output(|memory| link.calls.cuMemHostAlloc(memory, bytes, DEVICE_MAP))?
                    .cast(),
                bytes,
                events: Vec::new(),
            };
            for _ in 0..count {
                let event = output(|event| link.driver.cuEventCreate(event, DISABLE_TIMING))?;
                slots.events.push(event);
            }
            Ok(slots)
        }
    }

    pub fn memory(&self) -> *mut u8 {
        self.memory
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Slot `index`, where each has `size` bytes.
    pub fn slot(&self, index: usize, size: usize) -> Slot<'_> {
        assert!((index + 1) * size <= self.bytes);
        Slot {
            link: &self.link,
            memory: self.memory.wrapping_add(index * size),
            event: self.events[index],
        }
    }
}

impl Drop for Slots {
    fn drop(&mut self) {
        let _current = self.link.enter();
        let _relaxed = self.link.relax_capture();
        // SAFETY: they are its own, and the memory goes only when no copy uses it.
        unsafe {
            for &event in &self.events {
                _ = self.link.calls.cuEventSynchronize(event);
                _ = self.link.driver.cuEventDestroy_v2(event);
            }
            _ = self.link.calls.cuMemFreeHost(self.memory.cast());
        }
    }
}

impl Slot<'_> {
    pub fn is_free(&self) -> Status<bool> {
        // SAFETY: the event is live.
        match unsafe { self.link.driver.cuEventQuery(self.event) } {
            Err(DriverError::NOT_READY) => Ok(false),
            other => other.map(|()| true),
        }
    }

    pub fn wait(&self) -> Status {
        // SAFETY: the event is live.
        unsafe { self.link.calls.cuEventSynchronize(self.event) }
    }

    /// Keeps it until the job's stream has done what is queued now.
    pub fn mark(&self, job: &Job) -> Status {
        // SAFETY: the event is live, and the job vouches for its stream.
        unsafe { self.link.driver.cuEventRecord(self.event, job.stream) }
    }
}

/// Bounce buffers, used in turn.
pub struct Bounce {
    slots: Slots,
    next: usize,
}

impl Bounce {
    const COUNT: usize = 8;
    /// A copy lies in its buffer as it does on the device, to this many bytes.
    const ALIGNMENT: usize = 256;
    const SIZE: usize = BOUNCE_BYTES + 2 * Self::ALIGNMENT;

    pub fn new(link: Link) -> Status<Self> {
        let slots = Slots::new(link, Self::COUNT * Self::SIZE, Self::COUNT)?;
        Ok(Self { slots, next: 0 })
    }

    /// Copies through the next buffer, whose leg to or from the device `send` queues.
    /// `false`, with nothing done, if that is too small or in use.
    pub fn copy(&mut self, job: &Job, send: impl FnOnce(&Job) -> Status) -> Status<bool> {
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
