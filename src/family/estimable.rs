//! Families that can be scored and fitted in batches.

use super::batch::{
    CentredStatistics, ColumnFormula, Kernel, Layout, LinearKernel, Scorer, Site, SparseKernel,
    create_missing_data_kernel,
};
use super::{Couplings, FlooredVariance, Parametrized, Quantity, SearchStrategy, observed_width};
use crate::data::{DataSize, Dataset, VarianceFloor};
use crate::numeric::linalg::dot;
use crate::numeric::{Real, zeros};
use crate::simd::Block;
use crate::{Error, ErrorKind, Result};

/// Weighted sums of statistics over some rows. Sums about one centre merge by adding.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct SufficientStatistics<'a> {
    /// The total weight of the rows, which is positive.
    pub weight: f64,
    /// The sums, as the family's [`Kernel`] lays them out.
    pub values: &'a [f64],
    /// The number of observations that a weight of 1 stands for.
    pub unit: f64,
    /// The relative rounding error of the arithmetic behind them.
    pub precision: f64,
    /// Whether some values were missing, so that the sums hold their expectations.
    pub has_missing: bool,
    /// Whether the caller can recompute the sums about a better centre, on [`EstimateStatus::Recentre`].
    pub can_recentre: bool,
    /// Whether latent variables must keep their meaning, and not be rescaled to a standard form. It also
    /// rules out a [Newton step](Estimable::has_newton_step).
    pub keeps_latents: bool,
    /// Whether the caller estimates the coordinates that a [`Coupling`](super::Coupling) constrains.
    pub skips_coupled: bool,
    /// The minimum variance of the estimate in each column.
    pub floor: VarianceFloor<'a>,
}

impl<'a> SufficientStatistics<'a> {
    /// The final sums of a whole pass over `data`.
    pub(crate) fn over<T: Real>(data: &'a Dataset<'_, T>, values: &'a [f64]) -> Self {
        let weight = data.rows() as f64;
        Self {
            values,
            unit: data.total_weight() / weight,
            floor: data.variance_floor(),
            precision: if data.double_precision.is_some() { f64::PRECISION } else { T::PRECISION },
            ..Self::with_total_weight::<T>(weight, data.has_missing())
        }
    }

    /// Final sums whose weights are numbers of observations, with no values yet.
    pub(crate) fn with_total_weight<T: Real>(weight: f64, has_missing: bool) -> Self {
        let precision = T::PRECISION;
        Self {
            weight,
            values: &[],
            unit: 1.0,
            precision,
            has_missing,
            can_recentre: false,
            keeps_latents: false,
            skips_coupled: false,
            floor: VarianceFloor::default(),
        }
    }

    /// Final sums over data of this `size`, in units of observations, with no values yet.
    pub(crate) fn from_data_size<T: Real>(size: DataSize) -> Self {
        Self::with_total_weight::<T>(size.total_weight, size.incomplete_row_count > 0.0)
    }

    /// The context, with no values yet, of sums over `data` that can be recomputed about another centre.
    pub(crate) fn to_come<T: Real>(data: &'a Dataset<'_, T>) -> Self {
        Self { can_recentre: true, ..Self::over(data, &[]) }
    }

    /// The same context with other `values`, such as the sums of one factor of a product.
    pub(crate) fn part(&self, values: &'a [f64]) -> Self {
        Self { values, ..*self }
    }

    /// The same, for the factor of a product that begins at `first_column`.
    pub(crate) fn at_column(&self, first_column: usize, values: &'a [f64]) -> Self {
        Self { values, floor: self.floor.skip_columns(first_column), ..*self }
    }
}

/// What an estimate wrote.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum EstimateStatus {
    /// The maximum-likelihood distribution.
    Done,
    /// Only a better centre: the rows were so far from the given one that their variance was lost to cancellation.
    Recentre,
}

