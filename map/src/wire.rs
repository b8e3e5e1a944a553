//! The values that a stored map consists of, field for field. postcard writes no names, so the order of fields and of
//! variants is the format.
//!
//! Users keep files of every version, so **these types never change**. What a new version adds gets types of its own.

use serde::{Deserialize, Serialize};

use crate as map;

/// The stored form of a value of the map.
pub(super) trait Stored {
    type Live;
    fn store(live: &Self::Live) -> Self;
    fn load(self) -> Self::Live;
}

macro_rules! stored_as_is {
    ($($name:ty),*) => {$(
        impl Stored for $name {
            type Live = Self;
            fn store(live: &Self) -> Self {
                Self::clone(live)
            }
            fn load(self) -> Self {
                self
            }
        }
    )*};
}

/// Declares the stored form of a struct. With `..REST`, the live one has further fields, which are stored elsewhere.
macro_rules! stored_struct {
    ($name:ident for $live:ident { $($field:ident: $type:ty),* $(; ..$rest:expr)? }) => {
        #[derive(Serialize, Deserialize)]
        pub(crate) struct $name { $(pub $field: $type),* }

        impl Stored for $name {
            type Live = map::$live;
            fn store(live: &map::$live) -> Self {
                Self { $($field: Stored::store(&live.$field)),* }
            }
            fn load(self) -> map::$live {
                map::$live { $($field: self.$field.load(),)* $(..$rest)? }
            }
        }
    };
}

/// Declares the stored form of the enum of the same name.
macro_rules! stored_enum {
    ($name:ident { $($variant:ident $(($($field:ident: $type:ty),*))?),* }) => {
        #[derive(Serialize, Deserialize)]
        pub(crate) enum $name { $($variant $(($($type),*))?),* }

        impl Stored for $name {
            type Live = map::$name;
            fn store(live: &map::$name) -> Self {
                match live {
                    $(map::$name::$variant $(($($field),*))? => Self::$variant $(($(Stored::store($field)),*))?),*
                }
            }
            fn load(self) -> map::$name {
                match self {
                    $(Self::$variant $(($($field),*))? => map::$name::$variant $(($($field.load()),*))?),*
                }
            }
        }
    };
}

stored_as_is!(bool, u8, u32, u64, String, [u8; 16], [u64; 2], (u32, String), (u64, u32));

impl<T: Stored> Stored for Vec<T> {
    type Live = Vec<T::Live>;
    fn store(live: &Self::Live) -> Self {
        live.iter().map(T::store).collect()
    }
    fn load(self) -> Self::Live {
        self.into_iter().map(T::load).collect()
    }
}

impl<T: Stored> Stored for Option<T> {
    type Live = Option<T::Live>;
    fn store(live: &Self::Live) -> Self {
        live.as_ref().map(T::store)
    }
    fn load(self) -> Self::Live {
        self.map(T::load)
    }
}

/// Version 1: the [`Settings`](v1::Settings), the number of routines, each [`Routine`](v1::Routine), and the replaced
/// bytes as a list of addresses with bytes.
pub(super) mod v1 {
    use super::*;

    stored_struct!(Settings for ProgramMap {
        original: [u8; 16],
        paths: bool,
        selective: bool,
        edges: bool,
        coverage: bool,
        contexts: bool,
        context_paths: bool,
        trace: bool,
        metrics: Vec<Metric>,
        areas: Vec<Area>,
        site_bits: u32;
        ..Default::default()
    });
    stored_struct!(Metric for Metric { name: String, channel: u8, is_time: bool });
    stored_enum!(Area { Counters(name: String, keys: Vec<(u64, u32)>), Data(name: String, size: u32, first: u32) });

    stored_struct!(Routine for Routine {
        name: Option<String>,
        address: u64,
        size: u64,
        left_alone: Option<String>,
        call_sites: Vec<u64>,
        outside_callees: Vec<(u32, String)>,
        blocks: Vec<Block>,
        ends: Vec<End>,
        thunk_calls: Vec<ThunkCall>,
        pins: Vec<Pin>,
        links: Vec<Link>,
        witnesses: Vec<Witness>;
        ..Default::default()
    });
    stored_struct!(Block for Block { address: u64, sizes: Vec<u8>, arrivals: Vec<Arrival> });
    stored_struct!(Departure for Departure { block: u32, slot: u8 });
    stored_enum!(Arrival {
        Edge(from: Departure),
        Entry,
        Loop,
        Cut,
        Cold,
        Label,
        LandingPad,
        Returned(from: Departure),
        Resumed(from: Departure)
    });
    stored_struct!(End for End { from: Departure, kind: EndKind, first_counter: Option<u32> });
    stored_enum!(EndKind { Return, Jump, Loop(to: u32), Cut(to: u32), Cold(to: u32), Stop, Checkpoint });
    stored_struct!(ThunkCall for ThunkCall { block: u32, instructions: [u64; 2] });
    stored_struct!(Pin for Pin { end: u32, number: u64, counter: Option<u32> });
    stored_struct!(Link for Link { way: Passage, counter: Option<u32> });
    stored_enum!(Passage {
        Entry(to: u32),
        Landing(to: u32),
        Edge(from: Departure, to: u32),
        Exit(from: Departure),
        Unreturned(block: u32)
    });
    stored_enum!(Witness { Counter(index: u32), AnyOf(blocks: Vec<u32>) });
}

/// Version 2: as version 1, with the list of imports after the number of routines, and a
/// [`Supplement`](v2::Supplement) after each routine. A routine's `call_sites` are empty: its transfers have them.
pub(super) mod v2 {
    use super::*;

    stored_struct!(Supplement for Routine {
        exports: Vec<String>,
        transfers: Vec<Transfer>,
        goto_counters: Option<u32>;
        ..Default::default()
    });
    stored_struct!(Transfer for Transfer { address: u64, block: Option<u32>, is_jump: bool, target: Target });
    stored_enum!(Target { Routine(index: u32), Import(index: u32), Pointer, System });
}
