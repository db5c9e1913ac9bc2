//! The kernel of counts with a total for each row.

use super::ConditionalMultinomial;
use crate::family::Parametrized;
use crate::family::batch::{Block, Kernel, Layout, LinearKernel};
use crate::numeric::{Real, zeros};
use crate::simd::elementwise::{add_times, is_within_magnitude, write_power_sums};
use crate::simd::math::select_by_precision;

/// Matrix products with the counts. A row whose total is so large that their terms would cancel is scored by
/// the scalar formula instead.
pub(super) struct CountKernel<T: Real> {
    family: ConditionalMultinomial,
    linear: LinearKernel<ConditionalMultinomial, T>,
    site_columns: Vec<usize>,
    /// The standard coordinates, by component and then by site.
    coordinates: Vec<f64>,
    /// The sites' columns with failures in place of trials, if the block holds trials.
    outcomes: Option<Block<T>>,
    totals: Block<T>,
    /// The rows of the block that have a large total at some site.
    large_rows: Vec<usize>,
}

impl<T: Real> CountKernel<T> {
    pub fn new(
        family: ConditionalMultinomial,
        layout: &Layout<'_>,
        has_trials_column: bool,
    ) -> Self {
        let get_coordinates = |(c, site)| &layout.coordinates(c, site)[..family.standard_count()];
        Self {
            family,
            linear: LinearKernel::new(&family, layout),
            site_columns: layout.sites().iter().map(|site| site.column).collect(),
            coordinates: layout.members().flat_map(get_coordinates).copied().collect(),
            outcomes: has_trials_column.then(Block::default),
            totals: Block::default(),
            large_rows: Vec::new(),
        }
    }
}

impl<T: Real> Kernel<T> for CountKernel<T> {
    fn load(&mut self, x: &Block<T>) {
        if let Some(outcomes) = &mut self.outcomes {
            outcomes.reshape(x.rows(), x.width());
            for &column in &self.site_columns {
                (column..column + 2)
                    .for_each(|j| outcomes.column_mut(j).copy_from_slice(x.column(j)));
                add_times(T::of(-1.0), x.column(column), outcomes.column_mut(column + 1));
            }
        }
        // The log-density grows with the number of categories, and its error with the total.
        let (counts, width) = (self.outcomes.as_ref().unwrap_or(x), self.family.categories);
        let max_total = T::of(select_by_precision::<T, _>(1e4, 100.0) * width as f64);
        self.totals.reshape(x.rows(), 1);
        self.large_rows.clear();
        for &column in &self.site_columns {
            write_power_sums(counts, column..column + width, false, self.totals.column_mut(0));
            let totals = self.totals.column(0);
            if !is_within_magnitude(totals, max_total) {
                self.large_rows.extend((0..x.rows()).filter(|&row| totals[row] > max_total));
            }
        }
        self.large_rows.sort_unstable();
        self.large_rows.dedup();
    }

    fn score(&mut self, x: &Block<T>, out: &mut Block<T>) {
        let (counts, length) = (self.outcomes.as_ref().unwrap_or(x), self.family.standard_count());
        let (mut values, mut exact_scores) = (zeros(self.family.categories), Vec::new());
        for (c, coordinates) in
            self.coordinates.chunks(length * self.site_columns.len()).enumerate()
        {
            for &row in &self.large_rows {
                let score_site = |(&column, p)| {
                    counts.read_row(row, column, &mut values);
                    self.family.log_density(p, &values)
                };
                let sites = self.site_columns.iter().zip(coordinates.chunks(length));
                let score = out.column(c)[row] + T::of(sites.map(score_site).sum());
                exact_scores.push((c, row, score));
            }
        }
        self.linear.score(counts, out);
        exact_scores.into_iter().for_each(|(c, row, score)| out.column_mut(c)[row] = score);
    }

    fn accumulate(&mut self, x: &Block<T>, weights: &Block<T>, sums: &mut [f64]) {
        self.linear.accumulate(self.outcomes.as_ref().unwrap_or(x), weights, sums);
    }

    fn collect_deferred_columns(&self, columns: &mut Vec<usize>) {
        self.linear.collect_deferred_columns(columns);
    }

    /// The scores of the large rows already include the base measure.
    fn add_deferred(&mut self, x: &Block<T>, out: &mut [T]) {
        let originals: Vec<T> = self.large_rows.iter().map(|&row| out[row]).collect();
        self.linear.add_deferred(self.outcomes.as_ref().unwrap_or(x), out);
        (self.large_rows.iter().zip(originals)).for_each(|(&row, original)| out[row] = original);
    }
}
