//! Embeds what `retune` found for the command in tuner.toml.

fn main() {
    tuner_build::build()
}
