//! Families whose types are erased, so that one model can hold several.

use std::any::Any;
use std::fmt::{self, Debug};
use std::ops::Deref;
use std::sync::Arc;

use crate::Result;
use crate::data::{Support, find_violation};
use crate::family::{Generative, Simulable};
use crate::numeric::SeededRng;

/// A type-erased exponential family.
pub trait ErasedFamily: Any + Debug + Send + Sync {
    fn column_count(&self) -> usize;
    fn statistic_count(&self) -> usize;
    fn range(&self, column: usize) -> Support;
    /// Whether the units are independent Bernoulli variables, with log-odds as natural parameters.
    fn is_bits(&self) -> bool;
    /// Whether `theta` is finite and in the natural parameter space.
    fn admits(&self, theta: &[f64]) -> bool;
    /// Writes the sufficient statistic of the values `x`.
    fn describe(&self, x: &[f64], statistic: &mut [f64]);
    fn log_base(&self, x: &[f64]) -> f64;
    /// Writes the mean parameters `eta` of the natural parameters `theta`.
    fn expect(&self, theta: &[f64], eta: &mut [f64]);
    fn log_normalizer(&self, theta: &[f64]) -> f64;
    fn draw_natural(&self, theta: &[f64], rng: &mut SeededRng, x: &mut [f64]);
    /// The natural parameters with these means, and each statistic's standard deviation there.
    fn matched(&self, eta: &[f64]) -> Result<[Vec<f64>; 2]>;
    /// The number of columns, if the family is normal.
    fn normal_width(&self) -> Option<usize>;
    fn multiply_by_metric(&self, theta: &[f64], vector: &[f64], out: &mut [f64]);
    fn validate_sizes(&self) -> Result<()>;
    /// Whether it is known that all finite natural parameters can be normalized.
    fn admits_all(&self) -> bool;
    fn write_reference(&self, theta: &mut [f64]);
    fn equals(&self, other: &dyn Any) -> bool;
    /// A copy in which any size that is a `Const` is a `Dyn`.
    fn to_dynamic(&self) -> Box<dyn Any>;
}

impl<F: Generative> ErasedFamily for F {
    fn column_count(&self) -> usize {
        self.width()
    }

    fn statistic_count(&self) -> usize {
        self.dim()
    }

    fn range(&self, column: usize) -> Support {
        self.support(column)
    }

    fn is_bits(&self) -> bool {
        self.is_logistic()
    }

    fn admits(&self, theta: &[f64]) -> bool {
        theta.iter().all(|x| x.is_finite()) && self.is_natural(theta)
    }

    fn describe(&self, x: &[f64], statistic: &mut [f64]) {
        self.statistic(x, statistic);
    }

    fn log_base(&self, x: &[f64]) -> f64 {
        self.log_base_measure(x)
    }

    fn expect(&self, theta: &[f64], eta: &mut [f64]) {
        self.forward(theta, eta);
    }

    fn log_normalizer(&self, theta: &[f64]) -> f64 {
        self.log_partition(theta)
    }

    fn draw_natural(&self, theta: &[f64], rng: &mut SeededRng, x: &mut [f64]) {
        self.simulate(theta, rng, x);
    }

    fn matched(&self, eta: &[f64]) -> Result<[Vec<f64>; 2]> {
        let (mut theta, mut column) = (eta.to_vec(), eta.to_vec());
        if self.backward(eta, &mut theta).is_err() {
            // Mean parameters on the boundary, such as a rate of zero, are shifted slightly into the interior.
            self.reference(&mut theta);
            self.forward(&theta, &mut column);
            column
                .iter_mut()
                .zip(eta)
                .for_each(|(inside, eta)| *inside = eta + 1e-4 * (*inside - eta));
            self.backward(&column, &mut theta)?;
        }
        let deviation = |i: usize| {
            let basis_vector: Vec<f64> = (0..eta.len()).map(|j| f64::from(i == j)).collect();
            self.fisher_mul(&theta, &basis_vector, &mut column);
            column[i].sqrt()
        };
        let deviations = (0..eta.len()).map(deviation).collect();
        Ok([theta, deviations])
    }

