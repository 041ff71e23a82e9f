//! Memory with unmapped pages on both sides, so that a write far past a buffer faults.

use std::ffi::{OsStr, c_int, c_void};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::ffi::OsStrExt;
use std::ptr::null_mut;

/// How much is left unmapped on each side.
const MARGIN_BYTES: usize = 16 << 20;

/// Memory that starts at a page, and is unmapped when this is dropped.
pub struct Mapping {
    start: *mut c_void,
    whole_bytes: usize,
    /// The file behind shared memory. It has no name, so a killed job leaves nothing behind.
    _file: Option<File>,
}

/// `mmap` from offset 0, with its error as a `Result`.
///
/// # Safety
/// With `MAP_FIXED` among `flags`, nothing may be using the range.
unsafe fn map(
    at: *mut c_void,
    bytes: usize,
    access: c_int,
    flags: c_int,
    descriptor: c_int,
) -> io::Result<*mut c_void> {
    // SAFETY: the caller's promise.
    match unsafe { libc::mmap(at, bytes, access, flags, descriptor, 0) } {
        libc::MAP_FAILED => Err(io::Error::last_os_error()),
        start => Ok(start),
    }
}

impl Mapping {
    fn new(bytes: usize, file: Option<File>) -> io::Result<Self> {
        const PRIVATE: c_int = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        let (kind, descriptor) = file
            .as_ref()
            .map_or((PRIVATE, -1), |file| (libc::MAP_SHARED, file.as_raw_fd()));
        let whole_bytes = bytes + 2 * MARGIN_BYTES;
        // SAFETY: a fresh anonymous mapping, whose middle the usable memory then replaces.
        unsafe {
            let start = map(null_mut(), whole_bytes, libc::PROT_NONE, PRIVATE, -1)?;
            let mapping = Self {
                start,
                whole_bytes,
                _file: file,
            };
            let middle = start.byte_add(MARGIN_BYTES);
            let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, kind | libc::MAP_FIXED);
            map(middle, bytes.max(1), access, flags, descriptor)?;
            Ok(mapping)
        }
    }

    /// Memory for this process alone.
    pub fn private(bytes: usize) -> io::Result<Self> {
        Self::new(bytes, None)
    }

    /// Memory that other processes of this machine can map, and the handle that they need for it.
    pub fn shared(bytes: usize) -> io::Result<(Self, Vec<u8>)> {
        // SAFETY: the name ends in a zero, and nothing else owns the new descriptor.
        let file = unsafe {
            match libc::memfd_create(c"tuner-peers".as_ptr(), libc::MFD_CLOEXEC) {
                -1 => return Err(io::Error::last_os_error()),
                descriptor => File::from_raw_fd(descriptor),
            }
        };
        file.set_len(bytes as u64)?;
        let path = format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd());
        Ok((Self::new(bytes, Some(file))?, path.into()))
    }

    /// Maps the memory that another process made by [`Self::shared`].
    pub fn open(handle: &[u8]) -> io::Result<Self> {
        let path = OsStr::from_bytes(handle);
        // In another container, the process number in the path is some other process's.
        if !std::fs::read_link(path)?
            .to_string_lossy()
            .contains("memfd:tuner-peers")
        {
            return Err(io::Error::other("they do not see the same processes"));
        }
        let file = File::options().read(true).write(true).open(path)?;
        Self::new(file.metadata()?.len() as usize, Some(file))
    }

    /// Where the usable memory starts.
    pub fn address(&self) -> u64 {
        (self.start as usize + MARGIN_BYTES) as u64
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: `new` mapped exactly this.
        unsafe { libc::munmap(self.start, self.whole_bytes) };
    }
}

/// Has the allocator keep what this process frees. A compiler frees and takes the same megabytes
/// for each unit, and giving them back in between costs thousands of page faults.
pub fn keep_freed_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: these calls take only numbers.
    unsafe {
        libc::mallopt(libc::M_TRIM_THRESHOLD, 256 << 20);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 32 << 20);
        libc::mallopt(libc::M_TOP_PAD, 16 << 20);
    }
}

/// How many threads this process has, and how many pages of memory it occupies.
pub fn footprint() -> Option<(u64, u64)> {
    let stat = std::fs::read_to_string("/proc/self/stat").ok()?;
    // The second field is the program's name, which may hold spaces. The third follows it.
    let (_, rest) = stat.rsplit_once(") ")?;
    let field = |number: usize| rest.split(' ').nth(number - 3)?.parse().ok();
    Some((field(20)?, field(24)?))
}

/// How many more bytes this process could occupy, within the limit of its container.
pub fn available() -> Option<u64> {
    let info = std::fs::read_to_string("/proc/meminfo").ok()?;
    let (_, rest) = info.split_once("MemAvailable:")?;
    let kib: u64 = rest.split_whitespace().next()?.parse().ok()?;
    let limit = |path| std::fs::read_to_string(path).ok()?.trim().parse().ok();
    let limits = [
        "/sys/fs/cgroup/memory.max",
        "/sys/fs/cgroup/memory/memory.limit_in_bytes",
    ];
    limits
        .into_iter()
        .filter_map(limit)
        .chain([kib * 1024])
        .min()
}
