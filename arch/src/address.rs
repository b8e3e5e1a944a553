//! Three kinds of position that must never be mixed up.

use std::{fmt, ops};

macro_rules! position {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        pub struct $name(pub u64);

        impl $name {
            /// This position moved by a signed distance.
            #[must_use]
            pub const fn offset(self, distance: i64) -> Self {
                Self(self.0.wrapping_add_signed(distance))
            }

            /// The first multiple of `alignment` from here on.
            #[must_use]
            pub const fn align_up(self, alignment: u64) -> Self {
                Self(self.0.next_multiple_of(alignment))
            }
        }

        // Positions come from untrusted files, so arithmetic wraps; whatever is read at them is bounds-checked.
        impl ops::Add<u64> for $name {
            type Output = Self;
            fn add(self, bytes: u64) -> Self {
                Self(self.0.wrapping_add(bytes))
            }
        }

        impl ops::Sub for $name {
            type Output = u64;
            fn sub(self, earlier: Self) -> u64 {
                self.0.wrapping_sub(earlier.0)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{:#x}", self.0)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }
    };
}

position!(
    /// A link-time address in the original program.
    Addr
);
position!(
    /// A link-time address in the output. The original's bytes keep their addresses, so every [`Addr`] is one too.
    NewAddr
);
position!(
    /// A position in a file.
    FileOffset
);

impl From<Addr> for NewAddr {
    fn from(address: Addr) -> Self {
        Self(address.0)
    }
}