/// A function with the signature of [`Estimable::estimate`].
pub(crate) trait Estimator:
    Fn(&[f64], SufficientStatistics<'_>, &mut [f64]) -> Result<EstimateStatus>
{
}

impl<E: Fn(&[f64], SufficientStatistics<'_>, &mut [f64]) -> Result<EstimateStatus>> Estimator
    for E
{
}

/// A prior over the parameters of `F`, whose posterior mode a fit can find.
///
/// The density and the mode are over the usual parameters: rates, probabilities, means and
/// covariances. The [`bayes`](crate::bayes) module lists the priors.
#[diagnostic::on_unimplemented(message = "`{Self}` is not a prior for `{F}`")]
pub trait Prior<F>: Sync {
    /// Rejects a family of another size, and a prior whose density is unbounded.
    fn check(&self, family: &F) -> Result<()>;

    /// The log-density at the standard coordinates `p`.
    fn log_density(&self, family: &F, p: &[f64]) -> f64;

    /// [`Estimable::estimate`], for the posterior mode.
    fn estimate(
        &self,
        family: &F,
        centre: &[f64],
        sums: SufficientStatistics<'_>,
        p: &mut [f64],
    ) -> Result<EstimateStatus>;
}

/// A family that can be scored and fitted in batches, alone or in products and mixtures.
///
/// Every method has a default that works from the statistic. The [`batch`](super::batch) module
/// explains the ones that are there for speed.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be fitted or scored in batches",
    note = "a family of your own needs `impl Parametrized for Yours {{}}` and `impl Estimable for Yours {{}}`",
    note = "a Boltzmann machine or an RBM has `estimate_log_likelihood`, and a network `conditional_log_likelihood`",
    note = "a model is built on a family, such as `Poisson`, and not on a distribution, such as `Poisson::with(1.0)?`"
)]
pub trait Estimable: Parametrized {
    /// The number of sums that an estimate needs.
    fn sum_count(&self) -> usize {
        self.dim()
    }

    /// Writes coordinates whose centre is the row `x`, for a first pass to take sums about.
    fn centre_at(&self, _x: &[f64], _centre: &mut [f64]) {}

    /// Writes the distribution of greatest likelihood, given the sums taken about `centre`. Where
    /// there are latent variables, the sums are expectations and this is the M step.
    fn estimate(
        &self,
        _centre: &[f64],
        sums: SufficientStatistics<'_>,
        p: &mut [f64],
    ) -> Result<EstimateStatus> {
        let mut eta = zeros(self.dim());
        (eta.iter_mut().zip(sums.values)).for_each(|(eta, sum)| *eta = sum / sums.weight);
        if !eta.iter().all(|x| x.is_finite()) {
            return Err(Error::degenerate("the statistic is not finite on some row"));
        }
        match self.standard_from_mean(&eta, p) {
            Err(error) if error.kind() == ErrorKind::Boundary => {
                Err(self.explain_boundary_maximum(&eta))
            }
            result => result.map(|()| EstimateStatus::Done),
        }
    }

    /// Appends the constraints between components from this family, which begins at `site` in each. With one,
    /// [`estimate`](Self::estimate) must write nothing if [`SufficientStatistics::skips_coupled`].
    fn list_couplings(&self, _site: Site, _couplings: &mut Couplings) {}

    /// [`project_to_domain`](Parametrized::project_to_domain), and then onto the couplings of any mixture in
    /// this family.
    fn project_to_constraints(&self, p: &mut [f64]) -> bool {
        self.project_to_domain(p)
    }

    /// The expected log-likelihood of `sums` at `q`, plus their weight times the relative entropy of their
    /// estimate `maximum` from `q`, up to a constant. It is zero unless a coupling constrains that estimate.
    fn compute_constraint_residual(
        &self,
        _centre: &[f64],
        _sums: SufficientStatistics<'_>,
        _maximum: &[f64],
        _q: &[f64],
    ) -> f64 {
        0.0
    }

    /// Raises the variances of `p` to `floor`, and appends those that are then at it. A family that
    /// overrides this must also keep to [`SufficientStatistics::floor`] in [`estimate`](Self::estimate).
    fn apply_floor(
        &self,
        _floor: VarianceFloor<'_>,
        _p: &mut [f64],
        _floored: &mut Vec<FlooredVariance>,
    ) {
    }

    /// Writes the gradient in `p` of minus the relative entropy of `target` from `p`, and returns whether
    /// the family has one. If `target` is the M step from `p`, it is the gradient of the log-likelihood.
    ///
    /// The default takes central differences, for a family with few coordinates.
    fn write_gradient(&self, target: &[f64], p: &[f64], gradient: &mut [f64]) -> bool {
        const MAX_COORDINATE_COUNT: usize = 16;
        if p.len() > MAX_COORDINATE_COUNT || self.latent_width() > 0 {
            return false;
        }
        let mut displaced = crate::numeric::Buffer::from(p);
        for (index, gradient) in gradient.iter_mut().enumerate() {
            let step = 0.01 * (target[index] - p[index]);
            let [below, above] = [-step, step].map(|step| {
                displaced[index] = p[index] + step;
                self.relative_entropy(target, &displaced)
            });
            displaced[index] = p[index];
            *gradient =
                Some((below - above) / (2.0 * step)).filter(|x| x.is_finite()).unwrap_or(0.0);
        }
        true
    }

