#[test]
fn twenty_seven_takes_111_steps() {
    let sequence = std::iter::successors(Some(27), |&number| (number != 1).then(|| collatz::step(number)));
    assert_eq!(sequence.count() - 1, 111);
}
