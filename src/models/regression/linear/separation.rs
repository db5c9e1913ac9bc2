//! The detection of coefficients that have no finite estimate.
//!
//! Under separation a coefficient's variance is huge, and each Newton step multiplies it by about `e`. A finite
//! estimate can have a huge variance too, as when an input has an outlier, but a step does not change it.

use super::newton::factorize;
use super::{NewtonBlock, Predictor, PredictorKind, Regressions};
use crate::family::Quantity;
use crate::fitting::ExpectedStatistics;
use crate::numeric::linalg::{add_scaled, dot, solve_factored, solve_lower};
use crate::regression::response::Zeros;

/// The precision of a weak prior on a term of a log-odds or a log-rate.
const TEST_PRECISION: f64 = 0.1;

/// A coefficient is suspect if that prior on its largest term lowers its variance by this factor.
const SUSPECT_VARIANCE_RATIO: f64 = 1e3;

/// It is then separated if a step raises its variance by the first factor, or if that prior on its typical term
/// lowers it by the second.
const MIN_VARIANCE_GROWTH: f64 = 1.05;
const CERTAIN_VARIANCE_RATIO: f64 = 1e6;

/// A response in a component, some of whose coefficients are separated.
pub struct SeparatedMember {
    pub index: usize,
    is_separated: Vec<bool>,
}

impl Regressions {
    /// The Cholesky factor of the information of `block`, plus the test prior on terms of these `sizes`, if any.
    fn factorize_block(
        &self,
        block: &NewtonBlock,
        statistics: ExpectedStatistics<'_>,
        sizes: &[f64],
    ) -> Option<Vec<f64>> {
        let (size, mut information) =
            (block.coordinates.len(), self.assemble_block(block, statistics, true).information);
        let precision = TEST_PRECISION * self.prior_precision / super::SEPARATION_PRECISION;
        let terms = information
            .iter_mut()
            .step_by(size + 1)
            .zip(sizes.iter().skip(block.coordinates.start));
        terms.for_each(|(x, size)| *x += precision * size * size);
        factorize(&information, size)
    }

    /// For each member of `block` in turn, the variance of each parameter in the user's units. That of a shape is 0.
    fn list_variances(&self, block: &NewtonBlock, factor: &[f64]) -> Vec<f64> {
        let mut variances = Vec::new();
        for member in &self.members[block.members.clone()] {
            for predictor in &self.responses[member.response].predictors {
                for row in self.list_conversion_rows(predictor) {
                    let mut x = vec![0.0; block.coordinates.len()];
                    member.indices[predictor.get_range()]
                        .iter()
                        .zip(row)
                        .for_each(|(index, entry)| x[index - block.coordinates.start] = entry);
                    solve_lower(factor, &mut x);
                    variances.push(dot(&x, &x));
                }
            }
        }
        variances
    }

    /// For each coefficient of `predictor` in the user's units, its derivatives in the coordinates.
    fn list_conversion_rows(&self, predictor: &Predictor) -> Vec<Vec<f64>> {
        let PredictorKind::Linear(role) = predictor.kind else { return vec![Vec::new()] };
        let design = self.get_design(role);
        let mut rows = vec![vec![0.0; design.width()]; design.width()];
        for j in 0..design.width() {
            let mut column = Vec::from_iter((0..design.width()).map(|i| f64::from(i == j)));
            design.basis.convert_to_design(&design.columns, &mut column);
            rows.iter_mut().zip(column).for_each(|(row, entry)| row[j] = entry);
        }
        rows
    }

