//! Gets variables to the ranks of a job.
//!
//! `srun` and MPICH's launcher pass the whole environment on. Open MPI's passes to other nodes only
//! what is named, by `-x` or by `mca_base_env_list`, and refuses to be given both.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::{Command, Stdio};

const LIST: &str = "mca_base_env_list";
const LIST_VARIABLE: &str = "OMPI_MCA_mca_base_env_list";

/// A command that runs `words` with `variables`, which reach every rank if it starts an MPI job.
pub fn command(words: &[impl AsRef<OsStr>], variables: &[(String, OsString)]) -> Command {
    let mut words: Vec<&OsStr> = words.iter().map(AsRef::as_ref).collect();
    let mut command = Command::new(words.remove(0));
    command.envs(variables.iter().cloned());
    if variables.is_empty() || !is_open_mpi(command.get_program()) {
        command.args(words);
        return command;
    }
    let names = variables.iter().map(|(name, _)| name);
    let extended = |list: &OsStr| {
        let delimiter = std::env::var_os(format!("{LIST_VARIABLE}_delimiter"));
        let mut items: Vec<_> = names.clone().map(OsString::from).collect();
        items.push(list.into());
        items.join(delimiter.as_deref().unwrap_or(";".as_ref()))
    };
    if let Some(at) = words.windows(2).position(|pair| pair[0] == LIST) {
        command.args(&words[..=at]).arg(extended(words[at + 1]));
        command.args(&words[at + 2..]);
    } else if let Some(list) = std::env::var_os(LIST_VARIABLE) {
        command.env(LIST_VARIABLE, extended(&list)).args(words);
    } else {
        // Each program of a job has its own options.
        let exports = names.flat_map(|name| ["-x", name]);
        command.args(exports.clone());
        for word in words {
            command.arg(word);
            if word == ":" {
                command.args(exports.clone());
            }
        }
    }
    command
}

fn is_open_mpi(program: &OsStr) -> bool {
    let name = Path::new(program).file_stem().unwrap_or_default();
    let says_so = || {
        let mut version = Command::new(program);
        let output = version.arg("--version").stdin(Stdio::null()).output();
        output.is_ok_and(|output| {
            let words = String::from_utf8_lossy(&output.stdout);
            words.contains("Open MPI") || words.contains("OpenRTE")
        })
    };
    ["mpirun", "mpiexec", "orterun"]
        .iter()
        .any(|it| name == *it)
        && says_so()
}
