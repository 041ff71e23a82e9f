//! Reads a cubin, which is a 64-bit ELF file.

use tuner_core::dims::Resources;

use super::ptx::Parameter;

/// The little-endian number of so many `bytes` at `at`.
fn number(data: &[u8], at: usize, bytes: usize) -> Option<usize> {
    let digits = data.get(at..)?.get(..bytes)?.iter().rev();
    Some(digits.fold(0, |number, &byte| number << 8 | usize::from(byte)))
}

/// Whether `image` is ELF for NVIDIA's GPUs.
pub fn is_cubin(image: &[u8]) -> bool {
    const EM_CUDA: usize = 190;
    image.starts_with(b"\x7fELF\x02") && number(image, 0x12, 2) == Some(EM_CUDA)
}

/// The compute capability that a cubin is for.
pub fn capability(image: &[u8]) -> Option<u32> {
    // Version 8 of the format moved it from the first byte of the flags to the second.
    let at = 0x30 + usize::from(*image.get(8)? >= 8);
    image.get(at).map(|&sm| sm.into())
}

/// The header of the section called `name`, and all that follows it.
fn header<'a>(image: &'a [u8], name: &str) -> Option<&'a [u8]> {
    is_cubin(image).then_some(())?;
    let field = |at, bytes| number(image, at, bytes);
    let (table, size) = (image.get(field(0x28, 8)?..)?, field(0x3a, 2)?);
    let names = content(image, table.get(field(0x3e, 2)? * size..)?)?;
    let wanted = format!("{name}\0");
    (0..field(0x3c, 2)?).find_map(|index| {
        let header = table.get(index * size..)?;
        let own = names.get(number(header, 0, 4)?..)?;
        own.starts_with(wanted.as_bytes()).then_some(header)
    })
}

fn content<'a>(image: &'a [u8], header: &[u8]) -> Option<&'a [u8]> {
    let bytes = image.get(number(header, 0x18, 8)?..)?;
    bytes.get(..number(header, 0x20, 8)?)
}

/// The machine code of the kernel `symbol`, with the functions that it calls. `None` for PTX.
pub fn instructions<'a>(image: &'a [u8], symbol: &str) -> Option<&'a [u8]> {
    content(image, header(image, &format!(".text.{symbol}"))?)
}

/// How many bytes its variables in global memory have. `None` if its sections cannot be read.
pub fn global_bytes(image: &[u8]) -> Option<usize> {
    header(image, ".symtab")?;
    let size = |name| number(header(image, name)?, 0x20, 8);
    Some(
        [".nv.global", ".nv.global.init"]
            .into_iter()
            .filter_map(size)
            .sum(),
    )
}

/// The attributes in one of the `.nv.info` sections, as `cuobjdump -elf` lists them: each one's kind
/// and its value.
fn attributes<'a>(image: &'a [u8], section: &str) -> Option<Vec<(u8, &'a [u8])>> {
    const HAS_LENGTH: u8 = 4;
    let (mut rest, mut found) = (content(image, header(image, section)?)?, Vec::new());
    while let [format, kind, low, high, after @ ..] = rest {
        let length = usize::from(u16::from_le_bytes([*low, *high]));
        let value;
        (value, rest) = after.split_at_checked(if *format == HAS_LENGTH { length } else { 0 })?;
        found.push((*kind, value));
    }
    Some(found)
}

/// What the kernel `symbol` uses, and its parameters. `None` if there is no such kernel.
pub fn describe(image: &[u8], symbol: &str) -> Option<(Resources, Vec<Parameter>)> {
    const MAX_THREADS: u8 = 0x05;
    const REQUIRED_THREADS: u8 = 0x10;
    const PARAMETER: u8 = 0x17;
    const REGISTERS: u8 = 0x2f;
    /// Its form in a kernel whose parameters take over 4 KiB.
    const LARGE_PARAMETER: u8 = 0x45;
    let (mut resources, mut parameters) = (Resources::default(), Vec::new());
    for (kind, value) in attributes(image, &format!(".nv.info.{symbol}"))? {
        match kind {
            MAX_THREADS | REQUIRED_THREADS => {
                let axes = (0..3).filter_map(|axis| number(value, 4 * axis, 4));
                resources.max_threads = axes.map(|it| it as u32).fold(1, u32::saturating_mul);
            }
            PARAMETER => parameters.push((number(value, 4, 2)?, number(value, 8, 4)? >> 18)),
            LARGE_PARAMETER => parameters.push((number(value, 4, 2)?, number(value, 8, 2)?)),
            _ => {}
        }
    }
    // The section of its code names its symbol's index, by which the file's attributes know it.
    let index = number(header(image, &format!(".text.{symbol}"))?, 0x2c, 3)?;
    let mut of_file = attributes(image, ".nv.info").into_iter().flatten();
    let own =
        of_file.find(|&(kind, value)| kind == REGISTERS && number(value, 0, 4) == Some(index));
    resources.registers = own.and_then(|it| number(it.1, 4, 4)).unwrap_or(0) as u32;
    parameters.sort_unstable();
    let parameters = parameters.into_iter().map(|(_, size)| (size, None));
    Some((resources, parameters.collect()))
}
