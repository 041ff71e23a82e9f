//! Compiles the kernel in tuner.toml, and embeds what its groups have found so far.

fn main() {
    tuner_build::build()
}