    /// Rejects a family whose density at `p` does not integrate to 1. Every fit calls it on its result.
    /// The default sums or integrates a family on one column.
    fn check_normalization(&self, p: &[f64]) -> Result<()> {
        match self.width() {
            1 => super::normalization::check_total_probability(self, p),
            _ => Ok(()),
        }
    }

    /// The error for data whose mean statistic `eta` lies on the boundary of the family.
    fn explain_boundary_maximum(&self, _eta: &[f64]) -> Error {
        Error::no_maximum()
    }

    /// The log-likelihood gain per row, in nats, that `p` has from being narrower than `reference`. Only a
    /// density's gain is unbounded, so this is zero for a discrete family.
    fn compute_narrowing_gain(&self, p: &[f64], reference: &[f64]) -> f64 {
        if (0..self.width()).all(|j| self.support(j).is_discrete()) {
            return 0.0;
        }
        let negative_entropy = |p: &[f64]| {
            let (mut theta, mut eta) = (zeros(self.dim()), zeros(self.dim()));
            self.standard_to_mean(p, &mut eta);
            let is_interior = self.standard_to_natural(p, &mut theta).is_ok();
            if is_interior { dot(&theta, &eta) - self.log_partition(&theta) } else { f64::NAN }
        };
        (negative_entropy(p) - negative_entropy(reference)).max(0.0)
    }

    /// Appends features of the row `x`, for the clustering that chooses starts.
    fn write_features(&self, x: &[f64], out: &mut Vec<f64>) {
        let start = out.len();
        out.resize(start + self.dim(), 0.0);
        self.statistic(x, &mut out[start..]);
    }

    /// Appends the numbers that put a mixture's components in order: by default, `E[s]`.
    fn sort_key(&self, p: &[f64], out: &mut Vec<f64>) {
        let start = out.len();
        out.resize(start + self.dim(), 0.0);
        self.standard_to_mean(p, &mut out[start..]);
    }

    /// Lists the parameters that standard errors are given for: by default, the standard coordinates.
    fn describe(&self, p: &[f64], out: &mut Vec<Quantity>) {
        out.extend(p.iter().enumerate().map(|(i, &x)| Quantity::real("parameter", x).index(i)));
    }

    /// Adds `change` to coordinate `index`, and adjusts any coordinates that are strongly correlated with it.
    /// That keeps the finite differences behind standard errors accurate.
    fn displace(&self, p: &mut [f64], index: usize, change: f64) {
        p[index] += change;
    }

    /// The dissimilarity of the observed columns of `p` from `reference`, up to a term in `reference` alone.
    fn mismatch(&self, reference: &[f64], p: &[f64]) -> f64 {
        // A distribution on the boundary is infinitely far from the others in one direction only.
        self.relative_entropy(reference, p).min(self.relative_entropy(p, reference))
    }

    /// Relabels or rotates the latent variables of `p` to match those of `reference`. The density is unchanged.
    fn align(&self, _reference: &[f64], _p: &mut [f64]) {}

    /// Embeds the coordinates `p` of a `smaller` family in this one with the same likelihood, if it is nested.
    fn embed_smaller(&self, _smaller: &Self, _p: &[f64]) -> Option<Vec<f64>> {
        None
    }

    /// Whether [`estimate`](Self::estimate) takes a Newton step from the coordinates of the E step, as for a
    /// shape parameter with no closed form. A fit then iterates, and shortens a step that lowers the likelihood.
    /// With [`SufficientStatistics::keeps_latents`], `estimate` must instead write the distribution whose
    /// relative entropy from those coordinates has minus the gradient of the log-likelihood.
    fn has_newton_step(&self) -> bool {
        false
    }

    /// Whether a fit needs a start other than that of [`centre_at`](Self::centre_at), as a mixture does.
    fn needs_start(&self) -> bool {
        self.latent_width() > 0 && !self.has_newton_step()
    }

    /// How to search for the parameters, if there are latent variables.
    fn search_strategy<T: Real>(&self) -> Option<Box<dyn SearchStrategy<T>>> {
        None
    }

    /// The kernel for all the distributions in `layout`.
    fn kernel<T: Real>(&self, layout: &Layout<'_>) -> Box<dyn Kernel<T>> {
        if self.supports_sparse_input() && layout.is_sparse() {
            return Box::new(SparseKernel::new(self, layout));
        }
        Box::new(LinearKernel::new(self, layout))
    }

