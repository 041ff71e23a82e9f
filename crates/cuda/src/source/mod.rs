//! Makes a package's files quick to compile for one kernel, and fit for NVRTC.
//!
//! - Host code and other kernels are left out.
//! - A config's macros are hidden from the headers outside the package that are not meant to see them.
//! - For NVRTC, the system's headers get stand-ins, and the includes at the start of the source are
//!   moved before the macros, so that they can be precompiled.
//!
//! Every line stays where it was, so that a compiler's messages still point into the user's files.

mod includes;
mod items;
mod prefix;
mod stand_ins;
#[cfg(test)]
mod tests;
mod trim;

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use tuner_core::source_text::{blank_comments, directives, has_word, is_word_char, leading_word};
use tuner_core::tokens::blank;

use self::includes::{Folders, Header, Line};

/// The folder of the headers that are added for nvcc, which must search it.
pub const ADDED_FOLDER: &str = "tuner_added";

/// The header that defines the hidden macros again.
const RESTORE: &str = "tuner_restore.h";

/// Defined from where the config's macros are.
const HAS_MACROS: &str = "TUNER_HAS_MACROS";

/// Parts of the errors that trimming cannot cause, and of the line that counts the errors.
const OTHER_CAUSES: [&str; 4] = [
    "static assert",
    "source file",
    "uses too much",
    "detected in the compilation",
];

/// A source, with all that is needed to compile it from memory.
#[derive(Clone, Copy, Debug, Default)]
pub struct Program<'a> {
    /// The source and its headers, by path.
    pub files: &'a [(&'a str, &'a str)],
    /// Which of `files` is the source.
    pub main: &'a str,
    /// Include folders: among `files` if relative.
    pub include: &'a [&'a str],
    /// The user's flags.
    pub flags: &'a [&'a str],
    /// The macros that the toolkit's and the system's headers see.
    pub toolkit_macros: &'a [&'a str],
    /// Those that the headers in absolute include folders see.
    pub outside_macros: &'a [&'a str],
    /// `#define` lines.
    pub macros: &'a str,
    /// The names or template expressions of the kernels.
    pub entries: &'a [&'a str],
    /// `sm_90` for a cubin, or `compute_90` for PTX.
    pub target: &'a str,
}

/// All in a program's macros and entries on which its [`Adapted`] files depend. Most configs of a
/// kernel have the same.
#[derive(Clone, Debug, PartialEq)]
pub struct Names {
    macros: Vec<String>,
    /// The kernels, without their namespaces and template arguments.
    functions: BTreeSet<String>,
    /// The other names in the entries, the macros' values and the flags.
    others: BTreeSet<String>,
}

impl Names {
    /// The names in `program`.
    pub fn of(program: &Program) -> Self {
        let function = |entry: &&str| {
            let path = entry.split('<').next().unwrap_or_default();
            path.rsplit(':')
                .next()
                .unwrap_or_default()
                .trim()
                .to_owned()
        };
        let texts = (program.entries.iter().chain(program.flags)).chain([&program.macros]);
        let words = texts.flat_map(|text| text.split(|c| !is_word_char(c)));
        let is_name = |word: &&str| {
            word.starts_with(|c: char| !c.is_ascii_digit()) && !["true", "false"].contains(word)
        };
        let macros = directives(program.macros).map(|(.., rest)| leading_word(rest).to_owned());
        Self {
            macros: macros.collect(),
            functions: program.entries.iter().map(function).collect(),
            others: words.filter(is_name).map(String::from).collect(),
        }
    }
}

/// The compiler that files are adapted for.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "named after the compilers")]
pub enum Reader {
    Nvrtc,
    Nvcc,
}

/// A program's files as a compiler gets them.
#[derive(Default)]
pub struct Adapted {
    /// The program's files, and the headers that are added.
    files: BTreeMap<String, String>,
    /// The lines that go before a config's macros.
    prefix: String,
    /// A hash of all in memory that those read, if they include a header of the user's choice.
    prefix_hash: Option<u64>,
    /// The macros that some headers do not see.
    hidden: Vec<String>,
    /// Whether NVRTC can do without its declarations of textures, surfaces and the runtime's API.
    pub(crate) is_minimal: bool,
    /// Words that a compiler's errors have if it misses something that was left out, or refuses
    /// something that was added.
    symptoms: BTreeSet<String>,
}

