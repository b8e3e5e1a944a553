//! Makes the n-th call of an import fail, to see how the program copes.
//!
//!     faults PROGRAM OUTPUT IMPORT N RESULT      as in: faults a.out broken malloc 3 0

use std::error::Error;

use eelrs::{Executable, Tool};

fn main() -> Result<(), Box<dyn Error>> {
    let [program, output, import, nth, result] = &std::env::args().skip(1).collect::<Vec<_>>()[..] else {
        return Err("usage: faults PROGRAM OUTPUT IMPORT N RESULT".into());
    };
    let (nth, result): (u32, i64) = (nth.parse()?, result.parse()?);
    let executable = Executable::open(program)?;
    let mut tool = Tool::new(&executable)?;
    let calls = tool.data("calls", executable.word_size())?;
    tool.wrap(import, |s| {
        let number = s.fetch_add(s.address_of(calls), 1) + 1;
        s.when(number.equals(nth), || s.return_value(result));
    })?;
    Ok(tool.write(output)?)
}
