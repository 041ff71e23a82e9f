//! Checks each kernel on the CPU, times it beside its default, and prints a Markdown table.

mod buffer;
mod kernels;
mod table;
mod timer;

use std::process::ExitCode;

tuner_runtime::include_tuned!();

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result {
    let context = tuner_runtime::cuda_context(0)?;
    // SAFETY: all work is on one stream, so no buffer needs events to order its uses.
    unsafe { context.disable_event_tracking() };
    let stream = context.new_stream()?;

    let mut table = table::Table::start(&stream)?;
    kernels::rmsnorm::run(&stream, &mut table)?;
    kernels::softmax::run(&stream, &mut table)?;
    kernels::transpose::run(&stream, &mut table)?;
    kernels::sum_squares::run(&stream, &mut table)?;
    kernels::adam::run(&stream, &mut table)?;
    kernels::attention::run(&stream, &mut table)?;
    kernels::gemm::run(&stream, &mut table)?;
    table.finish();
    kernels::gemm::sweep(&stream)
}
