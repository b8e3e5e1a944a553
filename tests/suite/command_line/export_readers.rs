//! Where readers are particular: working directories, namesakes, file offsets and empty records.

use std::fs;
use std::os::unix::fs::MetadataExt;

use regex::Regex;

use super::browsing::OFFLINE;
use crate::support::{Finish, Outcome, Scratch, command, hex, installed, shell};

/// A directory of sources, which are built by a script that leaves their `profiles`.
struct Project(Scratch);

const PROFILE_APP: &str = "eelrs rewrite -q app -o app.new; EELRS_PROFILE=profiles ./app.new";
const LLD: &str = "-B/usr/lib/llvm-19/bin -fuse-ld=lld";

impl Project {
    fn new(files: &[(&str, &str)], script: &str) -> Self {
        let project = Self(Scratch::new("export-readers"));
        for (name, text) in files {
            fs::write(project.0.join(name), format!("#define APART __attribute__((noipa))\n{text}")).unwrap();
        }
        project.outcome(script);
        project
    }

    fn outcome(&self, script: &str) -> Outcome {
        let outcome = shell(self.0.path(), script).outcome();
        assert_eq!(outcome.status, 0, "{script}: {outcome:?}");
        outcome
    }

    /// What a script prints that has no complaint.
    fn read(&self, script: &str) -> String {
        let outcome = self.outcome(script);
        assert_eq!(outcome.stderr, "", "{script}");
        outcome.stdout
    }

    fn annotate(&self, options: &str) -> String {
        let export = "eelrs export profiles --format callgrind -o exported";
        self.read(&format!("{export}; callgrind_annotate --auto=no --threshold=100 {options} exported"))
            .replace(',', "")
    }
}

/// The first group of each match.
fn captures(text: &str, pattern: &str) -> Vec<String> {
    Regex::new(&format!("(?m){pattern}")).unwrap().captures_iter(text).map(|found| found[1].to_owned()).collect()
}

/// The lines that `callgrind_annotate --tree=caller` has above a routine.
fn callers(tree: &str, routine: &str) -> Vec<String> {
    let is_its = |paragraph: &&str| captures(paragraph, r"\* +\S*:(\w+)") == [routine];
    captures(tree.split("\n\n").find(is_its).unwrap(), r"< \S*:(\S+ \(\d+x\))")
}

const WRAPPERS: &str = "volatile int sink;
APART void worker(int n) { while (n--) sink++; }
APART void wrapper(int n) { worker(n + 100); }
void (*volatile pointer)(int) = worker;
APART void jumper(int n) { pointer(n); }
int main(void) { for (int i = 0; i < 6; i++) wrapper(i); for (int i = 0; i < 4; i++) jumper(i); return 0; }
";

#[test]
fn callgrind_annotate_has_valgrinds_callers_in_the_source_directory() {
    if installed("callgrind_annotate", "the callgrind export") {
        let project = Project::new(&[("a.c", WRAPPERS)], &format!("gcc -O2 -g a.c -o app; {PROFILE_APP}"));
        let valgrind = "valgrind -q --tool=callgrind --callgrind-out-file=real ./app
            callgrind_annotate --auto=no --threshold=100 --tree=caller real";
        let (expected, found) = (project.outcome(valgrind).stdout, project.annotate("--tree=caller"));
        assert_eq!(callers(&found, "worker"), ["wrapper (6x)", "jumper (4x)"]);
        assert_eq!(callers(&found, "worker"), callers(&expected, "worker"));
        let inclusive = project.annotate("--inclusive=yes");
        let cost =
            |routine| captures(&inclusive, &format!(r"^ *(\d+) .*a\.c:{routine}\b")).concat().parse::<u64>().unwrap();
        assert_eq!(captures(&inclusive, r"(a\.c:worker)").len(), 1, "{inclusive}");
        assert!(cost("main") > cost("wrapper") + cost("jumper") && cost("wrapper") + cost("jumper") > cost("worker"));
    }
}

