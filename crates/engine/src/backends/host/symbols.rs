//! Keeps an object file's symbols from meeting another's, with no help from a linker or `objcopy`.
//!
//! Two configs of one source define the same names. A linker would refuse that or, for C++'s inline
//! functions, keep one config's code for both.

use std::ops::Range;

/// `object`, in which no defined symbol but `entry` can match one of another object. A format other
/// than COFF, little-endian ELF or 64-bit Mach-O is returned as it is.
pub fn isolate(object: &[u8], entry: &str) -> Vec<u8> {
    let mut file = File(object.to_vec());
    let edited = match object {
        [0x7f, b'E', b'L', b'F', class @ (1 | 2), 1, ..] => {
            file.rename_in_elf(entry, 4 * usize::from(*class))
        }
        [0xcf, 0xfa, 0xed, 0xfe, ..] => file.rename_in_mach_o(entry),
        // COFF starts with its machine: x86-64, Arm64 or x86.
        [0x64, 0x86 | 0xaa, ..] | [0x4c, 0x01, ..] => file.make_static_in_coff(entry),
        _ => None,
    };
    edited.map_or_else(|| object.to_vec(), |()| file.0)
}

/// An object file's bytes. Each method gives `None` where an offset lies outside them.
struct File(Vec<u8>);

impl File {
    fn get(&self, at: usize, bytes: usize) -> Option<usize> {
        let digits = self.0.get(at..at.checked_add(bytes)?)?.iter().rev();
        Some(digits.fold(0, |number, &byte| number << 8 | usize::from(byte)))
    }

    fn set(&mut self, at: usize, bytes: usize, value: usize) -> Option<()> {
        let value = (value as u64).to_le_bytes();
        (self.0.get_mut(at..at + bytes)?).copy_from_slice(&value[..bytes]);
        Some(())
    }

    /// The text at `at`, up to its zero byte.
    fn name(&self, at: usize) -> Option<&[u8]> {
        self.0.get(at..)?.split(|&byte| byte == 0).next()
    }

    /// Adds `.ENTRY` to the name of each of `symbols`, which begin with an offset into `strings`.
    /// The longer table of strings goes at the end of the file, and its place is returned.
    fn rename(
        &mut self,
        symbols: Vec<usize>,
        strings: Range<usize>,
        entry: &str,
    ) -> Option<Range<usize>> {
        let mut table = self.0.get(strings.clone())?.to_vec();
        for symbol in symbols {
            let name = self.name(strings.start + self.get(symbol, 4)?)?;
            if !name.is_empty() && !is_entry(name, entry) {
                let renamed = [name, b".", entry.as_bytes(), b"\0"].concat();
                self.set(symbol, 4, table.len())?;
                table.extend(renamed);
            }
        }
        table.resize(table.len().next_multiple_of(8), 0);
        let start = self.0.len();
        self.0.extend(table);
        Some(start..self.0.len())
    }

    /// Local symbols are renamed too, since one of them may name a group of sections to merge.
    /// An address has `word` bytes.
    fn rename_in_elf(&mut self, entry: &str, word: usize) -> Option<()> {
        const SHT_SYMTAB: usize = 2;
        let (first, size) = (self.get(24 + 2 * word, word)?, self.get(34 + 3 * word, 2)?);
        let mut sections = (0..self.get(36 + 3 * word, 2)?).map(|index| first + index * size);
        let symbols = sections.find(|at| self.get(at + 4, 4) == Some(SHT_SYMTAB))?;
        // Where a section's header has its start, its length and the section that it is linked to.
        let [start, length, link] = [2, 3, 4].map(|words| 8 + words * word);
        let strings = first + self.get(symbols + link, 4)? * size;
        let content = |section: usize| {
            let start = self.get(section + start, word)?;
            Some(start..start + self.get(section + length, word)?)
        };
        let (symbol_bytes, section) = if word == 8 { (24, 6) } else { (16, 14) };
        let is_defined = |symbol: &usize| self.get(symbol + section, 2) != Some(0);
        let all = content(symbols)?.step_by(symbol_bytes);
        let moved = self.rename(all.filter(is_defined).collect(), content(strings)?, entry)?;
        self.set(strings + start, word, moved.start)?;
        self.set(strings + length, word, moved.len())
    }

    fn rename_in_mach_o(&mut self, entry: &str) -> Option<()> {
        const LC_SYMTAB: usize = 2;
        const N_SECT_AND_N_EXT: usize = 0x0f;
        const N_PEXT: usize = 0x10;
        let commands = std::iter::successors(Some(32), |at| Some(at + self.get(at + 4, 4)?));
        let mut commands = commands.take(self.get(16, 4)?);
        let command = commands.find(|&at| self.get(at, 4) == Some(LC_SYMTAB))?;
        let [first, count, strings, size] = [8, 12, 16, 20].map(|at| self.get(command + at, 4));
        let symbols = (first?..first? + count? * 16).step_by(16);
        let kind = |symbol: usize| self.get(symbol + 4, 1).map(|kind| kind & !N_PEXT);
        let defined = symbols.filter(|&it| kind(it) == Some(N_SECT_AND_N_EXT));
        let (defined, strings) = (defined.collect(), strings?..strings? + size?);
        let is_last = strings.end == self.0.len();
        let mut moved = self.rename(defined, strings.clone(), entry)?;
        if is_last {
            // Apple's tools expect no gap between the tables.
            self.0.drain(strings.clone());
            moved = strings.start..self.0.len();
        }
        self.set(command + 16, 4, moved.start)?;
        self.set(command + 20, 4, moved.len())
    }

    /// GNU's linker merges COMDAT sections by their own names, so they become plain sections.
    fn make_static_in_coff(&mut self, entry: &str) -> Option<()> {
        const LNK_COMDAT: usize = 0x1000;
        const CLASS_EXTERNAL: usize = 2;
        const CLASS_STATIC: usize = 3;
        const SYMBOL_BYTES: usize = 18;
        for index in 0..self.get(2, 2)? {
            let flags = 20 + self.get(16, 2)? + index * 40 + 36;
            self.set(flags, 4, self.get(flags, 4)? & !LNK_COMDAT)?;
        }
        let mut symbol = self.get(8, 4)?;
        let strings = symbol + self.get(12, 4)? * SYMBOL_BYTES;
        while symbol < strings {
            // A name of over eight bytes, as the entry's is, lies among the strings.
            let is_kept = self.get(symbol, 4)? == 0
                && is_entry(self.name(strings + self.get(symbol + 4, 4)?)?, entry);
            let is_defined = self.get(symbol + 12, 2)? != 0;
            if is_defined && !is_kept && self.get(symbol + 16, 1)? == CLASS_EXTERNAL {
                self.set(symbol + 16, 1, CLASS_STATIC)?;
            }
            symbol += SYMBOL_BYTES * (1 + self.get(symbol + 17, 1)?);
        }
        Some(())
    }
}

/// Whether `name` is the entry, or the function that finds its globals. Some systems put an underscore before each name.
fn is_entry(name: &[u8], entry: &str) -> bool {
    let name = name.strip_prefix(b"_").unwrap_or(name);
    name == entry.as_bytes() || name == super::object::globals_symbol(entry).as_bytes()
}
