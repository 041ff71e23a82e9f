//! Device buffers that are quick to make and to check, even in a debug build.

use std::sync::Arc;

use half::{bf16, f16};
use tuner_runtime::cudarc::driver::{CudaSlice, CudaStream, CudaView, CudaViewMut};

use crate::Result;

/// An input repeats this many random values. The count is prime, so neighbouring rows differ.
pub const PERIOD: usize = 65_521;

/// A float type, in which every bit pattern is a value.
pub trait Float: Copy {
    fn narrow(value: f64) -> Self;
    fn widen(self) -> f64;
}

impl Float for f32 {
    fn narrow(value: f64) -> Self {
        value as f32
    }
    fn widen(self) -> f64 {
        self.into()
    }
}

impl Float for f16 {
    fn narrow(value: f64) -> Self {
        Self::from_f64(value)
    }
    fn widen(self) -> f64 {
        self.into()
    }
}

impl Float for bf16 {
    fn narrow(value: f64) -> Self {
        Self::from_f64(value)
    }
    fn widen(self) -> f64 {
        self.into()
    }
}

/// Floats on the GPU. They are kept as bytes, so cudarc does not need its `f16` feature.
pub struct Buffer<T> {
    bytes: CudaSlice<u8>,
    period: Vec<T>,
}

impl<T: Float> Buffer<T> {
    /// Seeded values from `low` up to `high`.
    pub fn random(
        stream: &Arc<CudaStream>,
        len: usize,
        seed: u64,
        [low, high]: [f64; 2],
    ) -> Result<Self> {
        let mut state = seed;
        let next = |_| {
            state = state
                .wrapping_mul(6_364_136_223_846_793_005)
                .wrapping_add(1);
            T::narrow(low + (high - low) * (state >> 40) as f64 / f64::from(1 << 24))
        };
        Self::repeating(stream, len, (0..PERIOD).map(next).collect())
    }

    /// One value throughout.
    pub fn filled(stream: &Arc<CudaStream>, len: usize, value: f64) -> Result<Self> {
        Self::repeating(stream, len, vec![T::narrow(value); PERIOD])
    }

    fn repeating(stream: &Arc<CudaStream>, len: usize, period: Vec<T>) -> Result<Self> {
        let bytes = stream.alloc_zeros(len * size_of::<T>())?;
        let mut buffer = Self { bytes, period };
        buffer.reset()?;
        Ok(buffer)
    }

    /// Puts back what it held at first.
    pub fn reset(&mut self) -> Result {
        let stream = self.bytes.stream().clone();
        let (total, mut done) = (
            self.bytes.len(),
            size_of_val(&*self.period).min(self.bytes.len()),
        );
        // SAFETY: floats have no padding, and `done` is within them.
        let period: &[u8] =
            unsafe { std::slice::from_raw_parts(self.period.as_ptr().cast(), done) };
        stream.memcpy_htod(period, &mut self.bytes.slice_mut(..done))?;
        while done < total {
            let more = done.min(total - done);
            let (front, mut back) = self.bytes.split_at_mut(done);
            stream.memcpy_dtod(&front.slice(..more), &mut back.slice_mut(..more))?;
            done += more;
        }
        Ok(())
    }

    /// What element `index` held at first.
    pub fn initial(&self, index: usize) -> f64 {
        self.period[index % PERIOD].widen()
    }

    pub fn view(&self) -> CudaView<'_, T> {
        // SAFETY: any bytes are floats, and an allocation is aligned for them.
        unsafe { self.bytes.transmute(self.len()) }.expect("the length is its own")
    }

    pub fn view_mut(&mut self) -> CudaViewMut<'_, T> {
        let len = self.len();
        // SAFETY: any bytes are floats, and an allocation is aligned for them.
        unsafe { self.bytes.transmute_mut(len) }.expect("the length is its own")
    }

    fn len(&self) -> usize {
        self.bytes.len() / size_of::<T>()
    }

    /// Checks runs of `run` elements, the first, the last and a spread of others, against `want`,
    /// which gives the run that starts at an index.
    pub fn check(
        &self,
        run: usize,
        tolerances: [f64; 2],
        want: impl Fn(usize) -> Vec<f64>,
    ) -> Result {
        self.check_some(24, run, tolerances, want)
    }

    /// The same, with this many `others`.
    pub fn check_some(
        &self,
        others: usize,
        run: usize,
        [rtol, atol]: [f64; 2],
        want: impl Fn(usize) -> Vec<f64>,
    ) -> Result {
        let runs = self.len() / run;
        let spread = (1..=others).map(|step| step * 2_654_435_761 % runs);
        for start in spread.chain([0, runs - 1]).map(|index| index * run) {
            let range = start * size_of::<T>()..(start + run) * size_of::<T>();
            let bytes = self.bytes.stream().clone_dtoh(&self.bytes.slice(range))?;
            // SAFETY: each chunk has the size of one float, and any bytes are a float.
            let read =
                |chunk: &[u8]| unsafe { chunk.as_ptr().cast::<T>().read_unaligned() }.widen();
            let (got, want) = (bytes.chunks(size_of::<T>()).map(read), want(start));
            assert_eq!(want.len(), run);
            for (index, (got, want)) in (start..).zip(got.zip(want)) {
                if got.is_nan() || (got - want).abs() > atol + rtol * want.abs() {
                    return Err(format!("element {index} is {got}, and the CPU has {want}").into());
                }
            }
        }
        Ok(())
    }
}
