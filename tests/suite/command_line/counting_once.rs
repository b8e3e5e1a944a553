//! A run counts once however it arrives, and a process once however many profiles it writes.

use std::path::Path;

use super::{Fixture, assert_fails};
use crate::support::target::Target;
use crate::support::{Finish, Scratch, eelrs, files_in, report, repository, shell};

/// Calls `work` 100 times, and again after each of its arguments, which are shell commands.
const STAGES: &str = r#"
    #include <stdlib.h>
    volatile int sink;
    __attribute__((noipa)) void work(int i) { if (i % 3) sink++; else sink--; }
    int main(int count, char **arguments) {
        for (int stage = 1; stage <= count; stage++) {
            for (int i = 0; i < 100; i++) work(i);
            if (stage < count && system(arguments[stage]) != 0) return 1;
        }
    }
"#;

/// With the profiles `a`, `b` and `c` of three runs.
fn three_runs(options: &[&str]) -> Fixture {
    let fixture = Fixture::from_source(STAGES, &["-O1"]);
    fixture.rewrite(options);
    fixture.prints("for run in a b c; do EELRS_PROFILE=new ./rewritten; mv new/* $run; done", "");
    fixture
}

impl Fixture {
    /// The calls of `work` and the processes in these profiles, of which nothing is said on standard error.
    #[track_caller]
    fn calls_and_processes(&self, profiles: &str) -> (u64, u64) {
        let outcome = self.shell(&format!("eelrs report {profiles} --json --top 0"));
        assert!(outcome.status == 0 && outcome.stderr.is_empty(), "{profiles}: {outcome:?}");
        let summary: serde_json::Value = outcome.stdout.parse().unwrap();
        let calls = &report::rows(&summary, "functions", "function", "work")[0]["calls"];
        (calls.as_u64().unwrap(), summary["totals"]["processes"].as_u64().unwrap())
    }
}

#[test]
fn under_any_name_and_in_any_sum() {
    // Without contexts, the three runs have the very same counts.
    let fixture = three_runs(&["--mode", "paths"]);
    let script = "mkdir all; for run in a b c; do cp $run all/$run.eelprof; done; ln a hard; ln -s b soft
        eelrs merge a b -o ab; eelrs merge b c -o bc; eelrs merge ab b c -o abc; cp abc copy";
    fixture.prints(script, "");
    for profiles in
        ["all all/*", "all ./all/", "a a hard soft b c all", "ab b c", "ab bc c", "ab bc a", "abc copy ab bc a"]
    {
        assert_eq!(fixture.calls_and_processes(profiles), (300, 3), "{profiles}");
    }
    assert_fails(&fixture.shell("eelrs report ab bc"), &["bc: has runs in common with ab"]);
    assert_fails(&fixture.shell("eelrs merge abc b -o abc"), &["nothing is added"]);

    fixture.prints("for again in 1 2; do eelrs merge all -o all/sum.eelprof; cmp abc all/sum.eelprof; done", "");
    fixture.prints("EELRS_PROFILE=all ./rewritten; eelrs merge all -o all/sum.eelprof", "");
    for profiles in ["all", "all/sum.eelprof"] {
        assert_eq!(fixture.calls_and_processes(profiles), (400, 4), "{profiles}");
    }
}

#[test]
fn at_its_latest_stage() {
    for mode in ["paths,context", "context-paths --metric page-faults", "edges"] {
        let options: Vec<_> = ["--mode"].into_iter().chain(mode.split(' ')).collect();
        let fixture = three_runs(&options);
        let script = "EELRS_PROFILE=new ./rewritten 'cp new/* second' 'cp new/* first'; mv new/* last
            eelrs merge a second -o early; eelrs merge early first -o later; eelrs merge later last -o final
            eelrs merge last a -o direct; cmp final direct
            cmp <(eelrs report a first --top 0 --json) <(eelrs report later --top 0 --json)
            cmp <(eelrs export a first --format callgrind) <(eelrs export later --format callgrind)";
        fixture.prints(script, "");
        for (profiles, expected) in [
            ("second", (100, 1)),
            ("first second", (200, 1)),
            ("first last second", (300, 1)),
            ("early", (200, 2)),
            ("early first", (300, 2)),
            ("second later early", (300, 2)),
            ("early last", (400, 2)),
            ("final first later", (400, 2)),
        ] {
            assert_eq!(fixture.calls_and_processes(profiles), expected, "{profiles} with {mode}");
        }
        assert_fails(&fixture.shell("eelrs merge early -o later"), &["other runs"]);
    }
}

