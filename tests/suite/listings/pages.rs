//! Names the addresses that AArch64 builds from a page and an offset.
//!
//! ```text
//! adrp x2, 431000        adrp x2, rodata+0x10
//! add x2, x2, #0x260  => add x2, x2, :lo12:rodata+0x10
//! ```
//!
//! The original does not move, and the state moves by whole pages, so their offsets stay as they are.

use std::sync::LazyLock;

use regex::Regex;

use super::disassembly::Instruction;
use super::places::Places;
use crate::support::hex;

static OFFSET: LazyLock<Regex> = LazyLock::new(|| Regex::new(r", #(?:0x(?<hex>\w+)|(?<decimal>\d+))").unwrap());

pub fn name_addresses(code: &mut [Instruction], places: &Places) {
    for index in 1..code.len() {
        let [first, second] = &mut code[index - 1..=index] else { unreachable!() };
        let Some(page) = first.target().filter(|_| first.text.starts_with("adrp ")) else { continue };
        let (operation, _) = first.text.split_once(", ").unwrap();
        if page < places.original_end {
            first.text = format!("{operation}, {page:#x}");
            continue;
        }
        if places.name_of(page).is_some_and(|name| name.starts_with("state.")) {
            continue;
        }
        let found = OFFSET.captures(&second.text).unwrap_or_else(|| panic!("{} has no offset", second.text));
        let offset = found.name("hex").map_or_else(|| found["decimal"].parse().unwrap(), |digits| hex(digits.as_str()));
        // As objdump shows the target of a branch, so that it gets a name or a label.
        let address = format!("{:x} <>", page + offset);
        first.text = format!("{operation}, {address}");
        second.text = OFFSET.replace(&second.text, format!(", :lo12:{address}")).into_owned();
    }
}
