//! The functions of `string.h` and `stdio.h` that a tool's own functions can use.

/// # Safety
/// As for `memmove`.
pub unsafe extern "C" fn copy(to: *mut u8, from: *const u8, length: usize) -> *mut u8 {
    // SAFETY: the caller vouches for the bytes.
    unsafe { to.copy_from(from, length) };
    to
}

/// # Safety
/// As for `memset`.
pub unsafe extern "C" fn fill(to: *mut u8, byte: i32, length: usize) -> *mut u8 {
    // SAFETY: the caller vouches for the bytes.
    unsafe { to.write_bytes(byte as u8, length) };
    to
}

/// # Safety
/// As for `memcmp`.
pub unsafe extern "C" fn compare(a: *const u8, b: *const u8, length: usize) -> i32 {
    // SAFETY: the caller vouches for the bytes.
    let differences = (0..length).map(|index| unsafe { i32::from(*a.add(index)) - i32::from(*b.add(index)) });
    differences.into_iter().find(|&difference| difference != 0).unwrap_or(0)
}

/// # Safety
/// `text` must have a terminator, or `most` bytes.
unsafe fn prefix<'a>(text: *const u8, most: usize) -> &'a [u8] {
    // SAFETY: the caller vouches for the bytes. A plain read would make the compiler call `strlen`.
    unsafe {
        let length = (0..most).take_while(|&index| text.add(index).read_volatile() != 0).count();
        core::slice::from_raw_parts(text, length)
    }
}

/// # Safety
/// As for `strlen`.
pub unsafe extern "C" fn length(text: *const u8) -> usize {
    // SAFETY: the caller vouches for the text.
    unsafe { prefix(text, usize::MAX) }.len()
}

/// # Safety
/// As for `strcmp`.
pub unsafe extern "C" fn compare_text(a: *const u8, b: *const u8) -> i32 {
    // SAFETY: the caller vouches for the texts, and the comparison ends at the terminator of either.
    unsafe { compare(a, b, length(a) + 1) }
}

/// A buffer that drops what does not fit, and counts it all the same.
struct Buffer {
    start: *mut u8,
    room: usize,
    length: usize,
}

/// What stands between a `%` and its letter.
#[derive(Default)]
struct Conversion {
    is_left: bool,
    has_zeros: bool,
    has_prefix: bool,
    width: usize,
    precision: Option<usize>,
    /// The bytes of an integer.
    size: usize,
}

/// What is left of a format, and of the words of its arguments.
struct Format<'a> {
    text: &'a [u8],
    words: &'a [usize],
}

impl Buffer {
    fn repeat(&mut self, byte: u8, times: usize) {
        for _ in 0..times {
            if self.length + 1 < self.room {
                // SAFETY: the byte is within the room.
                unsafe { self.start.add(self.length).write(byte) };
            }
            self.length += 1;
        }
    }

    fn field(&mut self, how: &Conversion, [prefix, text]: [&[u8]; 2], zeros: usize) {
        let spare = how.width.saturating_sub(prefix.len() + zeros + text.len());
        let (before, zeros, after) = match (how.is_left, how.has_zeros && how.precision.is_none()) {
            (true, _) => (0, zeros, spare),
            (false, true) => (0, zeros + spare, 0),
            (false, false) => (spare, zeros, 0),
        };
        for (filler, times, bytes) in [(b' ', before, prefix), (b'0', zeros, text), (b' ', after, &[])] {
            self.repeat(filler, times);
            for &byte in bytes {
                self.repeat(byte, 1);
            }
        }
    }

    fn integer(&mut self, how: &Conversion, letter: u8, bits: u64) {
        let unused = 64 - 8 * how.size as u32;
        let signed = (bits << unused) as i64 >> unused;
        let (mut rest, radix, prefix): (u64, u64, &[u8]) = match letter {
            b'd' | b'i' => (signed.unsigned_abs(), 10, if signed < 0 { b"-" } else { b"" }),
            b'u' => (bits << unused >> unused, 10, b""),
            _ => (bits << unused >> unused, 16, if how.has_prefix && signed != 0 { b"0x" } else { b"" }),
        };
        let alphabet = if letter == b'X' { b"0123456789ABCDEF" } else { b"0123456789abcdef" };
        let (mut digits, mut first) = ([0; 20], 20);
        while rest != 0 {
            first -= 1;
            (digits[first], rest) = (alphabet[(rest % radix) as usize], rest / radix);
        }
        let digits = &digits[first..];
        self.field(how, [prefix, digits], how.precision.unwrap_or(1).saturating_sub(digits.len()));
    }
}

