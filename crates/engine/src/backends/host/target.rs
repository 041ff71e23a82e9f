//! The machines that a program is built for.

use std::env::consts::{ARCH, OS};

use crate::backend::Site;

/// The target triple of this executable, as `cc` knows it.
pub fn own_triple() -> String {
    let system = match OS {
        "linux" if cfg!(target_env = "musl") => "unknown-linux-musl",
        "linux" => "unknown-linux-gnu",
        "windows" if cfg!(target_env = "msvc") => "pc-windows-msvc",
        "windows" => "pc-windows-gnu",
        "macos" => "apple-darwin",
        other => &format!("unknown-{other}"),
    };
    format!("{}-{system}", if ARCH == "x86" { "i686" } else { ARCH })
}

/// The program's target triple.
pub fn triple(site: &Site) -> String {
    site.cross_target.clone().unwrap_or_else(own_triple)
}

/// The family of the program's CPU, which it will spell from `std::env::consts`.
pub fn family(site: &Site) -> String {
    family_of(&triple(site))
}

/// Whether the program is for Linux.
pub fn is_linux(site: &Site) -> bool {
    family(site).ends_with("-linux")
}

fn family_of(triple: &str) -> String {
    let arch = match triple.split('-').next().unwrap_or_default() {
        "i586" | "i686" => "x86",
        "powerpc64le" => "powerpc64",
        arch if arch.starts_with("arm") || arch.starts_with("thumb") => "arm",
        arch if arch.starts_with("riscv64") => "riscv64",
        arch => arch,
    };
    let known = ["android", "linux", "windows", "ios"].into_iter();
    let mut known = known.filter(|name| triple.contains(&format!("-{name}")));
    let system = match known.next().or(triple.rsplit('-').next()) {
        Some("darwin") => "macos",
        other => other.unwrap_or_default(),
    };
    format!("{arch}-{system}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_triple_gives_the_family_that_the_program_will_spell() {
        assert_eq!(family_of(&own_triple()), super::super::cpu().family);
        for (triple, family) in [
            ("x86_64-pc-windows-msvc", "x86_64-windows"),
            ("i686-pc-windows-gnu", "x86-windows"),
            ("aarch64-apple-darwin", "aarch64-macos"),
            ("armv7-linux-androideabi", "arm-android"),
            ("powerpc64le-unknown-linux-gnu", "powerpc64-linux"),
            ("x86_64-unknown-freebsd", "x86_64-freebsd"),
        ] {
            assert_eq!(family_of(triple), family);
        }
    }
}
