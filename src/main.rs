//! The `eelrs` command.

mod cli;
mod launch;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use cli::{browse, cache, diff, documents, export, inspect, link, merge, output, report, rewrite, run, window};

const EXAMPLES: &str = "\
Examples:
  Profile one run:
    eelrs run -- gzip -c big.txt > /dev/null

  The same, with all its libraries and all the programs that it starts:
    eelrs run --follow -- make

  Rewrite once, run as often as you like, and report on all the runs:
    eelrs rewrite /usr/bin/gzip -o gzip.prof
    ./gzip.prof -c big.txt > /dev/null
    eelrs report gzip.prof.*.eelprof";

/// Rewriting makes millions of small, short-lived values on all threads.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Exact path and calling-context profiles of compiled programs, by rewriting the binary
#[derive(Parser)]
#[command(name = "eelrs", version, after_help = EXAMPLES)]
enum Command {
    /// Write a copy of a program that profiles itself
    Rewrite(rewrite::Args),
    /// Rewrite a program, run it and report, in one step
    Run(run::Args),
    /// Run a linker, and rewrite what it links
    Link(link::Args),
    /// List a program's routines, and what would be left alone and why
    Inspect(inspect::Args),
    /// Show what ran: hot paths, functions, calling contexts, coverage and more
    Report(report::Args),
    /// Write a web page for exploring hot paths, graphs, code and contexts
    Browse(browse::Args),
    /// Find the branches at which two sets of runs part ways
    Diff(diff::Args),
    /// Sum profiles into one file that opens without the binaries
    Merge(merge::Args),
    /// Keep what running processes count in the next seconds
    Window(window::Window),
    /// Show what running processes count, again and again
    Top(window::Top),
    /// Write profiles in the format of another tool
    Export(export::Args),
    /// Show or clear the cache of `run --follow`
    Cache(cache::Args),
    /// Print a file to include in a build
    Glue(documents::Glue),
    /// Print completions for a shell
    Completions(documents::Completions),
    /// Print the man page
    Man(documents::Manual),
}

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Rewrite(args) => {
            // Huge pages save a report a third of its time. Here they save none, and take a fifth more memory.
            let _ = rustix::thread::disable_transparent_huge_pages(true);
            args.execute()
        }
        Command::Run(args) => return args.execute(),
        Command::Link(args) => match args.execute() {
            Ok(status) => return status,
            Err(error) => Err(error),
        },
        Command::Inspect(args) => args.execute(),
        Command::Report(args) => args.execute(),
        Command::Browse(args) => args.execute(),
        Command::Diff(args) => args.execute(),
        Command::Merge(args) => args.execute(),
        Command::Window(args) => args.execute(),
        Command::Top(args) => args.execute(),
        Command::Cache(args) => args.execute(),
        Command::Export(args) => args.execute(),
        Command::Glue(args) => args.execute(),
        Command::Completions(args) => args.execute(Command::command()),
        Command::Man(args) => args.execute(Command::command()),
    };
    match result {
        Err(error) if !output::is_closed_pipe(&error) => {
            output::error(&error);
            ExitCode::from(if error.is::<output::Misuse>() { 2 } else { 1 })
        }
        _ => ExitCode::SUCCESS,
    }
}

#[cfg(test)]
mod tests {
    use clap::error::ErrorKind;

    use super::*;

    fn fault(line: &str) -> Option<ErrorKind> {
        Command::try_parse_from(line.split(' ')).err().map(|error| error.kind())
    }

    #[test]
    fn documented_spellings_parse() {
        for line in [
            "eelrs rewrite in -o out --mode paths,context --only a --only b --skip c --strict --trap-original",
            "eelrs run --mode paths --view paths -- gzip --help -c",
            "eelrs inspect file --cfg main",
            "eelrs report a b --view context --function f --top 3 --json --binary x --object y",
            "eelrs export a --format folded --weight calls -o out",
            "eelrs report a --view icache --cache 1024,1,32 32K,8,64 --cache 2048,2,64 --json",
            "eelrs report a --view coverage --fail-under 79.5",
            "eelrs diff a b --json",
            "eelrs browse a b -o page.html",
            "eelrs merge a b -o out",
        ] {
            assert_eq!(fault(line), None, "{line}");
        }
    }

    #[test]
    fn wrong_usage_is_caught_before_any_file_is_read() {
        assert_eq!(fault("eelrs rewrite in -o out --mode paths,fast"), Some(ErrorKind::InvalidValue));
        assert_eq!(fault("eelrs rewrite in -o out --only ("), Some(ErrorKind::ValueValidation));
        assert_eq!(fault("eelrs inspect file --json --cfg main"), Some(ErrorKind::ArgumentConflict));
        assert_eq!(fault("eelrs report a --cache 1000,1,64"), Some(ErrorKind::ValueValidation));
        assert_eq!(fault("eelrs report a --fail-under 101"), Some(ErrorKind::ValueValidation));
        assert_eq!(fault("eelrs report"), Some(ErrorKind::MissingRequiredArgument));
    }
}
