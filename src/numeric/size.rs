//! Compile-time and run-time sizes.

use nalgebra::{Const, Dim, Dyn};

use crate::{Error, Result};

/// The maximum number of coordinates in a point: 2²⁸, or 2 GiB of `f64`s.
pub const MAX_SIZE: usize = 1 << 28;

/// A size: `3` is checked when the program runs, and `Const::<3>` when it compiles.
pub trait IntoDim {
    /// The nalgebra type that holds the size.
    type Dim: Dim;

    /// The size as that type.
    fn into_dim(self) -> Self::Dim;
}

impl IntoDim for usize {
    type Dim = Dyn;

    fn into_dim(self) -> Dyn {
        Dyn(self)
    }
}

impl IntoDim for Dyn {
    type Dim = Self;

    fn into_dim(self) -> Self {
        self
    }
}

impl<const N: usize> IntoDim for Const<N> {
    type Dim = Self;

    fn into_dim(self) -> Self {
        self
    }
}

#[inline]
pub(crate) fn require_size(name: &str, size: usize) -> Result<()> {
    let is_valid = (1..=MAX_SIZE).contains(&size);
    Error::require(is_valid, name, size, format_args!("from 1 to {MAX_SIZE}"))
}
