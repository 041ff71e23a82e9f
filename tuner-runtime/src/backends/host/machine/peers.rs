//! Memory that the workers of one machine share. Its files have no name, so a killed job leaves none.

use std::ffi::{OsStr, c_void};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::ffi::OsStrExt;

use super::MOAT_BYTES;
use crate::engine::bench::machine::Address;
use crate::engine::bench::{PeerMemory, Setback};

/// Shared memory in this process.
#[derive(Default)]
pub struct SharedMemory {
    own: Vec<(File, Mapping)>,
    mapped: Vec<Mapping>,
}

/// A whole file, between two moats.
struct Mapping {
    start: *mut c_void,
    bytes: usize,
}

impl Mapping {
    fn new(file: &File) -> io::Result<Self> {
        let checked = |start| match start {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            _ => Ok(start),
        };
        let len = file.metadata()?.len() as usize;
        let bytes = len + 2 * MOAT_BYTES;
        // SAFETY: a fresh anonymous mapping, whose middle the file then replaces.
        unsafe {
            let reserved = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
            let start = checked(libc::mmap(
                std::ptr::null_mut(),
                bytes,
                libc::PROT_NONE,
                reserved,
                -1,
                0,
            ))?;
            let mapping = Self { start, bytes };
            let (access, shared) = (
                libc::PROT_READ | libc::PROT_WRITE,
                libc::MAP_SHARED | libc::MAP_FIXED,
            );
            checked(libc::mmap(
                start.byte_add(MOAT_BYTES),
                len,
                access,
                shared,
                file.as_raw_fd(),
                0,
            ))?;
            Ok(mapping)
        }
    }

    fn address(&self) -> Address {
        self.start as Address + MOAT_BYTES as Address
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: `new` mapped exactly this.
        unsafe { libc::munmap(self.start, self.bytes) };
    }
}

fn unavailable(error: io::Error) -> Setback {
    Setback::Unavailable(format!("cannot share memory between ranks: {error}"))
}

impl PeerMemory for SharedMemory {
    fn allocate(&mut self, bytes: u64) -> Result<(Address, Vec<u8>), Setback> {
        // SAFETY: the name ends in a zero, and nothing else owns the new descriptor.
        let file = unsafe {
            match libc::memfd_create(c"tuner-peers".as_ptr(), libc::MFD_CLOEXEC) {
                -1 => return Err(unavailable(io::Error::last_os_error())),
                descriptor => File::from_raw_fd(descriptor),
            }
        };
        let mapping = file
            .set_len(bytes)
            .and_then(|()| Mapping::new(&file))
            .map_err(unavailable)?;
        let path = format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd());
        let address = mapping.address();
        self.own.push((file, mapping));
        Ok((address, path.into()))
    }

    fn map(&mut self, handle: &[u8]) -> Result<Address, Setback> {
        let open = || {
            let path = OsStr::from_bytes(handle);
            // In another container, that number is some other process's.
            if !std::fs::read_link(path)?
                .to_string_lossy()
                .contains("memfd:tuner-peers")
            {
                return Err(io::Error::other("they do not see the same processes"));
            }
            Mapping::new(&File::options().read(true).write(true).open(path)?)
        };
        let mapping = open().map_err(unavailable)?;
        let address = mapping.address();
        self.mapped.push(mapping);
        Ok(address)
    }

    fn unmap_all(&mut self) {
        self.mapped.clear();
    }
}
