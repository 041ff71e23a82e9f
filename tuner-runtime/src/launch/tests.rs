//! Selection, on a backend whose functions are names.
