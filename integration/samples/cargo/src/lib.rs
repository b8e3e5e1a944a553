/// The number after this one in a Collatz sequence.
pub fn step(number: u32) -> u32 {
    if number % 2 == 1 { 3 * number + 1 } else { number / 2 }
}
