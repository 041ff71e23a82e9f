//! The text of generated code.
