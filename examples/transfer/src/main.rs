//! Shows the crossovers that the build found, times the tuned copier beside the driver's own copy,
//! and checks every protocol.

mod check;
mod host;
mod timing;

use std::process::ExitCode;

use transfer::{Copier, Direction, Domain};

tuner_runtime::include_tuned!();

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const ROUTES: [(Domain, Direction); 4] = [
    (Domain::Pageable, Direction::ToDevice),
    (Domain::Pageable, Direction::ToHost),
    (Domain::Pinned, Direction::ToDevice),
    (Domain::Pinned, Direction::ToHost),
];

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
    // SAFETY: each buffer is used on one stream, and the host waits for it before looking.
    unsafe { context.disable_event_tracking() };
    let stream = context.new_stream()?;
    let copier = Copier::load(&context)?;

    match copier.table() {
        None => println!("{} is not tuned, so all copies are plain", context.name()?),
        Some(table) => {
            println!("crossovers on {}:", table.device());
            for (domain, direction) in ROUTES {
                println!("  {domain:?}, {direction:?}: plain");
                for band in table.bands(domain, direction) {
                    println!("    from {} bytes: {}", band.from, band.protocol);
                }
            }
        }
    }
    timing::compare(&stream, &copier)?;
    check::all(&stream, &copier)
}
