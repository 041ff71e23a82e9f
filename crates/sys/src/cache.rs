//! Where the cache is.

use std::path::PathBuf;

use crate::env::Variable;
use crate::os::files;

/// Where this version of the format lives, if the user has a place for caches.
pub fn folder() -> Option<PathBuf> {
    let folders = || directories::ProjectDirs::from("", "", "tuner");
    let default = || Some(folders()?.cache_dir().to_owned());
    let folder = Variable::CacheDir.path().or_else(default);
    Some(folder.or_else(without_a_home)?.join("v1"))
}

/// This user's folder in the temporary one. The cache holds executable code, so a folder of that name
/// that another user made or can change is refused.
fn without_a_home() -> Option<PathBuf> {
    let folder = std::env::temp_dir().join(format!("tuner-cache-{}", files::user()));
    files::create_private(&folder).ok()?;
    files::is_own_folder(&folder.symlink_metadata().ok()?).then_some(folder)
}