impl Adapted {
    /// The files of `program`, whose names are `names`. Unless `may_trim`, all their code stays, and
    /// nothing is declared that they do not ask for.
    pub fn new(program: &Program, names: &Names, reader: Reader, may_trim: bool) -> Self {
        let mut this = Self::default();
        let originals = Vec::from_iter(program.files.iter().map(|&(_, text)| text));
        let mut texts = Vec::from_iter(originals.iter().map(|&text| text.to_owned()));
        if may_trim {
            let trimmed = trim::trim(program.files, names);
            (texts, this.symptoms) = (trimmed.texts, trimmed.removed);
            if !this.symptoms.is_empty() {
                this.symptoms.extend(names.functions.iter().cloned());
                this.symptoms.insert("expected".into());
            }
        }
        let folders = Folders::new(program);
        let paths = || program.files.iter().map(|&(path, _)| path);
        let lines = paths()
            .zip(&texts)
            .map(|(path, text)| folders.lines(path, text));
        let lines = Vec::from_iter(lines);
        let scope = Scope::new(program, names, &texts);
        this.hidden = scope.hidden_from(&Header::Toolkit);

        let (mut pieces, mut has_includes) = (Vec::new(), false);
        let depending = scope.depending_files(&texts, &lines);
        if reader == Reader::Nvrtc {
            if may_trim && texts.iter().any(|text| stand_ins::needs_implicit(text)) {
                let headers = stand_ins::implicit_headers(&texts);
                has_includes = !headers.is_empty();
                for name in [stand_ins::IMPLICIT].iter().chain(&headers) {
                    this.prefix += &format!("#include <{}{name}>\n", stand_ins::FOLDER);
                }
                this.symptoms
                    .extend(["redeclaration", "declared"].map(String::from));
            }
            this.is_minimal =
                may_trim && !has_includes && is_self_contained(program, &texts, &lines);
            this.symptoms
                .extend(this.is_minimal.then(|| "undefined".into()));
            let files = prefix::Files {
                texts: &texts,
                lines: &lines,
                macros: &names.macros,
                depends: &|header| scope.reaches(header, &depending),
            };
            let main = paths().position(|path| path == program.main);
            pieces.extend(
                main.filter(|_| !scope.is_in_flags)
                    .into_iter()
                    .flat_map(|it| files.prefix(it)),
            );
        }

        let mut hasher = DefaultHasher::new();
        for piece in pieces.iter().filter(|piece| !piece.ranges.is_empty()) {
            let text = &mut texts[piece.file];
            let moved = piece.header(text);
            *text = blank(text, piece.ranges.iter().cloned());
            let moved = this.rewrite(program, &moved, &lines[piece.file], &scope, reader);
            has_includes |= moved.contains("include");
            moved.hash(&mut hasher);
            let name = format!("tuner_start/{}", program.files[piece.file].0);
            this.prefix += &format!("#include \"{name}\"\n");
            this.files.insert(name, moved);
        }
        for (at, path) in paths().enumerate() {
            let text = this.rewrite(program, &texts[at], &lines[at], &scope, reader);
            // Only the headers that no config changes can be part of the prefix.
            if has_includes && !depending[at] && path != program.main {
                (path, &text).hash(&mut hasher);
            }
            this.files.insert(path.into(), text);
        }
        if reader == Reader::Nvrtc {
            this.add_stand_ins(&folders, &originals).hash(&mut hasher);
            for (alias, text) in folders.aliases() {
                this.files.entry(alias.into()).or_insert(text);
            }
        }
        (&this.prefix, program.include, &this.hidden, this.is_minimal).hash(&mut hasher);
        this.prefix_hash = has_includes.then(|| hasher.finish());
        this
    }

