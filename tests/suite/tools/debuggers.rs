//! The original and the output are stopped at the same places, and have to show the same.

use std::collections::BTreeMap;
use std::fs;

use regex::Regex;

use super::Bench;
use crate::support::Step;

/// A function and a line, with the variables there.
type Frame = (String, BTreeMap<String, String>);

const GDB: &str = "gdb -nx -batch -iex 'set auto-load off' -ex 'set print address off' -ex 'set print entry-values no' \
                   -ex 'set print frame-arguments all' -ex 'set width 0' -ex 'set startup-with-shell off'";
const HIDDEN: &str = "<optimized out>";

/// What `bt full` has printed, as far as the program's own frames go.
fn backtraces(text: &str) -> Vec<Vec<Frame>> {
    let frame = Regex::new(r"^#(\d+) +(.*?) \(((?:\w+=.*)?)\) at (?:.*/)?(stops\.\w+:\d+)$").unwrap();
    let variable = Regex::new(r"(\w+) ?= ?(-?\d+\b|\{[-\w =,]*\}|<optimized out>)").unwrap();
    let (mut all, mut is_own) = (Vec::<Vec<Frame>>::new(), false);
    for line in text.lines() {
        let mut variables = line.strip_prefix("        ").unwrap_or("");
        if line.starts_with("#0 ") {
            all.push(Vec::new());
        }
        if line.starts_with('#') {
            let found = frame.captures(line);
            is_own = found.is_some();
            if let Some(found) = found {
                all.last_mut().unwrap().push((format!("{} {}", &found[2], &found[4]), BTreeMap::new()));
                variables = found.get(3).unwrap().as_str();
            }
        }
        if let Some((_, known)) = all.last_mut().and_then(|frames| frames.last_mut()).filter(|_| is_own) {
            for found in variable.captures_iter(variables) {
                known.entry(found[1].into()).or_insert(found[2].into());
            }
        }
    }
    all
}

impl Bench {
    fn marked_lines(&self, source: &str) -> Vec<usize> {
        let text = fs::read_to_string(self.0.join(source)).unwrap();
        (1..).zip(text.lines()).filter(|(_, line)| line.ends_with("// stop")).map(|(number, _)| number).collect()
    }

    fn stops(&self, program: &str, places: &[String]) -> Vec<Vec<Frame>> {
        let script: String =
            places.iter().map(|it| format!("break {it}\ncommands\nbt full\ncontinue\nend\n")).collect();
        fs::write(self.0.join("script"), script + "run\n").unwrap();
        let text = self.run(&format!("{GDB} -x script ./{program} 2>&1"));
        assert!(text.contains("exited normally"), "{text}");
        backtraces(&text)
    }
}

/// Returns how many of the original's values the output shows, and how many there are.
#[track_caller]
fn assert_agree(original: &[Vec<Frame>], output: &[Vec<Frame>]) -> [usize; 2] {
    let places = |all: &[Vec<Frame>]| -> Vec<Vec<String>> {
        all.iter().map(|frames| frames.iter().map(|frame| frame.0.clone()).collect()).collect()
    };
    assert!(original.iter().any(|frames| frames.len() > 1));
    assert_eq!(places(original), places(output));
    let [mut shown, mut all] = [0, 0];
    for ((place, old), (_, new)) in original.iter().flatten().zip(output.iter().flatten()) {
        for (name, value) in old.iter().filter(|(_, value)| *value != HIDDEN) {
            let found = new.get(name).map_or(HIDDEN, String::as_str);
            assert!(found == value || found == HIDDEN, "{name} is {found} and not {value}, in {place}");
            (shown, all) = (shown + usize::from(found == value), all + 1);
        }
    }
    [shown, all]
}

#[test]
fn variables_have_the_values_of_the_original() {
    let Some(bench) = Bench::with(&["gdb", "clang-19", "g++", "rustc"]) else { return };
    for build in [
        "gcc -O0 -gdwarf-4 stops.c",
        "gcc -O2 -gdwarf-4 stops.c",
        "gcc -O2 -gdwarf-5 -gz -fcf-protection -no-pie stops.c",
        "gcc -O1 -g -gdwarf64 stops.c",
        "clang-19 -O0 -gdwarf-5 stops.c",
        "clang-19 -O2 -gdwarf-4 stops.c",
        "clang-19 -O2 -gdwarf-5 -gpubnames -ffunction-sections stops.c",
        "g++ -O2 -g stops.cpp",
        "clang++-19 -O1 -g stops.cpp",
        "rustc -g -Copt-level=1 stops.rs",
    ] {
        let (_step, source) = (Step(build.into()), build.rsplit(' ').next().unwrap());
        bench.run(&format!("{build} -o old; eelrs rewrite -q old -o new --debuggable --poison --verify"));
        let places: Vec<_> = bench.marked_lines(source).iter().map(|line| format!("{source}:{line}")).collect();
        let [shown, all] = assert_agree(&bench.stops("old", &places), &bench.stops("new", &places));
        // In callers, Clang names registers that have been overwritten since.
        assert!(all >= 10 && 10 * shown >= 8 * all, "{shown} of {all}");
    }
}

