//! The kernels of families whose log-density is quadratic, each composed of a scorer and an accumulator.
//!
//! Both are centred at each component's mean, so that a large offset causes no cancellation.

use std::f64::consts::FRAC_1_SQRT_2;

use super::normal::factor;
use crate::family::batch::{Block, IndicatorKernel, Kernel, Layout, Site};
use crate::numeric::special::HALF_LN_TAU;
use crate::numeric::{Real, linalg::invert_lower, zeros};
use crate::simd::elementwise::add_constant;
use crate::simd::{quadratic, triangular};

/// Adds each component's log-density of the rows of `x` to its column of `out`.
pub(super) trait BlockScorer<T>: Send {
    fn score(&self, x: &Block<T>, out: &mut Block<T>);
}

/// Adds each component's sufficient statistics of `x`, weighted by its column of `weights`, to `sums`.
pub(super) trait BlockAccumulator<T>: Send {
    fn accumulate(&mut self, x: &Block<T>, weights: &Block<T>, sums: &mut [f64]);
}

/// The kernel that scores with `A` and accumulates with `B`.
pub(super) struct Composed<A, B>(pub A, pub B);

impl<T: Real, A: BlockScorer<T>, B: BlockAccumulator<T>> Kernel<T> for Composed<A, B> {
    fn score(&mut self, x: &Block<T>, out: &mut Block<T>) {
        self.0.score(x, out);
    }

    fn accumulate(&mut self, x: &Block<T>, weights: &Block<T>, sums: &mut [f64]) {
        self.1.accumulate(x, weights, sums);
    }
}

/// Each column of each site, as (site, index within it).
fn iter_site_columns(d: usize, layout: &Layout<'_>) -> impl Iterator<Item = (Site, usize)> {
    (layout.sites().iter()).flat_map(move |&site| (0..d).map(move |j| (site, j)))
}

/// The centres of the sums, `d` values each, by component and then by site.
fn collect_centres<T: Real>(d: usize, layout: &Layout<'_>) -> Vec<T> {
    let mut centres = Vec::with_capacity(layout.components() * layout.sites().len() * d);
    layout.members().for_each(|(c, site)| {
        centres.extend(layout.centre(c, site)[..d].iter().map(|&x| T::of(x)))
    });
    centres
}

/// Scores independent columns.
pub(super) struct ColumnSquares<T> {
    columns: Vec<usize>,
    /// `[a, -a μ]` with `a = 1 / √(2 variance)`, by column and then by component.
    table: Vec<T>,
    /// Minus the log-normalizer of each component.
    offsets: Vec<T>,
    has_missing: bool,
}

impl<T: Real> ColumnSquares<T> {
    pub fn new(
        d: usize,
        layout: &Layout<'_>,
        variance: impl Fn(&[f64], usize) -> f64,
        log_normalizer: impl Fn(&[f64]) -> f64,
    ) -> Self {
        let components = 0..layout.components();
        let mut table = Vec::with_capacity(2 * d * layout.sites().len() * components.len());
        for (site, j) in iter_site_columns(d, layout) {
            for p in components.clone().map(|c| layout.coordinates(c, site)) {
                let scale = T::of(FRAC_1_SQRT_2 / variance(p, j).sqrt());
                table.extend([scale, T::of(-scale.f64() * p[j])]);
            }
        }
        let offset = |c| {
            layout.sites().iter().map(|&site| -log_normalizer(layout.coordinates(c, site))).sum()
        };
        Self {
            columns: iter_site_columns(d, layout).map(|(site, j)| site.column + j).collect(),
            table,
            offsets: components.map(offset).map(T::of).collect(),
            has_missing: layout.has_missing(),
        }
    }
}

impl<T: Real> BlockScorer<T> for ColumnSquares<T> {
    fn score(&self, x: &Block<T>, out: &mut Block<T>) {
        (self.offsets.iter().enumerate())
            .for_each(|(c, &offset)| add_constant(out.column_mut(c), offset));
        match self.has_missing {
            false => quadratic::subtract_squares(x, &self.columns, &self.table, out),
            true => quadratic::subtract_present_squares(x, &self.columns, &self.table, out),
        }
    }
}

/// Sums each column's deviations and their squares.
pub(super) struct ColumnMoments<T> {
    columns: Vec<usize>,
    centres: Vec<T>,
    /// For each column, the indices of its two sums within a component's sums.
    indices: Vec<[usize; 2]>,
    sum_stride: usize,
    has_missing: bool,
}

impl<T: Real> ColumnMoments<T> {
    pub fn new(d: usize, layout: &Layout<'_>) -> Self {
        let index = |(site, j): (Site, usize)| (site.column + j, [site.sum + j, site.sum + d + j]);
        let (columns, indices) = iter_site_columns(d, layout).map(index).unzip();
        Self {
            columns,
            centres: collect_centres(d, layout),
            indices,
            sum_stride: layout.sum_stride(),
            has_missing: layout.has_missing(),
        }
    }
}

impl<T: Real> BlockAccumulator<T> for ColumnMoments<T> {
    fn accumulate(&mut self, x: &Block<T>, weights: &Block<T>, sums: &mut [f64]) {
        quadratic::add_centred_moments(
            x,
            (&self.columns, self.has_missing),
            &self.centres,
            weights,
            (&self.indices, self.sum_stride),
            sums,
        );
    }
}

