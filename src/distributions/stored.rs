//! Saving the built-in families.

use nalgebra::{DMatrix, Dim};

use super::*;
use crate::family::{ExponentialFamily, Standard};
use crate::geometry::Point;
use crate::numeric::IntoDim;
use crate::saving::{Size, checked, require_shape};
use crate::{Result, storable};

/// Rejects a matrix that is not the Cholesky factor of a covariance on `size` columns.
pub(crate) fn require_cholesky(lower: &DMatrix<f64>, size: usize) -> Result<()> {
    require_shape("factor", lower, [size; 2])?;
    let coordinates = [&vec![0.0; size], lower.as_slice()].concat();
    Point::<Standard, _>::new(MultivariateNormal::new(size), coordinates).map(drop)
}

storable!(Bernoulli);
storable!(Poisson);
storable!(Geometric);
storable!(ConwayMaxwellPoisson);
storable!(Normal);
storable!(Exponential);
storable!(Gamma);
storable!(LogNormal);
storable!(InverseGaussian);
storable!(Beta);
storable!(VonMises);
storable!(GammaPoisson);
storable!(Weibull);

storable! {
    [] Binomial = "Binomial";
    |family| { trials = family.trials() }
    checked(Self::new(trials))
}

storable! {
    [] NegativeBinomial = "NegativeBinomial";
    |family| { successes = family.successes() }
    checked(Self::new(successes))
}

storable! {
    [K: Dim] Categorical<K> = "Categorical";
    |family| { categories: Size<K> = family.categories() }
    checked(Self::new(categories))
}

storable! {
    [D: Dim] Multinomial<D> = "Multinomial";
    |family| { trials = family.trials(), categories: Size<D> = family.width() }
    checked(Self::new(trials, categories))
}

storable! {
    [] ConditionalMultinomial = "ConditionalMultinomial";
    |family| { categories: Size<nalgebra::Dyn> = family.width() }
    checked(Multinomial::any_total(categories.into_dim().value()))
}

storable! {
    [] ConditionalBinomial = "ConditionalBinomial";
    |family| { has_trials_column = family.has_trials_column }
    Ok(Self { has_trials_column })
}

// The kind "StudentT" is that of `bayes::StudentT`.
storable! {
    [] StudentT = "UnivariateStudentT";
    |family| { known_degrees: Option<f64> = family.known_degrees }
    checked(Self { known_degrees })
}

storable! {
    [D: Dim] MultivariateStudentT<D> = "MultivariateStudentT";
    |family| { columns: Size<D> = family.d(), known_degrees: Option<f64> = family.known_degrees }
    checked(Self { known_degrees, ..Self::new(columns) })
}

storable! {
    [D: Dim] Wishart<D> = "Wishart";
    |family| { order: Size<D> = family.order() }
    checked(Self::new(order))
}

/// Families that are known by their number of columns.
macro_rules! by_columns {
    ($($type:ty = $kind:literal, $new:ident;)*) => {$(
        storable! {
            [D: Dim] $type = $kind;
            |family| { columns: Size<D> = family.width() }
            checked(Self::$new(columns))
        }
    )*};
}

by_columns! {
    Dirichlet<D> = "Dirichlet", new;
    VonMisesFisher<D> = "VonMisesFisher", new;
    MultivariateNormal<D, Dense> = "MultivariateNormal<Dense>", new;
    MultivariateNormal<D, Diagonal> = "MultivariateNormal<Diagonal>", diagonal;
    MultivariateNormal<D, Isotropic> = "MultivariateNormal<Isotropic>", isotropic;
}

storable! {
    [] ConstrainedNormal = "ConstrainedNormal";
    |family| { columns = family.width(), structure: String = family.structure().to_string() }
    checked(Self::new(columns, structure.parse()?))
}

// Factoring the covariance again would change its last digits.
fn known<D: Dim>(lower: &DMatrix<f64>) -> Result<MultivariateNormal<D, Known>> {
    let columns = Size::new(lower.nrows())?.into_dim();
    require_cholesky(lower, lower.nrows())?;
    Ok(MultivariateNormal { columns, structure: Known { lower: lower.as_slice().into() } })
}

storable! {
    [D: Dim] MultivariateNormal<D, Known> = "MultivariateNormal<Known>";
    |family| {
        covariance_factor = DMatrix::from_column_slice(family.d(), family.d(), family.factor()),
    }
    known(&covariance_factor)
}

storable! {
    [] KnownVarianceNormal = "KnownVarianceNormal";
    |family| { deviation = family.0.factor()[0] }
    known(&DMatrix::repeat(1, 1, deviation)).map(Self)
}
