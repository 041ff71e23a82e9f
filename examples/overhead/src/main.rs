//! Times `choice`, and a launch beside a raw `cuLaunchKernel` of the same binary. Run it with
//! `--release`.

use std::ffi::{CString, c_void};
use std::hint::black_box;
use std::time::Instant;

use tuner_runtime::Gpu;
use tuner_runtime::cudarc::driver::{CudaContext, DevicePtr, result, sys};

tuner_runtime::include_tuned!();

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Launches in a row: too few to fill the stream's queue, so none waits for the GPU.
const BATCH: usize = 256;
const ROUNDS: usize = 401;

fn main() -> Result {
    let context = tuner_runtime::cuda_context(0)?;
    // SAFETY: there is one stream. With tracking, cudarc records an event for each buffer, which a
    // raw launch does not.
    unsafe { context.disable_event_tracking() };
    let kernel = scale::Kernel::load(&context)?;
    let shape = scale::Shape { n: 1024 };
    println!("device      {}", context.name()?);
    println!("config      {}", kernel.choice(shape)?);

    time_choice("tuned shape", &kernel, &[shape])?;
    let others: Vec<_> = (1..=64).map(|n| scale::Shape { n: 96 * n }).collect();
    time_choice("64 others", &kernel, &others)?;
    time_launches(&context, &kernel, shape)
}

fn time_choice(label: &str, kernel: &scale::Kernel, shapes: &[scale::Shape]) -> Result {
    const CALLS: usize = 100_000;
    let mut times = Vec::new();
    for _ in 0..51 {
        let mut shapes = shapes.iter().cycle();
        times.push(nanoseconds(CALLS, || {
            let shape = *shapes.next().ok_or("no shapes")?;
            black_box(&black_box(kernel).choice(black_box(shape))?);
            Ok(())
        })?);
    }
    println!("choice      {:.1} ns ({label})", median(times));
    Ok(())
}

fn time_launches(
    context: &std::sync::Arc<CudaContext>,
    kernel: &scale::Kernel,
    shape: scale::Shape,
) -> Result {
    let stream = context.new_stream()?;
    let mut out = stream.alloc_zeros::<f32>(shape.n)?;
    let input = stream.alloc_zeros::<f32>(shape.n)?;
    let addresses = [out.device_ptr(&stream).0, input.device_ptr(&stream).0];
    let handle = stream.cu_stream();

    let selection = scale::Selector::new(&describe(context)?)?.select(shape)?;
    let binary = selection.binary.ok_or("no binary fits this GPU")?;
    let (dims, n) = (selection.dims, shape.n as i32);
    // SAFETY: the binary is a cubin that the build made for this GPU.
    let function = unsafe {
        let module = result::module::load_data(binary.bytes.as_ptr().cast())?;
        result::module::get_function(module, CString::new(binary.symbol)?)?
    };
    let mut arguments: [*mut c_void; 3] = [
        (&raw const addresses[0]).cast_mut().cast(),
        (&raw const addresses[1]).cast_mut().cast(),
        (&raw const n).cast_mut().cast(),
    ];

    let mut times: [Vec<f64>; 3] = Default::default();
    // They take turns, in an order that rotates, so that drift affects all alike.
    for way in (0..ROUNDS).flat_map(|round| [0, 1, 2].map(|turn| (round + turn) % 3)) {
        // SAFETY: all three pass the buffers and the length that the kernel takes.
        let time = unsafe {
            match way {
                0 => nanoseconds(BATCH, || {
                    let (blocks, threads) = (dims.grid[0], dims.block[0]);
                    let (arguments, extra) = (arguments.as_mut_ptr(), std::ptr::null_mut());
                    let status = sys::cuLaunchKernel(
                        function, blocks, 1, 1, threads, 1, 1, 0, handle, arguments, extra,
                    );
                    Ok(status.result()?)
                }),
                1 => nanoseconds(BATCH, || {
                    Ok(kernel.launch(&stream, black_box(shape), &mut out, &input)?)
                }),
                _ => nanoseconds(BATCH, || {
                    let [out, input] = addresses;
                    Ok(kernel.launch_raw(handle.cast(), black_box(shape), out, input)?)
                }),
            }
        };
        times[way].push(time?);
        stream.synchronize()?;
    }
    let [raw, typed, on_handles] = times;
    println!("raw         {:.0} ns (cuLaunchKernel)", median(raw.clone()));
    for (label, times) in [("launch", typed), ("launch_raw", on_handles)] {
        let ratio = median(times.iter().zip(&raw).map(|(it, raw)| it / raw).collect());
        println!("{label:<11} {:.0} ns ({ratio:.3}× raw)", median(times));
    }
    Ok(())
}

fn describe(context: &CudaContext) -> Result<Gpu> {
    use sys::CUdevice_attribute as Attribute;
    let (major, minor) = context.compute_capability()?;
    let count = context.attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
    let shared =
        context.attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?;
    let [sm, count, shared] = [major * 10 + minor, count, shared].map(|value| value as u32);
    Ok(Gpu::new(context.name()?, sm, count, shared))
}

/// The mean time of one of `calls` calls.
fn nanoseconds(calls: usize, mut call: impl FnMut() -> Result) -> Result<f64> {
    let start = Instant::now();
    for _ in 0..calls {
        call()?;
    }
    Ok(start.elapsed().as_secs_f64() * 1e9 / calls as f64)
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
