//! Rotations to simple structure, and the standardized summaries by which factors are interpreted.

use nalgebra::{DMatrix, DVector, Dim};

use super::FactorModel;
use super::criteria::{compute_promax, normalize_rows, search_oblimin, search_varimax};
use crate::distributions::Axial;
use crate::family::Standard;
use crate::geometry::Point;
use crate::numeric::Real;
use crate::numeric::linalg::sort_descending;
use crate::{Error, Result};

/// Maps standardized loadings of independent factors to the matrix by which to multiply them.
type RotationSearch<'a> = &'a dyn Fn(&DMatrix<f64>) -> Result<DMatrix<f64>>;

/// Reorders and negates the columns of `transformation`, so that the factors of the pattern `loadings` times
/// `transformation` explain decreasing variance, and each has a positive sum of loadings. Also returns the Cholesky
/// factor of their correlations.
fn sort_factors(
    loadings: &DMatrix<f64>,
    transformation: DMatrix<f64>,
) -> Option<(DMatrix<f64>, DMatrix<f64>)> {
    let pattern = loadings * &transformation;
    let correlations = transformation.tr_mul(&transformation).try_inverse()?;
    let variances = (&pattern * &correlations).component_mul(&pattern).row_sum();
    let order = sort_descending(variances.as_slice());
    let signs: Vec<f64> = order.iter().map(|&k| pattern.column(k).sum().signum()).collect();
    let correlations = DMatrix::from_fn(order.len(), order.len(), |k, l| {
        signs[k] * signs[l] * correlations[(order[k], order[l])]
    });
    let lower = match correlations.is_identity(1e-12) {
        true => DMatrix::identity(order.len(), order.len()),
        false => correlations.cholesky()?.unpack(),
    };
    Some((transformation.select_columns(&order).map_with_location(|_, k, x| signs[k] * x), lower))
}

impl<S: Axial, D: Dim, Q: Dim, T: Real> Point<Standard, FactorModel<S, D, Q>, T> {
    /// The loadings in units of each column's standard deviation, as R's `factanal` gives them. After an oblique
    /// rotation they are the pattern: the coefficients of the factors.
    #[doc(alias = "pattern")]
    pub fn standardized_loadings(&self) -> DMatrix<T> {
        self.read(|p| self.manifold().standardize_loadings(p).map(T::of))
    }

    /// Each column's noise as a fraction of its variance, as R's `factanal` gives it. The communality is 1 minus this.
    #[doc(alias = "communalities")]
    pub fn standardized_uniquenesses(&self) -> DVector<T> {
        self.read(|p| {
            let view = self.manifold().view(p);
            let variances = view.variances();
            DVector::from_fn(variances.len(), |j, _| T::of(view.noise(j) / variances[j]))
        })
    }

    /// The correlations of the factors with each other: the identity, unless the rotation is oblique.
    #[doc(alias = "phi")]
    pub fn factor_correlations(&self) -> DMatrix<T> {
        self.compute_pattern_and_correlations().1.map(T::of)
    }

    /// The correlation of each column (in rows) with each factor (in columns).
    pub fn structure(&self) -> DMatrix<T> {
        let (pattern, correlations) = self.compute_pattern_and_correlations();
        (pattern * correlations).map(T::of)
    }

    /// Each factor's fraction of the total variance of the standardized columns: the mean over the columns of
    /// pattern times structure. The sum is the mean communality, under any rotation.
    #[doc(alias = "explained_variance_ratio")]
    pub fn variance_explained(&self) -> DVector<T> {
        let (pattern, correlations) = self.compute_pattern_and_correlations();
        (&pattern * correlations).component_mul(&pattern).row_mean_tr().map(T::of)
    }

    /// The same distribution, with independent factors rotated so that each loads on few columns. The
    /// rotation uses Kaiser's normalization, and ignores the columns' units.
    pub fn varimax(&self) -> Result<Self> {
        self.rotate_by(&|loadings| Ok(search_varimax(loadings)))
    }

    /// The same distribution, with correlated factors rotated so that each column loads on few. This is direct
    /// quartimin without Kaiser's normalization, the default of R's `GPArotation::oblimin`.
    ///
    /// ```
    /// use goal::prelude::*;
    ///
    /// // The factors of the two groups of columns have the correlation 0.6.
    /// let loadings = dmatrix![1.0, 0.0; 2.0, 0.0; 0.6, 0.8; 1.2, 1.6];
    /// let model = FactorAnalysis::with(&[0.0; 4], &loadings, &[1.0; 4])?.oblimin()?;
    /// assert_relative_eq!(model.factor_correlations()[(0, 1)], 0.6, epsilon = 1e-6);
    /// # Ok::<(), goal::Error>(())
    /// ```
    #[doc(alias = "quartimin")]
    pub fn oblimin(&self) -> Result<Self> {
        self.oblimin_with(0.0, false)
    }

    /// [`oblimin`](Self::oblimin) with Kaiser's normalization if `is_normalized`, as in SPSS. A higher `gamma`
    /// gives more correlated factors. It must be at most 0.8.
    pub fn oblimin_with(&self, gamma: f64, is_normalized: bool) -> Result<Self> {
        Error::require((-1e4..=0.8).contains(&gamma), "`gamma`", gamma, "from -10000 to 0.8")?;
        self.rotate_by(&|loadings| match is_normalized {
            true => search_oblimin(&normalize_rows(loadings), gamma),
            false => search_oblimin(loadings, gamma),
        })
    }

    /// The same distribution, with correlated factors fitted to the fourth power of the varimax loadings, as in
    /// R's `promax`.
    pub fn promax(&self) -> Result<Self> {
        self.promax_with(4.0)
    }

    /// [`promax`](Self::promax) with another `power`. A higher one gives more correlated factors.
    pub fn promax_with(&self, power: f64) -> Result<Self> {
        Error::require((1.0..=100.0).contains(&power), "`power`", power, "from 1 to 100")?;
        self.rotate_by(&|loadings| compute_promax(loadings, power))
    }

    /// The standardized loadings of factors that are scaled to variance 1, and the correlations of the factors.
    fn compute_pattern_and_correlations(&self) -> (DMatrix<f64>, DMatrix<f64>) {
        self.read(|p| {
            let mut lower = self.manifold().view(p).prior_factor().into_owned();
            let deviations: Vec<f64> =
                lower.row_iter_mut().map(|mut row| row.normalize_mut()).collect();
            let loadings = self.manifold().standardize_loadings(p);
            (loadings.map_with_location(|_, k, x| x * deviations[k]), &lower * lower.transpose())
        })
    }

    /// The same distribution, with the factors of mean 0 and variance 1 that `search` selects.
    fn rotate_by(&self, search: RotationSearch<'_>) -> Result<Self> {
        let model = self.manifold();
        let mut p = self.read(|p| model.whiten_factors(p));
        let loadings = model.standardize_loadings(&p);
        let (transformation, lower) = sort_factors(&loadings, search(&loadings)?)
            .ok_or_else(|| Error::degenerate("the rotated factors are linearly dependent"))?;
        let (pattern, prior_start) =
            (model.view(&p).loadings * transformation, p.len() - lower.len());
        p[model.loading_range()].copy_from_slice(pattern.as_slice());
        p[prior_start..].copy_from_slice(lower.as_slice());
        Point::rounded(*model, &p)
    }
}
