//! Functions that a debugger has to find by their paths.

mod shapes {
    pub struct Square(pub usize);

    impl Square {
        pub fn area(&self) -> usize {
            self.0 * self.0
        }
    }

    pub fn halved(value: usize) -> usize {
        value / 2
    }
}

fn main() {
    for side in 0..3 {
        println!("{}", shapes::halved(shapes::Square(side).area()));
    }
}
