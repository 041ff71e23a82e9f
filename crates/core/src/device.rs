//! What identifies a device, for every backend.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::env::consts::{ARCH, OS};
use std::hash::{Hash, Hasher};

/// A model of device. Two devices of one model are equal.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "tune", derive(serde::Serialize, serde::Deserialize))]
pub struct Device {
    /// The model's name, such as `NVIDIA H100 80GB HBM3`.
    pub name: Cow<'static, str>,
    /// The devices that share machine code: `sm_9x`, or a target such as `x86_64-linux`.
    pub family: Cow<'static, str>,
    /// Instruction sets, separated by spaces.
    pub features: Cow<'static, str>,
    /// Compute capability: 90 for 9.0, and 0 for a CPU.
    pub sm: u32,
    /// Multiprocessors: 1 for a CPU.
    pub sm_count: u32,
    /// The most shared memory that a block can opt in to, in bytes: 0 for a CPU.
    pub max_shared: u32,
    /// The group that works on it. A group counts as a model of its own.
    #[cfg_attr(
        feature = "tune",
        serde(default, skip_serializing_if = "Ranks::is_one")
    )]
    pub ranks: Ranks,
}

/// A group's size, and this process's rank in it. All ranks share their results, so only the size
/// is compared and stored.
#[derive(Clone, Copy, Debug, Eq)]
#[cfg_attr(
    feature = "tune",
    derive(serde::Serialize, serde::Deserialize),
    serde(transparent)
)]
pub struct Ranks {
    /// How many there are.
    pub world: u32,
    /// This process's.
    #[cfg_attr(feature = "tune", serde(skip))]
    pub own: u32,
}

impl Ranks {
    /// A process that works alone.
    pub const ONE: Self = Self::of(1);

    /// The first rank of `world`.
    pub const fn of(world: u32) -> Self {
        Self { world, own: 0 }
    }

    /// Whether there is no other rank.
    pub fn is_one(&self) -> bool {
        self.world == 1
    }
}

impl Default for Ranks {
    fn default() -> Self {
        Self::ONE
    }
}

impl PartialEq for Ranks {
    fn eq(&self, other: &Self) -> bool {
        self.world == other.world
    }
}

impl PartialOrd for Ranks {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Ranks {
    fn cmp(&self, other: &Self) -> Ordering {
        self.world.cmp(&other.world)
    }
}

impl Hash for Ranks {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.world.hash(state);
    }
}

impl Device {
    /// The CPU's ID among a machine's devices.
    pub const CPU_ID: &str = "cpu";

    /// A GPU, as the driver describes it.
    pub fn gpu(name: String, sm: u32, sm_count: u32, max_shared: u32) -> Self {
        let family = format!("sm_{}x", sm / 10).into();
        Self {
            name: name.into(),
            family,
            features: "".into(),
            sm,
            sm_count,
            max_shared,
            ranks: Ranks::ONE,
        }
    }

    /// A CPU of this program's own architecture, from its name and instruction sets.
    pub fn cpu((name, features): (String, Vec<&str>)) -> Self {
        Self {
            family: format!("{ARCH}-{OS}").into(),
            features: features.join(" ").into(),
            ..Self::gpu(name, 0, 1, 0)
        }
    }

    /// This device as rank `rank` of a group of `size` sees it. `name` describes all their devices.
    pub fn in_group(&self, name: String, rank: usize, size: usize) -> Self {
        let ranks = Ranks {
            world: size as u32,
            own: rank as u32,
        };
        Self {
            name: name.into(),
            ranks,
            ..self.clone()
        }
    }

    /// Whether code that was built for `other` runs here.
    pub fn runs_code_for(&self, other: &Device) -> bool {
        let has = |needed| {
            self.features
                .split_whitespace()
                .any(|feature| feature == needed)
        };
        self.family == other.family
            && self.sm >= other.sm
            && self.ranks == other.ranks
            && (self.features == other.features || other.features.split_whitespace().all(has))
    }
}