    /// The blocks that may have a suspect coefficient. Adds their Newton steps, without the prior, to `next`.
    pub fn find_suspect_blocks(
        &self,
        statistics: ExpectedStatistics<'_>,
        next: &mut [f64],
    ) -> Vec<usize> {
        let is_suspect = |(_, block): &(usize, &NewtonBlock)| {
            let (kind, range) = (
                &self.responses[self.members[block.members.start].response].kind,
                block.coordinates.clone(),
            );
            if !kind.density.get_support().is_discrete() && kind.zeros == Zeros::Plain
                || self.extents[range.clone()].iter().all(|&x| x == 0.0)
            {
                return false;
            }
            // No variance is that sensitive if the information exceeds a small part of the test prior.
            let quadratic = self.assemble_block(block, statistics, true);
            let precision = TEST_PRECISION * self.prior_precision
                / super::SEPARATION_PRECISION
                / SUSPECT_VARIANCE_RATIO;
            let mut reduced = quadratic.information.clone();
            let diagonal =
                reduced.iter_mut().step_by(range.len() + 1).zip(&self.extents[range.clone()]);
            diagonal.for_each(|(x, extent)| {
                *x = if *extent > 0.0 { *x - precision * extent * extent } else { 1.0 + *x }
            });
            if crate::numeric::linalg::cholesky(&mut reduced, range.len(), 1e-13).is_ok() {
                return false;
            }
            let get_score = |(index, gradient): (usize, f64)| match self.extents[index] {
                0.0 => 0.0,
                _ => {
                    gradient
                        + self.prior_precision * self.spreads[index].powi(2) * statistics.p[index]
                }
            };
            let mut step: Vec<f64> = range.clone().zip(quadratic.gradient).map(get_score).collect();
            let Some(factor) =
                factorize(&quadratic.information, range.len()).filter(|_| !self.has_lasso())
            else {
                return false;
            };
            solve_factored(&factor, &mut step);
            add_scaled(&mut next[range], 1.0, &step);
            true
        };
        self.blocks.iter().enumerate().filter(is_suspect).map(|block| block.0).collect()
    }

    /// The separated members of the `suspect` blocks, given the statistics before and after their Newton steps.
    pub fn confirm_separation(
        &self,
        suspect: &[usize],
        [before, after]: [ExpectedStatistics<'_>; 2],
    ) -> Vec<SeparatedMember> {
        let mut separated = Vec::new();
        for block in suspect.iter().map(|&index| &self.blocks[index]) {
            let cases =
                [(before, &[][..]), (after, &[]), (before, &self.extents), (before, &self.spreads)];
            let [Some(variances), grown, Some(bounded), Some(loosely_bounded)] =
                cases.map(|(statistics, sizes)| {
                    Some(
                        self.list_variances(
                            block,
                            &self.factorize_block(block, statistics, sizes)?,
                        ),
                    )
                })
            else {
                continue;
            };
            let is_separated = |j: usize| {
                let has_grown = grown
                    .as_ref()
                    .is_some_and(|grown| grown[j] > MIN_VARIANCE_GROWTH * variances[j]);
                variances[j] > SUSPECT_VARIANCE_RATIO * bounded[j]
                    && (has_grown || variances[j] > CERTAIN_VARIANCE_RATIO * loosely_bounded[j])
            };
            let flags: Vec<bool> = (0..variances.len()).map(is_separated).collect();
            let members =
                block.members.clone().zip(flags.chunks(flags.len() / block.members.len()));
            separated.extend(
                members
                    .filter(|member| member.1.contains(&true))
                    .map(|(index, flags)| SeparatedMember { index, is_separated: flags.to_vec() }),
            );
        }
        separated
    }

    /// The names of the coefficients of `separated`.
    pub fn list_separated_names(&self, p: &[f64], separated: &[SeparatedMember]) -> Vec<String> {
        let mut quantities = Vec::new();
        for member in separated {
            self.append_quantities(
                &self.members[member.index],
                p,
                &|position| member.is_separated[position],
                &mut quantities,
            );
        }
        quantities.iter().map(Quantity::full_name).collect()
    }

    /// The coordinates of `separated` about which the data say next to nothing, even given the other coordinates.
    pub fn list_uninformed_indices(
        &self,
        statistics: ExpectedStatistics<'_>,
        separated: &[SeparatedMember],
    ) -> Vec<usize> {
        let mut information = vec![0.0; self.extents.len()];
        for member in &*self.members {
            let diagonal = member
                .split_sums(statistics.sums.values)
                .1
                .iter()
                .step_by(member.indices.len() + 1);
            member
                .indices
                .iter()
                .zip(diagonal)
                .for_each(|(&index, x)| information[index] += x * statistics.sums.unit);
        }
        let min_information = 0.01 * self.prior_precision / super::SEPARATION_PRECISION;
        let indices =
            separated.iter().flat_map(|member| &self.members[member.index].indices).copied();
        indices
            .filter(|&index| information[index] < min_information * self.spreads[index].powi(2))
            .collect()
    }
}
