//! A default config as an object file, where no candidate can be built: on or for a system other than
//! Linux, or with a toolchain that lacks something. It needs only rustc, or the compiler that `cc` finds.

use std::path::Path;

use tuner_core::digest::{digest, short_digest};
use tuner_core::plan::{Plan, Unit};
use tuner_core::trial::{Binary, BinaryInfo};

use super::{image, is_cpp, object, rust, shim, symbols, target, toolchain};
use crate::backend::{Site, run_tool};
use crate::error::{Error, OrUnavailable, Result};

/// The types that GCC and Clang define for the shim, and Microsoft's compiler does not.
const MSVC_TYPES: &str = "#ifndef __INT8_TYPE__
#define __INT8_TYPE__ signed char
#define __INT16_TYPE__ short
#define __INT32_TYPE__ int
#define __INT64_TYPE__ long long
#define __UINT8_TYPE__ unsigned char
#define __UINT16_TYPE__ unsigned short
#define __UINT32_TYPE__ unsigned
#define __UINT64_TYPE__ unsigned long long
#endif
";

/// Compiles `unit`. The error is [`Error::Unavailable`] if the compiler is missing or at fault.
pub fn compile(plan: &Plan, unit: &Unit, site: &Site) -> Result<Binary> {
    let (object, symbol) = match plan.kernel().code.is_rust() {
        true => rust::compile_portable(plan, unit, site)?,
        false => compile_c(plan, unit, site)?,
    };
    let bytes = image::pack(&symbols::isolate(&object, &symbol), &[]);
    Ok(Binary {
        built: BinaryInfo {
            digest: digest(&bytes),
            machine_code: String::new(),
            target: target::family(site),
            symbol,
            resources: Default::default(),
            steps: Vec::new(),
        },
        bytes: bytes.into(),
    })
}

/// The object of a unit in C or C++, and its function's symbol.
fn compile_c(plan: &Plan, unit: &Unit, site: &Site) -> Result<(Vec<u8>, String)> {
    let (code, cpp) = (&plan.kernel().code, is_cpp(plan));
    let mut build = toolchain::cc_build(site);
    let tool = build.cpp(cpp).try_get_compiler();
    let tool = tool.map_err(|error| toolchain::broken(cpp, &error.to_string()))?;
    let is_msvc = tool.is_like_msvc();
    let folder = site.lay_out(code)?;
    let file = if cpp {
        "tuner_unit.cpp"
    } else {
        "tuner_unit.c"
    };
    let run = |text: &str, flags: &[String]| {
        std::fs::write(folder.path().join(file), text).or_unavailable("cannot write a source")?;
        let mut command = tool.to_command();
        command.current_dir(&folder).args(flags);
        match is_msvc {
            true => command.args(["-utf-8", "-GL-", "-c", "-Founit.o"]),
            false => command.args(["-fno-common", "-fno-lto", "-c", "-o", "unit.o"]),
        };
        run_tool(command.arg(file))?;
        std::fs::read(folder.path().join("unit.o")).or_unavailable("cannot read an object file")
    };

    // Compilers differ in the standard that they assume. A later flag overrides this one.
    let standard = if cpp { "-std=gnu++17" } else { "-std=gnu17" };
    let include = code.include.iter().map(|folder| match folder.is_empty() {
        true => "-I.".to_owned(),
        false => format!("-I{folder}"),
    });
    let flags = [standard.to_owned()].into_iter().chain(include);
    let flags = flags.chain(code.flags.iter().filter(|it| !is_for_linker(it)).cloned());
    // Without OpenMP's library, its loops run on one thread.
    let has_openmp = || toolchain::links_openmp(&tool, folder.path());
    let flags = flags.filter(|flag| !toolchain::is_openmp(flag) || has_openmp());
    let flags: Vec<_> = match is_msvc {
        true => flags.map(for_msvc).collect(),
        false => flags.collect(),
    };

    let mut text = shim::source(plan, unit, cpp).replace(shim::EXPORTED, "");
    if is_msvc {
        text.insert_str(0, MSVC_TYPES);
    }
    let inputs = format!("{:?}", (&text, &code.files, &flags));
    let symbol = format!("tuner_{}", short_digest(inputs));
    let rename =
        |name: fn(&str) -> String| format!("#define {} {}\n", name(shim::ENTRY), name(&symbol));
    let text = rename(|it| it.into()) + &rename(object::globals_symbol) + &text;
    let object = run(&text, &flags).map_err(|error| match run("int tuner_probe;\n", &[]) {
        Ok(_) => error,
        Err(why) => toolchain::broken(cpp, &why.to_string()),
    })?;
    Ok((object, symbol))
}

/// A library is named to Cargo, and Microsoft's compiler would take it for its own `-link` or `-LD`.
fn is_for_linker(flag: &str) -> bool {
    flag.len() > 2 && (flag.starts_with("-l") || flag.starts_with("-L"))
}

/// Microsoft's spelling of a flag. That compiler only warns of most flags that it does not know.
fn for_msvc(flag: String) -> String {
    match flag.strip_prefix("-std=") {
        Some(standard) => format!("-std:{}", standard.replace("gnu", "c")),
        None if flag == "-include" => "-FI".into(),
        None => flag,
    }
}

/// Makes the static library `name` in `out_dir`, in the form that the target's linker reads.
pub fn archive(object: &Path, name: &str, site: &Site, out_dir: &Path) -> Result {
    let mut build = toolchain::cc_build(site);
    let archived = build.out_dir(out_dir).object(object).try_compile(name);
    archived.map_err(Error::unavailable)
}
