//! A user's build.rs, for tests that run it without Cargo.

fn main() {
    tuner_build::build()
}
