//! The methods in which the `Kernel` of a group kernel differs: each takes the group.

pub(super) const HOST_LOAD: &str = "\
/// Finds the variants that every rank of `group` may run. All ranks must call it together.
///
/// # Errors
/// On all ranks, if one had no compiler for the kernel or has another spec.
pub fn load(group: &impl rt::Group) -> rt::Result<Self> {
    rt::HostLauncher::load_in_group(group, rt::Variants::All).map(Self)
}

/// As [`Self::load`], but it always runs the default: the baseline for a comparison.
///
/// # Errors
/// As for [`Self::load`].
pub fn load_default(group: &impl rt::Group) -> rt::Result<Self> {
    rt::HostLauncher::load_in_group(group, rt::Variants::Defaults).map(Self)
}";

pub(super) const TYPED_LOAD: &str = "\
/// Loads the variants that every rank of `group` may run. All ranks must call it together.
///
/// # Errors
/// On all ranks, if one cannot load the default or has another spec.
pub fn load(context: &rt::Arc<rt::CudaContext>, group: &impl rt::Group) -> rt::Result<Self> {
    rt::CudaLauncher::load_in_group(context, group, rt::Variants::All).map(Self)
}

/// As [`Self::load`], but it always runs the default: the baseline for a comparison.
///
/// # Errors
/// As for [`Self::load`].
pub fn load_default(
    context: &rt::Arc<rt::CudaContext>,
    group: &impl rt::Group,
) -> rt::Result<Self> {
    rt::CudaLauncher::load_in_group(context, group, rt::Variants::Defaults).map(Self)
}";

pub(super) const RAW_LOAD: &str = "\
/// Loads the variants that every rank of `group` may run. All ranks must call it together.
///
/// # Errors
/// On all ranks, if one cannot load the default or has another spec.
///
/// # Safety
/// `context` must be a `CUcontext` that outlives the kernel.
pub unsafe fn load_raw(context: *mut rt::c_void, group: &impl rt::Group) -> rt::Result<Self> {
    // SAFETY: the caller's promise.
    unsafe { rt::CudaLauncher::load_raw_in_group(context, group, rt::Variants::All) }.map(Self)
}";

pub(super) const RETUNE: &str = "\
/// Tunes for `shapes`, or for those in tuner.toml if there are none, and switches all ranks to
/// the winners. All ranks of the group that loaded it must call it together, while none
/// launches it. It goes on from the caches, for about rank 0's `budget` at most.
///
/// # Errors
/// On all ranks, if one cannot tune, or has another spec or other `shapes`.
pub fn retune(
    &self,
    group: &impl rt::Group,
    shapes: &[Shape],
    budget: rt::Duration,
) -> rt::Result<()> {
    self.0.retune_in_group(group, shapes, budget)
}";
