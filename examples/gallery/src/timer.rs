//! Times launches in CUDA graphs, which keeps this program's own speed out of the figures.

use std::sync::Arc;

use tuner_runtime::cudarc::driver::{CudaGraph, CudaStream, sys};

use crate::Result;

const LAUNCHES: usize = 10;
const ROUNDS: usize = 24;

/// A graph that repeats `launch`.
pub fn record(stream: &Arc<CudaStream>, mut launch: impl FnMut() -> Result) -> Result<CudaGraph> {
    stream.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED)?;
    (0..LAUNCHES).try_for_each(|_| launch())?;
    let flags = sys::CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
    Ok(stream.end_capture(flags)?.ok_or("nothing was launched")?)
}

/// The mean microseconds of one launch in each graph, without the two slowest rounds. They take turns,
/// so drift affects all alike. A median would jump with the clock of a GPU at its power limit.
pub fn compare(stream: &Arc<CudaStream>, graphs: &[CudaGraph]) -> Result<Vec<f64>> {
    let mark = || stream.record_event(Some(sys::CUevent_flags::CU_EVENT_DEFAULT));
    let mut times = vec![Vec::new(); graphs.len()];
    for round in 0..ROUNDS {
        let mut turns = Vec::from_iter(graphs.iter().zip(&mut times));
        if round % 2 == 1 {
            turns.reverse();
        }
        for (graph, times) in turns {
            // While the first runs, the second is queued behind it.
            graph.launch()?;
            let start = mark()?;
            graph.launch()?;
            times.push(f64::from(start.elapsed_ms(&mark()?)?) * 1e3 / LAUNCHES as f64);
        }
    }
    let mean = |mut times: Vec<f64>| {
        times.sort_by(f64::total_cmp);
        times[..ROUNDS - 2].iter().sum::<f64>() / (ROUNDS - 2) as f64
    };
    Ok(times.into_iter().map(mean).collect())
}

/// Bytes read and written in a microsecond by the driver's copy of 1 GiB.
pub fn copy_bandwidth(stream: &Arc<CudaStream>) -> Result<f64> {
    const BYTES: usize = 1 << 30;
    let (from, mut to) = (
        stream.alloc_zeros::<u8>(BYTES)?,
        stream.alloc_zeros::<u8>(BYTES)?,
    );
    let mark = || stream.record_event(Some(sys::CUevent_flags::CU_EVENT_DEFAULT));
    let mut best = f64::MAX;
    // Not in a graph, where the driver may choose a slower way to copy.
    for _ in 0..ROUNDS {
        stream.memcpy_dtod(&from, &mut to)?;
        let start = mark()?;
        stream.memcpy_dtod(&from, &mut to)?;
        best = best.min(f64::from(start.elapsed_ms(&mark()?)?) * 1e3);
    }
    Ok(2.0 * BYTES as f64 / best)
}
