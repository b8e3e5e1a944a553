// As stops.c, with a trait, generics and a closure.
use std::hint::black_box;

trait Weigh {
    fn weigh(&self, factor: u32) -> u32;
}

struct Parcel(u32);

impl Weigh for Parcel {
    #[inline(never)]
    fn weigh(&self, factor: u32) -> u32 {
        let weight = self.0 * factor;
        black_box(weight); // stop
        weight + factor
    }
}

#[inline(never)]
fn sum<F: Fn(u32) -> u32>(count: u32, term: F) -> u32 {
    let (mut total, mut index) = (0, 0);
    while index < count {
        total += term(index);
        black_box(total); // stop
        index += 1;
    }
    total
}

fn main() {
    let parcel: &dyn Weigh = black_box(&Parcel(7));
    println!("{}", sum(black_box(3), |index| parcel.weigh(index + 1)));
}
