//! Leaves out of a package's files what one kernel does not need: host code, which NVRTC refuses,
//! and other kernels, which only cost time.
//!
//! It goes by names, with no preprocessor. A mistake takes away something that is needed, so the
//! compile fails, and is repeated with the files as they are. A compile can do without a statement, a
//! specialisation or an overload, so whatever may be one of those in device code must stay.

use std::collections::{BTreeSet, HashMap, HashSet};

use tuner_core::source_text::has_word;
use tuner_core::tokens::{Directive, Token, Tokens, blank};

use super::Names;
use super::items::{Item, Kind, even_out, split};

/// Words that only host code uses.
const HOST_WORDS: &str = "<<< throw catch stderr stdout fprintf snprintf sprintf fopen FILE exit abort \
    getenv cout cerr __host__ CUstream CUresult CUtensorMapDataType endl fflush puts atoi atof \
    strcmp strlen memcmp srand RAND_MAX timeval timespec";

/// The same, after `std::`.
const HOST_CLASSES: &str = "vector string string_view map set unordered_map unordered_set list deque \
    mutex once_flag thread chrono function unique_ptr shared_ptr ostream ofstream ifstream stringstream \
    ostringstream runtime_error invalid_argument exception mt19937 random_device to_string \
    complex";

/// The starts of the names of host libraries, before a capital letter.
const HOST_LIBRARIES: [&str; 6] = ["cuda", "cublas", "cudnn", "cufft", "cusparse", "nccl"];

/// Parts of the names in the runtime's API that device code uses.
const DEVICE_API: [&str; 6] = [
    "Texture",
    "Surface",
    "Boundary",
    "Round",
    "GridDependency",
    "Trigger",
];

/// Some files without what is not needed.
pub struct Trimmed {
    pub texts: Vec<String>,
    /// The words in the heads of what was left out, among which are the names that it declared.
    pub removed: BTreeSet<String>,
}

/// A declaration, in a file's code or in a macro's text.
struct Entry<'a> {
    file: usize,
    item: Item<'a>,
    name: &'a str,
    /// The macro whose text it is part of.
    owner: Option<&'a str>,
    is_removed: bool,
}

impl Entry<'_> {
    /// Whether it starts with the use of a library's macro, which may declare anything.
    fn starts_with_unknown_macro(&self, macros: &Macros) -> bool {
        let name = self.item.leading_call().filter(|_| self.owner.is_none());
        name.is_some_and(|name| !macros.contains_key(name))
    }
}

/// The texts of each macro that the files define.
type Macros<'a> = HashMap<&'a str, Vec<&'a [Token<'a>]>>;

/// The texts of `sources`, which come after their paths, without host code, and without the kernels
/// that neither `names` nor other code has.
pub fn trim(sources: &[(&str, &str)], names: &Names) -> Trimmed {
    let texts = Vec::from_iter(sources.iter().map(|&(_, text)| text));
    // A file that tests for NVRTC leaves its own host code out, and may be one of a large library.
    let scan = |text: &&str| text.contains("__global__") || !text.contains("__CUDACC_RTC__");
    let files = texts.iter().map(|it| if scan(it) { *it } else { "" });
    let mut files: Vec<_> = files.map(|text| Tokens::new(text, false)).collect();
    let uneven = Vec::from_iter(files.iter_mut().map(even_out));
    let mut macros = Macros::new();
    for directive in files.iter().flat_map(|file| &file.directives) {
        if directive.name == "define" {
            (macros.entry(directive.operand()).or_default()).push(directive.body());
        }
    }
    let mut entries = list(&files, &macros);
    let fragments = fragments(sources, &files, &entries);
    // Outside a body, the branches may start different declarations.
    let is_in_body = |file, at| (entries.iter()).any(|it| it.file == file && it.item.encloses(at));
    let is_unclear = |&file: &usize| !uneven[file].iter().all(|&at| is_in_body(file, at));
    let whole = BTreeSet::from_iter((0..files.len()).filter(is_unclear).chain(fragments.clone()));
    entries.retain(|entry| entry.owner.is_some() || !whole.contains(&entry.file));
    let host = remove_host_code(&mut entries, &macros);
    let statements = fragments.iter().map(|&file| &files[file].code[..]);
    keep_statements(&mut entries, &macros, statements.collect());
    keep_overloads(&mut entries, &macros);
    remove_kernels(&mut entries, &macros, names);

    let (mut ranges, mut removed) = (vec![Vec::new(); texts.len()], BTreeSet::new());
    let emptied = macros_that_lose_their_start(&entries, &macros);
    for entry in &entries {
        // As in `extern INSTANCE(float);`, it belongs to the macro's first declaration.
        if let [first, used, ..] = entry.item.tokens
            && first.text == "extern"
            && emptied.contains(used.text)
        {
            ranges[entry.file].push(first.range());
        }
        let items = match entry.is_removed {
            true => vec![&entry.item],
            false => host.members_of(&entry.item),
        };
        for item in items {
            let words = item.head.iter().filter(|token| token.is_word());
            removed.extend(words.map(|token| token.text.to_owned()));
            ranges[entry.file].extend(item.tokens.iter().map(Token::range));
            let directives = within(&files[entry.file].directives, item);
            let own = directives.filter(|it| it.name == "include" || is_about_a_loop(it));
            ranges[entry.file].extend(own.map(|it| it.range.clone()));
        }
    }
    let texts = texts.iter().zip(ranges);
    Trimmed {
        texts: texts.map(|(text, ranges)| blank(text, ranges)).collect(),
        removed,
    }
}

