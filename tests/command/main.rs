//! The built command, end to end. The jobs are shell scripts, so these tests need Unix.
#![cfg(unix)]

#[path = "../common/mod.rs"]
mod common;

mod failures;
mod input;
mod output;
mod pacing;
mod resume;
mod rig;
mod sharing;
mod signals;
mod text;
mod usage;
