//! Checks every protocol byte for byte, at odd sizes and offsets, and that it keeps stream order.

use std::sync::Arc;

use tuner_runtime::cudarc::driver::{CudaStream, sys};

use crate::Result;
use crate::host::Host;
use crate::transfer::{Copier, Domain, Pipeline, Protocol};

const POISON: u8 = 0xff;
const SIZES: [usize; 8] = [0, 1, 15, 17, 4099, 65_537, 262_143, 5_000_011];

/// Pairs of byte offsets: into the host buffer, and into the device buffer.
const OFFSETS: [(usize, usize); 4] = [(0, 0), (1, 17), (13, 6), (4095, 255)];
const SLACK: usize = 8192;

const fn pipeline(threads: usize, streaming: bool) -> Protocol {
    Protocol::Pipeline(Pipeline::new(100_003, 3, threads, streaming))
}

pub fn all(stream: &Arc<CudaStream>, tuned: &Copier) -> Result {
    // Its period is a prime, so that a misplaced chunk shows.
    let period: Vec<u8> = (0..65_521_u64).map(|i| (i * i / 7 % 251) as u8).collect();
    let pattern = period.repeat(80);
    for (domain, protocol) in [
        (Domain::Pageable, Protocol::Plain),
        (Domain::Pageable, Protocol::Eager),
        (Domain::Pageable, pipeline(1, false)),
        (Domain::Pageable, pipeline(7, true)),
        (Domain::Pageable, Protocol::Register),
        (Domain::Pageable, Protocol::ZeroCopy),
        (Domain::Pinned, Protocol::Plain),
        (Domain::Pinned, Protocol::ZeroCopy),
    ] {
        let copier = Copier::load_with(stream.context(), protocol)?;
        let taken = round_trips(stream, &copier, domain, &pattern)
            .map_err(|error| format!("{protocol} on {domain:?} memory: {error}"))?;
        let kind = std::mem::discriminant::<Protocol>;
        let own = taken.iter().filter(|it| kind(it) == kind(&protocol));
        match own.count() {
            0 => return Err(format!("{protocol} never ran on {domain:?} memory").into()),
            own => println!("exact in {own} copies: {protocol} on {domain:?} memory"),
        }
        stays_plain_under_capture(stream, &copier, domain)?;
    }
    for domain in [Domain::Pageable, Domain::Pinned] {
        round_trips(stream, tuned, domain, &pattern)?;
    }
    Ok(())
}

/// Sends parts of `pattern` to the device and back, and returns the protocols that were taken.
///
/// Nothing waits between the steps, so a copy that left the stream's order would be undone by the
/// poisoning before it, or be read too early by the copy after it.
fn round_trips(
    stream: &Arc<CudaStream>,
    copier: &Copier,
    domain: Domain,
    pattern: &[u8],
) -> Result<Vec<Protocol>> {
    let most = SIZES[SIZES.len() - 1] + SLACK;
    let poison = vec![POISON; most];
    let device_poison = stream.clone_htod(&poison)?;
    let mut device = stream.alloc_zeros::<u8>(most)?;
    let mut source = Host::new(stream, domain, POISON, most)?;
    let mut target = Host::new(stream, domain, POISON, most)?;
    let mut taken = Vec::new();
    for bytes in SIZES {
        for (host_at, device_at) in OFFSETS {
            let data = &pattern[taken.len()..][..bytes];
            let span = bytes + SLACK;
            let (there, here) = (device_at..device_at + bytes, host_at..host_at + bytes);
            source[here.clone()].copy_from_slice(data);
            target[..span].copy_from_slice(&poison[..span]);

            stream.memcpy_dtod(&device_poison, &mut device)?;
            let mut part = device.slice_mut(there.clone());
            taken.push(copier.to_device(stream, &source[here.clone()], &mut part)?);
            if domain == Domain::Pageable {
                // As after the plain copy, pageable memory is the caller's again at once.
                source[..span].copy_from_slice(&poison[..span]);
            }
            taken.push(copier.to_host(stream, &device.slice(there), &mut target[here])?);
            if domain == Domain::Pinned {
                stream.synchronize()?;
            }

            let framed = |at: usize| [&poison[..at], data, &poison[..SLACK - at]].concat();
            if target[..span] != framed(host_at)
                || stream.clone_dtoh(&device.slice(..span))? != framed(device_at)
            {
                return Err(format!("{bytes} bytes at offset {host_at} differ").into());
            }
        }
    }
    Ok(taken)
}

fn stays_plain_under_capture(stream: &Arc<CudaStream>, copier: &Copier, domain: Domain) -> Result {
    const BYTES: usize = 200_000;
    let mut source = Host::new(stream, domain, 1, BYTES)?;
    let mut device = stream.alloc_zeros::<u8>(BYTES)?;
    stream.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL)?;
    copier.to_device(stream, &source[..], &mut device)?;
    let flags = sys::CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
    let graph = stream.end_capture(flags)?.ok_or("nothing was captured")?;
    // A graph reads the source when it is launched, which a staged copy would not.
    source.fill(2);
    graph.launch()?;
    if stream.clone_dtoh(&device)? != source[..] {
        return Err("a captured copy did not read its source at launch".into());
    }
    Ok(())
}
