//! The kernel of any exponential family: two matrix products with the block's statistics.

use super::{CentredStatistics, Kernel, Layout, Scorer, Site, create_formula_scorer, row_scorer};
use crate::family::Estimable;
use crate::numeric::{Real, zeros};
use crate::simd::elementwise::{add_constant, floor_to_infinity, weighted_sum};
use crate::simd::linear::{add_combinations, add_weighted_sums};
use crate::simd::{Block, math::select_by_precision};

pub(crate) struct LinearKernel<F, T: Real> {
    family: F,
    sites: Vec<Site>,
    statistics: Block<T>,
    /// Every statistic's column, and the index of its sum.
    columns: Vec<usize>,
    indices: Vec<usize>,
    sum_stride: usize,
    linear_sites: LinearSites<T>,
    /// For the sites that the matrix product cannot score accurately: (column, component, scorer).
    scorers: Vec<(usize, usize, Scorer<T>)>,
    base_measure: Option<Scorer<T>>,
    /// If the family sums centred statistics: (site, component, statistics). They are written to `scratch`.
    centred: Vec<(Site, usize, CentredStatistics<T>)>,
    scratch: Block<T>,
}

/// The sites that are scored by `θ·s(x) - ψ`.
struct LinearSites<T> {
    site_columns: Vec<usize>,
    statistic_columns: Vec<usize>,
    /// `θ`, by statistic column and then by component.
    coefficients: Vec<T>,
    /// Each component's `-ψ`, summed over these sites.
    offsets: Vec<f64>,
    /// Whether some coefficient represents minus infinity.
    has_boundary: bool,
}

/// A finite substitute for a coefficient of minus infinity, so that a statistic of zero gives zero, not NaN.
fn get_infinity_substitute<T: Real>() -> f64 {
    select_by_precision::<T, _>(-1e200, -1e21)
}

impl<F: Estimable, T: Real> LinearKernel<F, T> {
    pub fn new(family: &F, layout: &Layout<'_>) -> Self {
        let (dim, component_count, sites) =
            (family.sum_count(), layout.components(), layout.sites());
        // Terms this large leave an error of 1e-11, or 2e-4 in `f32`. A matrix product does not speed up a
        // single component, so that uses the family's most accurate formula.
        let largest_term =
            if component_count == 1 { 0.0 } else { select_by_precision::<T, _>(5e4, 2e3) };
        let first_statistic = |(i, site): (usize, &Site)| {
            if family.statistic_is_identity() { site.column } else { i * dim }
        };
        let first_columns = || sites.iter().enumerate().map(first_statistic);
        let mut linear_sites = LinearSites {
            site_columns: Vec::with_capacity(sites.len()),
            statistic_columns: Vec::with_capacity(sites.len() * dim),
            coefficients: Vec::with_capacity(sites.len() * dim * component_count),
            offsets: vec![0.0; component_count],
            has_boundary: false,
        };
        let mut scorers = Vec::new();
        let (mut thetas, mut offsets) =
            (zeros::<f64>(component_count * dim), zeros::<f64>(component_count));
        for (&site, first_column) in sites.iter().zip(first_columns()) {
            let coordinates = |c: usize| &layout.coordinates(c, site)[..family.standard_count()];
            let linear = (0..component_count).try_for_each(|c| {
                offsets[c] = family.linear_form(
                    coordinates(c),
                    largest_term,
                    &mut thetas[c * dim..][..dim],
                )?;
                Some(())
            });
            match linear {
                Some(()) => linear_sites.push(
                    site.column,
                    first_column..first_column + dim,
                    &thetas,
                    &offsets,
                ),
                None => scorers.extend(
                    (0..component_count)
                        .map(|c| (site.column, c, create_exact_scorer(family, coordinates(c)))),
                ),
            }
        }
        let members = sites.iter().flat_map(|&site| (0..component_count).map(move |c| (site, c)));
        let centred = members
            .map_while(|(site, c)| {
                Some((site, c, family.centred_statistics(layout.centre(c, site))?))
            })
            .collect();
        Self {
            family: family.clone(),
            sites: sites.to_vec(),
            statistics: Block::default(),
            columns: first_columns()
                .flat_map(|first_column| first_column..first_column + dim)
                .collect(),
            indices: sites.iter().flat_map(|site| site.sum..site.sum + dim).collect(),
            sum_stride: layout.sum_stride(),
            linear_sites,
            scorers,
            base_measure: None,
            centred,
            scratch: Block::default(),
        }
    }

