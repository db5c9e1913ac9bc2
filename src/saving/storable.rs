//! The serialization trait for the parts of a model.

use super::{SerializedValue, Source};
use crate::Result;

/// A part of a saved model: a family, a belief, a matrix, a number.
///
/// [`storable!`](crate::storable) implements it in a line. Any point, product, mixture or hidden Markov
/// model of storable families can be saved.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be saved",
    note = "a family of your own needs `goal::storable!(Family);`",
    note = "a model that holds a function cannot be saved, but its filter's `state()` can"
)]
pub trait Storable: Sized {
    /// Its name in files, which must never change.
    fn kind() -> String;

    /// The parameters that define it, with nothing that can be computed from them.
    fn store(&self) -> SerializedValue;

    /// The value that `source` holds, checked as its constructors would check it.
    fn restore(source: &Source<'_>) -> Result<Self>;
}

/// Implements [`Storable`](crate::saving::Storable).
///
/// The short forms are for a struct with no fields, and for one whose fields are all storable. They
/// take the names in the file from the code.
///
/// ```
/// struct Rayleigh;
/// goal::storable!(Rayleigh);
///
/// struct Weibull {
///     shape: f64,
/// }
/// goal::storable!(Weibull { shape });
/// ```
///
/// The long form lists any generic parameters, the type and its kind; then what each field of the file
/// holds; and last the result that is made from those fields, which may reject them.
///
/// ```
/// use goal::prelude::*;
///
/// struct Scored<M>(M, f64);
///
/// goal::storable! {
///     [M: Storable] Scored<M> = format!("Scored<{}>", M::kind());
///     |scored| { model = scored.0, score: f64 = scored.1 }
///     goal::Error::require(score <= 0.0, "the score", score, "at most 0")
///         .map(|()| Self(model, score))
/// }
/// impl<M: Storable> Save for Scored<M> {}
///
/// let json = Scored(Poisson::with(2.0)?, -1.5).to_json()?;
/// assert_eq!(Scored::<Point<Standard, Poisson>>::from_json(&json)?.1, -1.5);
/// # Ok::<(), goal::Error>(())
/// ```
#[macro_export]
macro_rules! storable {
    ($name:ident $({ $($field:ident),* $(,)? })?) => {
        $crate::storable! {
            [] $name = stringify!($name);
            |_this| { $($($field = _this.$field),*)? }
            Ok(Self { $($($field),*)? })
        }
    };
    (
        [$($generics:tt)*] $type:ty = $kind:expr;
        |$this:pat_param| { $($field:ident $(: $read:ty)? = $value:expr),* $(,)? }
        $restored:expr
    ) => {
        impl<$($generics)*> $crate::saving::Storable for $type {
            fn kind() -> String {
                String::from($kind)
            }

            fn store(&self) -> $crate::saving::SerializedValue {
                let $this = self;
                $crate::saving::SerializedValue::fields([$((stringify!($field), $value.store())),*])
            }

            fn restore(source: &$crate::saving::Source<'_>) -> $crate::Result<Self> {
                let [$($field),*] = source.fields([$(stringify!($field)),*])?;
                $(let $field $(: $read)? = $field.read()?;)*
                $restored
            }
        }
    };
}

/// The kind `Name<A, B>`, from those of its parameters.
macro_rules! kind {
    ($name:literal, $($parameter:ident),+) => {
        format!("{}<{}>", $name, [$($parameter::kind()),+].join(", "))
    };
}

pub(crate) use kind;
