//! The 14 constraints on the covariances of a normal mixture.

use std::fmt;
use std::str::FromStr;

use crate::{Error, ErrorKind, Result};

/// What the components have in common in one factor of their covariances.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Sharing {
    Identity,
    Equal,
    Varying,
}

macro_rules! structures {
    ($($(#[$doc:meta])* $code:ident,)*) => {
        /// A constraint on the covariances `Σₖ = λₖ Dₖ Aₖ Dₖᵀ` of a normal mixture (Celeux and Govaert, 1995).
        ///
        /// The letters are those of R's mclust. They say whether the volume `λ`, the shape `A` and the orientation
        /// `D`, in that order, are **E**qual between components, **V**arying, or the **I**dentity.
        ///
        /// ```
        /// use goal::prelude::*;
        ///
        /// assert_eq!("VEV".parse::<CovarianceStructure>()?, CovarianceStructure::VEV);
        /// # Ok::<(), goal::Error>(())
        /// ```
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[doc(alias = "modelNames", alias = "covariance_type")]
        pub enum CovarianceStructure {
            $($(#[$doc])* $code,)*
        }

        impl CovarianceStructure {
            /// All the structures, from the simplest to the most general.
            pub const ALL: [Self; 14] = [$(Self::$code),*];

            /// Its three letters.
            pub fn code(self) -> &'static str {
                match self {
                    $(Self::$code => stringify!($code),)*
                }
            }
        }
    };
}

structures! {
    /// Spherical, with one variance for all the components.
    EII,
    /// Spherical, with a variance for each component.
    VII,
    /// One diagonal covariance.
    EEI,
    /// Diagonal covariances that are proportional.
    VEI,
    /// Diagonal covariances with equal determinants.
    EVI,
    /// Any diagonal covariances.
    VVI,
    /// One full covariance.
    EEE,
    /// Full covariances that are proportional.
    VEE,
    /// Equal eigenvectors and determinants.
    EVE,
    /// Equal eigenvectors: common principal components.
    VVE,
    /// Equal eigenvalues.
    EEV,
    /// Proportional eigenvalues.
    VEV,
    /// Equal determinants.
    EVV,
    /// Any covariances.
    VVV,
}

impl CovarianceStructure {
    fn get_sharing(self, index: usize) -> Sharing {
        match self.code().as_bytes()[index] {
            b'I' => Sharing::Identity,
            b'E' => Sharing::Equal,
            _ => Sharing::Varying,
        }
    }

    pub(super) fn volume(self) -> Sharing {
        self.get_sharing(0)
    }

    pub(super) fn shape(self) -> Sharing {
        self.get_sharing(1)
    }

    pub(super) fn orientation(self) -> Sharing {
        self.get_sharing(2)
    }

    /// Whether the components have the same eigenvalues.
    pub(super) fn has_equal_eigenvalues(self) -> bool {
        self.volume() == Sharing::Equal && self.shape() != Sharing::Varying
    }

    /// The number of parameters that covariances on `d` columns share.
    pub(super) fn count_shared_parameters(self, d: usize) -> usize {
        let counts = [1, d.saturating_sub(1), d.saturating_mul(d.saturating_sub(1)) / 2];
        (0..3).filter(|&index| self.get_sharing(index) == Sharing::Equal).map(|i| counts[i]).sum()
    }
}

impl fmt::Display for CovarianceStructure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.code())
    }
}

/// Reads the three letters, in either case.
impl FromStr for CovarianceStructure {
    type Err = Error;

    fn from_str(code: &str) -> Result<Self> {
        Self::ALL.into_iter().find(|known| known.code().eq_ignore_ascii_case(code)).ok_or_else(
            || {
                let reason =
                    format!("the covariance structure {code:?} is not one of {:?}", Self::ALL);
                Error::new(ErrorKind::InvalidParameter, reason)
            },
        )
    }
}
