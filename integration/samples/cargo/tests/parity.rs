#[test]
fn even_numbers_are_halved_and_odd_ones_grow() {
    assert_eq!([6, 3].map(collatz::step), [3, 10]);
}
