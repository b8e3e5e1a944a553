// Wide results through trait objects and closures, panics, futures and threads. Rust's own convention has changed
// between releases, so this is built by the project's rustc and by Debian's older one.
// needs: /usr/bin/rustc=rustc
// runtime: libstd-
// expect: ^tallied$=209
// status: 101
// quick: /usr/bin/rustc --edition=2021 $SOURCE -o program -O -Cprefer-dynamic
// build: {rustc|/usr/bin/rustc} --edition=2021 $SOURCE -o program -Copt-level={0|s|3 -Clto -Ctarget-cpu=native}
// build: rustc --edition=2021 $SOURCE -o program -O -Cprefer-dynamic -Crpath
use std::collections::BTreeMap;
use std::future::Future;
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{mpsc, Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;
use std::{panic, thread};

static TALLY: AtomicU64 = AtomicU64::new(0);

#[no_mangle]
#[inline(never)]
pub fn tallied(number: u64) -> u64 {
    TALLY.fetch_add(1, Ordering::Relaxed);
    if number % 3 == 0 { number / 3 } else { number * 7 }
}

trait Source {
    fn optional(&self, seed: u64) -> Option<u128>;
    fn fallible(&self, seed: u64) -> Result<i128, i128>;
    fn pair(&self, seed: u64) -> (u128, u64);
    fn floats(&self, seed: u64) -> (f64, f32);
    fn word(&self, seed: u64) -> Option<&'static str>;
}

struct Scaled<const FACTOR: u64>;

impl<const FACTOR: u64> Source for Scaled<FACTOR> {
    fn optional(&self, seed: u64) -> Option<u128> {
        (seed % FACTOR != 0).then(|| u128::from(tallied(seed)) << 67 | u128::from(seed))
    }

    fn fallible(&self, seed: u64) -> Result<i128, i128> {
        let wide = (0..seed).filter(|step| step % FACTOR == 1).fold(1, |wide, step| wide * 4099 + i128::from(step));
        if seed % 2 == 0 { Ok(wide << 40) } else { Err(-wide) }
    }

    fn pair(&self, seed: u64) -> (u128, u64) {
        (self.optional(seed).unwrap_or(u128::MAX), seed * FACTOR)
    }

    fn floats(&self, seed: u64) -> (f64, f32) {
        ((seed as f64).sqrt(), tallied(seed) as f32 / FACTOR as f32)
    }

    fn word(&self, seed: u64) -> Option<&'static str> {
        "the quick brown fox jumps".split(' ').nth((seed / FACTOR) as usize)
    }
}

#[inline(never)]
fn show(source: &dyn Source) {
    for seed in 0..12 {
        print!("{:?} {:?} {:?} ", source.optional(seed), source.fallible(seed), source.pair(seed));
        println!("{:?} {:?}", source.floats(seed), source.word(seed));
    }
}

#[inline(never)]
fn compose(depth: u64) -> Box<dyn FnMut(u128) -> (u128, bool)> {
    if depth == 0 {
        return Box::new(|number| number.overflowing_mul(1 << 100));
    }
    let (mut inner, mut calls) = (compose(depth - 1), 0);
    Box::new(move |number| {
        calls += 1;
        inner(number * 31 + u128::from(tallied(depth + calls)))
    })
}

struct Guard<'a>(&'a Mutex<u64>);

impl Drop for Guard<'_> {
    fn drop(&mut self) {
        *self.0.lock().unwrap() += tallied(1 + u64::from(thread::panicking()));
    }
}

#[inline(never)]
fn descend(depth: u64, seed: u64, total: &Mutex<u64>) -> u64 {
    let _guard = Guard(total);
    match (depth, seed % 3) {
        (0, 0) => panic::panic_any(seed),
        (0, _) => [10, 20][seed as usize % 3],
        _ => descend(depth - 1, seed, total) + 1,
    }
}

/// A future that is not ready at the first time of asking.
struct Pause(bool);

impl Future for Pause {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        context.waker().wake_by_ref();
        if std::mem::replace(&mut self.0, true) { Poll::Ready(()) } else { Poll::Pending }
    }
}

struct Counting;

impl Wake for Counting {
    fn wake(self: Arc<Self>) {
        tallied(0);
    }
}

#[inline(never)]
fn block_on(mut future: Pin<Box<dyn Future<Output = u128>>>) -> u128 {
    let waker = Waker::from(Arc::new(Counting));
    loop {
        if let Poll::Ready(result) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return result;
        }
    }
}

fn main() {
    show(&Scaled::<2>);
    show(&Scaled::<5>);
    let mut composed = compose(5);
    println!("{:?} {:?}", composed(1), composed(1 << 30));
    let sum = block_on(Box::pin(async {
        let mut sum = 1;
        for step in 0..9 {
            Pause(false).await;
            sum = sum * 10_007 + step;
        }
        sum
    }));
    println!("{} {:?}", sum, Duration::from_nanos(sum as u64).checked_mul(3));

    panic::set_hook(Box::new(|_| drop(tallied(5))));
    let (total, (sender, receiver)) = (Mutex::new(0), mpsc::channel());
    thread::scope(|scope| {
        for thread in 0..4 {
            let (total, sender) = (&total, sender.clone());
            scope.spawn(move || {
                for seed in thread * 10..thread * 10 + 10 {
                    let outcome = panic::catch_unwind(|| descend(seed % 4, seed, total));
                    sender.send((seed, outcome.map_err(|payload| payload.downcast_ref::<u64>().copied()))).unwrap();
                }
            });
        }
    });
    println!("{:?} {}", receiver.try_iter().collect::<BTreeMap<_, _>>(), total.lock().unwrap());
    println!("tallied {}", TALLY.load(Ordering::Relaxed));
    panic::resume_unwind(Box::new("the end"));
}
