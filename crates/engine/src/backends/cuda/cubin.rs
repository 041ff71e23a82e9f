//! Reads a cubin, which is a 64-bit ELF file.

/// The machine code of the kernel `symbol`, with the functions that it calls. `None` for PTX.
pub fn instructions<'a>(image: &'a [u8], symbol: &str) -> Option<&'a [u8]> {
    let number = |at: usize, bytes: usize| {
        let digits = image.get(at..)?.get(..bytes)?.iter().rev();
        Some(digits.fold(0, |number, &byte| number << 8 | usize::from(byte)))
    };
    image.starts_with(b"\x7fELF\x02").then_some(())?;
    let (table, size, count) = (number(0x28, 8)?, number(0x3a, 2)?, number(0x3c, 2)?);
    // A section's name, as an offset into the section of names, and its bytes.
    let section = |index: usize| {
        let at = table + index * size;
        let bytes = image.get(number(at + 0x18, 8)?..)?;
        Some((number(at, 4)?, bytes.get(..number(at + 0x20, 8)?)?))
    };
    let (_, names) = section(number(0x3e, 2)?)?;
    let wanted = format!(".text.{symbol}\0");
    (0..count).filter_map(section).find_map(|(name, bytes)| {
        let is_wanted = names.get(name..)?.starts_with(wanted.as_bytes());
        is_wanted.then_some(bytes)
    })
}