fn macros_that_lose_their_start<'a>(entries: &[Entry<'a>], macros: &Macros) -> HashSet<&'a str> {
    let owner = |entry: &Entry<'a>| {
        let starts = |text: &&[Token]| text.as_ptr() == entry.item.tokens.as_ptr();
        (entry.owner).filter(|owner| entry.is_removed && macros[owner].iter().any(starts))
    };
    entries.iter().filter_map(owner).collect()
}

/// Those of a file's `directives` that stand in the body of `item`.
fn within<'a>(
    directives: &'a [Directive<'a>],
    item: &'a Item,
) -> impl Iterator<Item = &'a Directive<'a>> {
    let start = item.body().first().map_or(0, |token| token.at);
    let later = &directives[directives.partition_point(|it| it.range.start < start)..];
    later.iter().take_while(|it| item.encloses(it.range.start))
}

fn is_about_a_loop(directive: &Directive) -> bool {
    directive.name == "pragma" && ["unroll", "nounroll", "omp"].contains(&directive.operand())
}

/// The files that are included in the body of a function, a class or a table. Their code is no list of
/// declarations.
fn fragments(sources: &[(&str, &str)], files: &[Tokens], entries: &[Entry]) -> BTreeSet<usize> {
    let inner = entries.iter().flat_map(|Entry { file, item, .. }| {
        within(&files[*file].directives, item).map(|it| (*file, it))
    });
    let (mut open, mut found) = (Vec::from_iter(inner), BTreeSet::new());
    while let Some((from, directive)) = open.pop() {
        if directive.name != "include" {
            continue;
        }
        let line = &sources[from].1[directive.range.clone()];
        let is_computed = directive.tokens.first().is_some_and(Token::is_word);
        for (file, (path, _)) in sources.iter().enumerate() {
            let name = path.rsplit('/').next().unwrap_or(path);
            if file != from && (is_computed || has_word(line, name)) && found.insert(file) {
                open.extend(files[file].directives.iter().map(|it| (file, it)));
            }
        }
    }
    found
}

/// The macros for which `holds` is true of some text, given the macros that are known so far.
fn macros_where<'a>(
    macros: &Macros<'a>,
    holds: impl Fn(&[Token<'a>], &HashSet<&'a str>) -> bool,
) -> HashSet<&'a str> {
    let mut found = HashSet::new();
    loop {
        let open = macros.iter().filter(|(name, _)| !found.contains(*name));
        let new = open.filter(|(_, texts)| texts.iter().any(|text| holds(text, &found)));
        let new: Vec<_> = new.map(|(name, _)| *name).collect();
        if new.is_empty() {
            return found;
        }
        found.extend(new);
    }
}

/// `words`, and the macros that lead to one of them.
fn spellings<'a>(macros: &Macros<'a>, words: &[&'a str]) -> HashSet<&'a str> {
    let mut found = macros_where(macros, |text, found| {
        (text.iter()).any(|it| words.contains(&it.text) || found.contains(it.text))
    });
    found.extend(words);
    found
}

fn names_any(tokens: &[Token], words: &HashSet<&str>) -> bool {
    tokens.iter().any(|token| words.contains(token.text))
}

fn list<'a>(files: &'a [Tokens<'a>], macros: &Macros<'a>) -> Vec<Entry<'a>> {
    let declaring = macros_where(macros, |text, found| match text {
        [.., last] if ["}", ";"].contains(&last.text) => true,
        [first, .., last] if last.text == "{" => first.text == "namespace",
        [first, .., last] if last.text == ")" => {
            macros.contains_key(first.text) && names_any(text, found)
        }
        [.., last] => found.contains(last.text),
        _ => false,
    });
    // In `FOR_EACH_TYPE(DEFINE)`, it is the argument that declares.
    let declares =
        |used: &[Token]| macros.contains_key(used[0].text) && names_any(used, &declaring);
    let mut entries = Vec::new();
    for (file, tokens) in files.iter().enumerate() {
        let defines = tokens.directives.iter().filter(|it| it.name == "define");
        let defines = defines.map(|it| (it.body(), Some(it.operand())));
        for (tokens, owner) in defines.chain([(&tokens.code[..], None)]) {
            let items = split(tokens, &declares).unwrap_or_default().into_iter();
            entries.extend(items.map(|item| Entry {
                file,
                name: item.name(),
                item,
                owner,
                is_removed: false,
            }));
        }
    }
    entries
}

