//! What an `AnyKernel` needs to choose among a kernel's variants.

use std::any::{TypeId, type_name};

use crate::error::Error;

/// Whether the two are one type.
#[inline(always)]
pub fn is<A: 'static, B: 'static>() -> bool {
    TypeId::of::<A>() == TypeId::of::<B>()
}

/// A variant, or why it could not be loaded.
#[inline]
pub fn loaded<K>(variant: &Result<K, Error>) -> Result<&K, Error> {
    variant.as_ref().map_err(Error::clone)
}

/// The error for a launch of `kernel` with the types `T`, which no variant takes.
#[cold]
pub fn no_variant<T>(kernel: &'static str) -> Error {
    let types = type_name::<T>();
    Error::NoVariant { kernel, types }
}
