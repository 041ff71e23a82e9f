//! Finds the CUDA toolkit, without loading any of it.

use std::env::consts::ARCH;
use std::path::{Path, PathBuf};

use tuner_sys::env::Variable;

/// What to tell someone who has no compiler.
pub const INSTALL_ADVICE: &str = "no CUDA compiler was found: install the CUDA toolkit (NVRTC is enough for most kernels), or set CUDA_HOME to it";

/// The folders where a toolkit may be, best first. `CUDA_HOME` rules out all others.
fn roots() -> Vec<PathBuf> {
    if let Some(home) = Variable::CudaHome.path() {
        return vec![home];
    }
    let on_path = search_path("PATH").into_iter().filter_map(|folder| {
        let nvcc = folder.join("nvcc").canonicalize().ok()?;
        Some(nvcc.parent()?.parent()?.to_owned())
    });
    let named = [Variable::CudaPath, Variable::CondaPrefix]
        .into_iter()
        .filter_map(Variable::path);
    named
        .chain(on_path)
        .chain(["/usr/local/cuda".into(), "/opt/cuda".into()])
        .collect()
}

fn search_path(variable: &str) -> Vec<PathBuf> {
    std::env::split_paths(&std::env::var_os(variable).unwrap_or_default()).collect()
}

/// `name` under each root, in the layouts of NVIDIA's installer and of conda. Debian's root is `/usr`.
fn under_roots(names: &[&str]) -> Vec<PathBuf> {
    let target = format!(
        "targets/{}-linux",
        if ARCH == "aarch64" { "sbsa" } else { ARCH }
    );
    let bases = roots()
        .into_iter()
        .flat_map(|root| [root.join(&target), root]);
    bases
        .flat_map(|base| names.iter().map(move |name| base.join(name)))
        .collect()
}

/// The file in `folder` whose name starts with `prefix`: the one with the longest name, which
/// states its version most fully.
pub fn library_in(folder: &Path, prefix: &str) -> Option<PathBuf> {
    let names = folder
        .read_dir()
        .ok()?
        .flatten()
        .filter_map(|entry| entry.file_name().into_string().ok());
    let name = names
        // On Windows, NVRTC comes with a second build whose name ends so.
        .filter(|name| name.starts_with(prefix) && !name.ends_with(".alt.dll"))
        .max_by_key(|name| (name.len(), name.clone()))?;
    folder.join(name).canonicalize().ok()
}

/// The folders where the toolkit's libraries may be.
pub fn library_folders() -> Vec<PathBuf> {
    under_roots(&["lib64", "lib", &format!("lib/{ARCH}-linux-gnu")])
}

/// NVRTC's library.
pub fn nvrtc_library() -> Option<PathBuf> {
    if cfg!(windows) {
        let mut folders = under_roots(&["bin/x64", "bin"]);
        folders.extend(search_path("PATH"));
        return folders.iter().find_map(|it| library_in(it, "nvrtc64_"));
    }
    let mut folders = library_folders();
    if Variable::CudaHome.get().is_none() {
        folders.extend(search_path("LD_LIBRARY_PATH"));
        folders.extend([
            format!("/usr/lib/{ARCH}-linux-gnu").into(),
            "/usr/lib64".into(),
        ]);
    }
    folders
        .iter()
        .find_map(|folder| library_in(folder, "libnvrtc.so."))
}

/// nvcc.
pub fn nvcc() -> Option<PathBuf> {
    program("nvcc")
}

/// One of the toolkit's programs.
pub fn program(name: &str) -> Option<PathBuf> {
    roots()
        .into_iter()
        .map(|root| root.join("bin").join(name))
        .find(|path| path.is_file())
}

/// The folder of `cuda_fp16.h` and its like.
pub fn include_folder() -> Option<PathBuf> {
    under_roots(&["include"])
        .into_iter()
        .find(|folder| folder.join("cuda_fp16.h").is_file())
}

/// The folders in which NVRTC finds the toolkit's headers, in the order of the search.
pub fn include_folders() -> Vec<PathBuf> {
    let mut folders = Vec::from_iter(
        include_folder()
            .map(|it| [it.join("cccl"), it])
            .into_iter()
            .flatten(),
    );
    // pip puts each part of CUDA 12 in a folder of its own beside NVRTC's, and all of 13 in one.
    if folders.is_empty()
        && let Some(library) = nvrtc_library()
        && let Some(own) = library.ancestors().nth(2)
    {
        let parts = ["cuda_runtime", "cuda_cccl", "cuda_nvcc"].map(|it| own.with_file_name(it));
        let roots = parts.iter().map(PathBuf::as_path);
        let roots = roots.chain(own.join("include/cuda_fp16.h").is_file().then_some(own));
        folders.extend(roots.flat_map(|it| [it.join("include/cccl"), it.join("include")]));
        folders.retain(|folder| folder.is_dir());
    }
    folders
}
