//! JSON documents, written a row at a time: each row is one line, and none is kept in memory.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::{Serialize, Serializer};

use crate::map::{Metric, Routine};
use crate::model::Run;
use crate::original::{Original, SourceLine};

/// Rises when a key goes away or changes its meaning. New keys leave it as it is.
pub const SCHEMA: u32 = 1;

/// An address, as a string like `"0x1139"`: JSON numbers lose precision above 2^53.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address(pub u64);

impl Serialize for Address {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{:#x}", self.0))
    }
}

/// The keys by which rows name a routine.
#[derive(Serialize)]
pub(crate) struct FunctionKeys<'a> {
    function: Cow<'a, str>,
    symbol: Option<&'a str>,
    object: &'a str,
    address: Address,
}

impl<'a> FunctionKeys<'a> {
    /// `name` is the routine's display name, which is worth keeping rather than demangling for each row.
    pub fn new(object: &'a str, routine: &'a Routine, name: Cow<'a, str>) -> Self {
        Self { function: name, symbol: routine.name.as_deref(), object, address: Address(routine.address) }
    }
}

/// A path that ran.
#[derive(Serialize)]
pub(crate) struct PathRow<'a> {
    #[serde(flatten)]
    function: FunctionKeys<'a>,
    id: String,
    count: u64,
    instructions: u64,
    executed: u64,
    start: &'static str,
    end: &'static str,
    unfinished: bool,
    split: bool,
    blocks: Vec<Address>,
    pub metrics: BTreeMap<&'a str, u64>,
    #[serde(flatten)]
    source: Option<SourceLine<'a>>,
}

impl<'a> PathRow<'a> {
    pub fn new(function: FunctionKeys<'a>, original: &'a Original<'_>, run: &Run, blocks: Vec<u64>) -> Self {
        let measured = |it: &'a Metric| Some((&*it.name, run.costs.get(original.object.channel(&it.name)?)));
        Self {
            function,
            id: run.id.to_string(),
            count: run.count,
            instructions: run.length,
            executed: run.executed(),
            start: run.start_name(),
            end: run.end_name(),
            unfinished: run.is_unfinished(),
            split: run.is_split(),
            source: blocks.first().and_then(|&address| original.lines.at(address)),
            blocks: blocks.into_iter().map(Address).collect(),
            metrics: original.object.map.metrics.iter().filter_map(measured).collect(),
        }
    }
}

/// An object that is being written. Keys are written as they are, unescaped.
pub struct Document<'a> {
    out: &'a mut dyn Write,
}

impl<'a> Document<'a> {
    /// Opens the object and writes its `"schema"`.
    pub fn start(out: &'a mut dyn Write) -> io::Result<Self> {
        write!(out, "{{\n  \"schema\": {SCHEMA}")?;
        Ok(Self { out })
    }

    /// Writes a key and its value.
    pub fn field(&mut self, key: &'static str, value: impl Serialize) -> io::Result<()> {
        write!(self.out, ",\n  \"{key}\": ")?;
        Ok(serde_json::to_writer(&mut *self.out, &value)?)
    }

    /// Writes a key and an array of rows.
    pub fn array(&mut self, key: &'static str, rows: impl IntoIterator<Item: Serialize>) -> io::Result<()> {
        write!(self.out, ",\n  \"{key}\": [")?;
        let mut empty = true;
        for row in rows {
            self.out.write_all(if empty { b"\n    " } else { b",\n    " })?;
            serde_json::to_writer(&mut *self.out, &row)?;
            empty = false;
        }
        self.out.write_all(if empty { b"]" } else { b"\n  ]" })
    }

    /// Closes the object.
    pub fn finish(self) -> io::Result<()> {
        self.out.write_all(b"\n}\n")
    }
}