#[test]
fn callgrind_has_calls_between_objects_and_keeps_their_namesakes_apart() {
    let source = "static volatile long sink;
APART static void helper(void) { for (int i = 0; i < ROUNDS; i++) sink += i; }
#if ROUNDS > 1
void work(void) { helper(); sink++; }
#else
void work(void);
int main(void) { helper(); work(); return 0; }
#endif
";
    if installed("callgrind_annotate", "the callgrind export") {
        let script = format!(
            "gcc -O1 -g -DROUNDS=1000 -shared -fPIC a.c -o libwork.so; gcc -O1 -g -DROUNDS=1 a.c -L. -lwork -o app
             eelrs rewrite -q libwork.so -o libwork.so; export LD_LIBRARY_PATH=.; {PROFILE_APP}"
        );
        let project = Project::new(&[("a.c", source)], &script);
        assert_eq!(callers(&project.annotate("--tree=caller"), "work"), ["main (1x)"]);
        let inclusive = project.annotate("--inclusive=yes");
        let costs = |routine| captures(&inclusive, &format!(r"^ *(\d+) .*a\.c:{routine}\b"));
        let [main, helpers] =
            ["main", "helper"].map(|it| costs(it).iter().map(|cost| cost.parse().unwrap()).collect::<Vec<u64>>());
        assert!(helpers.len() == 2 && helpers[0] > 4000 && main[0] > helpers[0] + helpers[1], "{inclusive}");
        assert_eq!(project.read("grep -A1 '^cob=' exported | grep -c '^cfn=.* work$'"), "1\n");
    }
}

#[test]
fn bolt_has_the_targets_of_jumps() {
    let interpreter = "APART long run(const unsigned char *pc, long n) {
    static const void *const ops[] = {&&add, &&twice, &&again, &&halt};
    const unsigned char *start = pc;
    long x = 0;
    goto *ops[*pc++];
add:   x += 3; goto *ops[*pc++];
twice: x *= 2; goto *ops[*pc++];
again: if (--n) pc = start; goto *ops[*pc++];
halt:  return x;
}
unsigned char code[] = {0, 1, 2, 3};
APART void interpret(void) { code[3] += run(code, 1000) == 1; }
";
    if !installed("llvm-bolt-19", "the bolt export") {
        return;
    }
    let files = [
        ("a.c", &*WRAPPERS.replace("return 0;", "void interpret(void); interpret(); return 0;")),
        ("b.c", interpreter),
    ];
    // GCC gives each `goto` a jump of its own from `-O2` on.
    let apart = [1, 1, 999, 1000, 1000];
    for (flags, mode, expected) in [
        ("-O2 -fno-pie -no-pie", "paths,context", &apart[..]),
        ("-O2", "edges,context --shared-counters", &apart),
        ("-O1", "context-paths", &[1, 1000, 1000, 1000]),
    ] {
        let script = format!(
            "gcc {flags} -Wl,--emit-relocs a.c b.c -o app
             eelrs rewrite -q app -o app.new --mode {mode}; EELRS_PROFILE=profiles ./app.new"
        );
        let project = Project::new(&files, &script);
        let data = project.read("eelrs merge profiles -o sum; eelrs export sum --format bolt | tee exported");
        let jumps = captures(&project.read("objdump -d app --disassemble=run"), r"^ *(\w+):.*jmp +\*");
        let start = hex(&project.read("nm app | grep ' run$'")[..16]);
        let offsets: Vec<String> = jumps.iter().map(|jump| format!("{:x}", hex(jump) - start)).collect();
        let gotos = captures(&data, &format!(r"^1 run (?:{}) 1 run \w+ 0 (\d+)$", offsets.join("|")));
        let mut counts: Vec<u64> = gotos.iter().map(|count| count.parse().unwrap()).collect();
        counts.sort();
        assert_eq!(counts, expected, "{flags} {mode}: {data}");
        let mut callers = captures(&data, r"^\d (\S+) \w+ 1 worker 0 0 \d+$");
        callers.sort();
        assert_eq!(callers, ["jumper", "wrapper"], "{data}");
        // BOLT can read the profile of such a routine, but not always move its labels.
        let log =
            project.read("llvm-bolt-19 app -o app.fast --data exported --stale-threshold=0 --skip-funcs=run 2>&1");
        assert!(!log.contains("stale") && !log.contains("duplicate"), "{log}");
    }
}

#[test]
fn bolt_counts_data_among_the_namesakes_of_a_routine() {
    let data = "static const char state[] = \"abcdefgh\"; const char *text(void) { return state; }";
    let code = "const char *text(void);
APART static int state(int n) { int s = 0; for (int i = 0; i < n; i++) if (i % 3) s += text()[i & 7]; return s; }
int main(int argc, char **argv) { return state(1000 * argc) == 0; }";
    if installed("llvm-bolt-19", "the bolt export") && installed("ld.lld-19", "the bolt export") {
        let script = format!("gcc -O1 {LLD} -Wl,--emit-relocs a.c b.c -o app; {PROFILE_APP}");
        let log = Project::new(&[("a.c", data), ("b.c", code)], &script).read(
            "eelrs export profiles --format bolt -o exported
             llvm-bolt-19 app -o app.fast --data exported --print-cfg --print-only='state.*' 2>&1",
        );
        assert_eq!(captures(&log, r"^  Exec Count  : (\d+)"), ["1"], "{log}");
    }
}

