//! Random control-flow graphs compute the same after rewriting, and their profiles are exact.

mod aarch64;
mod emit;
mod graph;
mod mips;
mod sparc;
mod x86_64;

use std::{env, fs};

use proptest::test_runner::{Config, RngSeed, TestError, TestRunner};

use self::emit::Encoder;
use self::graph::Graphs;
use crate::cheaper_modes::Subject;
use crate::oracle::{Allowances, Oracle};
use crate::support::program::Binary;
use crate::support::report::{self, Profile};
use crate::support::target::Target;
use crate::support::{Finish, Scratch, repository, rewrite};

const CASES: u32 = 40;
const SEED: u64 = 1;
const REWRITES: [&str; 2] = ["--trap-original --poison", "--shared-counters"];

fn encoder(target: &Target) -> &'static dyn Encoder {
    match target.name.as_str() {
        "x86_64" => &x86_64::X86_64,
        "aarch64" => &aarch64::AArch64,
        "mips" | "mipsel" => &mips::Mips { wide: false },
        "mips64el" => &mips::Mips { wide: true },
        "sparc64" => &sparc::Sparc { wide: true },
        "sparc32" => &sparc::Sparc { wide: false },
        name => panic!("random graphs have no encoder for {name}"),
    }
}

#[test]
fn profiles_are_exact() {
    // The defaults come from PROPTEST_CASES and its kin.
    let mut config = Config { failure_persistence: None, ..Config::default() };
    let unset = |variable| env::var_os(variable).is_none();
    if unset("PROPTEST_RNG_SEED") {
        config.rng_seed = RngSeed::Fixed(SEED);
    }
    if unset("PROPTEST_MAX_SHRINK_ITERS") {
        config.max_shrink_iters = 300;
    }
    for target in Target::under_test() {
        if unset("PROPTEST_CASES") {
            config.cases = target.graphs.unwrap_or(CASES);
        }
        let outcome = TestRunner::new(config.clone()).run(&graph::graphs(), |graphs| {
            check(&graphs, target, &Scratch::unkept("graphs"));
            Ok(())
        });
        if let Err(TestError::Fail(_, smallest)) = &outcome {
            eprintln!("{}: the smallest failing case is {smallest:?}", target.name);
            check(smallest, target, &Scratch::new("graphs"));
        }
        outcome.unwrap();
    }
}

fn check(graphs: &Graphs, target: &'static Target, scratch: &Scratch) {
    let binary = link(graphs, target, scratch);
    let behaviour = target.run(&binary.path, &scratch.join("unused"), scratch);
    assert_eq!(behaviour.status, 0, "the generated program is broken: {behaviour:?}");
    let oracle = Oracle::observe(&binary, scratch);
    let routines = report::inspect(&binary.path);
    for option in REWRITES {
        let (rewritten, profiles) =
            (scratch.join(&format!("rewritten{option}")), scratch.join(&format!("profiles{option}")));
        eprintln!("rewrite {option}");
        rewrite(&binary.path, &rewritten).args(option.split(' ')).succeed();
        assert_eq!(target.run(&rewritten, &profiles, scratch), behaviour, "the rewritten program against the original");
        if let Some(oracle) = &oracle {
            oracle.judge(&routines, &Profile::read(&profiles, option), &Allowances::default());
        }
    }
    let reference = scratch.join(&format!("profiles{}", REWRITES[0]));
    Subject { binary: &binary, behaviour: &behaviour, scratch }.check(&reference, None);
}

fn link(graphs: &Graphs, target: &'static Target, scratch: &Scratch) -> Binary {
    let (unit, linked) = (scratch.join("graphs.o"), scratch.join("original"));
    let symbols = emit::symbols(graphs, encoder(target));
    if let Some(preamble) = encoder(target).preamble() {
        let source = scratch.join("graphs.s");
        fs::write(&source, emit::assembly(&symbols, preamble)).unwrap();
        target.compiler(&target.tool("gcc")).arg("-c").arg(&source).arg("-o").arg(&unit).succeed();
    } else {
        // A multilib has its compiler's triple.
        let triple = if target.word == 4 { target.triple.replace("64", "") } else { target.triple.clone() };
        fs::write(&unit, emit::object(&symbols, &triple)).unwrap();
    }
    let flags = if graphs.position_independent { ["-fPIE", "-pie"] } else { ["-fno-pie", "-no-pie"] };
    let driver = repository().join("tests/suite/random_graphs/driver.c");
    target.compiler(&target.tool("gcc")).arg("-O2").args(flags).args([&driver, &unit]).arg("-o").arg(&linked).succeed();
    Binary::new(target, &unit, linked)
}
