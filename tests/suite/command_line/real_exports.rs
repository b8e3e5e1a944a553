//! The exports of a real C++ program and a real Rust program, each read by the tool that it is for.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use regex::Regex;

use crate::support::{Finish, Scratch, installed, report, repository, shell, skip};

const GOOGLETEST: &str = "/usr/src/googletest/googletest";

/// A directory with the program `app` and its `profiles`.
struct Subject {
    scratch: Scratch,
    /// The calls and the instructions of each routine that ran, by symbol.
    routines: BTreeMap<String, Vec<(u64, u64)>>,
    executed: u64,
}

impl Subject {
    /// `scratch` has `app`, and a script `link` that links it again with more options.
    fn profile(scratch: Scratch, arguments: &str) -> Self {
        let script = format!("eelrs rewrite -q app -o app.new; EELRS_PROFILE=profiles ./app.new {arguments}");
        shell(scratch.path(), &script).succeed();
        let (mut routines, mut executed) = (BTreeMap::<_, Vec<_>>::new(), 0);
        for row in report::view(&scratch.join("profiles"), "functions")["functions"].as_array().unwrap() {
            let counts = (row["calls"].as_u64().unwrap(), row["executed"].as_u64().unwrap());
            routines.entry(row["symbol"].as_str().unwrap_or_default().to_owned()).or_default().push(counts);
            executed += counts.1;
        }
        assert!(routines.len() > 100, "only {} routines ran", routines.len());
        Self { scratch, routines, executed }
    }

    /// Exports to a file with the format's name.
    fn export(&self, format: &str) {
        shell(self.scratch.path(), &format!("eelrs export profiles --format {format} -o {format}")).succeed();
    }

    /// What a script prints that has no complaint.
    fn quietly(&self, script: &str) -> String {
        let outcome = shell(self.scratch.path(), script).outcome();
        assert!(
            outcome.status == 0 && outcome.stderr.is_empty(),
            "{script}: {}: {:.3000}",
            outcome.status,
            outcome.stderr
        );
        outcome.stdout
    }

    /// The calls of the routine that alone has this symbol.
    fn calls(&self, symbol: &str) -> Option<u64> {
        if let [(calls, _)] = self.routines.get(symbol)?[..] { Some(calls) } else { None }
    }

    fn check_all(&self, arguments: &str) {
        if installed("callgrind_annotate", "the callgrind export") {
            self.check_callgrind();
        }
        if installed("go", "the pprof export") {
            self.check_pprof();
        }
        self.check_gprof();
        if installed("llvm-bolt-19", "the bolt export") {
            self.check_bolt(arguments);
        }
        self.check_lld(arguments);
    }

    fn check_callgrind(&self) {
        self.export("callgrind");
        let annotate = |options| self.quietly(&format!("callgrind_annotate --threshold=100 {options} callgrind"));
        let rows = Regex::new(r"(?m)^ *([\d,]+) \( *[\d.]+%\) +(.*)$").unwrap();
        let costs = |text: &str| -> Vec<(u64, String)> {
            rows.captures_iter(text).map(|row| (row[1].replace(',', "").parse().unwrap(), row[2].to_owned())).collect()
        };
        let own = costs(&annotate("--auto=no"));
        assert_eq!(own[0], (self.executed, "PROGRAM TOTALS".into()));
        assert_eq!(own[1..].iter().map(|row| row.0).sum::<u64>(), self.executed);
        let inclusive = costs(&annotate("--auto=no --inclusive=yes"));
        let main = inclusive.iter().filter(|row| row.1.contains(":main")).map(|row| row.0).max().unwrap();
        assert!((self.executed / 2..=self.executed).contains(&main), "main has {main} of {}", self.executed);
        assert!(annotate("--auto=yes --tree=both").contains("-- Auto-annotated source"));
    }

    fn check_pprof(&self) {
        self.export("pprof");
        let calls: u64 = self.routines.values().flatten().map(|counts| counts.0).sum();
        for (index, total) in [("instructions", self.executed), ("calls", calls)] {
            let top = self.quietly(&format!("go tool pprof -top -nodefraction=0 -sample_index={index} app pprof"));
            assert!(top.contains(&format!("100% of {total} total")), "{top:.500}");
        }
        let listing = self.quietly("go tool pprof -list '^(app::)?main$' app pprof");
        assert!(listing.contains("main in /"), "{listing:.500}");
    }

    fn check_gprof(&self) {
        self.export("gmon");
        let graph =
            self.quietly("nm app | sed 's/ W / T /' > app.symbols; gprof -b -q --no-demangle -S app.symbols app gmon");
        assert!(!graph.contains("nan "), "{graph:.2000}");
        // gprof counts the calls whose caller it is told, which is all of them but for callbacks.
        let entry = Regex::new(r"(?m)^\[\d+\] +[\d.]+ +[\d.]+ +[\d.]+ +(\d+)(?:\+(\d+))? +(\S+) \[\d+\]$").unwrap();
        let (mut compared, mut equal) = (0, 0);
        for row in entry.captures_iter(&graph) {
            let Some(calls) = self.calls(&row[3]) else { continue };
            let found: u64 =
                [1, 2].iter().filter_map(|&group| row.get(group)).map(|it| it.as_str().parse::<u64>().unwrap()).sum();
            assert!(found <= calls, "{} has {calls} calls", &row[0]);
            (compared, equal) = (compared + 1, equal + usize::from(found == calls));
        }
        assert!(compared > 50 && equal * 100 >= compared * 97, "{equal} of {compared} routines have all their calls");
    }

