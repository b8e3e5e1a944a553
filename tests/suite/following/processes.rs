//! `run --follow` changes nothing that programs see, and counts all of them.

use super::{Place, name_in, set};
use crate::support::{installed, report};

/// Runs what follows as an ordinary user, who owns the directory and has the command in it.
const AS_USER: &str = r#"
cp "$(command -v eelrs)" .; user=()
if ((EUID == 0)); then chown 65534 .; user=(setpriv --reuid=65534 --regid=65534 --clear-groups); fi
follow() { "${user[@]}" ./eelrs run -q --follow --with-libs libpart --save saved --no-report "$@"; }
"#;

#[test]
fn each_kind_of_program_sees_what_the_original_does() {
    let place = Place::new();
    for flags in ["-pie", "-no-pie", "-static", "-static-pie", "-pie -Wl,-z,max-page-size=0x200000"] {
        place
            .run(&format!("build sees -o sees {flags}; ln -sf sees link; echo '#!./sees -x' >script; chmod +x script"));
        for command in ["./link a ''", "./script b", "env -i A=1 ./sees", "setarch -R ./sees"] {
            let [original, followed] = ["", "follow --"].map(|it| place.outcome(&format!("{it} {command}; exit")));
            assert_eq!(original.status, 3);
            assert_eq!(followed, original, "{flags}: {command}");
            assert_eq!(place.calls("saved", "work"), 11, "{flags}: {command}");
        }
    }
}

#[test]
fn libraries_are_counted_however_they_are_found_and_twins_stay_apart() {
    let place = Place::new();
    assert_eq!(place.run("build_loads; follow -- ./loads ./libpart2.so $PWD/libpart3.so"), "7\n7\n");
    assert_eq!(place.calls("saved", "part"), 5 + 7 + 7);
    let unseen = &place.view("saved", "summary")["unseen"];
    assert_eq!(
        (name_in(&unseen[0]), &unseen[0]["kind"], &unseen[1]),
        ("libc.so.6".into(), &"library".into(), &().into())
    );

    assert_eq!(place.run("follow -- /lib64/ld-linux-x86-64.so.2 ./loads ./libpart2.so"), "7\n");
    assert_eq!(place.calls("saved", "part"), 5 + 7);
}

#[test]
fn twins_can_come_and_go() {
    let place = Place::new();
    place.run("build_loads; build twins -o twins; follow -- ./twins ./libpart2.so ./libpart3.so");
    assert_eq!(place.calls("saved", "part"), 1030);
    place.run("eelrs rewrite -q --in-place twins libpart2.so; cp libpart2.so libpart3.so");
    place.run("EELRS_PROFILE=out ./twins ./libpart2.so ./libpart3.so");
    let stacks = place.run("eelrs export out --format folded --weight calls");
    assert!(stacks.contains("call;part 1000\n"), "{stacks}");
    assert_eq!(place.calls("out", "part"), 1030);
}

#[test]
fn a_library_is_not_loaded_again_under_another_name() {
    let script = "build_loads; ln -s lib/libpart.so alias.so; mkfifo go out
        cat out & WAIT=go follow -- ./loads ./alias.so >out 2>err; echo >go; wait; grep -c . err";
    assert_eq!(Place::new().run(script), "12\n1\n");
}

#[test]
fn the_signal_of_traps_stays_ignored_and_blocked() {
    let place = Place::new();
    for option in ["--ignore-signal=TRAP", "--block-signal=TRAP", "--block-signal"] {
        let command = format!("env {option} grep -E '^Sig(Blk|Ign)' /proc/self/status");
        assert_eq!(place.run(&format!("follow --mode edges -- {command}")), place.run(&command), "{option}");
    }
}

#[test]
fn what_a_tracer_starts_is_named_even_if_it_is_counted_elsewhere() {
    let place = Place::new();
    let source = r#"int main(int n, char **w) { if (n > 9) ptrace(0); execv(w[1], w + 1); }"#;
    place.run(&format!("build_loads; echo '{source}' | cc -w -std=gnu89 -xc - -o tracer"));
    place.run("follow -- dash -c './loads; ./tracer ./loads'");
    assert_eq!(place.calls("saved", "part"), 5);
    assert!(place.run("eelrs report saved").contains("the program loads: tracer started it"));
}

#[test]
fn a_pipeline_is_one_tree_and_is_told_apart_by_program() {
    let place = Place::new();
    let command = "follow --with-libs . -- dash -c './loads ./libpart2.so | cat; ./loads; ./sees >/dev/null; exit 0'";
    assert_eq!(place.run(&format!("build_loads; build sees -o sees; {command}")), "7\n");
    assert_eq!(place.names("saved", "objects", "unseen"), set([]));
    assert_eq!(place.names("saved", "programs", "programs"), set(["cat", "dash", "loads", "sees"]));
    let programs = place.view("saved", "programs");
    assert_eq!(report::rows(&programs, "programs", "program", "loads")[0]["processes"], 2);

    let executed = |profile: &str| place.view(profile, "summary")["totals"]["executed"].as_u64().unwrap();
    let mut whole = 0;
    for row in programs["programs"].as_array().unwrap() {
        assert_eq!(row["executed"], executed(&format!("saved --program {}", name_in(row))));
        whole += row["executed"].as_u64().unwrap();
    }
    assert_eq!(whole, executed("saved"));
    assert_eq!(place.calls("saved --program loads", "part"), 17);
    assert!(place.outcome("eelrs report saved --program none").stderr.contains("--program takes one of: /"));

    let stacks = place.run("eelrs export saved --format folded --weight calls --program sees");
    let is_call_of_puts =
        |line: &&str| line.contains("__libc_start") && line.contains("main;") && line.contains("puts ");
    assert!(stacks.lines().any(|line| is_call_of_puts(&line)), "{stacks}");
}

