/// The number after this one in a Collatz sequence.
pub fn step(number: u32) -> u32 {
    if number % 2 == 1 { 3 * number + 1 } else { number / 2 }
}

#[test]
fn twenty_seven_takes_111_steps() {
    let sequence = std::iter::successors(Some(27), |&number| (number != 1).then(|| step(number)));
    assert_eq!(sequence.count() - 1, 111);
}
