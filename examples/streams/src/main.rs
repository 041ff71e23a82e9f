//! Runs chains of small kernels on many streams, which overlap only as far as the driver has
//! connections for them. The number of connections must be set before the process starts.
//!
//! With `--ensure`, the program restarts itself with the tuned number. With `--late`, it makes the
//! mistake of setting that number in `main`, which `verify_env` reports.

use std::error::Error;
use std::ffi::c_void;
use std::process::ExitCode;
use std::time::Instant;

use tuner_runtime::cudarc::driver::result;

tuner_runtime::include_tuned!();

const STREAMS: usize = 32;
const CHAIN: usize = 4;
const KERNEL_NS: u64 = 200_000;
const STEPS: usize = 15;

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<(), Box<dyn Error>> {
    let choice = streams::choice()?;
    match std::env::args().nth(1).as_deref() {
        None => {}
        Some("--ensure") => streams::ensure_env()?,
        Some("--late") => {
            // A library has started the driver by now, so the variable has no effect.
            tuner_runtime::cuda_available()?;
            let connections = choice.config.cuda_device_max_connections.to_string();
            // SAFETY: no thread of this program reads the environment meanwhile.
            unsafe { std::env::set_var("CUDA_DEVICE_MAX_CONNECTIONS", connections) };
        }
        Some(other) => return Err(format!("`{other}` is neither --ensure nor --late").into()),
    }
    println!("choice: {choice}");
    match streams::verify_env() {
        Ok(()) => println!("environment: as chosen"),
        Err(error) => println!("environment: {error}"),
    }
    println!("step: {:.3} ms", median_step_ms()?);
    Ok(())
}

fn median_step_ms() -> Result<f64, Box<dyn Error>> {
    let context = tuner_runtime::cuda_context(0)?;
    let streams = (0..STREAMS).map(|_| context.new_stream());
    let streams = streams.collect::<Result<Vec<_>, _>>()?;
    let ptx = concat!(include_str!("wait.ptx"), "\0");
    // SAFETY: the text is PTX and ends in a zero, and the module is never unloaded.
    let kernel = unsafe {
        let module = result::module::load_data(ptx.as_ptr().cast())?;
        result::module::get_function(module, c"wait".into())?
    };

    let mut nanoseconds = KERNEL_NS;
    let mut arguments = [(&raw mut nanoseconds).cast::<c_void>()];
    let mut times = Vec::new();
    for _ in 0..STEPS {
        let start = Instant::now();
        for stream in &streams {
            for _ in 0..CHAIN {
                let (one, stream) = ((1, 1, 1), stream.cu_stream());
                // SAFETY: the kernel takes one `u64`, and touches no memory.
                unsafe { result::launch_kernel(kernel, one, one, 0, stream, &mut arguments) }?;
            }
        }
        context.synchronize()?;
        times.push(start.elapsed().as_secs_f64() * 1e3);
    }
    times.sort_by(f64::total_cmp);
    Ok(times[STEPS / 2])
}
