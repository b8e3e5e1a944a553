//! The calls of a whole profile by site and callee, with what they cost.

use std::borrow::Cow;
use std::cmp::Reverse;

use eelrs_arch::Flow as Transfer;
use eelrs_runtime::interface::short_identity;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Original;
use crate::demangle;
use crate::map::Routine;
use crate::model::{CallCosts, ContextCall, Frame, NodeId, add};

/// The position of an object, and the index of one of its routines.
pub(crate) type RoutineKey = (usize, usize);

/// What is called.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Callee {
    Routine(RoutineKey),
    /// Code without probes, by its name.
    Outside(String),
}

/// The routine that calls and the address of its call, unless that is in code without probes.
type Caller = Option<(RoutineKey, u64)>;

/// All calls of one callee from one site.
#[derive(Debug)]
pub(crate) struct CallRow {
    pub caller: Caller,
    pub callee: Callee,
    pub count: u64,
    /// Where they were measured, with the position of the object that did.
    pub costs: Option<(usize, CallCosts)>,
}

/// Collects the rows.
struct Table<'o, 'a> {
    originals: &'o [&'o Original<'a>],
    positions: FxHashMap<u64, usize>,
    rows: FxHashMap<(Caller, Callee), CallRow>,
}

/// The calls of a profile whose objects have these `originals`: the longest first, or else the most frequent.
pub(crate) fn call_table(originals: &[&Original<'_>]) -> Vec<CallRow> {
    let positions = originals.iter().map(|original| short_identity(original.object.map.identity)).zip(0..).collect();
    let mut table = Table { originals, positions, rows: FxHashMap::default() };
    for (position, original) in originals.iter().enumerate() {
        let flows: Vec<_> = original.object.counted_flows().collect();
        if original.object.map.contexts {
            table.add_contexts(position);
        } else {
            for call in original.calls(&flows) {
                let caller = call.from.map(|site| ((position, site.routine), site.address));
                add(&mut table.row(caller, Callee::Routine((position, call.callee))).count, call.count);
            }
        }
        let known: FxHashSet<_> =
            table.rows.keys().filter(|key| matches!(key.1, Callee::Outside(_))).map(|key| key.0).collect();
        for (routine, flow) in &flows {
            for (block, &count) in original.object.map.routines[*routine].blocks.iter().zip(&flow.blocks) {
                let last = (count > 0).then(|| original.instructions(block).pop()).flatten();
                let Some(call) = last.filter(|last| last.flow.is_routine_call()) else { continue };
                let caller = Some(((position, *routine), call.address.0));
                if let Some(import) = original.import_of(&call).filter(|_| !known.contains(&caller)) {
                    add(&mut table.row(caller, Callee::Outside(demangle(import).into())).count, count);
                }
            }
        }
    }
    table.finish()
}

impl Table<'_, '_> {
    fn row(&mut self, caller: Caller, callee: Callee) -> &mut CallRow {
        self.rows.entry((caller, callee.clone())).or_insert(CallRow { caller, callee, count: 0, costs: None })
    }

    fn routine(&self, (position, index): RoutineKey) -> Option<&Routine> {
        self.originals[position].object.map.routines.get(index)
    }

    fn routine_of(&self, position: usize, node: NodeId) -> Option<RoutineKey> {
        match self.originals[position].object.contexts.nodes()[node].frame {
            Frame::Routine(index) => Some((position, index)),
            Frame::Foreign { object, routine } => Some((*self.positions.get(&object)?, routine as usize)),
            _ => None,
        }
    }

    /// The call that has the number `site` in the routine of `node`.
    fn caller(&self, position: usize, node: NodeId, site: u64) -> Caller {
        let routine = self.routine_of(position, node)?;
        Some((routine, *self.routine(routine)?.call_sites.get(site.checked_sub(1)? as usize)?))
    }

    fn outside(&self, caller: Caller, site: u32) -> Callee {
        let callees = caller.and_then(|(routine, _)| self.routine(routine)).map_or(&[][..], |it| &it.outside_callees);
        let found = callees.binary_search_by_key(&site, |callee| callee.0);
        Callee::Outside(found.map_or("[library]".into(), |index| demangle(&callees[index].1).into()))
    }

    fn add_contexts(&mut self, position: usize) {
        let tree = &self.originals[position].object.contexts;
        for ContextCall { from, site, to, count } in tree.calls() {
            let caller = match tree.nodes()[from].frame {
                Frame::Routine(index) => site.map(|address| ((position, index), address)),
                _ => site.and_then(|number| self.caller(position, from, number)),
            };
            if let Frame::Routine(callee) = tree.nodes()[to].frame {
                add(&mut self.row(caller, Callee::Routine((position, callee))).count, count);
            }
        }
        for (node, site, &count) in tree.outside_calls() {
            let caller = self.caller(position, node, site.into());
            add(&mut self.row(caller, self.outside(caller, site)).count, count);
        }
        for (node, (site, callee), costs) in tree.call_costs() {
            let caller = self.caller(position, node, site.into());
            let callee =
                callee.map_or_else(|| self.outside(caller, site), |it| Callee::Routine((position, it as usize)));
            self.row(caller, callee).costs.get_or_insert((position, CallCosts::default())).1.add(costs);
        }
    }

    /// An import that has been rewritten too has a row of its own, which replaces that of its caller.
    fn finish(self) -> Vec<CallRow> {
        let name = |key| self.routine(key).map(Routine::display_name).unwrap_or_default();
        let across = self.rows.keys().filter_map(|(caller, callee)| match *callee {
            Callee::Routine(key) if caller.is_some_and(|(routine, _)| routine.0 != key.0) => {
                Some((*caller, Callee::Outside(name(key).into())))
            }
            _ => None,
        });
        let across: FxHashSet<_> = across.collect();
        let is_shown = |key: &_, row: &CallRow| row.count > 0 && !across.contains(key);
        let mut rows: Vec<_> =
            self.rows.into_iter().filter(|(key, row)| is_shown(key, row)).map(|(_, row)| row).collect();
        let weight = |row: &CallRow| Reverse((row.costs.map(|(_, costs)| costs.total.get(0)), row.count));
        rows.sort_unstable_by(|a, b| (weight(a), a.caller, &a.callee).cmp(&(weight(b), b.caller, &b.callee)));
        rows
    }
}

impl CallRow {
    pub fn caller_name<'a>(&self, originals: &[&Original<'a>]) -> Cow<'a, str> {
        self.caller.map_or("[outside]".into(), |((position, routine), _)| originals[position].name(routine))
    }

    pub fn callee_name<'r, 'a: 'r>(&'r self, originals: &[&Original<'a>]) -> Cow<'r, str> {
        match self.callee {
            Callee::Routine((position, routine)) => originals[position].name(routine),
            Callee::Outside(ref name) => name.into(),
        }
    }

    /// Whether the site calls another routine, which got to the callee by a jump.
    pub fn is_tail_call(&self, originals: &[&Original<'_>]) -> bool {
        let (Some(((position, _), site)), &Callee::Routine(callee)) = (self.caller, &self.callee) else { return false };
        let call = originals[position].code().and_then(|code| code.decode(site, site + 1, &mut Vec::new()).pop());
        let Some(Transfer::Call(target)) = call.map(|call| call.flow) else { return false };
        let called = originals[position].routine_at(target.0);
        let is_counted = |&index: &usize| originals[position].object.map.routines[index].left_alone.is_none();
        called.filter(is_counted).is_some_and(|index| (position, index) != callee)
    }
}