    fn check_bolt(&self, arguments: &str) {
        self.export("bolt");
        let options = "--stale-threshold=0 --reorder-blocks=ext-tsp --reorder-functions=cdsort --split-functions";
        let log = self.quietly(&format!("llvm-bolt-19 app -o app.fast --data bolt {options} --print-cfg 2>&1"));
        // BOLT takes the caller `[unknown]` for one object that it has no use for.
        assert!(
            log.contains("profile for 1 objects was ignored") && !log.contains("(possibly stale) profile"),
            "{log:.3000}"
        );
        let function = Regex::new(
            r#"(?m)^Binary Function "([^"/(]+)[^"]*" after building cfg \{\n(?:  .*\n)*?  Exec Count  : (\d+)"#,
        )
        .unwrap();
        let mut compared = 0;
        for found in function.captures_iter(&log) {
            if let Some(calls) = self.calls(&found[1]) {
                assert_eq!(found[2].parse(), Ok(calls), "the calls of {}", &found[1]);
                compared += 1;
            }
        }
        assert!(compared > 50, "BOLT has counts for {compared} routines");
        self.quietly(&format!("./app.fast {arguments}"));
    }

    fn check_lld(&self, arguments: &str) {
        self.export("call-graph-order");
        self.quietly(&format!(
            "sh link app.ordered -Wl,--call-graph-ordering-file=call-graph-order; ./app.ordered {arguments}"
        ));
        let order = fs::read_to_string(self.scratch.join("call-graph-order")).unwrap();
        let listed: BTreeSet<&str> = order.lines().flat_map(|line| line.split(' ').take(2)).collect();
        // How many routines lie between the first that is listed and the median one.
        let spread = |program| {
            let symbols = self.quietly(&format!("nm -n {program}"));
            let code = symbols.lines().filter(|line| [" t ", " T ", " W "].iter().any(|kind| line.contains(kind)));
            let ranks: Vec<usize> =
                code.enumerate().filter(|(_, line)| listed.contains(&line[19..])).map(|it| it.0).collect();
            ranks[ranks.len() / 2] - ranks[0]
        };
        let (before, after) = (spread("app"), spread("app.ordered"));
        assert!(
            after < listed.len() && after < before,
            "{} routines were spread over {before}, and are over {after}",
            listed.len()
        );
    }
}

#[test]
fn googletest_and_its_samples() {
    if !Path::new(GOOGLETEST).is_dir() {
        return skip("the exports of a C++ program: the package googletest is not installed");
    }
    if !installed("ld.lld-19", "the exports of a C++ program") {
        return;
    }
    let scratch = Scratch::new("real-exports");
    let units = ["src/gtest-all.cc", "src/gtest_main.cc", "samples/sample6_unittest.cc"];
    fs::write(scratch.join("app.cc"), units.map(|unit| format!("#include \"{unit}\"\n")).concat()).unwrap();
    fs::write(scratch.join("link"), "g++ -B/usr/lib/llvm-19/bin -fuse-ld=lld -Wl,--emit-relocs app.o -o \"$@\"")
        .unwrap();
    let build = format!("g++ -O2 -g1 -ffunction-sections -I{GOOGLETEST} -I{GOOGLETEST}/include -c app.cc; sh link app");
    shell(scratch.path(), &build).succeed();
    let arguments = "--gtest_repeat=3 --gtest_output=xml:results.xml";
    Subject::profile(scratch, arguments).check_all(arguments);
}

/// Compresses a file in each way and restores it.
const ROUND_TRIP: &str = r#"fn main() {
    let text = std::fs::read(std::env::args().nth(1).unwrap()).unwrap();
    let mut sizes = std::collections::BTreeMap::new();
    for level in 0..10 {
        let packed = miniz_oxide::deflate::compress_to_vec_zlib(&text, level);
        assert!(miniz_oxide::inflate::decompress_to_vec_zlib(&packed).unwrap() == text);
        sizes.insert(format!("level {level}"), packed.len() as f64 / text.len() as f64);
    }
    std::thread::spawn(move || println!("{sizes:#.3?}")).join().unwrap();
}
"#;

#[test]
fn miniz_oxide_and_the_standard_library() {
    if !installed("ld.lld-19", "the exports of a Rust program") {
        return;
    }
    let scratch = Scratch::new("real-exports");
    // The workspace depends on this crate, so Cargo has it.
    let manifest = "[package]\nname = 'app'\nedition = '2024'\n[[bin]]\nname = 'app'\npath = 'app.rs'\n\
        [dependencies]\nminiz_oxide = '0.9'\n[profile.release]\ndebug = 'line-tables-only'\n[workspace]\n";
    fs::write(scratch.join("Cargo.toml"), manifest).unwrap();
    fs::copy(repository().join("Cargo.lock"), scratch.join("Cargo.lock")).unwrap();
    fs::write(scratch.join("app.rs"), ROUND_TRIP).unwrap();
    let link = "cargo rustc --quiet --offline --release -- -Clink-arg=-B/usr/lib/llvm-19/bin -Clink-arg=-fuse-ld=lld \
        -Clink-arg=-Wl,--emit-relocs ${2:+-Clink-arg=$2} && cp target/release/app $1";
    fs::write(scratch.join("link"), link).unwrap();
    shell(scratch.path(), "sh link app").succeed();
    fs::copy(repository().join("docs/commands.md"), scratch.join("input")).unwrap();
    Subject::profile(scratch, "input").check_all("input");
}
