//! Learning-rate schedules.

use crate::Result;
use crate::error::require_positive;

/// A factor on every step, as a function of the iteration `t`, counted from 0.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Schedule {
    /// 1.
    #[default]
    Constant,
    /// `1 - t / n`, where `n` is the iteration limit.
    Linear,
    /// `(1 + cos(π t / n)) / 2`.
    Cosine,
    /// `2^(-t / half_life)`.
    Exponential {
        /// The iterations over which the rate halves.
        half_life: f64,
    },
    /// `1 / (1 + t / half_life)`, under which stochastic descent converges.
    Inverse {
        /// The iterations over which the rate first halves.
        half_life: f64,
    },
}

impl Schedule {
    /// The factor after `t` of at most `n` iterations.
    pub fn factor(self, t: f64, n: f64) -> f64 {
        match self {
            Self::Constant => 1.0,
            Self::Linear => 1.0 - t / n,
            Self::Cosine => 0.5 + 0.5 * (std::f64::consts::PI * t / n).cos(),
            Self::Exponential { half_life } => (-t / half_life).exp2(),
            Self::Inverse { half_life } => (1.0 + t / half_life).recip(),
        }
    }

    pub(super) fn check(self) -> Result<()> {
        match self {
            Self::Exponential { half_life } | Self::Inverse { half_life } => {
                require_positive("the half-life", half_life)
            }
            _ => Ok(()),
        }
    }
}
