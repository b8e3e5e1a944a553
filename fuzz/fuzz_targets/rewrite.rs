//! An ELF file through the whole rewrite and the verifier. It may be refused, but not for a fault of eelrs.

#![no_main]

use eelrs_rewriter::profiler::{Detail, Options};
use eelrs_rewriter::{Error, Executable, Result, driver, verify};

fn rewrite(bytes: &[u8]) -> Result<()> {
    let executable = Executable::parse(bytes)?;
    let options = Options { flow: Some(Detail::Paths), contexts: true, trap_original: true, ..Options::default() };
    let rewritten = driver::profile(&executable, &options, &|_| true, &|_, _| ())?;
    verify::check(&executable, &rewritten.file.into_bytes()).map(drop)
}

libfuzzer_sys::fuzz_target!(
    // On one thread, the same input covers the same code.
    init: rayon::ThreadPoolBuilder::new().num_threads(1).use_current_thread().build_global().unwrap(),
    |bytes: &[u8]| {
        if let Err(error @ Error::Internal(_)) = rewrite(bytes) {
            panic!("{error}");
        }
    }
);
