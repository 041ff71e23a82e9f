//! Times the copier and the driver's own copy in turns, each until its bytes have arrived.

use std::sync::Arc;
use std::time::Instant;

use tuner_runtime::cudarc::driver::{CudaStream, DevicePtr, result};

use crate::host::Host;
use crate::transfer::{Copier, Direction, Protocol};
use crate::{ROUTES, Result};

const MIB: usize = 1 << 20;

/// Of these, only 4 KiB, 64 KiB, 1 MiB and 256 MiB are tuned.
const SIZES: [usize; 14] = [
    8,
    1000,
    4096,
    30_000,
    65_536,
    100_001,
    200_000,
    700_000,
    MIB,
    3 * MIB,
    10_000_000,
    32 * MIB,
    100 * MIB,
    256 * MIB,
];

pub fn compare(stream: &Arc<CudaStream>, copier: &Copier) -> Result {
    let most = SIZES[SIZES.len() - 1];
    let buffer = stream.alloc_zeros::<u8>(most)?;
    let (device, _in_use) = buffer.device_ptr(stream);
    let raw = stream.cu_stream();
    let mut slower = 0;
    for (domain, direction) in ROUTES {
        let mut buffer = Host::new(stream, domain, 1, most)?;
        println!("\n{domain:?}, {direction:?}");
        println!("     bytes   plain µs  Copier µs    gain  protocol");
        for bytes in SIZES {
            let host = &mut buffer[..bytes];
            let mut protocol = Protocol::Plain;
            let mut times = [Vec::new(), Vec::new()];
            for turn in 0..4 * (16 * MIB / bytes).clamp(4, 100) {
                // Plain, tuned, tuned, plain: neither always follows the other.
                let is_tuned = matches!(turn % 4, 1 | 2);
                let pointer = host.as_mut_ptr().cast();
                let start = Instant::now();
                // SAFETY: both buffers hold `bytes`, and the stream is waited for.
                unsafe {
                    match (is_tuned, direction) {
                        (false, Direction::ToDevice) => {
                            result::memcpy_htod_async(device, host, raw)?;
                        }
                        (false, Direction::ToHost) => result::memcpy_dtoh_async(host, device, raw)?,
                        (true, Direction::ToDevice) => {
                            protocol = copier.to_device_raw(raw.cast(), pointer, device, bytes)?;
                        }
                        (true, Direction::ToHost) => {
                            protocol = copier.to_host_raw(raw.cast(), device, pointer, bytes)?;
                        }
                    }
                    result::stream::synchronize(raw)?;
                }
                times[usize::from(is_tuned)].push(start.elapsed().as_secs_f64() * 1e6);
            }
            let [plain, tuned] = times.map(median);
            let gain = plain / tuned;
            println!("{bytes:>10} {plain:>10.1} {tuned:>10.1} {gain:>6.2}×  {protocol}");
            slower += usize::from(tuned > 1.05 * plain + 1.0);
        }
    }
    let cases = ROUTES.len() * SIZES.len();
    println!("\nslower than plain by more than 5% plus 1 µs: {slower} of {cases} cases");
    Ok(())
}

fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}
