//! Missing values in independent columns, corrected by two matrix products with an indicator matrix.

use super::{Block, Kernel, Layout, Site};
use crate::family::Estimable;
use crate::numeric::Real;
use crate::simd::elementwise::{mark_missing, replace_missing};
use crate::simd::linear::{add_combinations, add_weighted_sums};
use crate::simd::math::select_by_precision;

/// What a missing value adds to the log-density, and to two of its site's sums as (index, expected value).
type MissingCorrection = (f64, [(usize, f64); 2]);

/// Wraps a kernel in which a missing value adds a constant to the log-density and nothing to the sums, and
/// corrects both.
pub(crate) struct IndicatorKernel<T: Real> {
    inner_kernel: Box<dyn Kernel<T>>,
    /// The block with zeros for its missing values, if `inner_kernel` cannot skip them itself.
    zeroed: Option<Block<T>>,
    /// The columns of the block that the sites cover.
    columns: Vec<usize>,
    /// `0..columns.len()`: the columns of `indicators`.
    indices: Vec<usize>,
    /// 1 for each missing value and 0 elsewhere, with a column for each of `columns`.
    indicators: Block<T>,
    /// The log-density correction of a missing value, at `column * component_count + component`.
    log_corrections: Vec<T>,
    /// What a missing value adds to the sums, as (index, expected value), by component and then by column.
    expected_sums: Vec<[(usize, f64); 2]>,
    /// Scratch: the total weight of the missing values, in the order of `expected_sums`.
    missing_weights: Vec<f64>,
}

impl<T: Real> IndicatorKernel<T> {
    /// Each site has `d` columns. `get_correction` maps (component, site, column in the site) to the correction
    /// for a missing value. If `needs_zeros`, `inner_kernel` is given zeros in place of missing values.
    pub fn new(
        d: usize,
        layout: &Layout<'_>,
        (inner_kernel, needs_zeros): (Box<dyn Kernel<T>>, bool),
        get_correction: impl Fn(usize, Site, usize) -> MissingCorrection,
    ) -> Self {
        let site_columns =
            || layout.sites().iter().flat_map(|&site| (0..d).map(move |j| (site, j)));
        let (columns, component_count): (Vec<_>, _) =
            (site_columns().map(|(site, j)| site.column + j).collect(), layout.components());
        let (mut log_corrections, mut expected_sums) =
            (vec![T::of(0.0); columns.len() * component_count], Vec::new());
        for (c, (i, (site, j))) in (0..component_count)
            .flat_map(|c| site_columns().enumerate().map(move |value| (c, value)))
        {
            let (log_correction, sums) = get_correction(c, site, j);
            log_corrections[i * component_count + c] = T::of(log_correction);
            expected_sums.push(sums.map(|(index, expected_value)| {
                (c * layout.sum_stride() + site.sum + index, expected_value)
            }));
        }
        let (indices, missing_weights) =
            ((0..columns.len()).collect(), vec![0.0; expected_sums.len()]);
        let (zeroed, indicators) = (needs_zeros.then(Block::default), Block::default());
        Self {
            inner_kernel,
            zeroed,
            columns,
            indices,
            indicators,
            log_corrections,
            expected_sums,
            missing_weights,
        }
    }

    /// The kernel for a family of counts with `s(x) = x`, which evaluates a missing value at `x = 0` and subtracts
    /// `log p(0)`. `None` for other families, or if `log p(0)` is so low that the subtraction loses accuracy.
    pub fn for_count_family(family: &impl Estimable, layout: &Layout<'_>) -> Option<Self> {
        let support = family.support(0);
        let p = |c, site| &layout.coordinates(c, site)[..family.standard_count()];
        let negative_log_zero_probability = |c, site| -family.log_density(p(c, site), &[0.0]);
        let is_supported = family.width() == 1
            && family.statistic_is_identity()
            && support.is_discrete()
            && support.contains(0.0);
        (is_supported
            && layout.members().all(|(c, site)| {
                negative_log_zero_probability(c, site) < select_by_precision::<T, _>(1e3, 50.0)
            }))
        .then(|| {
            Self::new(
                1,
                layout,
                (family.kernel(&layout.clone().with_missing_values(false)), true),
                |c, site, _| {
                    let mut mean = [0.0];
                    family.standard_to_mean(p(c, site), &mut mean);
                    (negative_log_zero_probability(c, site), [(0, mean[0]), (0, 0.0)])
                },
            )
        })
    }
}

/// Marks the missing values of `x`. If the inner kernel cannot skip them, it gets a copy with zeros there.
impl<T: Real> Kernel<T> for IndicatorKernel<T> {
    fn load(&mut self, x: &Block<T>) {
        self.indicators.reshape(x.rows(), self.columns.len());
        (self.columns.iter().enumerate())
            .for_each(|(i, &j)| mark_missing(x.column(j), self.indicators.column_mut(i)));
        if let Some(zeroed) = &mut self.zeroed {
            zeroed.reshape(x.rows(), x.width());
            (self.columns.iter()).for_each(|&j| {
                replace_missing(x.column(j), T::of(0.0), T::of(0.0), zeroed.column_mut(j))
            });
            self.inner_kernel.load(zeroed);
        }
    }

    fn score(&mut self, x: &Block<T>, out: &mut Block<T>) {
        self.inner_kernel.score(self.zeroed.as_ref().unwrap_or(x), out);
        add_combinations(&self.indicators, &self.indices, &self.log_corrections, out);
    }

    fn accumulate(&mut self, x: &Block<T>, weights: &Block<T>, sums: &mut [f64]) {
        self.inner_kernel.accumulate(self.zeroed.as_ref().unwrap_or(x), weights, sums);
        let (indices, totals) = (&self.indices, &mut self.missing_weights);
        totals.fill(0.0);
        add_weighted_sums(&self.indicators, indices, weights, indices, indices.len(), totals);
        for (weight, corrections) in totals.iter().zip(&self.expected_sums) {
            corrections
                .iter()
                .for_each(|&(index, expected_value)| sums[index] += weight * expected_value);
        }
    }

    fn collect_deferred_columns(&self, columns: &mut Vec<usize>) {
        self.inner_kernel.collect_deferred_columns(columns);
    }

    fn add_deferred(&mut self, x: &Block<T>, out: &mut [T]) {
        self.inner_kernel.add_deferred(self.zeroed.as_ref().unwrap_or(x), out);
    }
}
