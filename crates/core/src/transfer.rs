//! The protocols for copies between the host and a GPU, and the tables that choose one by size.

use std::fmt;

/// A kind of host memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Domain {
    /// Ordinary memory, such as a `Vec`'s.
    Pageable,
    /// Memory that the driver allocated or registered.
    Pinned,
}

/// Which way a copy goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Direction {
    /// From the host to the device.
    ToDevice,
    /// From the device to the host.
    ToHost,
}

/// A way to copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Protocol {
    /// The driver's own copy.
    Plain,
    /// Through a pinned bounce buffer, in one piece. For pageable memory.
    Eager,
    /// Through pinned chunks, which threads fill or drain while others travel. For pageable memory.
    Pipeline(Pipeline),
    /// Pins the memory in place for the time of the copy. For pageable memory.
    Register,
    /// A kernel that reads or writes mapped host memory: the buffer itself if it is pinned, else a
    /// bounce buffer.
    ZeroCopy,
}

/// The settings of [`Protocol::Pipeline`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Pipeline {
    /// The bytes of a chunk.
    pub chunk: usize,
    /// The chunks for each thread.
    pub depth: usize,
    /// The threads, the caller's among them.
    pub threads: usize,
    /// Whether the threads' stores bypass the processor's cache, on x86-64.
    pub streaming: bool,
}

impl Pipeline {
    /// A pipeline with these fields.
    pub const fn new(chunk: usize, depth: usize, threads: usize, streaming: bool) -> Self {
        Self {
            chunk,
            depth,
            threads,
            streaming,
        }
    }

    /// The pinned memory that it needs.
    pub const fn bytes(&self) -> usize {
        self.chunk
            .saturating_mul(self.depth)
            .saturating_mul(self.threads)
    }
}

/// The protocol for the sizes from `from` up to the next band's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Band {
    /// The crossover: the least size, in bytes.
    pub from: usize,
    /// The protocol.
    pub protocol: Protocol,
}

/// The bands of one model of GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Table {
    device: &'static str,
    bands: [[&'static [Band]; 2]; 2],
}

/// The largest copy that goes through a bounce buffer.
pub const BOUNCE_BYTES: usize = 256 << 10;

/// The most memory that a pipeline's chunks may take.
pub const MAX_PIPELINE_BYTES: usize = 64 << 20;

/// A band, for generated code.
pub const fn band(from: usize, protocol: Protocol) -> Band {
    Band { from, protocol }
}

/// A table, for generated code. `bands` is indexed by domain, then direction.
pub const fn table(device: &'static str, bands: [[&'static [Band]; 2]; 2]) -> Table {
    Table { device, bands }
}

impl Table {
    /// The name of the GPU that it was measured on.
    pub const fn device(&self) -> &'static str {
        self.device
    }

    /// The bands, smallest first. Sizes below the first take the plain copy.
    pub const fn bands(&self, domain: Domain, direction: Direction) -> &'static [Band] {
        self.bands[domain as usize][direction as usize]
    }

    /// The protocol for a copy of `bytes`.
    #[inline]
    pub fn protocol(&self, domain: Domain, direction: Direction, bytes: usize) -> Protocol {
        look_up(self.bands(domain, direction), bytes)
    }
}

/// The protocol that `bands` give a copy of `bytes`.
#[inline]
pub fn look_up(mut bands: &[Band], bytes: usize) -> Protocol {
    while let [smaller @ .., last] = bands {
        if bytes >= last.from {
            return last.protocol;
        }
        bands = smaller;
    }
    Protocol::Plain
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Plain => f.pad("plain"),
            Self::Eager => f.pad("eager"),
            Self::Register => f.pad("register"),
            Self::ZeroCopy => f.pad("zero_copy"),
            Self::Pipeline(Pipeline {
                chunk,
                depth,
                threads,
                streaming,
            }) => {
                let stores = if *streaming { ", streaming" } else { "" };
                f.pad(&format!(
                    "pipeline (chunk {chunk}, depth {depth}, threads {threads}{stores})"
                ))
            }
        }
    }
}