#[test]
fn by_default_functions_stop_and_no_value_is_wrong() {
    let Some(bench) = Bench::with(&["gdb", "clang-19"]) else { return };
    let places = ["sum", "choose", "walk", "drain"].map(String::from);
    for build in ["gcc -O0 -g", "gcc -O2 -g", "clang-19 -O2 -g"] {
        let _step = Step(build.into());
        bench.run(&format!("{build} stops.c -o old; eelrs rewrite -q old -o new --verify"));
        let [shown, _] = assert_agree(&bench.stops("old", &places), &bench.stops("new", &places));
        assert!(shown > 0, "the static variable has its value");
    }
    let hits =
        |program| bench.run(&format!("{GDB} -ex 'break sum' -ex 'ignore 1 99' -ex run -ex 'info break' {program}"));
    bench.run("gcc -O2 stops.c -o old; eelrs rewrite -q old -o new");
    assert!(hits("./new").contains("already hit 5 times"));
    let alias = bench.run(&format!("{GDB} -ex 'break other_name' -ex 'ignore 1 9' -ex run -ex 'info break' ./new"));
    assert!(alias.contains("already hit 2 times"), "{alias}");
}

#[test]
fn by_default_each_kind_of_function_stops_as_often_as_in_the_original() {
    let Some(bench) = Bench::with(&["gdb", "clang-19", "g++", "rustc"]) else { return };
    let of_cpp = ["say", "Square::area", "shapes::halved"].as_slice();
    for (build, functions) in [
        ("g++ -O0 -g kinds.cpp", of_cpp),
        ("g++ -O2 -g kinds.cpp", of_cpp),
        ("clang++-19 -O0 -g kinds.cpp", of_cpp),
        ("rustc -g kinds.rs", &["kinds::main", "kinds::shapes::halved", "kinds::shapes::Square::area"]),
    ] {
        bench.run(&format!("{build} -o old; eelrs rewrite -q old -o new --verify"));
        // One at a time, since GDB knows all the names of a unit that it has read for one.
        for function in functions {
            let stops = |program| {
                let output = bench.run(&format!(r#"{GDB} -ex 'dprintf {function},"<here>\n"' -ex run ./{program}"#));
                output.matches("<here>").count()
            };
            assert!(stops("old") > 0, "{build}: {function}");
            assert_eq!(stops("new"), stops("old"), "{build}: {function}");
        }
    }
}

#[test]
fn stepping_goes_through_the_same_lines() {
    let Some(bench) = Bench::with(&["gdb", "clang-19"]) else { return };
    let steps = format!("{} -ex finish {}", "-ex step ".repeat(60), "-ex next ".repeat(6));
    for build in ["gcc -O0 -g", "clang-19 -O0 -g", "gcc -O0 -g -static"] {
        bench.run(&format!("{build} stops.c -o old; eelrs rewrite -q old -o new --debuggable --verify"));
        let [old, new] = ["old", "new"].map(|program| {
            bench.run(&format!("{GDB} -ex 'break main' -ex run {steps} ./{program} | sed -n '/walk(argc/,$p'"))
        });
        assert!(old.contains("scaled (value=") && old.contains("Value returned"), "{old}");
        assert_eq!(old, new, "{build}");
    }
}

#[test]
fn a_file_with_type_units_has_lines() {
    let Some(bench) = Bench::with(&["gdb", "g++"]) else { return };
    bench.run("g++ -O0 -gdwarf-4 -fdebug-types-section stops.cpp -o old; eelrs rewrite -q old -o new");
    let line = bench.marked_lines("stops.cpp")[0];
    let stop = bench.run(&format!("{GDB} -ex 'break stops.cpp:{line}' -ex run -ex bt ./new"));
    assert!(stop.contains(&format!("Square::area(int) const () at stops.cpp:{line}")), "{stop}");
}

/// Some of those lie within the jump at the start of the old code.
#[test]
fn no_breakpoint_breaks_the_program() {
    let Some(bench) = Bench::with(&["gdb"]) else { return };
    let breaks: String = (1..60).map(|line| format!("-ex 'dprintf stops.c:{line},\"\"' ")).collect();
    for level in ["-O0", "-O2"] {
        bench.run(&format!("gcc {level} -g stops.c -o old; eelrs rewrite -q old -o new --trap-original"));
        let output =
            bench.run(&format!("{GDB} {breaks} -ex 'dprintf scaled,\"\"' -ex 'dprintf main,\"\"' -ex run ./new"));
        assert!(output.contains(&bench.run("./old")) && output.contains("exited normally"), "{output}");
    }
}

#[test]
fn a_core_file_shows_the_crash_with_a_debug_file_that_was_split_off() {
    let Some(bench) = Bench::with(&["gdb"]) else { return };
    bench.run(
        "gcc -O2 -g stops.c -o old; objcopy --only-keep-debug old old.debug
         objcopy --strip-all --add-gnu-debuglink old.debug old; eelrs rewrite -q old -o new --debuggable",
    );
    let crash = |it| {
        bench.run(&format!("CRASH=1 {GDB} -ex run -ex 'gcore {it}.core' ./{it} 2>&1"));
        let text = bench.run(&format!("{GDB} -ex 'echo ====\\n' -ex 'bt full' ./{it} {it}.core 2>&1"));
        backtraces(text.split("====").nth(1).unwrap())
    };
    let [shown, all] = assert_agree(&crash("old"), &crash("new"));
    assert!(shown >= 3 && shown + 1 >= all, "{shown} of {all}");
}

#[test]
fn an_output_that_cannot_be_written_leaves_no_debug_file() {
    let Some(bench) = Bench::with(&[]) else { return };
    bench.run(
        "gcc -O2 -g stops.c -o old; objcopy --only-keep-debug old old.debug
         objcopy --strip-all --add-gnu-debuglink old.debug old",
    );
    // The limit leaves room for the debug file, and not for the runtime in the output.
    let script = "(trap '' XFSZ; prlimit --fsize=100000 eelrs rewrite -q old -o new 2>&1) || ls | grep -c new || true";
    let said = bench.run(script);
    assert!(said.contains("new: File too large") && said.ends_with("\n0\n"), "{said}");
}

#[test]
fn a_debug_file_that_was_split_off_gets_a_successor_and_stays_out_of_the_output() {
    let Some(bench) = Bench::with(&["gdb", "clang-19"]) else { return };
    for build in ["gcc -O2", "clang-19 -O0", "clang-19 -O1 -Wl,--build-id=none"] {
        bench.run(&format!(
            "{build} -g stops.c -o old; objcopy --only-keep-debug old old.debug; chmod 600 old.debug
             objcopy --strip-all --add-gnu-debuglink old.debug old; eelrs rewrite -q old -o new"
        ));
        let stops = |it| {
            let breaks = r#"-ex 'dprintf main,"<main>\n"' -ex 'dprintf scaled,"<scaled>\n"'"#;
            let output = bench.run(&format!("{GDB} {breaks} -ex run ./{it}"));
            assert!(output.contains("exited normally"), "{build}: {output}");
            ["<main>", "<scaled>"].map(|mark| output.matches(mark).count())
        };
        assert!(stops("old") > [1, 0] && stops("new") == stops("old"), "{build}");
        assert_eq!(bench.run("grep -c -e scaled -e stops.c new || stat -c %a new.eelrs.debug"), "0\n600\n");
        let lines = |hidden: &str| {
            bench.run(&format!("mv {hidden} away; eelrs report profiles --view lines; mv away {hidden}"))
        };
        assert!(lines("new.eelrs.debug").contains("stops.c:") && lines("old.debug") == lines("new.eelrs.debug"));
        bench.run("rm -r profiles");
    }
}

#[test]
fn lldb_shows_the_same() {
    let Some(bench) = Bench::with(&["lldb-19", "clang-19"]) else { return };
    let (line, wanted) = (bench.marked_lines("stops.c")[1], Regex::new(r"(?m)^\(int\) .*|`\w+|stops.c:\d+").unwrap());
    for build in ["clang-19 -O0 -g", "clang-19 -O1 -gdwarf-4", "gcc -O1 -g"] {
        bench.run(&format!("{build} stops.c -o old; eelrs rewrite -q old -o new --debuggable --poison"));
        let [old, new] = ["old", "new"].map(|program| {
            let commands = format!("-o 'b stops.c:{line}' -o run -o c -o version -o 'bt 3' -o v -o up -o 'v depth'");
            let text = bench.run(&format!("lldb-19 -x -b {commands} ./{program} 2>/dev/null"));
            let shown = wanted.find_iter(text.split("lldb version").nth(1).unwrap());
            shown.map(|found| found.as_str().to_owned()).collect::<Vec<_>>()
        });
        assert!(old.iter().any(|line| line.starts_with("(int) index = ")), "{old:?}");
        assert_eq!(old, new, "{build}");
    }
    bench.run("clang-19 -O2 -g stops.c -o old; eelrs rewrite -q old -o new");
    let callers = bench.run("lldb-19 -x -b -o 'b choose' -o run -o bt ./new 2>/dev/null");
    assert_eq!(callers.matches("`walk(").count(), 5, "{callers}");
}

#[test]
fn tracepoints_fire_with_their_arguments() {
    let Some(bench) = Bench::with(&["gdb", "dtrace"]) else { return };
    let script =
        "break -probe-stap demo:step\ncommands\nprintf \"=%d %d\\n\", $_probe_arg0, $_probe_arg1\nc\nend\nrun\n";
    fs::write(bench.0.join("script"), script).unwrap();
    bench.run("gcc -O2 tracepoints.c -o old");
    for options in ["--poison", "--mode edges", "--skip work"] {
        bench.run(&format!("eelrs rewrite -q old -o new --verify {options}"));
        assert_eq!(
            bench.run(&format!("{GDB} -x script ./new | grep ^=")),
            "=0 2\n=1 9\n=0 3\n=1 10\n=2 17\n",
            "{options}"
        );
    }
}
