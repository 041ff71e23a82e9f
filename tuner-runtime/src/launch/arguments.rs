//! A launch's arguments: checked, then laid out as an array of pointers to their values.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ptr;

use tuner_core::int::Int;

use super::checked::{Checked, Number, narrow};
use crate::error::Error;

/// One argument of a launch.
#[derive(Clone, Copy)]
pub enum Argument<'a> {
    /// An array.
    Buffer {
        /// Its start.
        pointer: *mut c_void,
        /// Its number of elements, where that is known.
        len: Option<usize>,
    },
    /// A scalar or struct, by its address.
    Value(*const c_void, PhantomData<&'a ()>),
    /// The next of the computed scalars.
    Computed,
}

impl<'a> Argument<'a> {
    /// An optional buffer that is left out.
    pub const NULL: Self = Self::Buffer {
        pointer: ptr::null_mut(),
        len: None,
    };

    /// An input in this process's memory.
    #[inline]
    pub fn slice<T>(slice: &'a [T]) -> Self {
        Self::Buffer {
            pointer: slice.as_ptr().cast_mut().cast(),
            len: Some(slice.len()),
        }
    }

    /// An output in this process's memory.
    #[inline]
    pub fn slice_mut<T>(slice: &'a mut [T]) -> Self {
        Self::Buffer {
            pointer: slice.as_mut_ptr().cast(),
            len: Some(slice.len()),
        }
    }

    /// A buffer of unknown length in a device's memory.
    #[inline]
    pub fn address(address: u64) -> Self {
        Self::Buffer {
            pointer: ptr::without_provenance_mut(address as usize),
            len: None,
        }
    }

    /// A scalar or struct.
    #[inline]
    pub fn value<T: Copy>(value: &'a T) -> Self {
        Self::Value(ptr::from_ref(value).cast(), PhantomData)
    }
}

/// A computed argument, in its own type, at the start of 8 bytes.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Scalar(MaybeUninit<u64>);

/// The value of the expression `text`, as an argument of type `T`.
#[inline]
pub fn scalar<T: Number>(text: &'static str, int: Int) -> Checked<Scalar> {
    const { assert!(size_of::<T>() <= 8 && align_of::<T>() <= align_of::<u64>()) };
    let mut room = MaybeUninit::<u64>::uninit();
    let value = narrow(text, int)?;
    // SAFETY: a `T` fits, as asserted above.
    unsafe { room.as_mut_ptr().cast::<T>().write(value) };
    Ok(Scalar(room))
}

/// The length and alignment that one buffer needs.
pub struct Buffer {
    /// The argument's name.
    pub name: &'static str,
    /// The text and the value of its least length.
    pub len: (&'static str, Int),
    /// Its alignment in bytes, a power of two.
    pub align: usize,
}

/// Checks the buffers among `arguments` against `demands`, which are in the same order.
#[inline]
pub(super) fn check(
    kernel: &'static str,
    demands: &[Buffer],
    arguments: &[Argument],
) -> Result<(), Error> {
    let buffers = arguments.iter().filter_map(|argument| match *argument {
        Argument::Buffer { pointer, len } => Some((pointer, len)),
        Argument::Value(..) | Argument::Computed => None,
    });
    for ((pointer, given), demand) in buffers.zip(demands) {
        let Buffer {
            name: argument,
            len: (text, needed),
            align,
        } = *demand;
        if let Some(len) = given {
            let needed = narrow(text, needed).map_err(|violation| violation.in_kernel(kernel))?;
            if len < needed {
                return Err(Error::BufferTooShort {
                    kernel,
                    argument,
                    len,
                    needed,
                });
            }
        }
        // An empty slice has an arbitrary address, which is never read.
        if pointer.addr() & (align - 1) != 0 && given != Some(0) {
            return Err(Error::Misaligned {
                kernel,
                argument,
                align,
            });
        }
    }
    Ok(())
}

/// A pointer to each argument's value. They point into `arguments` and `scalars`.
#[inline]
pub(super) fn pointers<const N: usize>(
    arguments: &[Argument; N],
    scalars: &[Scalar],
) -> [*mut c_void; N] {
    let mut scalars = scalars.iter();
    arguments.each_ref().map(|argument| {
        let pointer: *const c_void = match argument {
            Argument::Buffer { pointer, .. } => ptr::from_ref(pointer).cast(),
            Argument::Value(value, _) => *value,
            Argument::Computed => scalars.next().map_or(ptr::null(), ptr::from_ref).cast(),
        };
        pointer.cast_mut()
    })
}
