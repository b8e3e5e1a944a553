//! Compiles the fork server that `--mode afl` links into its output.

fn main() {
    #[cfg(feature = "cli")]
    compile_fork_server();
    println!("cargo::rerun-if-changed=build.rs");
}

/// It becomes part of other programs, so the flags of this build, such as those of a sanitizer, are not for it.
#[cfg(feature = "cli")]
fn compile_fork_server() {
    const SOURCE: &str = "src/cli/rewrite/afl/server.c";
    const FLAGS: &str = "-c -O2 -fPIC -ffreestanding -fno-stack-protector -fno-jump-tables -mgeneral-regs-only -Wall";
    let object = std::path::Path::new(&std::env::var_os("OUT_DIR").expect("Cargo sets it")).join("server.o");
    let compiler = cc::Build::new().get_compiler();
    let status =
        std::process::Command::new(compiler.path()).args(FLAGS.split(' ')).args([SOURCE, "-o"]).arg(&object).status();
    assert!(status.is_ok_and(|status| status.success()), "{} cannot compile {SOURCE}", compiler.path().display());
    println!("cargo::rerun-if-changed={SOURCE}");
    println!("cargo::rustc-env=EELRS_FORK_SERVER={}", object.display());
}
