//! Two ranks tune an all-reduce together, run it and check the sums. Each takes its own GPU, or
//! they share the only one.

mod pair;
mod shared;

use std::error::Error;
use std::process::ExitCode;
use std::time::Duration;

use tuner_runtime::Group;
use tuner_runtime::cudarc::driver::CudaContext;
use tuner_runtime::cudarc::driver::sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT;

use self::pair::Pair;
use self::shared::share;

tuner_runtime::include_tuned!();

const N: usize = 262_144;
const LAUNCHES: usize = 10;

fn main() -> ExitCode {
    tuner_runtime::init();
    let both = || -> Result<bool, Box<dyn Error>> {
        tuner_runtime::cuda_available()?;
        let pair = Pair::start()?;
        run(&pair)?;
        Ok(pair.finish()?)
    };
    match both().inspect_err(|error| eprintln!("error: {error}")) {
        Ok(true) => ExitCode::SUCCESS,
        _ => ExitCode::FAILURE,
    }
}

/// Whole numbers, whose sums are exact.
fn input(rank: usize, index: usize) -> f32 {
    (index % 1009 * (rank + 1) + rank) as f32
}

fn run(group: &impl Group) -> Result<(), Box<dyn Error>> {
    let (rank, world) = (group.rank(), group.size());
    let context = tuner_runtime::cuda_context(rank % CudaContext::device_count()? as usize)?;
    let stream = context.default_stream();
    let shape = allreduce::Shape { n: N };

    let kernel = allreduce::Kernel::load(&context, group)?;
    kernel.retune(group, &[shape], Duration::from_secs(20))?;

    let own: Vec<f32> = (0..N).map(|index| input(rank, index)).collect();
    let inputs = share(&stream, group, &own)?;
    let sm_count = context.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize;
    let flags = share(&stream, group, &vec![0u32; sm_count * world])?;
    let mut sum = stream.alloc_zeros::<f32>(N)?;
    for _ in 0..LAUNCHES {
        // SAFETY: tuner.toml describes the kernel, and the shared buffers have its lengths.
        unsafe { kernel.launch(&stream, shape, &mut sum, &inputs, &flags) }?;
    }
    let sum = stream.clone_dtoh(&sum)?;
    let expected = |index| (0..world).map(|rank| input(rank, index)).sum::<f32>();
    if let Some(index) = (0..N).find(|&index| sum[index] != expected(index)) {
        return Err(format!(
            "sum[{index}] is {} on rank {rank}, not {}",
            sum[index],
            expected(index)
        )
        .into());
    }

    // No rank leaves, and frees its buffers, while another still uses them.
    group.all_gather(&[])?;
    let choice = kernel.choice(shape)?;
    println!(
        "rank {rank} of {world} on {}: the sums are right, with {} ({})",
        context.name()?,
        choice.config,
        choice.origin
    );
    Ok(())
}
