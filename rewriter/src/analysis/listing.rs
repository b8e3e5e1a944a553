//! A routine's graph for Graphviz.

use std::fmt::Write;

use eelrs_arch::graph::{Destination, EdgeKind, Entrances};

use super::{Loops, Routine};

impl Routine<'_> {
    /// Its control-flow graph in the DOT language. Back edges are bold, and fall-throughs dashed.
    pub fn listing(self) -> String {
        let (graph, program, loops) = (self.graph(), &self.analysis.program, Loops::of(self.graph()));
        let name = eelrs_map::routine_name(self.name(), self.address().0);
        let mut dot = format!("digraph \"{}\" {{\n  node [shape=box, fontname=monospace];\n", escaped(&name));
        for block in graph.blocks() {
            let mut label = String::new();
            let kinds =
                [(Entrances::CALL, "entry"), (Entrances::LABEL, "label"), (Entrances::LANDING_PAD, "landing pad")];
            for (_, kind) in kinds.iter().filter(|(kind, _)| graph[block].entrances.contains(*kind)) {
                let _ = write!(label, "[{kind}]\\l");
            }
            for instruction in graph.instructions(block) {
                let text = program.isa.text(instruction, program.bytes(instruction));
                let _ = write!(label, "{}  {}\\l", instruction.address, escaped(&text));
            }
            let _ = writeln!(dot, "  b{} [label=\"{label}\"];", block.0);
        }
        for id in graph.edges() {
            let edge = graph[id];
            let way_out = match edge.to {
                Destination::Block(_) | Destination::Return | Destination::Nowhere => None,
                Destination::Outside(target) => {
                    Some(eelrs_map::routine_name(program.names_at(target).next(), target.0))
                }
                Destination::Computed => Some("computed".into()),
            };
            let target = match (edge.target(), way_out) {
                (Some(block), _) => format!("b{}", block.0),
                (None, Some(label)) => {
                    let _ = writeln!(dot, "  e{} [shape=plaintext, label=\"{}\"];", id.0, escaped(&label));
                    format!("e{}", id.0)
                }
                (None, None) => continue,
            };
            let style = match edge.kind {
                _ if loops.is_back_edge(id) => " [style=bold]",
                EdgeKind::Next => " [style=dashed]",
                EdgeKind::Taken | EdgeKind::Case => "",
            };
            let _ = writeln!(dot, "  b{} -> {target}{style};", edge.from.0);
        }
        dot + "}\n"
    }
}

fn escaped(text: &str) -> String {
    eelrs_map::printable(text).replace('\\', "\\\\").replace('"', "\\\"")
}
