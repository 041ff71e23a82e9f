//! Where the cache is.

use std::path::PathBuf;

use crate::env::Variable;

/// Where this version of the format lives, if the user has a place for caches.
pub fn folder() -> Option<PathBuf> {
    let folders = || directories::ProjectDirs::from("", "", "tuner");
    let default = || Some(folders()?.cache_dir().to_owned());
    Some(Variable::CacheDir.path().or_else(default)?.join("v1"))
}
