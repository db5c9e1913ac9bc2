//! The families that a column of a [`Product`](super::Product) can have.

use std::fmt;
use std::str::FromStr;

use crate::{Error, ErrorKind, Result};

/// Defines [`ColumnFamily`], [`Factor`] and `dispatch!` from a list of `Variant("name"): Family,`, in which each
/// family is a unit struct or a constant, on one observed column. The categorical family, which has a size, is built in.
macro_rules! column_families {
    ($d:tt $($variant:ident($name:literal): $family:ident,)*) => {
        /// The family of one column of a [`Product`](super::Product). It is parsed from its name, such as `log-normal`, in any
        /// letter case.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum ColumnFamily {
            /// `categorical`: [`Categorical`](crate::distributions::Categorical), on the labels or numbers that occur in the column.
            Categorical,
            $(
                #[doc = concat!("`", $name, "`: [`", stringify!($family), "`](struct@crate::distributions::", stringify!($family), ").")]
                $variant,
            )*
        }

        impl ColumnFamily {
            /// Every family.
            pub const ALL: &[Self] = &[Self::Categorical, $(Self::$variant),*];

            /// Its name, which is also that in saved files.
            pub fn name(self) -> &'static str {
                match self {
                    Self::Categorical => "categorical",
                    $(Self::$variant => $name,)*
                }
            }
        }

        /// A family on one observed column.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub(super) struct Factor {
            pub family: ColumnFamily,
            /// The number of levels, or 0 if the family is not categorical.
            pub level_count: usize,
        }

        /// Evaluates `$body` with `$family` as a reference to the concrete family of the [`Factor`].
        macro_rules! dispatch_factor {
            ($d factor:expr, |$d family:ident| $d body:expr) => {
                match $d factor.family {
                    ColumnFamily::Categorical => {
                        let $d family = &$crate::distributions::Categorical::new($d factor.level_count);
                        $d body
                    }
                    $(ColumnFamily::$variant => {
                        let $d family = &$crate::distributions::$family;
                        $d body
                    })*
                }
            };
        }

        pub(super) use dispatch_factor as dispatch;
    };
}

column_families! { $
    Normal("normal"): Normal,
    StudentT("student-t"): StudentT,
    Bernoulli("bernoulli"): Bernoulli,
    Poisson("poisson"): Poisson,
    NegativeBinomial("negative-binomial"): GammaPoisson,
    Geometric("geometric"): Geometric,
    Exponential("exponential"): Exponential,
    Gamma("gamma"): Gamma,
    LogNormal("log-normal"): LogNormal,
    Weibull("weibull"): Weibull,
    InverseGaussian("inverse-gaussian"): InverseGaussian,
    Beta("beta"): Beta,
    VonMises("von-mises"): VonMises,
}

impl fmt::Display for ColumnFamily {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Ignores letter case, spaces, hyphens and underscores.
impl FromStr for ColumnFamily {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let normalize = |name: &str| name.replace([' ', '-', '_'], "").to_lowercase();
        let found = Self::ALL.iter().find(|family| normalize(family.name()) == normalize(text));
        found.copied().ok_or_else(|| {
            let names = Vec::from_iter(Self::ALL.iter().map(|family| family.name())).join(", ");
            let reason = format!("no family is named {text:?}; the names are {names}");
            Error::new(ErrorKind::InvalidParameter, reason)
        })
    }
}
