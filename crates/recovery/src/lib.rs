//! Crash marks, which keep a variant that faulted out of the program's next start.
//!
//! While a program runs, a [`tracker`] for each variant writes marks to the process's file. Once
//! that process is dead, others read the file through [`marks`] and [`history`].

mod calls;
pub mod faults;
pub mod history;
mod mark_file;
pub mod marks;
pub mod restart;
pub mod tracker;