    /// The block that holds `s(x)`: `x` itself if the statistic is the identity.
    fn get_statistics<'a>(&'a self, x: &'a Block<T>) -> &'a Block<T> {
        if self.family.statistic_is_identity() { x } else { &self.statistics }
    }
}

/// A scorer of the full log-density at `p`, by the family's column formula or else row by row.
fn create_exact_scorer<T: Real>(family: &impl Estimable, p: &[f64]) -> Scorer<T> {
    let (width, formula, family, p) =
        (family.width(), family.column_formula(p), family.clone(), p.to_vec());
    match formula {
        Some(formula) => create_formula_scorer(1, formula, move |x| family.log_density(&p, &[x])),
        None => row_scorer(width, move |x| family.log_density(&p, x)),
    }
}

impl<T: Real> LinearSites<T> {
    /// Adds a site whose statistics are in `columns`. `thetas` holds `θ` for one component after another, and
    /// `offsets` holds each component's `-ψ`.
    fn push(
        &mut self,
        site_column: usize,
        columns: std::ops::Range<usize>,
        thetas: &[f64],
        offsets: &[f64],
    ) {
        for j in 0..columns.len() {
            let row = thetas[j..].iter().step_by(columns.len());
            self.coefficients
                .extend(row.map(|theta| T::of(theta.max(get_infinity_substitute::<T>()))));
        }
        self.has_boundary |= thetas.contains(&f64::NEG_INFINITY);
        self.site_columns.push(site_column);
        self.statistic_columns.extend(columns);
        crate::numeric::linalg::add_scaled(&mut self.offsets, 1.0, offsets);
    }
}

impl<F: Estimable, T: Real> Kernel<T> for LinearKernel<F, T> {
    fn load(&mut self, x: &Block<T>) {
        let is_used = self.centred.is_empty() || !self.linear_sites.site_columns.is_empty();
        if is_used && !self.family.statistic_is_identity() {
            self.statistics.reshape(x.rows(), self.columns.len());
            for (i, site) in self.sites.iter().enumerate() {
                (self.family).block_statistics(
                    x,
                    site.column,
                    &mut self.statistics,
                    i * self.family.sum_count(),
                );
            }
        }
    }

    fn score(&mut self, x: &Block<T>, out: &mut Block<T>) {
        let linear_sites = &self.linear_sites;
        if !linear_sites.site_columns.is_empty() {
            add_combinations(
                self.get_statistics(x),
                &linear_sites.statistic_columns,
                &linear_sites.coefficients,
                out,
            );
            for (c, &offset) in linear_sites.offsets.iter().enumerate() {
                add_constant(out.column_mut(c), T::of(offset));
                if linear_sites.has_boundary {
                    floor_to_infinity(
                        out.column_mut(c),
                        T::of(0.5 * get_infinity_substitute::<T>()),
                    );
                }
            }
        }
        for (column, component, scorer) in &mut self.scorers {
            scorer(x, *column, out.column_mut(*component));
        }
    }

    fn accumulate(&mut self, x: &Block<T>, weights: &Block<T>, sums: &mut [f64]) {
        for (site, c, statistics) in &self.centred {
            self.scratch.reshape(x.rows(), self.family.sum_count());
            statistics(x.column(site.column), &mut self.scratch);
            let sums = sums[c * self.sum_stride + site.sum..].iter_mut().take(self.scratch.width());
            sums.enumerate().for_each(|(j, sum)| {
                *sum += weighted_sum(self.scratch.column(j), weights.column(*c))
            });
        }
        if !self.centred.is_empty() {
            return;
        }
        add_weighted_sums(
            self.get_statistics(x),
            &self.columns,
            weights,
            &self.indices,
            self.sum_stride,
            sums,
        );
    }

    fn collect_deferred_columns(&self, columns: &mut Vec<usize>) {
        columns.extend(&self.linear_sites.site_columns);
    }

    fn add_deferred(&mut self, x: &Block<T>, out: &mut [T]) {
        for &column in &self.linear_sites.site_columns {
            (self.base_measure.get_or_insert_with(|| self.family.base_measure_scorer()))(
                x, column, out,
            );
        }
    }
}
