//! Tests that drive the built command. tests/README.md says what they need and how to pick single cases.

mod aarch64_effects;
mod cheaper_modes;
mod command_line;
mod control_flow;
mod conventions;
mod damage;
mod differential;
mod files;
mod following;
mod foreign;
mod layers;
mod library;
mod listings;
mod manual;
mod oracle;
mod random_graphs;
mod runtime;
mod samples;
mod sparc_v8;
mod support;
mod tail_calls;
mod tidy;
mod toolchains;
mod tools;
