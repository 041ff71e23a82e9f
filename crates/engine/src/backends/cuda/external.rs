//! A kernel's `compile`: any program that writes a cubin or PTX.

use std::collections::BTreeMap;
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::time::Duration;

use serde::Deserialize;
use tuner_core::digest::{input_digest, short_digest};
use tuner_core::plan::{Code, CompileCommand, CompilePiece, Piece, Unit};
use tuner_core::source_text::is_word_char;
use tuner_core::target;
use tuner_sys::child;
use tuner_sys::sync::lock;

use super::{cubin, ptx};
use crate::backend::{Compilation, Product, Site, Toolchain, run_tool_apart};
use crate::error::{Error, Result};
use crate::{clock, dependencies, logs};

/// How long `compiler_version` may take.
const VERSION_TIMEOUT: Duration = Duration::from_secs(60);

/// What the program may say in its last line.
#[derive(Default, Deserialize)]
struct Metadata {
    symbol: Option<String>,
    shared: Option<u32>,
}

/// The program of `command` with its version, or what this machine lacks.
pub fn find(command: &CompileCommand, site: &Site) -> Result<Toolchain> {
    type Versions = BTreeMap<(PathBuf, Vec<String>), Result<String>>;
    static VERSIONS: Mutex<Versions> = Mutex::new(BTreeMap::new());
    let program = match &command.words[0][..] {
        [CompilePiece::Plain(Piece::Text(name))] if !is_installed(name, &site.root) => {
            return Err(Error::Unavailable(format!(
                "`{name}`, which `compile` runs, was not found: install it"
            )));
        }
        [CompilePiece::Plain(Piece::Text(name))] => name,
        _ => "compile",
    };
    let identity = match &command.version[..] {
        [] => format!("`{program}`"),
        words => {
            let mut known = lock(&VERSIONS);
            let entry = known.entry((site.root.clone(), words.to_vec()));
            entry.or_insert_with(|| version(words, site)).clone()?
        }
    };
    Ok(Toolchain {
        identity,
        system_headers: String::new(),
        command: vec![program.into()],
        at_run_time: false,
    })
}

fn is_installed(program: &str, root: &Path) -> bool {
    if program.contains('/') {
        return root.join(program).is_file();
    }
    let folders = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&folders).any(|folder| root.join(folder).join(program).is_file())
}

/// The program that `words` name, to run in the package's folder.
fn start(words: &[String], root: &Path) -> Command {
    let mut command = match words[0].contains('/') {
        true => Command::new(root.join(&words[0])),
        false => Command::new(&words[0]),
    };
    command.args(&words[1..]).current_dir(root);
    command
}

/// One line that stands for all that `words` print.
fn version(words: &[String], site: &Site) -> Result<String> {
    let fails = |why: &dyn std::fmt::Display| {
        let name = &words[0];
        Error::Unavailable(format!(
            "`{name}`, which `compiler_version` runs, fails ({why}): install the kernel's compiler"
        ))
    };
    let mut log = tempfile::tempfile_in(&site.scratch)?;
    let mut command = start(words, &site.root);
    (command.stdin(Stdio::null()).stdout(log.try_clone()?)).stderr(log.try_clone()?);
    let mut process = child::spawn_apart(&mut command).map_err(|why| fails(&why))?;
    let begun = clock::now();
    let status = loop {
        if let Some(status) = process.try_wait()? {
            break status;
        }
        if clock::since(begun) > VERSION_TIMEOUT || log.metadata()?.len() > logs::KEPT_BYTES {
            child::kill_group(process.id());
            _ = process.wait();
            return Err(fails(&"it does not finish"));
        }
        std::thread::sleep(Duration::from_millis(2));
    };
    let mut bytes = Vec::new();
    log.rewind().and_then(|()| log.read_to_end(&mut bytes))?;
    let text = String::from_utf8_lossy(&bytes);
    let mut lines = text.trim().lines();
    if !status.success() {
        return Err(fails(
            &lines.next_back().map_or(status.to_string(), Into::into),
        ));
    }
    let first = String::from_iter(lines.next().unwrap_or_default().chars().take(100));
    Ok(match first == text.trim() {
        true => first,
        false => format!("{first} ({})", short_digest(&bytes)),
    })
}

