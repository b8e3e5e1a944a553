//! Which lines of a function stand for each other in two builds. The text of the earlier one is seldom at hand.

use super::pairing::Pair;

/// With more pairs of lines than this, they go by their distances from the first.
const MOST_PAIRS: usize = 1 << 22;

/// Lines up `a` and `b`, which are rising numbers of lines with their instructions, so that least has changed.
pub(super) fn align(a: &[(u32, u64)], b: &[(u32, u64)]) -> Vec<Pair> {
    let offsets = |lines: &[(u32, u64)]| lines.iter().map(|line| line.0.wrapping_sub(lines[0].0)).collect::<Vec<_>>();
    let (offsets_a, offsets_b) = (offsets(a), offsets(b));
    let is_small = offsets_a != offsets_b && a.len().saturating_mul(b.len()) <= MOST_PAIRS;

    // What two lines have in common is no change. `common[i][j]` is the most of that in `a[i..]` and `b[j..]`.
    let shared = |i: usize, j: usize| {
        let (x, y) = (u128::from(a[i].1), u128::from(b[j].1));
        // Equal counts are seldom chance, and so go before a greater overlap with a line that is new.
        (if x == y { 4 * x } else { 2 * x.min(y) }) + u128::from(offsets_a[i] == offsets_b[j])
    };
    let mut common = vec![vec![0u128; if is_small { b.len() + 1 } else { 0 }]; a.len() + 1];
    for i in (0..a.len()).rev().filter(|_| is_small) {
        for j in (0..b.len()).rev() {
            common[i][j] = (common[i + 1][j + 1] + shared(i, j)).max(common[i + 1][j]).max(common[i][j + 1]);
        }
    }

    let (mut pairs, mut i, mut j) = (Vec::new(), 0, 0);
    while i < a.len() && j < b.len() {
        let (takes_a, takes_b) = if !is_small {
            (offsets_a[i] <= offsets_b[j], offsets_b[j] <= offsets_a[i])
        } else if common[i][j] == common[i + 1][j + 1] + shared(i, j) {
            (true, true)
        } else {
            (common[i][j] == common[i + 1][j], common[i][j] != common[i + 1][j])
        };
        pairs.push([takes_a.then_some(i), takes_b.then_some(j)]);
        i += usize::from(takes_a);
        j += usize::from(takes_b);
    }
    pairs.extend((i..a.len()).map(|i| [Some(i), None]));
    pairs.extend((j..b.len()).map(|j| [None, Some(j)]));
    pairs
}

/// What all instances of a function are called, inlined or not: `push` for `void std::stack<int>::push<T>(T) const`.
pub(super) fn bare_name(name: &str) -> String {
    let mut depth = 0usize;
    let mut outside = String::new();
    for letter in name.chars() {
        match letter {
            '<' | '(' | '[' | '{' => depth += 1,
            '>' | ')' | ']' | '}' => depth = depth.saturating_sub(1),
            _ if depth == 0 => outside.push(letter),
            _ => {}
        }
    }
    let mut words = outside.split([' ', ':']).filter(|word| !["", "const", "&", "&&"].contains(word));
    words.next_back().unwrap_or_default().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_keep_their_partners_around_an_edit() {
        let a = [(10, 500), (11, 70), (12, 900), (14, 3)];
        let b = [(20, 500), (21, 2000), (22, 70), (23, 950), (25, 3)];
        let expected =
            [[Some(0), Some(0)], [None, Some(1)], [Some(1), Some(2)], [Some(2), Some(3)], [Some(3), Some(4)]];
        assert_eq!(align(&a, &b), expected);
        assert_eq!(align(&b, &a), expected.map(|[a, b]| [b, a]));
        assert_eq!(align(&[], &a[..1]), [[None, Some(0)]]);
    }

    #[test]
    fn a_function_that_only_moved_is_paired_line_by_line() {
        assert_eq!(align(&[(1, 5), (2, 9)], &[(8, 9), (9, 5)]), [[Some(0), Some(0)], [Some(1), Some(1)]]);
    }

    #[test]
    fn instances_have_one_bare_name() {
        for name in ["void std::stack<int, a<b> >::push<T>(T (*)(int)) const", "push", "<a::B as c::D>::push"] {
            assert_eq!(bare_name(name), "push");
        }
    }
}