    /// Whether [`kernel`](Self::kernel) can read blocks that hold only the non-zero counts. The default kernel can if
    /// there is one sum for each column, the linear form is in the counts themselves, and `log_base_measure` gives
    /// the same result without a row's zeros.
    #[doc(hidden)]
    fn supports_sparse_input(&self) -> bool {
        false
    }

    /// The kernel for blocks in which NaN marks a missing value.
    fn missing_data_kernel<T: Real>(&self, layout: &Layout<'_>) -> Box<dyn Kernel<T>> {
        create_missing_data_kernel(self, layout)
    }

    /// Appends the sizes of the runs of columns that can only be missing together.
    fn list_missing_groups(&self, sizes: &mut Vec<usize>) {
        sizes.push(observed_width(self));
    }

    /// Writes what a row drawn from `p` adds, on average, to the sums about `centre`. A family
    /// whose sums are not those of its statistic must override this.
    fn expected_sums(&self, p: &[f64], _centre: &[f64], out: &mut [f64]) {
        self.standard_to_mean(p, out);
    }

    /// Whether [`e_step_from_covariance`](Self::e_step_from_covariance) can work from the rows' covariance.
    fn supports_covariance_input(&self) -> bool {
        false
    }

    /// The sums about `centre`, and the log-density if `needs_likelihood`, each averaged over the rows. `None`
    /// unless they can be computed from the covariance, without a pass over the rows.
    fn e_step_from_covariance<T: Real>(
        &self,
        _data: &Dataset<'_, T>,
        _p: &[f64],
        _centre: &[f64],
        _needs_likelihood: bool,
    ) -> Option<(Vec<f64>, f64)> {
        None
    }

    /// The number of dimensions that no data can determine, such as the scale of a factor.
    fn count_redundant_dimensions(&self) -> usize {
        0
    }

    /// Writes `θ` and returns `-ψ`, so that many distributions can be scored by one matrix product.
    ///
    /// A coefficient may be minus infinity if its statistic is never negative. `None` asks for the
    /// family's own formula instead, as when terms above `largest_term` would cancel.
    fn linear_form(&self, p: &[f64], _largest_term: f64, theta: &mut [f64]) -> Option<f64> {
        self.standard_to_natural(p, theta).ok()?;
        Some(-self.log_partition(theta))
    }

    /// Whether `s(x) = x`, so that the kernel needs no copy.
    fn statistic_is_identity(&self) -> bool {
        false
    }

    /// Writes `s(x)` for each row of `x`, read from `column` on, to the columns of `out` from `first_output` on.
    fn block_statistics<T: Real>(
        &self,
        x: &Block<T>,
        column: usize,
        out: &mut Block<T>,
        first_output: usize,
    ) {
        let (mut row, mut statistic) = (zeros(self.width()), zeros::<f64>(self.dim()));
        for i in 0..x.padded_rows() {
            x.read_row(i, column, &mut row);
            self.statistic(&row, &mut statistic);
            (statistic.iter().zip(first_output..))
                .for_each(|(&s, j)| out.column_mut(j)[i] = T::of(s));
        }
    }

    /// Adds `log h(x)` to each row.
    fn base_measure_scorer<T: Real>(&self) -> Scorer<T> {
        let family = self.clone();
        super::batch::row_scorer(self.width(), move |x| family.log_base_measure(x))
    }

    /// For a family on one column, a vector formula for `log p(x)`.
    fn column_formula<T: Real>(&self, _p: &[f64]) -> Option<ColumnFormula<T>> {
        None
    }

    /// For a family on one column, statistics about `centre` to sum in place of the plain ones.
    fn centred_statistics<T: Real>(&self, _centre: &[f64]) -> Option<CentredStatistics<T>> {
        None
    }
}

/// The number of identifiable parameters. A distribution on `n` outcomes has at most `n - 1`, however many
/// components it has.
pub(crate) fn count_identifiable_parameters(family: &impl Estimable) -> usize {
    let count_values = |j: usize| match family.support(family.observed_column(j)) {
        support if support.is_discrete() => support.bounds().1 - support.bounds().0 + 1.0,
        _ => f64::INFINITY,
    };
    let outcome_count: f64 = (0..observed_width(family)).map(count_values).product();
    (family.dim() - family.count_redundant_dimensions()).min((outcome_count - 1.0) as usize)
}