/// What tells host code from device code.
struct Signs<'a> {
    /// The words that only host code uses, with the names of the host code that is known.
    host: HashSet<&'a str>,
    /// `__device__` and its like, and the macros that lead to them.
    device: HashSet<&'a str>,
    /// Each macro of the files, and whether it stands for a number.
    macros: HashMap<&'a str, bool>,
}

impl Signs<'_> {
    fn show_host(&self, tokens: &[Token]) -> bool {
        let is_of_library = |word: &str| {
            let mut rests = HOST_LIBRARIES.iter().filter_map(|it| word.strip_prefix(it));
            rests.any(|rest| rest.starts_with(char::is_uppercase))
                && !DEVICE_API.iter().any(|part| word.contains(part))
        };
        tokens.iter().enumerate().any(|(at, token)| {
            let after = |count: usize| tokens.get(at + count).map_or("", |it| it.text);
            match token.text {
                word if word.len() == 1 => false,
                "std" => HOST_CLASSES.split(' ').any(|class| class == after(3)),
                "cub" => after(3).starts_with("Device"),
                "main" => after(1) == "(",
                word => self.host.contains(word) || is_of_library(word),
            }
        })
    }

    fn show_device(&self, tokens: &[Token]) -> bool {
        // A library's own macro, such as CUTLASS_DEVICE, is known only by its name.
        let looks_so = |it: &Token| {
            (it.text.contains("DEVICE") || it.text.contains("GLOBAL"))
                && self.macros.get(it.text) != Some(&true)
        };
        names_any(tokens, &self.device) || tokens.iter().any(looks_so)
    }

    fn is_host_code(&self, item: &Item) -> bool {
        if item.may_specialise() {
            return false;
        }
        let Kind::Class(members) = &item.kind else {
            return !self.show_device(item.head)
                && !item.has("constexpr")
                && self.show_host(item.tokens);
        };
        let mut data = members.iter().filter(|member| member.name().is_empty());
        !item.has("template")
            && !self.show_device(item.tokens)
            && data.any(|member| self.show_host(member.tokens))
    }

    /// The host functions in a class that can go with no change to how its objects lie in memory, or
    /// to how they are made.
    fn members_of<'i, 'a>(&self, class: &'i Item<'a>) -> Vec<&'i Item<'a>> {
        let Kind::Class(members) = &class.kind else {
            return Vec::new();
        };
        let functions = members.iter().filter(|member| {
            matches!(member.kind, Kind::Function)
                && !["", "operator", class.name()].contains(&member.name())
                && !member.has("virtual")
                && self.is_host_code(member)
                && !(member
                    .leading_macros()
                    .any(|it| !self.macros.contains_key(it))
                    && members
                        .iter()
                        .any(|it| it.name() == member.name() && !self.is_host_code(it)))
        });
        let nested = members.iter().flat_map(|member| self.members_of(member));
        functions.chain(nested).collect()
    }
}

/// Marks the declarations that show host code and have no mark of device code, then those that use
/// them.
fn remove_host_code<'a>(entries: &mut [Entry<'a>], macros: &Macros<'a>) -> Signs<'a> {
    let mut marks = vec!["__device__", "__global__", "__constant__", "__shared__"];
    let stays = |it: &&Entry| it.item.may_specialise() || it.item.has("constexpr");
    marks.extend(entries.iter().filter(stays).flat_map(|entry| entry.owner));
    let is_number = |text: &&[Token]| matches!(text, [it] if it.text.parse::<u64>().is_ok());
    let mut signs = Signs {
        host: HOST_WORDS.split(' ').collect(),
        device: spellings(macros, &marks),
        macros: (macros.iter())
            .map(|(&name, texts)| (name, texts.iter().all(is_number)))
            .collect(),
    };
    let opens_std = |entry: &Entry| {
        let words = entry.item.tokens.iter().map(|token| token.text);
        words.eq(["using", "namespace", "std", ";"])
    };
    if entries.iter().any(opens_std) {
        let is_free = |word: &&str| entries.iter().all(|entry| entry.name != *word);
        signs
            .host
            .extend(["vector", "string"].into_iter().filter(is_free));
    }
    loop {
        let known = signs.host.len();
        for entry in entries.iter_mut().filter(|entry| !entry.is_removed) {
            if signs.is_host_code(&entry.item) && !entry.starts_with_unknown_macro(macros) {
                entry.is_removed = entry.owner.is_none() || entry.item.is_declaration();
                let name = match entry.item.kind {
                    _ if !entry.is_removed => entry.owner,
                    Kind::Function | Kind::Class(_) => Some(entry.name),
                    Kind::Other => entry.item.alias(),
                    Kind::Macro => None,
                };
                signs.host.extend(name.filter(|&name| name != "operator"));
            }
        }
        if signs.host.len() == known {
            return signs;
        }
    }
}

