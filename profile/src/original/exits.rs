//! The calls and jumps of a routine, and where its computed gotos went.

use eelrs_arch::{Flow as Transfer, Instruction};

use super::{Original, Site};
use crate::map::{self, Arrival, EndKind};
use crate::model::{Flow, Goto, Way, sum};

/// A call, or a jump that may leave its routine.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Exit<'a> {
    pub site: Site,
    pub is_jump: bool,
    pub destination: Destination<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Destination<'a> {
    Routine(usize),
    /// The symbol of another file, or of this one by way of its linkage table.
    Import(&'a str),
    Pointer,
    Other,
}

impl Exit<'_> {
    /// How often it was taken, if blocks are counted.
    pub fn count(&self, flow: &Flow) -> Option<u64> {
        let block = self.site.block?;
        Some(if self.is_jump { flow.taken(block, Way::Out) } else { flow.blocks[block as usize] })
    }
}

impl<'a> Original<'a> {
    /// The calls of the routine with this index, and its jumps to other routines or through pointers.
    pub fn exits(&self, routine: usize) -> Vec<Exit<'a>> {
        let map = &self.object.map;
        if !map.has_transfers {
            return self.decoded_exits(routine);
        }
        let exit = |transfer: &map::Transfer| Exit {
            site: Site { routine, address: transfer.address, block: transfer.block },
            is_jump: transfer.is_jump,
            destination: match transfer.target {
                map::Target::Routine(index) => Destination::Routine(index as usize),
                map::Target::Import(index) => Destination::Import(&map.imports[index as usize]),
                map::Target::Pointer => Destination::Pointer,
                map::Target::System => Destination::Other,
            },
        };
        map.routines[routine].transfers.iter().map(exit).collect()
    }

    /// A map of version 1 does not list them, so the instructions have to tell. Without blocks it has only the calls.
    fn decoded_exits(&self, index: usize) -> Vec<Exit<'a>> {
        let routine = &self.object.map.routines[index];
        let site = |address, block| Site { routine: index, address, block };
        let mut exits = Vec::new();
        let mut jumps_out = vec![false; routine.blocks.len()];
        for end in routine.ends.iter().filter(|end| end.kind == EndKind::Jump) {
            jumps_out[end.from.block as usize] = true;
        }
        for ((number, block), is_jump) in (0..).zip(&routine.blocks).zip(jumps_out) {
            let last = self.instructions(block).pop().filter(|last| is_jump || last.flow.is_call());
            if let Some(last) = last {
                let site = site(last.address.0, Some(number));
                let is_jump = !last.flow.is_call();
                exits.push(Exit { site, is_jump, destination: self.destination(&last) });
            }
        }
        if exits.is_empty() {
            for &address in &routine.call_sites {
                let call = self.code().and_then(|code| code.decode(address, address + 1, &mut Vec::new()).pop());
                let destination = call.map_or(Destination::Pointer, |call| self.destination(&call));
                let block =
                    routine.blocks.iter().position(|it| (it.address..it.address + it.size()).contains(&address));
                exits.push(Exit { site: site(address, block.map(|it| it as u32)), is_jump: false, destination });
            }
        }
        exits
    }

    fn destination(&self, instruction: &Instruction) -> Destination<'a> {
        let known = match instruction.flow {
            Transfer::Call(target) | Transfer::Jump(target) | Transfer::Branch(target) => self.routine_at(target.0),
            _ => None,
        };
        match (known, self.import_of(instruction), instruction.flow) {
            (Some(routine), ..) => Destination::Routine(routine),
            (None, Some(name), _) => Destination::Import(name),
            (None, None, Transfer::IndirectCall | Transfer::IndirectJump) => Destination::Pointer,
            _ => Destination::Other,
        }
    }

    /// The jumps to the labels of the routine with this index. They are not among the edges of its `flow`, since paths
    /// end there.
    pub fn gotos(&self, index: usize, flow: &Flow) -> Vec<Goto> {
        if let Some(counted) = self.object.counted_gotos(index) {
            return counted;
        }
        let routine = &self.object.map.routines[index];
        // The runs of a landing pad do not tell jumps from exceptions.
        let mut labels = routine
            .labels()
            .filter(|&it| !routine.blocks[it as usize].arrivals.contains(&Arrival::LandingPad))
            .peekable();
        if labels.peek().is_none() {
            return Vec::new();
        }
        let mut arrivals = flow.blocks.clone();
        for (&(_, to), &count) in &flow.edges {
            arrivals[to as usize] = arrivals[to as usize].saturating_sub(count);
        }
        let labels: Vec<u32> = labels.filter(|&label| arrivals[label as usize] > 0).collect();
        let mut jumps = self.exits(index);
        jumps.retain(|exit| exit.is_jump && exit.destination == Destination::Pointer && exit.count(flow) > Some(0));
        let total = sum(labels.iter().map(|&label| arrivals[label as usize]));
        let from = match jumps[..] {
            [only] if only.count(flow) >= Some(total) => only.site.block,
            _ => None,
        };
        labels.into_iter().map(|to| Goto { from, to, count: arrivals[to as usize] }).collect()
    }
}
