//! `eelrs inspect`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use console::Term;
use eelrs_profile::load::map_file;
use eelrs_profile::render::json::{Address, Document};
use eelrs_profile::render::text::{Column, Page, Table, counted, grouped, percent};
use eelrs_profile::report::Instrumented;
use eelrs_profile::{Symbols, printable};
use eelrs_rewriter::Executable;
use serde::Serialize;

use super::names::Names;
use super::output;
use super::rewrite::{Program, RewriteOptions};

const EXAMPLES: &str = "\
Examples:
  eelrs inspect /usr/bin/gzip
  eelrs inspect a.out --cfg main | dot -Tsvg > main.svg";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The original program
    file: PathBuf,
    /// Write JSON
    #[arg(long)]
    json: bool,
    /// Write the control-flow graph of the routine with this name or address, for Graphviz
    #[arg(long, value_name = "FUNCTION", conflicts_with = "json")]
    cfg: Option<String>,
    /// Also check the code that a rewrite would write against the input
    #[arg(long, conflicts_with = "cfg")]
    verify: bool,
}

impl Args {
    pub fn execute(self) -> Result<()> {
        if let Some(function) = &self.cfg {
            let graph = graph_of(&self.file, function).with_context(|| self.file.display().to_string())?;
            return output::write_stdout(|out| {
                Ok(graph.lines().try_for_each(|line| writeln!(out, "{}", printable(line)))?)
            });
        }
        // Only a whole rewrite can tell what would be left alone.
        let mut program = RewriteOptions::verifying(self.verify).rewrite(&self.file)?;
        program.rewritten.map = program.rewritten.whole_map();
        let symbols = Symbols::find(&map_file(&self.file)?, &self.file);
        for routine in program.rewritten.map.routines.iter_mut().filter(|routine| routine.name.is_none()) {
            routine.name = symbols.at(routine.address).first().cloned();
        }
        let write = if self.json { write_json } else { write_text };
        output::write_stdout(|out| Ok(write(&self.file, &program, out)?))
    }
}

fn graph_of(file: &Path, function: &str) -> Result<String> {
    let bytes = map_file(file)?;
    let executable = Executable::parse(&bytes)?;
    Ok(Names::of(&executable, &Symbols::find(&bytes, file)).find(function)?.listing())
}

fn write_text(file: &Path, program: &Program, out: &mut dyn Write) -> io::Result<()> {
    let routines = &program.rewritten.map.routines;
    let mut page = Page::new(out, output::terminal(&Term::stdout()));
    let columns = [
        Column::Number("address"),
        Column::Number("bytes"),
        Column::Number("blocks"),
        Column::Name("routine"),
        Column::Name("left alone because"),
    ];
    let rows = routines.iter().map(|routine| {
        let blocks = if routine.left_alone.is_none() { grouped(routine.blocks.len() as u64) } else { String::new() };
        let reason = routine.left_alone.clone().unwrap_or_default();
        [format!("{:#x}", routine.address), grouped(routine.size), blocks, routine.display_name().into(), reason]
    });
    page.table(&Table::new(columns, rows))?;
    page.line("")?;

    // The totals come last, where they are still on the screen after a long list.
    let code = Instrumented::of(routines);
    let (all, share) = (counted(code.all.routines, "routine"), percent(code.instrumented().bytes, code.all.bytes));
    let verdict = format!("{} would be instrumented, {share} of their code", grouped(code.instrumented().routines));
    page.heading(&file.display().to_string(), &format!(": {}, {all}; {verdict}", program.machine))?;
    let columns = [
        Column::Number("share"),
        Column::Number("bytes"),
        Column::Number("routines"),
        Column::Text("left alone because"),
    ];
    let rows = code.reasons.iter().map(|reason| {
        let amount = reason.amount;
        [percent(amount.bytes, code.all.bytes), grouped(amount.bytes), grouped(amount.routines), reason.reason.into()]
    });
    page.table(&Table::new(columns, rows))
}

fn write_json(file: &Path, program: &Program, out: &mut dyn Write) -> io::Result<()> {
    #[derive(Serialize)]
    struct Row<'a> {
        name: String,
        symbol: Option<&'a str>,
        object: &'a str,
        address: Address,
        size: u64,
        instrumented: bool,
        reason: Option<&'a str>,
    }
    let (routines, object) = (&program.rewritten.map.routines, file.file_name().unwrap_or_default().to_string_lossy());
    let rows = routines.iter().map(|routine| Row {
        name: routine.display_name().into(),
        symbol: routine.name.as_deref(),
        object: &object,
        address: Address(routine.address),
        size: routine.size,
        instrumented: routine.left_alone.is_none(),
        reason: routine.left_alone.as_deref(),
    });
    let mut document = Document::start(out)?;
    document.field("machine", program.machine)?;
    document.field("code", Instrumented::of(routines))?;
    document.array("functions", rows)?;
    document.finish()
}
