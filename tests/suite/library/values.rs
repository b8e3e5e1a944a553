//! Random computations give in a snippet what they give here.

use eelrs::{Snippet, Tool, Value};
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use super::{OUTPUT, Workshop};

const CASES: usize = 300;

/// An operation, a number, and whether that is a constant rather than in a register.
type Step = (u8, u64, bool);

fn expected(value: u64, (operation, number, _): Step, bits: u32) -> u64 {
    let (cut, signed) = (|it: u64| it << (64 - bits) >> (64 - bits), |it: u64| (it << (64 - bits)) as i64);
    let number = cut(number);
    cut(match operation {
        0 => value.wrapping_add(number),
        1 => value.wrapping_sub(number),
        2 => value.wrapping_mul(number),
        3 => value & number,
        4 => value | number,
        5 => value ^ number,
        6 => value << (number % u64::from(bits)),
        7 => value >> (number % u64::from(bits)),
        8 => value.min(number),
        9 => {
            if signed(value) < signed(number) {
                number
            } else {
                value
            }
        }
        10 => {
            if value == number {
                1
            } else {
                value
            }
        }
        11 => ((value as i64) << (64 - (8 << (number % 3))) >> (64 - (8 << (number % 3)))) as u64,
        _ => value & u64::MAX >> (64 - (8 << (number % 3))),
    })
}

fn computed<'s>(s: &'s Snippet<'s>, value: Value<'s>, step: Step, bits: u32, cell: Value<'s>) -> Value<'s> {
    let (operation, number, is_constant) = step;
    let other = if is_constant { s.constant(number) } else { s.constant(number) + 0 };
    let size = 1 << ((number << (64 - bits) >> (64 - bits)) % 3);
    match operation {
        0 => value + other,
        1 => value - other,
        2 => value * other,
        3 => value & other,
        4 => value | other,
        5 => value ^ other,
        6 => value << (number % u64::from(bits)) as u32,
        7 => value >> (number % u64::from(bits)) as u32,
        8 => s.choose(value.is_below(other), value, other),
        9 => s.choose(value.is_less(other), other, value),
        10 => s.choose(!value.equals(other), value, 1),
        11 => value.sign_extend(size),
        _ => {
            s.store_bytes(cell, size, value);
            s.load_bytes(cell, size)
        }
    }
}

#[test]
fn snippets_compute_like_rust_wherever_they_are() {
    let number = || {
        prop_oneof![any::<u64>(), any::<i32>().prop_map(|it| it as u64), any::<i16>().prop_map(|it| it as u64), 0..3u64]
    };
    let case = (number(), prop::collection::vec((0..13u8, number(), any::<bool>()), 1..5));
    let cases = prop::collection::vec(case, CASES).new_tree(&mut TestRunner::deterministic()).unwrap().current();
    for workshop in Workshop::all() {
        let executable = workshop.subject(&[]);
        let (mut tool, word) = (Tool::new(&executable).unwrap(), executable.word_size());
        let (out, bits) = (tool.data("out", CASES * word).unwrap(), 8 * word as u32);
        // All of these run, with various registers live.
        let places: Vec<_> =
            ["six", "busy", "half"].iter().flat_map(|it| executable.routine(it).unwrap().instructions()).collect();
        for ((index, (first, steps)), &place) in cases.iter().enumerate().zip(places.iter().cycle()) {
            let compute = |s: &Snippet<'_>| {
                let cell = s.address_of(out) + index * word;
                s.store(
                    cell,
                    steps.iter().fold(s.constant(*first), |value, &step| computed(s, value, step, bits, cell)),
                );
            };
            tool.before(place, compute).unwrap();
        }
        assert_eq!(workshop.run(&tool), OUTPUT);
        for ((first, steps), found) in cases.iter().zip(workshop.results().data("out").unwrap()[0].words()) {
            let wanted =
                steps.iter().fold(expected(*first, (0, 0, true), bits), |value, &step| expected(value, step, bits));
            assert_eq!(found, wanted, "{first:#x} through {steps:x?}");
        }
    }
}