    /// `text` with each of its `lines` leading where it must, if that line is still there.
    fn rewrite(
        &mut self,
        program: &Program,
        text: &str,
        lines: &[Line],
        scope: &Scope,
        reader: Reader,
    ) -> String {
        let (mut rewritten, mut end) = (String::new(), 0);
        for Line { operand, header } in lines {
            let Some(old) = text
                .get(operand.clone())
                .filter(|it| it.starts_with(['"', '<']))
            else {
                continue;
            };
            let name = &old[1..old.len() - 1];
            let mut new = match (header, reader) {
                // NVRTC matches headers in memory by their spelling alone.
                (Header::Package(at), Reader::Nvrtc) => format!("\"{}\"", program.files[*at].0),
                (Header::System, Reader::Nvrtc) => format!("<{}{name}>", stand_ins::FOLDER),
                _ => old.to_owned(),
            };
            let hidden = scope.hidden_from(header);
            if !hidden.is_empty() {
                let undefine = String::from_iter(hidden.iter().map(|it| format!("#undef {it}\n")));
                let wrapper = format!(
                    "#ifdef {HAS_MACROS}\n{undefine}#include {new}\n#include <{RESTORE}>\n\
                     #else\n#include {new}\n#endif\n"
                );
                let name = format!("tuner_hiding/{}", name.replace(['/', '\\', ':'], "-"));
                self.files.insert(added(&name, reader), wrapper);
                new = format!("<{name}>");
            }
            rewritten.extend([&text[end..operand.start], &new]);
            end = operand.end;
        }
        rewritten + &text[end..]
    }

    /// Adds the stand-ins. Returns the text of the one that depends on `texts`.
    fn add_stand_ins(&mut self, folders: &Folders, texts: &[&str]) -> String {
        let mut taken = stand_ins::taken_names(folders.outside.iter().map(Into::into));
        let of_toolkit = stand_ins::taken_names(stand_ins::older_libcudacxx(&folders.toolkit));
        // It never includes its headers for C.
        taken.extend(of_toolkit.into_iter().filter(|name| !name.ends_with(".h")));
        for (name, text) in stand_ins::ALL.iter() {
            let own = format!("{}{name}", stand_ins::FOLDER);
            // Headers on disk ask for it by its plain name.
            if !taken.contains(*name) {
                let alias = || format!("#include <{own}>\n");
                self.files.entry((*name).into()).or_insert_with(alias);
            }
            self.files.insert(own, text.clone());
        }
        let has_cub = |folder: &std::path::Path| folder.join(stand_ins::CUB).is_file();
        let toolkit = folders.toolkit.iter().find(|folder| has_cub(folder));
        let is_own = folders
            .outside
            .iter()
            .any(|folder| has_cub(folder.as_ref()));
        let is_used =
            !folders.outside.is_empty() || texts.iter().any(|it| it.contains(stand_ins::CUB));
        let Some(folder) = toolkit.filter(|_| is_used && !is_own) else {
            return String::new();
        };
        let is_named = |class: &str| {
            !folders.outside.is_empty() || texts.iter().any(|text| has_word(text, class))
        };
        let entry = self.files.entry(stand_ins::CUB.into());
        entry.or_insert(stand_ins::cub(folder, is_named)).clone()
    }

    /// Every file by its path, with `program`'s values for the hidden macros.
    pub fn files(&self, program: &Program, reader: Reader) -> Vec<(String, String)> {
        let is_hidden = |line: &&str| {
            let name = leading_word(line.trim_start_matches("#define "));
            self.hidden.iter().any(|hidden| hidden == name)
        };
        let restore = program
            .macros
            .split_inclusive('\n')
            .filter(is_hidden)
            .collect();
        let mut files = Vec::from_iter(self.files.clone());
        files.push((added(RESTORE, reader), restore));
        files
    }

    /// The lines that go before a config's macros.
    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    /// What tells [`Self::prefix`] from any other, if it has headers to precompile.
    pub fn prefix_hash(&self) -> Option<u64> {
        self.prefix_hash
    }

    /// The lines that follow [`Self::prefix`]: the macros, and the `#include` of the source.
    pub fn rest(&self, program: &Program) -> String {
        format!("{}#include \"{}\"\n", self.macros(program), program.main)
    }

    /// The `#define` lines that go before the source.
    pub fn macros(&self, program: &Program) -> String {
        match self.hidden.is_empty() {
            true => program.macros.into(),
            false => format!("{}#define {HAS_MACROS}\n", program.macros),
        }
    }

    /// Whether some file still has `text`.
    pub fn mentions(&self, text: &str) -> bool {
        self.files.values().any(|file| file.contains(text))
    }

    /// Whether a compiler reads `name` from memory.
    pub fn has(&self, name: &str) -> bool {
        name == RESTORE || self.files.contains_key(name)
    }