    fn normal_width(&self) -> Option<usize> {
        self.is_normal().then(|| self.width())
    }

    fn multiply_by_metric(&self, theta: &[f64], vector: &[f64], out: &mut [f64]) {
        self.fisher_mul(theta, vector, out);
    }

    fn validate_sizes(&self) -> Result<()> {
        self.validate()
    }

    fn admits_all(&self) -> bool {
        self.is_unconstrained()
    }

    fn write_reference(&self, theta: &mut [f64]) {
        self.reference(theta);
    }

    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }

    fn to_dynamic(&self) -> Box<dyn Any> {
        self.with_dynamic_sizes()
    }
}

impl dyn ErasedFamily {
    /// Whether every column has finite bounds.
    pub(crate) fn is_bounded(&self) -> bool {
        let mut bounds = (0..self.column_count()).map(|j| self.range(j).bounds());
        self.is_bits() || bounds.all(|(low, high)| high - low < 1e15)
    }

    /// The number of values in the range of each column, which is infinite for a continuous one.
    pub(crate) fn list_value_counts(&self) -> impl Iterator<Item = f64> {
        let count_values = |range: Support| match range.is_discrete() {
            true => range.bounds().1 - range.bounds().0 + 1.0,
            false => f64::INFINITY,
        };
        (0..self.column_count()).map(move |j| count_values(self.range(j)))
    }

    /// Removes one digit from `state` for each column, all of which must be finite, and writes the values to `x`.
    /// Returns whether they are in the support, which may also constrain their sum.
    pub(crate) fn write_enumerated(&self, state: &mut usize, x: &mut Vec<f64>) -> bool {
        let is_bits = self.is_bits();
        x.clear();
        for j in 0..self.column_count() {
            let (low, high) = if is_bits { (0.0, 1.0) } else { self.range(j).bounds() };
            let radix = (high - low) as usize + 1;
            x.push(low + (*state % radix) as f64);
            *state /= radix;
        }
        is_bits || find_violation(x, |j| self.range(j), true).is_none()
    }
}

/// Any family that can be sampled. As the hidden layers of a deep harmonium, each can be of another family.
///
/// It can be saved if it holds one of the crate's own families that `docs/saving.md` lists.
#[derive(Clone)]
pub struct AnyFamily(Arc<dyn ErasedFamily>);

impl AnyFamily {
    /// Erases the type of `family`.
    pub fn new(family: impl Generative) -> Self {
        Self(Arc::new(family))
    }

    /// The family, if it is an `F`. A size that is a `Const` may also be requested as a `Dyn`.
    pub fn downcast<F: Generative>(&self) -> Option<F> {
        let family = (&*self.0 as &dyn Any).downcast_ref().cloned();
        family.or_else(|| self.to_dynamic().downcast_ref().cloned())
    }
}

#[doc(hidden)]
impl Deref for AnyFamily {
    type Target = dyn ErasedFamily;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

impl PartialEq for AnyFamily {
    fn eq(&self, other: &Self) -> bool {
        self.equals(&*other.0)
    }
}

impl Debug for AnyFamily {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The family of a layer of a deep harmonium: one that can be sampled, or an [`AnyFamily`].
#[diagnostic::on_unimplemented(message = "`{Self}` is not a family that can be sampled")]
pub trait LayerFamily: Clone + PartialEq + Debug + Send + Sync + 'static {
    #[doc(hidden)]
    fn as_erased(&self) -> &dyn ErasedFamily;
}

impl<F: Generative> LayerFamily for F {
    fn as_erased(&self) -> &dyn ErasedFamily {
        self
    }
}

impl LayerFamily for AnyFamily {
    fn as_erased(&self) -> &dyn ErasedFamily {
        &*self.0
    }
}
