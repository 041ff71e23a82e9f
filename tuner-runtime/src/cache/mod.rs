//! The cache's folder and its locks: all that crash records and the engine share.

#[cfg(feature = "tune")]
pub mod lock;

use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use crate::environment::Variable;

/// Where this version of the format lives, if the user has a place for caches.
pub fn folder() -> Option<PathBuf> {
    let default = || {
        Some(
            directories::ProjectDirs::from("", "", "tuner")?
                .cache_dir()
                .to_owned(),
        )
    };
    Some(Variable::CacheDir.path().or_else(default)?.join("v1"))
}

/// Creates a folder and its parents for this user alone, since the cache holds executable code.
pub fn create_private(folder: &Path) -> std::io::Result<()> {
    std::fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)
}
