//! A launch's arguments: checked, then laid out as an array of pointers to their values.

use std::cell::UnsafeCell;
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
    /// A struct that is built at this address, from these fields.
    Built(*mut u8, &'static [Field], PhantomData<&'a ()>),
}

/// One field of a struct that a launch builds.
pub struct Field {
    /// Where it starts in the struct.
    pub offset: usize,
    /// Its size.
    pub bytes: usize,
    /// The index of the argument whose value it gets.
    pub from: usize,
}

/// Memory for a struct of `BYTES` that a launch builds.
#[repr(C, align(16))]
pub struct Room<const BYTES: usize>(UnsafeCell<[u8; BYTES]>);

impl<const BYTES: usize> Room<BYTES> {
    /// Zeroed memory.
    #[inline]
    pub fn zeroed() -> Self {
        Self(UnsafeCell::new([0; BYTES]))
    }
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

    /// A struct that is built in `room`.
    #[inline]
    pub fn built<const BYTES: usize>(room: &'a Room<BYTES>, fields: &'static [Field]) -> Self {
        assert!(fields.iter().all(|it| it.offset + it.bytes <= BYTES));
        Self::Built(room.0.get().cast(), fields, PhantomData)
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
    /// For a workspace, its index among those. It needs more than `len`.
    pub workspace: Option<usize>,
    /// Its alignment in bytes, a power of two.
    pub align: usize,
}

/// Checks the buffers among `arguments` against `demands`, which are in the same order.
/// `workspace` gives the length that the workspace with some index needs.
#[inline]
pub(super) fn check(
    kernel: &'static str,
    demands: &[Buffer],
    arguments: &[Argument],
    workspace: impl Fn(usize) -> Result<usize, Error>,
) -> Result<(), Error> {
    let buffers = arguments.iter().filter_map(|argument| match *argument {
        Argument::Buffer { pointer, len } => Some((pointer, len)),
        _ => None,
    });
    for ((pointer, given), demand) in buffers.zip(demands) {
        let Buffer {
            name: argument,
            len: (text, needed),
            align,
            ..
        } = *demand;
        if let Some(len) = given {
            let needed = match demand.workspace {
                Some(index) => workspace(index)?,
                None => narrow(text, needed).map_err(|violation| violation.in_kernel(kernel))?,
            };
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

/// A pointer to each argument's value. They point into `arguments` and `scalars`, and into the
/// structs, which are built now.
///
/// # Safety
/// Each field of a struct must have the size of the argument that it is from.
#[inline]
pub(super) unsafe fn pointers<const N: usize>(
    arguments: &[Argument; N],
    scalars: &[Scalar],
) -> [*mut c_void; N] {
    let mut scalars = scalars.iter();
    let pointers = arguments.each_ref().map(|argument| {
        let pointer: *const c_void = match argument {
            Argument::Buffer { pointer, .. } => ptr::from_ref(pointer).cast(),
            Argument::Value(value, _) => *value,
            Argument::Computed => scalars.next().map_or(ptr::null(), ptr::from_ref).cast(),
            Argument::Built(room, ..) => room.cast(),
        };
        pointer.cast_mut()
    });
    for argument in arguments {
        if let Argument::Built(room, fields, _) = *argument {
            for field in fields {
                let from = pointers[field.from].cast();
                // SAFETY: the caller's promise, and `Argument::built` saw that the field fits.
                unsafe { ptr::copy_nonoverlapping(from, room.add(field.offset), field.bytes) };
            }
        }
    }
    pointers
}
