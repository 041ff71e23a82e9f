//! Headers that stand in for the system's under NVRTC. Their text is in stand_ins.h.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use tuner_core::source_text::{blank_comments, has_word, is_word_char, leading_word};

/// The folder under which each stand-in is known, whatever else has its name.
pub const FOLDER: &str = "tuner_std/";

/// The stand-in for what nvcc declares without being asked.
pub const IMPLICIT: &str = "tuner_implicit.h";

/// CUB's main header, which has host code that NVRTC refuses.
pub const CUB: &str = "cub/cub.cuh";

/// Enough of the names in [`IMPLICIT`] to tell that a file relies on it.
const IMPLICIT_NAMES: &str = "int8_t int16_t int32_t int64_t uint8_t uint16_t uint32_t uint64_t \
    uintptr_t uint ushort ulong INFINITY NAN HUGE_VALF M_PI M_SQRT2 M_SQRT1_2 M_2_SQRTPI M_LOG2E M_LN2 \
    M_E M_LN10 M_LOG10E M_PI_2 M_PI_4 M_1_PI M_2_PI HUGE_VAL INT_MAX INT_MIN UINT_MAX LONG_MAX ULONG_MAX \
    LLONG_MAX CHAR_BIT __BYTE_ORDER__ __extension__ offsetof std";

/// The C++ headers that nvcc includes without being asked, each with the starts of names in `std` that
/// it declares. Each takes time to parse, so only a file that names one of those gets it.
const IMPLICIT_HEADERS: [(&str, &str); 4] = [
    (
        "type_traits",
        "is_ enable_if conditional remove_ decay make_signed make_unsigned \
        integral_constant bool_constant true_type false_type void_t common_type underlying_type",
    ),
    ("limits", "numeric_limits"),
    ("utility", "move forward declval pair make_pair"),
    ("algorithm", "min max"),
];

/// The most folders of an outside library that are searched for headers with a stand-in's name.
const MOST_FOLDERS: usize = 500;

/// Each header's name and text.
pub static ALL: LazyLock<Vec<(&str, String)>> = LazyLock::new(|| {
    let (mut all, mut names) = (Vec::new(), Vec::new());
    for section in include_str!("stand_ins.h").split("\n/// ").skip(1) {
        let (line, text) = section.split_once('\n').unwrap_or((section, ""));
        names.extend(line.split_whitespace());
        if !text.is_empty() {
            let text = |name| format!("#pragma once\n{}", text.replace("TUNER_NAME", name));
            all.extend(names.drain(..).map(|name| (name, text(name))));
        }
    }
    all
});

/// Whether `name` is a system header that has a stand-in.
pub fn has(name: &str) -> bool {
    ALL.iter().any(|(known, _)| *known == name)
}

/// Whether `text` names something that nvcc declares without being asked.
pub fn needs_implicit(text: &str) -> bool {
    IMPLICIT_NAMES.split(' ').any(|name| has_word(text, name))
}

/// The [`IMPLICIT_HEADERS`] that `texts` rely on, and do not include.
pub fn implicit_headers(texts: &[String]) -> Vec<&'static str> {
    // A file that tests for NVRTC looks after itself.
    let own = (texts.iter()).filter(|it| it.contains("std::") && !it.contains("__CUDACC_RTC__"));
    let own = Vec::from_iter(own.map(|text| blank_comments(text)));
    let uses = own.iter().flat_map(|text| {
        let places = text.match_indices("std::").map(|(at, _)| text.split_at(at));
        places.filter(|(before, _)| !before.ends_with("cuda::"))
    });
    let names = BTreeSet::from_iter(uses.map(|(_, rest)| leading_word(&rest["std::".len()..])));
    let is_needed = |(header, starts): &&(&str, &str)| {
        (starts.split_whitespace()).any(|start| names.iter().any(|name| name.starts_with(start)))
            && !own.iter().any(|text| text.contains(&format!("<{header}>")))
    };
    let needed = IMPLICIT_HEADERS.iter().filter(is_needed);
    needed.map(|(header, _)| *header).collect()
}

/// libcu++ in the `toolkit`'s folders, if it includes its own headers by their plain names, as that
/// of CUDA 12.4 does.
pub fn older_libcudacxx(toolkit: &[PathBuf]) -> Option<PathBuf> {
    let mut folders = toolkit.iter().map(|folder| folder.join("cuda/std"));
    folders.find(|folder| {
        let texts = ["limits", "detail/libcxx/include/limits"]
            .map(|name| std::fs::read_to_string(folder.join(name)).unwrap_or_default());
        texts
            .iter()
            .any(|it| it.contains("#include \"type_traits\""))
    })
}

/// The names of stand-ins that some file in or below `folders` has too.
///
/// NVRTC prefers a header in memory even to one beside the file that includes it. So a library's own
/// `"math.h"` would be lost to a stand-in of that name.
pub fn taken_names(folders: impl IntoIterator<Item = PathBuf>) -> BTreeSet<String> {
    let mut taken = BTreeSet::new();
    let mut open = Vec::from_iter(folders);
    let mut next = 0;
    while next < open.len().min(MOST_FOLDERS) {
        for entry in open[next].read_dir().into_iter().flatten().flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                open.push(entry.path());
            } else if let Some(name) = entry.file_name().to_str().filter(|name| has(name)) {
                taken.insert(name.to_owned());
            }
        }
        next += 1;
    }
    taken
}

/// The stand-in for [`CUB`], whose headers are in `folder`: the parts for blocks and warps that
/// `is_named` picks by their class, such as `BlockReduce`, and the small ones for threads.
pub fn cub(folder: &Path, is_named: impl Fn(&str) -> bool) -> String {
    let mut names = Vec::new();
    for level in ["block", "warp"] {
        let files = folder.join("cub").join(level).read_dir();
        for file in files.into_iter().flatten().flatten() {
            let file = file.file_name().to_string_lossy().into_owned();
            let Some(stem) = file.strip_suffix(".cuh") else {
                continue;
            };
            let words = stem
                .split('_')
                .filter(|word| word.starts_with(is_word_char));
            let class: String = words.map(|it| it[..1].to_uppercase() + &it[1..]).collect();
            names.extend(is_named(&class).then(|| format!("{level}/{stem}")));
        }
    }
    names.sort();
    let always = ["util_type", "util_ptx", "thread/thread_operators"].map(String::from);
    let on_demand = [
        ("ThreadLoad", "thread_load"),
        ("ThreadStore", "thread_store"),
    ];
    let on_demand = on_demand.into_iter().filter(|(class, _)| is_named(class));
    names.extend(on_demand.map(|(_, name)| format!("thread/{name}")));
    let lines = always.iter().chain(&names);
    let lines = lines.map(|name| format!("#include <cub/{name}.cuh>\n"));
    format!("#pragma once\n{}", lines.collect::<String>())
}
