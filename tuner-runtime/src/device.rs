//! What identifies a device, for every backend.

use std::borrow::Cow;

/// A model of device. Two cards of one model are equal.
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
}

impl Device {
    /// Whether code that was built for `other` runs here.
    pub fn runs_code_for(&self, other: &Device) -> bool {
        let has = |needed| {
            self.features
                .split_whitespace()
                .any(|feature| feature == needed)
        };
        self.family == other.family
            && self.sm >= other.sm
            && other.features.split_whitespace().all(has)
    }
}
