//! Tunes the kernels in tuner.toml.

fn main() {
    tuner_build::build()
}
