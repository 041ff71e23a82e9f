//! What a GPU can launch. It needs no GPU, so it can answer for other architectures too.

use crate::device::Device;
use crate::dims::{LaunchDims, Resources};

/// The shared memory that a block gets without opting in to more.
pub const SHARED_WITHOUT_OPT_IN: u32 = 48 * 1024;

const REGISTERS_PER_BLOCK: u64 = 65_536;

/// A limit that a launch would break.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Excess {
    /// A count is above its limit.
    Count {
        /// What is counted.
        what: &'static str,
        /// How many the launch has.
        count: u64,
        /// How many it may have.
        limit: u64,
    },
    /// A block needs more registers than there are.
    Registers {
        /// Registers of one thread.
        registers: u32,
        /// Threads of one block.
        threads: u64,
    },
    /// The grid is not a whole number of clusters.
    RaggedClusters,
}

impl std::fmt::Display for Excess {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match *self {
            Self::Count { what, count, limit } => {
                write!(f, "{count} {what} exceeds the limit of {limit}")
            }
            Self::Registers { registers, threads } => {
                write!(
                    f,
                    "{registers} registers × {threads} threads exceeds 65,536"
                )?;
                if u64::from(registers) * threads <= REGISTERS_PER_BLOCK {
                    f.write_str(" once rounded up to the units that the GPU allocates")?;
                }
                Ok(())
            }
            Self::RaggedClusters => f.write_str("the grid is not a multiple of the cluster"),
        }
    }
}

/// Checks a launch. Before compiling, pass `Resources::default()` to check the device's limits alone.
#[inline]
pub fn check(device: &Device, resources: &Resources, dims: &LaunchDims) -> Result<(), Excess> {
    let within = |what, count: u64, limit: u32| {
        if count <= limit.into() {
            Ok(())
        } else {
            Err(Excess::Count {
                what,
                count,
                limit: limit.into(),
            })
        }
    };
    let volume = |axes: [u32; 3]| axes.into_iter().map(u64::from).fold(1, u64::saturating_mul);
    let threads = volume(dims.block);
    within("threads per block", threads, 1024)?;
    within("threads along the block's z", dims.block[2].into(), 64)?;
    within(
        "blocks along the grid's x",
        dims.grid[0].into(),
        i32::MAX as u32,
    )?;
    within("blocks along the grid's y", dims.grid[1].into(), 65_535)?;
    within("blocks along the grid's z", dims.grid[2].into(), 65_535)?;
    if dims.cluster != [1; 3] {
        within(
            "blocks per cluster",
            volume(dims.cluster),
            if device.sm >= 90 { 8 } else { 1 },
        )?;
        if dims
            .grid
            .iter()
            .zip(dims.cluster)
            .any(|(grid, cluster)| grid.checked_rem(cluster) != Some(0))
        {
            return Err(Excess::RaggedClusters);
        }
    }
    // Registers go to warps in units of 256, and each of four partitions holds whole warps.
    let per_warp = (u64::from(resources.registers) * 32).next_multiple_of(256);
    if per_warp * threads.div_ceil(32).next_multiple_of(4) > REGISTERS_PER_BLOCK {
        return Err(Excess::Registers {
            registers: resources.registers,
            threads,
        });
    }
    if resources.max_threads != 0 {
        within(
            "threads per block (the kernel's own bound)",
            threads,
            resources.max_threads,
        )?;
    }
    let shared = resources.shared_bytes(dims);
    within("bytes of shared memory", shared, device.max_shared)?;
    if dims.cooperative {
        let resident = wave(device, resources, dims).min(u32::MAX.into()) as u32;
        let what = "blocks in a cooperative launch";
        within(what, volume(dims.grid), resident)?;
    }
    Ok(())
}

/// About how many blocks of a launch the whole GPU runs at once.
pub fn wave(device: &Device, resources: &Resources, dims: &LaunchDims) -> u64 {
    let (most_threads, most_blocks) = match device.sm {
        75 => (1024, 16),
        86..89 => (1536, 16),
        89 | 110.. => (1536, 24),
        _ => (2048, 32),
    };
    let warps = dims
        .block
        .iter()
        .fold(1, |all, &it| u64::from(it).saturating_mul(all))
        .div_ceil(32)
        .clamp(1, 32);
    let per_warp = (u64::from(resources.registers.max(1)) * 32).next_multiple_of(256);
    // From compute capability 8.0, the system takes 1 KiB of shared memory for each block.
    let reserved = if device.sm >= 80 { 1024 } else { 0 };
    let shared = resources.shared_bytes(dims) + reserved;
    let shared = shared.next_multiple_of(128);
    // Each of four partitions holds whole warps.
    let resident = (most_threads / 32 / warps)
        .min(REGISTERS_PER_BLOCK / 4 / per_warp * 4 / warps)
        .min((u64::from(device.max_shared) + reserved) / shared.max(1));
    resident.clamp(1, most_blocks) * u64::from(device.sm_count.max(1))
}

/// A typical GPU of compute capability `sm`, to check against where none is at hand.
pub fn typical_device(sm: u32) -> Device {
    let (sm_count, shared_kib) = match sm {
        ..70 => (56, 48),
        70..75 => (80, 96),
        75..80 => (40, 64),
        80 | 87 => (108, 163),
        90..120 => (132, 227),
        _ => (84, 99),
    };
    Device::gpu(format!("sm_{sm}"), sm, sm_count, shared_kib * 1024)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn block_of(threads: u32) -> LaunchDims {
        crate::dims::linear(1, threads, 0)
    }

    #[test]
    fn registers_limit_the_block_as_the_driver_does() {
        // An H100 reports at most 384 threads for a kernel of 167 registers.
        let heavy = Resources {
            registers: 167,
            ..Resources::default()
        };
        let check = |threads| check(&typical_device(90), &heavy, &block_of(threads));
        assert_eq!(check(384), Ok(()));
        assert!(check(385).is_err());
        assert_eq!(
            check(1024).unwrap_err().to_string(),
            "167 registers × 1024 threads exceeds 65,536"
        );
    }

    #[test]
    fn shared_memory_depends_on_the_architecture() {
        let dims = LaunchDims {
            shared_bytes: 200_000,
            ..block_of(32)
        };
        assert_eq!(
            check(&typical_device(90), &Resources::default(), &dims),
            Ok(())
        );
        let excess = check(&typical_device(80), &Resources::default(), &dims).unwrap_err();
        assert_eq!(
            excess.to_string(),
            "200000 bytes of shared memory exceeds the limit of 166912"
        );
    }
}
