//! The table that the program prints: one line for each kernel and shape.

use std::fmt::Display;
use std::sync::Arc;

use tuner_runtime::Choice;
use tuner_runtime::cudarc::driver::{CudaGraph, CudaStream};

use crate::{Result, timer};

/// What a kernel's speed is compared with.
pub enum Yardstick {
    /// A copy that moves as many bytes as the kernel must.
    Copy(usize),
    /// cuBLAS, which is the default.
    Cublas,
}

pub struct Table {
    stream: Arc<CudaStream>,
    bytes_per_us: f64,
    gains: Vec<f64>,
}

impl Table {
    /// Measures the copy bandwidth, and prints the heading.
    pub fn start(stream: &Arc<CudaStream>) -> Result<Self> {
        let bytes_per_us = timer::copy_bandwidth(stream)?;
        let name = stream.context().name()?;
        println!("{name} copies at {:.0} GB/s.\n", bytes_per_us / 1e3);
        println!("| Kernel | Shape | Default, µs | Tuned, µs | Gain | Share | Config |");
        println!("|---|---|--:|--:|--:|---|---|");
        Ok(Self {
            stream: stream.clone(),
            bytes_per_us,
            gains: Vec::new(),
        })
    }

    /// Times `graphs`, the default's and then the tuned kernel's, and prints their line.
    pub fn add(
        &mut self,
        kernel: &str,
        sizes: &[usize],
        choice: Choice<impl Display>,
        graphs: &[CudaGraph],
        yardstick: Yardstick,
    ) -> Result {
        let times = timer::compare(&self.stream, graphs)?;
        let (default, tuned) = (times[0], times[1]);
        let percent = |us: f64| 100.0 * us / tuned;
        let share = match yardstick {
            Yardstick::Copy(bytes) => {
                format!("{:.0}% of copy", percent(bytes as f64 / self.bytes_per_us))
            }
            Yardstick::Cublas => format!("{:.0}% of cuBLAS", percent(default)),
        };
        let shape = sizes
            .iter()
            .map(usize::to_string)
            .collect::<Vec<_>>()
            .join(" × ");
        let gain = default / tuned;
        println!(
            "| {kernel} | {shape} | {default:.1} | {tuned:.1} | {gain:.2}× | {share} | {choice} |"
        );
        self.gains.push(gain);
        Ok(())
    }

    pub fn finish(self) {
        let count = self.gains.len();
        let mean = (self.gains.iter().map(|gain| gain.ln()).sum::<f64>() / count as f64).exp();
        let least = self.gains.into_iter().fold(f64::MAX, f64::min);
        println!(
            "\nAll {count} match the CPU. The gains' geometric mean is {mean:.2}×, and the least is {least:.3}×."
        );
    }
}