/// Targets for the default where no GPU says which. A cubin serves few GPUs whichever it is for, so the
/// typical one comes first, unless the spec names the oldest.
pub fn portable_targets(code: &Code) -> Vec<String> {
    let all = match code.min_sm {
        0 => vec![90, 80, 75],
        least => [least]
            .into_iter()
            .chain((least < 90).then_some(90))
            .collect(),
    };
    let name = |sm| target::for_device(sm, true);
    all.into_iter().map(name).collect()
}

/// Runs `command` for one unit.
pub fn compile(job: &Compilation, command: &CompileCommand, unit: &Unit) -> Result<Product> {
    let (kernel, site) = (job.plan.kernel(), job.site);
    let folder = site.lay_out(&Code::default())?;
    let output = std::path::absolute(folder.path().join("output"))?;
    let (_, arch) = job.target.split_once('_').unwrap_or_default();
    let source = command.sources[&kernel.code.main].to_string_lossy();
    let words = command.spell(unit, &source, &output.to_string_lossy(), arch);
    let run = |command: &mut Command| logs::output_at_exit(command, folder.path());
    let ran = run_tool_apart(&mut start(&words, &site.root), run);
    check_unchanged(command, &site.root)?;
    dependencies::report(site, &[])?;
    let (printed, errors) = ran?;
    let fault = |what: &str| Error::compile(format!("`compile` {what}\n{printed}{errors}").trim());

    let metadata = match printed.trim_end().lines().next_back().map(str::trim) {
        Some(line) if line.starts_with('{') => serde_json::from_str(line).map_err(|why| {
            fault(&format!(
                "printed a last line that is not JSON with a `symbol` and a `shared`: {why}"
            ))
        })?,
        _ => Metadata::default(),
    };
    let symbol = metadata.symbol.unwrap_or_else(|| unit.entry.clone());
    if symbol.is_empty() || !symbol.chars().all(|c| is_word_char(c) || c == '$') {
        return Err(fault(&format!(
            "must print the kernel's `symbol`, since {symbol:?} is none"
        )));
    }
    let mut bytes = std::fs::read(&output).map_err(|_| fault("did not write `{output}`"))?;
    let missing = || {
        fault(&format!(
            "wrote no kernel `{symbol}`: set `entry`, or print its `symbol`"
        ))
    };
    let (target, mut resources, parameters) = if cubin::is_cubin(&bytes) {
        let (resources, parameters) = cubin::describe(&bytes, &symbol).ok_or_else(missing)?;
        // A program may have an architecture of its own, whatever it is asked for.
        let target = match cubin::capability(&bytes) {
            Some(sm) if Some(sm) != target::capability(job.target) => format!("sm_{sm}"),
            _ => format!("sm_{arch}"),
        };
        (target, resources, parameters)
    } else {
        bytes.truncate(bytes.iter().rposition(|&it| it != 0).map_or(0, |at| at + 1));
        let text = ptx::without_comments(&String::from_utf8_lossy(&bytes));
        let target = ptx::target(&text).ok_or_else(|| fault("wrote neither a cubin nor PTX"))?;
        let parameters = ptx::parameters(&text, &symbol).ok_or_else(missing)?;
        (target, ptx::resources(&text, "", &symbol), parameters)
    };
    resources.dynamic_shared = metadata.shared;
    Ok(Product {
        mismatch: ptx::compare(&parameters, &kernel.args),
        machine_code: cubin::instructions(&bytes, &symbol).map_or_else(String::new, short_digest),
        target: Some(target),
        resources,
        bytes,
        symbol,
    })
}

/// The program reads the package's own files, so its result counts only if they are still those in the key.
fn check_unchanged(command: &CompileCommand, root: &Path) -> Result {
    let has_changed = |(name, digest): &(&String, &String)| {
        !std::fs::read(root.join(name)).is_ok_and(|bytes| input_digest(&bytes) == **digest)
    };
    match command.inputs.iter().find(has_changed) {
        Some((name, _)) => Err(Error::Unavailable(format!(
            "{name} changed while `compile` ran: build again"
        ))),
        None => Ok(()),
    }
}