/// Takes back what was marked in the macros that a remaining function or `statements` use.
fn keep_statements<'a>(
    entries: &mut [Entry<'a>],
    macros: &Macros<'a>,
    mut statements: Vec<&'a [Token<'a>]>,
) {
    let kept = entries.iter().filter(|entry| !entry.is_removed);
    let mut items = Vec::from_iter(kept.map(|entry| &entry.item));
    while let Some(item) = items.pop() {
        match &item.kind {
            Kind::Function => statements.push(item.body()),
            Kind::Class(members) => items.extend(members),
            Kind::Macro | Kind::Other => {}
        }
    }
    let mut used = HashSet::new();
    while let Some(tokens) = statements.pop() {
        for word in tokens.iter().filter(|token| token.is_word()) {
            statements.extend(
                macros
                    .get(word.text)
                    .filter(|_| used.insert(word.text))
                    .into_iter()
                    .flatten(),
            );
        }
    }
    for entry in entries {
        entry.is_removed &= !entry.owner.is_some_and(|owner| used.contains(owner));
    }
}

/// Takes back each function that overloads a remaining one, if a library's macro may make it device code.
fn keep_overloads(entries: &mut [Entry], macros: &Macros) {
    let kept = entries.iter().filter(|entry| !entry.is_removed);
    let names = HashSet::<_>::from_iter(kept.map(|entry| entry.name));
    for entry in entries.iter_mut().filter(|entry| entry.is_removed) {
        entry.is_removed = !(matches!(entry.item.kind, Kind::Function)
            && entry.owner.is_none()
            && names.contains(entry.name)
            && entry
                .item
                .leading_macros()
                .any(|it| !macros.contains_key(it)));
    }
}

/// Marks the kernels that nothing names, and every explicit instance of a kernel.
fn remove_kernels<'a>(entries: &mut [Entry<'a>], macros: &Macros<'a>, names: &'a Names) {
    let global = spellings(macros, &["__global__"]);
    let is_kernel = |entry: &Entry| {
        !matches!(entry.item.kind, Kind::Class(_)) && names_any(entry.item.head, &global)
    };
    for entry in entries.iter_mut().filter(|entry| is_kernel(entry)) {
        entry.is_removed |= entry.item.is_instantiation();
    }
    let functions = Vec::from_iter(names.functions.iter().map(String::as_str));
    let mut named: HashSet<_> = names.others.iter().map(String::as_str).collect();
    named.extend(&functions);
    // The macros that may define a wanted kernel, or something that is no kernel.
    let mut needed = HashSet::new();
    let kept = || entries.iter().filter(|entry| !entry.is_removed);
    for entry in kept() {
        let words = entry.item.tokens.iter().filter(|token| token.is_word());
        let mut words = words.map(|token| token.text);
        let own = if is_kernel(entry) { entry.name } else { "" };
        named.extend(words.clone().filter(|word| *word != own));
        let is_needed = match is_kernel(entry) {
            true => words.any(|word| functions.contains(&word)),
            false => entry.item.tokens.len() > 1 && !matches!(entry.item.kind, Kind::Macro),
        };
        needed.extend(entry.owner.filter(|_| is_needed));
    }
    let uses = || kept().filter(|entry| matches!(entry.item.kind, Kind::Macro));
    while let Some(owner) = (uses().filter(|entry| needed.contains(entry.name)))
        .find_map(|entry| entry.owner.filter(|owner| !needed.contains(owner)))
    {
        needed.insert(owner);
    }
    // An argument may be pasted into the name that is wanted.
    let is_part = |it: &Token| {
        let is_in = |name: &&str| *name == it.text || it.text.len() > 1 && name.contains(it.text);
        functions.iter().any(is_in)
    };
    for entry in entries.iter_mut().filter(|entry| entry.owner.is_none()) {
        let is_unused = match entry.item.kind {
            Kind::Macro => !needed.contains(entry.name) && !entry.item.tokens.iter().any(is_part),
            _ if entry.starts_with_unknown_macro(macros) => false,
            _ => !named.contains(entry.name) && !macros.contains_key(entry.name),
        };
        entry.is_removed |= is_unused && !entry.name.is_empty() && is_kernel(entry);
    }
}