#[test]
fn what_cannot_be_rewritten_runs_and_is_listed_and_its_children_are_followed() {
    if !installed("go", "a program that cannot be rewritten") {
        return;
    }
    let place = Place::new();
    let source = r#"package main
import "syscall"
func main() { println("from go"); syscall.Exec("./loads", []string{"loads"}, nil) }"#;
    place.run(&format!("echo '{source}' >starter.go; go build starter.go; build_loads"));
    let outcome = place.outcome("follow -- ./starter");
    assert_eq!((outcome.status, &*outcome.stderr, place.calls("saved", "part")), (0, "from go\n", 5));
    let programs = report::rows(&place.view("saved", "summary"), "unseen", "kind", "program");
    assert_eq!(programs.iter().map(name_in).collect::<Vec<_>>(), ["starter"]);
    assert!(place.run("eelrs report saved --view functions").contains("Not counted: the program starter: "));
}

#[test]
fn a_set_id_program_keeps_its_rights_for_an_ordinary_user() {
    let place = Place::new();
    let command = "dash -c './id -u; ./loads'";
    let script = format!(
        "build_loads; cp /usr/bin/id .; chmod u+s id; {AS_USER} \"${{user[@]}}\" {command}; follow -- {command}"
    );
    let printed = place.run(&script);
    let [original, followed] = printed.lines().collect::<Vec<_>>()[..] else { panic!("{printed}") };
    assert_eq!((followed, place.calls("saved", "part")), (original, 5));
    assert_eq!(place.names("saved", "summary", "unseen"), set(["id", "libc.so.6"]));
}

#[test]
fn a_child_that_stays_behind_can_still_load_libraries() {
    for secret in ["", "SECRET=1"] {
        let script = format!(
            "build_loads; mkfifo -m 666 go out; {AS_USER}
            cat out & WAIT=go {secret} follow -- ./loads ./libpart2.so >out 2>err; echo >go; wait; head -1 err"
        );
        let warning = "eelrs: warning: processes are left running; what they do from now on is not counted";
        assert_eq!(Place::new().run(&script), format!("7\n{warning}\n"), "{secret}");
    }
}

#[test]
fn a_leak_checker_can_still_trace_its_threads() {
    let place = Place::new();
    place.run("build_loads; build loads -o checked -fsanitize=address -Llib -lpart -Wl,-rpath,lib");
    let outcome = place.outcome("follow -- ./checked");
    assert!(outcome.status == 0 && outcome.stderr.contains("checked: may trace processes itself"), "{outcome:?}");
    assert_eq!(place.calls("saved", "part"), 5);
}

#[test]
fn signals_and_job_control_reach_the_processes() {
    let script = r#"trap 'echo trapped' TRAP; kill -TRAP $$; sleep 100 & kill -STOP $!
        until grep -qi '^State:.t' /proc/$!/status; do :; done; kill $!; kill -CONT $!; wait $! 2>/dev/null; echo $?; kill -USR2 $$"#;
    let place = Place::new();
    std::fs::write(place.0.join("script"), script).unwrap();
    let outcome = place.outcome("exec eelrs run -q --follow --with-libs none --mode edges -- dash script");
    assert_eq!((outcome.status, &*outcome.stdout), (-12, "trapped\n143\n"), "{}", outcome.stderr);
}

#[test]
fn a_command_that_cannot_start_is_an_error_of_our_own() {
    let outcome = Place::new().outcome("echo '#!/nowhere' >script; chmod +x script; follow -- ./script");
    assert!(outcome.status == 125 && outcome.stderr.contains("./script: cannot run it: No such file"), "{outcome:?}");
}

#[test]
fn files_made_beside_a_copy_end_up_beside_the_original() {
    let script = r#"mkdir bin; cp /bin/dash bin; echo old >bin/log; echo kept >bin/kept
        eelrs run -q --mode edges -- bin/dash -c 'cd $(dirname $(readlink /proc/$$/exe))
            mv log log.1; echo new >log; mkdir -p out/deep; echo made >out/deep/file; echo above >../above' 2>/dev/null
        cat bin/log.1 bin/log bin/out/deep/file above bin/kept; cmp bin/dash /bin/dash"#;
    assert_eq!(Place::new().run(script), "old\nnew\nmade\nabove\nkept\n");
}