impl Format<'_> {
    fn takes(&mut self, byte: u8) -> bool {
        self.text.first() == Some(&byte) && self.text.split_off_first().is_some()
    }

    fn word(&mut self) -> usize {
        self.words.split_off_first().copied().unwrap_or(0)
    }

    fn integer(&mut self, size: usize) -> u64 {
        if size <= size_of::<usize>() {
            return self.word() as u64;
        }
        // Three words come before these, and there are thirteen.
        if crate::system::ALIGNS_PAIRS && self.words.len() % 2 == 1 {
            self.word();
        }
        let [first, second] = [self.word() as u64, self.word() as u64];
        if cfg!(target_endian = "big") { first << 32 | second } else { second << 32 | first }
    }

    fn number(&mut self) -> usize {
        if self.takes(b'*') {
            return (self.word() as i32).max(0) as usize;
        }
        let mut number = 0usize;
        while let [digit @ b'0'..=b'9', rest @ ..] = self.text {
            (number, self.text) = (number.saturating_mul(10).saturating_add(usize::from(digit - b'0')), rest);
        }
        number
    }

    fn conversion(&mut self) -> Conversion {
        let mut how = Conversion { size: size_of::<u32>(), ..Conversion::default() };
        while let [flag @ (b'-' | b'0' | b'#'), rest @ ..] = self.text {
            how.is_left |= *flag == b'-';
            how.has_zeros |= *flag == b'0';
            how.has_prefix |= *flag == b'#';
            self.text = rest;
        }
        how.width = self.number();
        how.precision = self.takes(b'.').then(|| self.number());
        if self.takes(b'h') {
            how.size = if self.takes(b'h') { 1 } else { 2 };
        } else if self.takes(b'l') || self.takes(b'z') {
            how.size = if self.takes(b'l') { size_of::<u64>() } else { size_of::<usize>() };
        }
        how
    }
}

/// # Safety
/// As for `snprintf`.
// Linux passes further integers and pointers as it does those that are named.
#[allow(clippy::too_many_arguments)]
#[rustfmt::skip]
pub unsafe extern "C" fn format(
    start: *mut u8, room: usize, text: *const u8,
    a: usize, b: usize, c: usize, d: usize, e: usize, f: usize, g: usize,
    h: usize, i: usize, j: usize, k: usize, l: usize, m: usize,
) -> i32 {
    // SAFETY: the caller vouches for all.
    unsafe { format_words(Buffer { start, room, length: 0 }, text, &[a, b, c, d, e, f, g, h, i, j, k, l, m]) }
}

/// # Safety
/// As for `snprintf`.
unsafe fn format_words(mut buffer: Buffer, text: *const u8, words: &[usize]) -> i32 {
    // SAFETY: the caller vouches for the format.
    let mut format = Format { text: unsafe { prefix(text, usize::MAX) }, words };
    while let Some(&byte) = format.text.split_off_first() {
        if byte != b'%' || format.takes(b'%') {
            buffer.repeat(byte, 1);
            continue;
        }
        let how = format.conversion();
        match format.text.split_off_first().copied().unwrap_or(0) {
            letter @ (b'd' | b'i' | b'u' | b'x' | b'X') => buffer.integer(&how, letter, format.integer(how.size)),
            b'p' => {
                let how = Conversion { has_prefix: true, size: size_of::<usize>(), ..how };
                buffer.integer(&how, b'x', format.word() as u64);
            }
            b'c' => buffer.field(&how, [&[], &[format.word() as u8]], 0),
            b's' => {
                let text = match format.word() {
                    0 => b"(null)",
                    // SAFETY: the caller vouches for the arguments.
                    text => unsafe { prefix(text as *const u8, how.precision.unwrap_or(usize::MAX)) },
                };
                buffer.field(&how, [&[], text], 0);
            }
            _ => return -1,
        }
    }
    if buffer.room > 0 {
        // SAFETY: the byte is within the room.
        unsafe { buffer.start.add(buffer.length.min(buffer.room - 1)).write(0) };
    }
    buffer.length as i32
}