#[test]
fn lld_is_not_told_of_names_that_it_would_mistake() {
    let unit = |name: &str| {
        format!(
            "APART static int render(int x) {{ return x * '{name}'; }} int {name}(int x) {{ return render(x) + 1; }}"
        )
    };
    let main = "int a(int), b(int); int main(int c, char **v) { return (c > 5 ? b(c) : a(c)) == 0; }";
    let files = [("a.c", &*unit("a")), ("b.c", &*unit("b")), ("m.c", main)];
    let project = Project::new(&files, &format!("gcc -O1 m.c a.c b.c -o app; {PROFILE_APP}"));
    let outcome = project.outcome("eelrs export profiles --format call-graph-order");
    assert!(outcome.stdout.contains("main a 1\n") && !outcome.stdout.contains("render"), "{outcome:?}");
    assert!(outcome.stderr.contains("left out: render;"), "{outcome:?}");
}

#[test]
fn gprof_reads_calls_without_instructions_and_sees_clones() {
    let source = "volatile int sink;
__attribute__((noinline)) static int work(int x, int unused) { sink += x; return sink; }
int main(void) { int sum = 0; for (int i = 0; i < 10; i++) sum += work(i, 5); return sum == 0; }";
    let script = "gcc -O2 a.c -o app; eelrs rewrite -q app -o app.new --mode context; EELRS_PROFILE=profiles ./app.new";
    let project = Project::new(&[("a.c", source)], script);
    let text = project
        .read("eelrs export profiles --format gmon -o gmon.out; nm app > app.symbols; gprof -b -S app.symbols app");
    assert!(!text.contains("nan"), "{text}");
    assert_eq!(captures(&text, r"^ +0.00 +0.00 +0.00 +(\d+) .* work\.\w+\.0"), ["10"], "{text}");
}

#[test]
fn pprof_finds_an_address_at_its_place_in_the_original_file() {
    if !installed("go", "the pprof export") || !installed("ld.lld-19", "the pprof export") {
        return;
    }
    for flags in ["", "-no-pie", LLD] {
        let project = Project::new(&[("a.c", WRAPPERS)], &format!("gcc -O1 -g {flags} a.c -o app; {PROFILE_APP}"));
        let raw = project.read("eelrs export profiles --format pprof -o exported; go tool pprof -raw exported");
        let listing = project.read("objdump -dF app --disassemble=worker");
        let [address, offset] =
            [r"^(\w+) <worker>", r"^\w+ <worker> \(File Offset: (\w+)\)"].map(|it| hex(&captures(&listing, it)[0]));
        let id = &captures(&raw, &format!(r"^ +\d+: {address:#x} M=(\d+)"))[0];
        let mapping: Vec<u64> = captures(&raw, &format!(r"^{id}: (\S+)"))[0].split('/').map(hex).collect();
        assert_eq!(address - mapping[0] + mapping[2], offset, "{flags}: {raw}");
    }
}

#[test]
fn a_flame_graph_zooms_and_searches() {
    if !installed("chromium", "the flame graph") {
        return;
    }
    let script = format!(
        "gcc -O2 a.c -o app; {PROFILE_APP}; eelrs export profiles --format flamegraph --weight calls -o flames.svg"
    );
    let project = Project::new(&[("a.c", WRAPPERS)], &script);
    let scenario = r#"<script>
        const rects = (name) => [...document.querySelectorAll("title")].filter((it) => it.textContent.startsWith(name + " (")).map((it) => it.nextSibling);
        const widths = (name) => rects(name).map((it) => Math.round(100 * it.getBoundingClientRect().width / document.documentElement.getBoundingClientRect().width));
        rects("jumper")[0].dispatchEvent(new MouseEvent("click", { bubbles: true }));
        window.prompt = () => "^work";
        document.getElementById("search").dispatchEvent(new MouseEvent("click"));
        document.getElementById("details").textContent = ["seen", ...["main", "jumper", "wrapper", "worker"].map(widths), document.querySelectorAll(".match").length].join(" ");
        </script></svg>"#;
    let driven = project.0.join("driven.svg");
    fs::write(&driven, project.read("cat flames.svg").replace("</svg>", scenario)).unwrap();
    let mut browser = command("chromium");
    // It refuses to run as root in its sandbox.
    browser.args(OFFLINE).args((driven.metadata().unwrap().uid() == 0).then_some("--no-sandbox"));
    browser.arg(format!("--user-data-dir={}", project.0.join("home").display()));
    let dump = browser.arg("--dump-dom").arg(format!("file://{}", driven.display())).succeed();
    assert_eq!(captures(&dump, ">seen ([^<]*)<"), ["100 100 0 50,0 2"], "{dump}");
}
