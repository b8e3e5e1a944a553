//! A program for SPARC V8 still runs on a V8 processor after rewriting, and its profile is exact.

use crate::oracle::{Allowances, Oracle};
use crate::support::program::Binary;
use crate::support::report::{self, Profile};
use crate::support::target::Target;
use crate::support::{Finish, Scratch, command, repository, rewrite};

#[test]
fn needs_no_later_processor() {
    let Some(target) = Target::under_test().into_iter().find(|target| target.name == "sparc32") else { return };
    for flags in ["-fno-pie -no-pie", "-fPIE -pie -Wl,--no-dynamic-linker"] {
        let scratch = Scratch::new("sparc-v8");
        let (source, linked) = (repository().join("tests/suite/sparc_v8.c"), scratch.join("original"));
        let mut compiler = target.compiler(&target.tool("gcc"));
        compiler.args(["-O2", "-mcpu=v8", "-mno-v8plus", "-nostdlib"]).args(flags.split(' '));
        compiler.arg(source).arg("-o").arg(&linked).succeed();
        let binary = Binary::new(target, &linked, linked.clone());
        let (rewritten, profiles) = (scratch.join("rewritten"), scratch.join("profiles"));
        rewrite(&linked, &rewritten).arg("--trap-original").succeed();

        let [before, after] = [&linked, &rewritten]
            .map(|program| command("qemu-sparc").arg(program).env("EELRS_PROFILE", &profiles).outcome());
        assert_eq!(after, before, "the rewritten program against the original");
        let oracle = Oracle::observe(&binary, &scratch).expect("QEMU has just run");
        oracle.judge(&report::inspect(&linked), &Profile::read(&profiles, ""), &Allowances::default());
    }
}