/// The kernel of independent normal columns with missing values. `observed_kernel` skips those values, and
/// this corrects its log-normalizer and adds their expected deviations and squares.
pub(super) fn create_missing_value_kernel<T: Real>(
    d: usize,
    layout: &Layout<'_>,
    variance: impl Fn(&[f64], usize) -> f64,
    observed_kernel: Box<dyn Kernel<T>>,
) -> IndicatorKernel<T> {
    let compute_correction = |c: usize, site: Site, j: usize| {
        let p = layout.coordinates(c, site);
        let (shift, variance) = (p[j] - layout.centre(c, site)[j], variance(p, j));
        (0.5 * variance.ln() + HALF_LN_TAU, [(j, shift), (d + j, variance + shift * shift)])
    };
    IndicatorKernel::new(d, layout, (observed_kernel, false), compute_correction)
}

/// Scores correlated columns by their Mahalanobis distances.
pub(super) struct Distances<T> {
    d: usize,
    /// (component, first column), with `values` holding each one's offset, mean and whitening.
    members: Vec<(usize, usize)>,
    values: Vec<T>,
}

impl<T: Real> Distances<T> {
    /// Each distribution's Cholesky factor follows its mean in the coordinates, unless `shared_factor` is given.
    pub fn new(d: usize, layout: &Layout<'_>, shared_factor: Option<&[f64]>) -> Self {
        let mut values =
            Vec::with_capacity(layout.components() * layout.sites().len() * (d + 1) * (d + 1));
        let mut whitening = zeros(d * d);
        for (i, (c, site)) in layout.members().enumerate() {
            let p = layout.coordinates(c, site);
            let lower = shared_factor.unwrap_or_else(|| &p[d..][..d * d]);
            if shared_factor.is_none() || i == 0 {
                invert_lower(lower, d, &mut whitening);
            }
            values.push(T::of(-factor::log_normalizer(lower, d)));
            values.extend(p[..d].iter().map(|&x| T::of(x)));
            triangular::pack_lower(&whitening, d, FRAC_1_SQRT_2, &mut values);
        }
        Self { d, members: layout.members().map(|(c, site)| (c, site.column)).collect(), values }
    }
}

impl<T: Real> BlockScorer<T> for Distances<T> {
    fn score(&self, x: &Block<T>, out: &mut Block<T>) {
        let values = self.values.chunks_exact(self.values.len() / self.members.len());
        for (&(c, column), values) in self.members.iter().zip(values) {
            let (mean, whitening) = values[1..].split_at(self.d);
            triangular::subtract_distances(
                x,
                column,
                mean,
                whitening,
                values[0],
                out.column_mut(c),
            );
        }
    }
}

/// Sums deviations and their outer products.
pub(super) struct Scatters<T: Real> {
    d: usize,
    /// (component, first column, first sum).
    members: Vec<(usize, usize, usize)>,
    centres: Vec<T>,
    scratch: Block<T>,
    /// The rows with non-negligible weight in one component, with their weights as the last column.
    selected: Block<T>,
    selected_rows: Vec<usize>,
}

impl<T: Real> Scatters<T> {
    pub fn new(d: usize, layout: &Layout<'_>) -> Self {
        let index = |(c, site): (usize, Site)| (c, site.column, c * layout.sum_stride() + site.sum);
        Self {
            d,
            members: layout.members().map(index).collect(),
            centres: collect_centres(d, layout),
            scratch: Block::default(),
            selected: Block::default(),
            selected_rows: Vec::new(),
        }
    }
}

impl<T: Real> BlockAccumulator<T> for Scatters<T> {
    fn accumulate(&mut self, x: &Block<T>, weights: &Block<T>, sums: &mut [f64]) {
        for (&(c, column, first_sum), centre) in
            self.members.iter().zip(self.centres.chunks_exact(self.d))
        {
            let (mut x, mut column, mut weights) = (x, column, weights.column(c));
            if self.d >= MIN_SELECTED_WIDTH && find_weighted_rows(weights, &mut self.selected_rows)
            {
                if self.selected_rows.is_empty() {
                    continue;
                }
                self.selected.reshape(self.selected_rows.len(), self.d + 1);
                for j in 0..=self.d {
                    let source = if j < self.d { x.column(column + j) } else { weights };
                    let (values, padding) =
                        self.selected.column_mut(j).split_at_mut(self.selected_rows.len());
                    values
                        .iter_mut()
                        .zip(&self.selected_rows)
                        .for_each(|(out, &row)| *out = source[row]);
                    padding.fill(if j < self.d { values[0] } else { T::of(0.0) });
                }
                (x, column, weights) = (&self.selected, 0, self.selected.column(self.d));
            }
            triangular::add_scatter(
                x,
                column,
                centre,
                weights,
                &mut self.scratch,
                &mut sums[first_sum..],
            );
        }
    }
}

/// From this many columns on, a scatter costs more than copying the rows that have weight.
const MIN_SELECTED_WIDTH: usize = 16;

/// Lists the `rows` whose weight is not negligible relative to the largest. Returns whether they are fewer
/// than half.
fn find_weighted_rows<T: Real>(weights: &[T], rows: &mut Vec<usize>) -> bool {
    let largest = weights.iter().fold(0.0, |largest: f64, weight| largest.max(weight.f64()));
    let min_weight = 1e-4 * T::PRECISION * largest;
    rows.clear();
    rows.extend((0..weights.len()).filter(|&row| weights[row].f64() > min_weight));
    2 * rows.len() < weights.len()
}
