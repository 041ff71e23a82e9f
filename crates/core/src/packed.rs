//! A binary that holds the binaries of several steps.
//!
//! It is one line of JSON, which lists the parts, and then each part's bytes. Caches and bundles hold
//! such binaries, so every release must read them.

use serde::{Deserialize, Serialize};

use crate::digest::digest;
use crate::dims::Resources;
use crate::plan::Stage;
use crate::source_text::is_word_char;
use crate::trial::{Binary, BinaryInfo};

/// What stands for the symbol of a packed binary. No function can have this name.
pub const SYMBOL: &str = "packed-steps";

/// The content of a binary.
pub struct Unpacked<'a> {
    /// The stage that writes the outputs.
    pub stage: Stage,
    /// One for each step that may run and has a function.
    pub parts: Vec<Part<'a>>,
}

/// One step's binary.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Part<'a> {
    /// The step's index.
    pub step: usize,
    /// The function's symbol.
    pub symbol: String,
    /// What the function uses.
    pub resources: Resources,
    /// For a `call`, the family of the CPUs that its host code runs on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// The binary.
    #[serde(skip)]
    pub bytes: &'a [u8],
}

#[derive(Serialize, Deserialize)]
struct Header<'a> {
    stage: Stage,
    /// Each with the number of its bytes.
    parts: Vec<(Part<'a>, usize)>,
}

impl<'a> Unpacked<'a> {
    /// Reads a binary whose symbol is `symbol`. One that is not packed is the first step's, and
    /// uses `resources`. `None` if it is damaged.
    pub fn of(bytes: &'a [u8], symbol: &str, resources: Resources) -> Option<Self> {
        if symbol != SYMBOL {
            let part = Part {
                step: 0,
                symbol: symbol.into(),
                resources,
                host: None,
                bytes,
            };
            let (stage, parts) = (Stage::Launch, vec![part]);
            return Some(Self { stage, parts });
        }
        let end = bytes.iter().position(|&byte| byte == b'\n')?;
        let Header { stage, parts } = serde_json::from_slice(&bytes[..end]).ok()?;
        let mut rest = &bytes[end + 1..];
        let take = |(mut part, len): (Part<'a>, usize)| {
            (part.bytes, rest) = rest.split_at_checked(len)?;
            // A symbol becomes part of a file's name.
            let is_plain = part.symbol.chars().all(|c| is_word_char(c) || c == '$');
            is_plain.then_some(part)
        };
        let parts = parts.into_iter().map(take).collect::<Option<_>>()?;
        Some(Self { stage, parts })
    }

    /// The parts as one binary for `target`. The first `launched` steps are those of the launch.
    pub fn pack(self, target: &str, launched: usize) -> Binary {
        let mut steps = vec![Resources::default(); launched];
        for part in self.parts.iter().filter(|part| part.step < launched) {
            steps[part.step] = part.resources;
        }
        let header = Header {
            stage: self.stage,
            parts: (self.parts.iter().map(|it| (it.clone(), it.bytes.len()))).collect(),
        };
        let mut bytes = serde_json::to_vec(&header).expect("it holds only text and numbers");
        bytes.push(b'\n');
        for part in &self.parts {
            bytes.extend_from_slice(part.bytes);
        }
        let built = BinaryInfo {
            digest: digest(&bytes),
            machine_code: String::new(),
            target: target.into(),
            symbol: SYMBOL.into(),
            resources: (self.parts.first().map(|it| it.resources)).unwrap_or_default(),
            steps,
        };
        let bytes = bytes.into();
        Binary { built, bytes }
    }
}

impl BinaryInfo {
    /// The parts of the binary that it describes, which is `bytes`. `None` if that is damaged.
    pub fn unpack<'a>(&self, bytes: &'a [u8]) -> Option<Unpacked<'a>> {
        Unpacked::of(bytes, &self.symbol, self.resources)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn packed(symbol: &str) -> Binary {
        let part = |step, registers, bytes| Part {
            step,
            symbol: symbol.into(),
            resources: Resources {
                registers,
                ..Resources::default()
            },
            host: None,
            bytes,
        };
        let parts = vec![part(1, 40, b"a\nb"), part(2, 16, b""), part(3, 8, b"\0")];
        let stage = Stage::Launch;
        Unpacked { stage, parts }.pack("sm_90", 3)
    }

    #[test]
    fn parts_come_back_as_they_were_packed() {
        let Binary { built, bytes } = packed("f");
        let parts = built.unpack(&bytes).unwrap().parts;
        let found = Vec::from_iter(parts.iter().map(|it| (it.step, it.bytes)));
        assert_eq!(found, [(1, &b"a\nb"[..]), (2, b""), (3, b"\0")]);
        let registers = Vec::from_iter(built.by_step().iter().map(|it| it.registers));
        assert_eq!(registers, [0, 40, 16]);
    }

    #[test]
    fn a_short_binary_or_a_symbol_that_is_a_path_is_refused() {
        let Binary { built, bytes } = packed("f");
        assert!((0..bytes.len()).all(|len| built.unpack(&bytes[..len]).is_none()));
        assert!(built.unpack(&packed("../f").bytes).is_none());
    }
}