#[test]
fn merges_at_once_all_reach_the_total() {
    let fixture = three_runs(&[]);
    let script = "for run in {1..8}; do EELRS_PROFILE=runs/$run ./rewritten; done
        eelrs merge a -o total
        for run in runs/*; do eelrs merge total $run -o total 2> /dev/null & merges+=($!); done
        for merge in ${merges[@]}; do wait $merge; done";
    fixture.prints(script, "");
    assert_eq!(fixture.calls_and_processes("total"), (900, 9));

    // Of those that would each start a file, one does.
    let script = "for run in runs/*; do (eelrs merge $run -o fresh 2> /dev/null && echo made || true) & done; wait";
    fixture.prints(script, "made\n");
}

#[test]
fn a_merge_waits_for_the_file_that_another_is_making() {
    let fixture = three_runs(&[]);
    let script = "eelrs merge a -o total; eelrs merge a b -o next; mkfifo messages
        exec 3< total; flock 3
        eelrs merge total c -o total 2> messages 3<&- &
        read -r < messages; mv next total; exec 3<&-; wait $!; echo $REPLY";
    fixture.prints(script, "eelrs: total: waiting for the lock that another process has on it\n");
    assert_eq!(fixture.calls_and_processes("total"), (300, 3));
}

#[test]
fn traces_survive_a_sum_beside_their_profiles() {
    let fixture = three_runs(&["--mode", "paths,trace"]);
    let script = "eelrs merge a b -o ab 2> /dev/null
        cmp <(eelrs report a b --view trace --json) <(eelrs report ab a b --view trace --json)";
    fixture.prints(script, "");
}

#[test]
fn also_in_the_first_format() {
    let (sample, scratch) = (repository().join("tests/samples/1-x86_64"), Scratch::new("first-format"));
    shell(scratch.path(), "cp \"$SAMPLE\"/{program,*.eelprof} .; mkdir copies; cp *.eelprof copies")
        .env("SAMPLE", sample)
        .succeed();
    let summary = |profiles: &str| {
        let outcome = shell(scratch.path(), &format!("eelrs report {profiles} --json")).outcome();
        (outcome.stdout.parse::<serde_json::Value>().expect(&outcome.stderr)["totals"].clone(), outcome.stderr)
    };
    let (expected, _) = summary("merged.eelprof");
    assert_eq!(summary("{.,copies}/{live,compact}.eelprof"), (expected.clone(), String::new()));
    shell(scratch.path(), "eelrs merge merged.eelprof -o second; eelrs merge {live,compact}.eelprof -o listed")
        .succeed();
    assert_eq!(summary("listed {live,compact}.eelprof").0, expected);
    for profiles in ["{.,copies}/merged.eelprof", "second merged.eelprof"] {
        assert_eq!(summary(profiles).0, expected, "{profiles}");
    }
    assert!(summary("merged.eelprof live.eelprof").1.contains("lists no runs"));
}

/// Uses a library, and by its argument also dumps, forks, or runs itself again in the same process.
const PROCESSES: &str = r#"
    #include <eelrs.h>
    #include <sys/wait.h>
    #include <unistd.h>
    int part(int);
    int main(int count, char **arguments) {
        part(0);
        if (count > 1 && *arguments[1] == 'd') eelrs_dump();
        if (count > 1 && *arguments[1] == 'f' && fork()) wait(0);
        if (count > 1 && *arguments[1] == 'e') execl(arguments[0], arguments[0], NULL);
        return part(1);
    }
"#;

fn processes(profiles: &Path) -> u64 {
    report::view(profiles, "summary")["totals"]["processes"].as_u64().unwrap()
}

#[test]
fn a_process_is_one_however_many_profiles_it_writes() {
    for target in Target::under_test() {
        let scratch = Scratch::new("processes");
        let build = |source: &str, flags: &[&str]| {
            std::fs::write(scratch.join("unit.c"), source).unwrap();
            let mut compiler = target.compiler(&target.tool("gcc"));
            compiler.current_dir(scratch.path()).arg("unit.c").arg("-I").arg(repository().join("include"));
            compiler.args(flags).succeed();
        };
        build("int part(int x) { return x - 1; }", &["-shared", "-fPIC", "-o", "libpart.so"]);
        build(PROCESSES, &["-L.", "-lpart", "-Wl,-rpath,$ORIGIN", "-o", "app"]);
        shell(scratch.path(), "eelrs rewrite -q --in-place app libpart.so").succeed();
        // An emulator cannot execute another program of its target.
        let ways = [("plain", 1), ("dump", 1), ("fork", 2), ("exec", 1)];
        for (way, expected) in ways.into_iter().filter(|&(way, _)| way != "exec" || target.is_host()) {
            let (profiles, merged) = (scratch.join(way), scratch.join(&format!("{way}.eelprof")));
            target.launcher(&scratch).arg(scratch.join("app")).arg(way).env("EELRS_PROFILE", &profiles).succeed();
            eelrs("merge").arg(&profiles).arg("-o").arg(&merged).succeed();
            assert!(files_in(&profiles).len() as u64 > expected);
            assert_eq!([processes(&profiles), processes(&merged)], [expected; 2], "{way} on {}", target.name);
        }
    }
}
