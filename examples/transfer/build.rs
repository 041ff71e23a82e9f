//! Tunes the copies in tuner.toml.

fn main() {
    tuner_build::build()
}