    /// Whether the errors in `log` may come from what was left out or added. The compile is then
    /// worth repeating with files that are not trimmed.
    pub fn may_have_caused(&self, log: &str) -> bool {
        let errors = log
            .lines()
            .filter_map(|line| Some(line.split_once("error")?.1));
        let mut errors = errors.filter(|it| !OTHER_CAUSES.iter().any(|cause| it.contains(cause)));
        let has_symptom = |error: &str| {
            let is_name = |word: &&str| word.len() > 1 || error.contains(&format!("{word}\""));
            let mut words = error.split(|c| !is_word_char(c)).filter(is_name);
            words.any(|word| self.symptoms.contains(word))
        };
        !self.symptoms.is_empty() && log.contains("Unresolved extern") || errors.any(has_symptom)
    }
}

/// Whether `texts` include only each other, and name nothing that NVRTC's `--minimal` leaves out.
fn is_self_contained(program: &Program, texts: &[String], lines: &[Vec<Line>]) -> bool {
    const STARTS: [&str; 9] = [
        "cuda", "CUDA", "__CUDART", "CU_", "CUuuid", "tex", "surf", "libraryP", "__cuda",
    ];
    let texts = texts.iter().map(String::as_str).chain([program.macros]);
    let texts = texts.chain(program.flags.iter().chain(program.entries).copied());
    let texts = Vec::from_iter(texts.map(blank_comments));
    let mut words = texts.iter().flat_map(|it| it.split(|c| !is_word_char(c)));
    let is_own = |line: &Line| matches!(line.header, Header::Package(_));
    lines.iter().flatten().all(is_own)
        && !program.flags.iter().any(|flag| flag.contains("include"))
        && !words.any(|word| STARTS.iter().any(|start| word.starts_with(start)))
}

/// The path of the added header `name`.
fn added(name: &str, reader: Reader) -> String {
    match reader {
        Reader::Nvrtc => name.into(),
        Reader::Nvcc => format!("{ADDED_FOLDER}/{name}"),
    }
}

/// Which headers see which of a config's macros.
struct Scope<'a> {
    program: &'a Program<'a>,
    macros: &'a [String],
    /// Those that can be taken away and defined again, because the package leaves them as they are.
    hideable: Vec<&'a String>,
    /// Whether a flag names one, through which any header may see it.
    is_in_flags: bool,
}

impl<'a> Scope<'a> {
    fn new(program: &'a Program<'a>, names: &'a Names, texts: &[String]) -> Self {
        let in_flags = |name: &String| program.flags.iter().any(|flag| has_word(flag, name));
        let texts = texts.iter().filter(|_| !names.macros.is_empty());
        let undefined = texts
            .flat_map(|text| directives(text))
            .filter(|it| it.1 == "undef");
        let undefined = BTreeSet::from_iter(undefined.map(|(.., rest)| leading_word(rest)));
        let is_hideable = |name: &&String| !in_flags(name) && !undefined.contains(name.as_str());
        Self {
            program,
            macros: &names.macros,
            hideable: names.macros.iter().filter(is_hideable).collect(),
            is_in_flags: names.macros.iter().any(in_flags),
        }
    }

    fn sees(&self, header: &Header, name: &str) -> bool {
        let in_toolkit = self.program.toolkit_macros.contains(&name);
        match header {
            Header::Toolkit | Header::System => in_toolkit,
            Header::Outside => in_toolkit || self.program.outside_macros.contains(&name),
            Header::Package(_) | Header::Unknown | Header::Computed => true,
        }
    }

    fn hidden_from(&self, header: &Header) -> Vec<String> {
        let hidden = self.hideable.iter().filter(|it| !self.sees(header, it));
        hidden.map(|&name| name.clone()).collect()
    }

    /// Whether a macro may change what `header` declares for NVRTC, where `depending` says so of each
    /// of the package's files.
    fn reaches(&self, header: &Header, depending: &[bool]) -> bool {
        match header {
            Header::Package(at) => depending[*at],
            // NVRTC has no other folders, so the compile either skips this line or fails.
            Header::Unknown => false,
            _ => self.macros.iter().any(|name| self.sees(header, name)),
        }
    }

    /// For each file, whether it or a header that it includes depends on a macro.
    fn depending_files(&self, texts: &[String], lines: &[Vec<Line>]) -> Vec<bool> {
        let names_one = |text: &String| self.macros.iter().any(|name| has_word(text, name));
        let mut depending = Vec::from_iter(texts.iter().map(names_one));
        while let Some(at) = (0..texts.len()).find(|&at| {
            !depending[at] && (lines[at].iter()).any(|it| self.reaches(&it.header, &depending))
        }) {
            depending[at] = true;
        }
        depending
    }
}
