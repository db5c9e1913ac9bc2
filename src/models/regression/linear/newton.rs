//! The Newton step of [`Regressions`], and their priors.

use nalgebra::DMatrix;

use super::penalty::solve_lasso;
use super::{Member, NewtonBlock, PredictorKind, Regressions};
use crate::data::VarianceFloor;
use crate::family::{EstimateStatus, FlooredVariance, Quantity};
use crate::fitting::ExpectedStatistics;
use crate::numeric::linalg::{add_scaled, cholesky, dot, solve_factored};
use crate::regression::design::DesignRole;
use crate::regression::response::{Density, LinkFunction, Zeros};
use crate::regression::system::ModelPart;
use crate::{Error, Result};

/// One step changes a coefficient's largest term in a log-odds or a log-rate by at most this, plus that term.
const MAX_PREDICTOR_STEP: f64 = 8.0;

/// One step multiplies a shape by at least this.
const MIN_SHAPE_RATIO: f64 = 1e-6;

/// The quadratic model of the objective in some consecutive coordinates.
pub(super) struct Quadratic {
    pub gradient: Vec<f64>,
    /// Empty unless it was requested.
    pub information: Vec<f64>,
    /// The lasso's coefficient on the magnitude of each coordinate.
    thresholds: Vec<f64>,
}

impl Member {
    /// Moves `scores` from the point `from` to the point `to`, along `information`.
    pub(super) fn move_scores(
        &self,
        information: &[f64],
        to: &[f64],
        from: &[f64],
        scores: &mut [f64],
    ) {
        for (&index, row) in self
            .indices
            .iter()
            .zip(information.chunks_exact(scores.len()))
            .filter(|row| to[*row.0] != from[*row.0])
        {
            add_scaled(scores, from[index] - to[index], row);
        }
    }
}

/// The Cholesky factor of `information`, with the least damping that makes it positive definite.
pub(super) fn factorize(information: &[f64], size: usize) -> Option<Vec<f64>> {
    [0.0, 1e-11, 1e-7, 1e-3, 10.0].into_iter().find_map(|damping| {
        let mut factor = information.to_vec();
        // A parameter of a component that has no rows has no gradient either.
        factor
            .iter_mut()
            .step_by(size + 1)
            .for_each(|x| *x = if *x > 1e-290 { *x * (1.0 + damping) } else { 1.0 });
        cholesky(&mut factor, size, 1e-13).ok().map(|()| factor)
    })
}

impl Regressions {
    /// The coordinates of `member` that the penalty applies to.
    fn list_penalized(&self, member: &Member) -> impl Iterator<Item = usize> {
        let predictors = self.responses[member.response].predictors.iter();
        let means = predictors.filter(|predictor| {
            self.penalty.is_some()
                && matches!(predictor.kind, PredictorKind::Linear(DesignRole::Mean))
        });
        means.flat_map(move |predictor| {
            let design = self.get_design(DesignRole::Mean);
            let indices = member.indices[predictor.get_range()].iter().enumerate();
            indices.filter(|pair| !design.get_column(pair.0).is_intercept()).map(|pair| *pair.1)
        })
    }

    /// The factors on `Σ|β|` and on `Σβ² / 2` in the penalty of `member`, and that penalty. They are divided by the
    /// dispersion, as the deviance is.
    fn evaluate_penalty(&self, member: &Member, p: &[f64]) -> [f64; 3] {
        let Some(penalty) = self.penalty else { return [0.0; 3] };
        let log_dispersion = self.responses[member.response]
            .find_dispersion()
            .map_or(0.0, |index| p[member.indices[index]]);
        let strength = penalty.strength * self.total_weight / self.component_count as f64
            * (-log_dispersion).exp();
        let [lasso, ridge] = [penalty.lasso_fraction, 1.0 - penalty.lasso_fraction]
            .map(|fraction| fraction * strength);
        [
            lasso,
            ridge,
            self.list_penalized(member)
                .map(|index| lasso * p[index].abs() + 0.5 * ridge * p[index] * p[index])
                .sum(),
        ]
    }

    fn get_prior_precision(&self, index: usize) -> f64 {
        self.prior_precision * self.spreads[index].powi(2) + self.ridge[index]
    }

    /// The quadratic model of the objective at `statistics.p`, in units of observations.
    pub(super) fn assemble_block(
        &self,
        block: &NewtonBlock,
        statistics: ExpectedStatistics<'_>,
        needs_information: bool,
    ) -> Quadratic {
        let (ExpectedStatistics { p, centre, sums }, first, size) =
            (statistics, block.coordinates.start, block.coordinates.len());
        let mut gradient: Vec<f64> = block
            .coordinates
            .clone()
            .map(|index| -self.get_prior_precision(index) * p[index])
            .collect();
        let mut diagonal: Vec<f64> =
            block.coordinates.clone().map(|index| self.get_prior_precision(index)).collect();
        let (mut information, mut thresholds) =
            (vec![0.0; if needs_information { size * size } else { 0 }], vec![0.0; size]);
        for member in &self.members[block.members.clone()] {
            let (scores, matrix) = member.split_sums(sums.values);
            let mut scores = scores.to_vec();
            member.move_scores(matrix, p, centre, &mut scores);
            for ((&i, score), row) in
                member.indices.iter().zip(&scores).zip(matrix.chunks_exact(scores.len()))
            {
                gradient[i - first] += sums.unit * score;
                if let Some(out) = information.get_mut((i - first) * size..(i - first + 1) * size) {
                    member
                        .indices
                        .iter()
                        .zip(row)
                        .for_each(|(j, x)| out[j - first] += sums.unit * x);
                }
            }
            let [lasso, ridge, penalty] = self.evaluate_penalty(member, p);
            for index in self.list_penalized(member) {
                gradient[index - first] -= ridge * p[index];
                diagonal[index - first] += ridge;
                thresholds[index - first] += lasso;
            }
            if let Some(dispersion) = self.responses[member.response].find_dispersion() {
                gradient[member.indices[dispersion] - first] += penalty;
            }
        }
        information.iter_mut().step_by(size + 1).zip(diagonal).for_each(|(x, term)| *x += term);
        Quadratic { gradient, information, thresholds }
    }

    /// Writes the step of `block` to `next`.
    fn step_block(
        &self,
        block: &NewtonBlock,
        statistics: ExpectedStatistics<'_>,
        next: &mut [f64],
    ) -> Result<()> {
        let (range, p) = (block.coordinates.clone(), statistics.p);
        let Quadratic { gradient, information, thresholds } =
            self.assemble_block(block, statistics, true);
        if !(gradient.iter().sum::<f64>() + information.iter().sum::<f64>()).is_finite() {
            return Err(Error::impossible());
        }
        let mut step = gradient.clone();
        match self.penalty {
            Some(penalty) if penalty.has_lasso() => {
                step = solve_lasso(&information, &gradient, &thresholds, &p[range.clone()])
            }
            _ => solve_factored(
                &factorize(&information, range.len()).ok_or_else(Error::no_maximum)?,
                &mut step,
            ),
        }
        let get_excess = |(index, step): (usize, &f64)| {
            step.abs() * self.extents[index]
                / (MAX_PREDICTOR_STEP + p[index].abs() * self.extents[index])
        };
        let members = &self.members[block.members.clone()];
        let response = &self.responses[members[0].response];
        let mut divisor = range.clone().zip(&step).map(get_excess).fold(1.0, f64::max);
        let is_joint = response.kind.density.has_cross_information();
        for (position, _) in response.iter_shapes().filter(|_| is_joint) {
            divisor = divisor.max(step[members[0].indices[position] - range.start].abs());
        }
        range.clone().zip(&step).for_each(|(index, step)| next[index] = p[index] + step / divisor);
        if is_joint {
            // The shapes and the coefficients are correlated, so only a multiple of the whole step is sure to ascend.
            return Ok(());
        }

        let is_least_squares = matches!(
            (&response.kind.density, response.kind.link, response.kind.zeros),
            (Density::Normal, LinkFunction::Identity, Zeros::Plain)
        );
        for (member, variance) in members
            .iter()
            .filter(|_| is_least_squares && self.penalty.is_none())
            .filter_map(|member| Some((member, response.find_dispersion()?)))
        {
            // The step lowers the sum of squares by a known amount, so the variance need not lag behind it.
            let change: Vec<f64> =
                member.indices[..variance].iter().map(|&index| next[index] - p[index]).collect();
            let (scores, matrix) = member.split_sums(statistics.sums.values);
            let mut scores = scores.to_vec();
            member.move_scores(matrix, p, statistics.centre, &mut scores);
            let rows = matrix.chunks_exact(scores.len()).zip(&change).zip(&scores);
            let gain: f64 = rows
                .map(|((row, step), score)| step * (score - 0.5 * dot(&row[..variance], &change)))
                .sum();
            let index = member.indices[variance] - range.start;
            step[index] -=
                statistics.sums.unit * gain / information[index * (range.len() + 1)].max(1e-290);
        }
        for (member, (position, _)) in members
            .iter()
            .flat_map(|member| response.iter_shapes().map(move |shape| (member, shape)))
        {
            // This is the Newton step in the shape itself, which for a dispersion is exact.
            let index = member.indices[position];
            next[index] = p[index] + (1.0 + step[index - range.start]).max(MIN_SHAPE_RATIO).ln();
        }
        Ok(())
    }

    /// The diagonal blocks of the information matrix, in units of observations.
    pub fn list_information_blocks(&self, statistics: ExpectedStatistics<'_>) -> Vec<Vec<f64>> {
        self.blocks
            .iter()
            .map(|block| self.assemble_block(block, statistics, true).information)
            .collect()
    }

    /// The whole matrix, which has a zero row for each coordinate of `statistics` beyond its own.
    pub fn assemble_information(&self, statistics: ExpectedStatistics<'_>) -> DMatrix<f64> {
        let mut information = DMatrix::zeros(statistics.p.len(), statistics.p.len());
        for (block, values) in self.blocks.iter().zip(self.list_information_blocks(statistics)) {
            information
                .view_range_mut(block.coordinates.clone(), block.coordinates.clone())
                .copy_from_slice(&values);
        }
        information
    }

    /// The largest ratio of a penalized coordinate's gradient to its threshold, were the strength 1.
    pub fn compute_max_gradient(&self, statistics: ExpectedStatistics<'_>) -> f64 {
        let compute_ratio = |block: &NewtonBlock| {
            let Quadratic { gradient, thresholds, .. } =
                self.assemble_block(block, statistics, false);
            gradient
                .iter()
                .zip(thresholds)
                .filter(|pair| pair.1 > 0.0)
                .map(|(gradient, threshold)| gradient.abs() / threshold)
                .fold(0.0, f64::max)
        };
        self.blocks.iter().map(compute_ratio).fold(0.0, f64::max)
            * self.penalty.map_or(0.0, |penalty| penalty.strength)
    }

    pub fn has_lasso(&self) -> bool {
        self.penalty.is_some_and(|penalty| penalty.has_lasso())
    }

    /// The number of coordinates that the lasso has set to zero.
    pub fn count_zeros(&self, p: &[f64]) -> usize {
        let penalized = self
            .members
            .iter()
            .filter(|_| self.has_lasso())
            .flat_map(|member| self.list_penalized(member));
        penalized.filter(|&index| p[index] == 0.0).collect::<std::collections::HashSet<_>>().len()
    }

    /// Fails if the residuals of some response under `p` are rounding error.
    pub fn reject_exact_fit(&self, p: &[f64]) -> Result<()> {
        let is_exact = |member: &&Member| {
            let response = &self.responses[member.response];
            response
                .find_dispersion()
                .is_some_and(|index| p[member.indices[index]] <= response.min_dispersion)
        };
        let reason = "the inputs fit the response exactly, so its dispersion is zero and the likelihood has no maximum";
        self.members.iter().find(is_exact).map_or(Ok(()), |member| {
            Err(Error::degenerate(reason).at_column(self.encoding.responses[member.response]))
        })
    }

    /// Sets the fitted degrees of freedom of every Student t response in `p` to 1.
    pub fn reset_degrees(&self, p: &mut [f64]) {
        for member in &*self.members {
            let response = &self.responses[member.response];
            for (position, shape) in response.iter_shapes() {
                if matches!(response.kind.density, Density::StudentT { .. }) && !shape.is_dispersion
                {
                    p[member.indices[position]] = 0.0;
                }
            }
        }
    }

    /// Whether the scale of some response has a floor in a mixture.
    pub fn has_scale(&self) -> bool {
        self.responses.iter().any(|response| {
            matches!(response.kind.density, Density::Normal | Density::StudentT { .. })
        })
    }
}

impl ModelPart for Regressions {
    fn coordinate_count(&self) -> usize {
        self.extents.len()
    }

    fn sum_count(&self) -> usize {
        self.members
            .last()
            .map_or(0, |last| last.sum_offset + last.indices.len() * (last.indices.len() + 1))
    }

    fn parameter_count(&self) -> usize {
        self.extents.len()
    }

    fn maximize(
        &self,
        statistics: ExpectedStatistics<'_>,
        next: &mut [f64],
    ) -> Result<EstimateStatus> {
        self.blocks.iter().try_for_each(|block| self.step_block(block, statistics, next))?;
        self.project(next);
        self.apply_floor(statistics.sums.floor, next);
        Ok(EstimateStatus::Done)
    }

    /// The quadratic model of the log-likelihood about the centre, plus the log-prior.
    fn compute_expected_objective(
        &self,
        statistics: ExpectedStatistics<'_>,
        _: &[f64],
        q: &[f64],
    ) -> f64 {
        let compute_term = |member: &Member| {
            let (scores, information) = member.split_sums(statistics.sums.values);
            let changes = member.indices.iter().map(|&index| q[index] - statistics.centre[index]);
            let changes: Vec<(usize, f64)> =
                changes.enumerate().filter(|change| change.1 != 0.0).collect();
            let multiply_row = |i: usize| {
                changes
                    .iter()
                    .map(|&(j, change)| information[i * scores.len() + j] * change)
                    .sum::<f64>()
            };
            changes
                .iter()
                .map(|&(i, change)| change * (scores[i] - 0.5 * multiply_row(i)))
                .sum::<f64>()
        };
        self.members.iter().map(compute_term).sum::<f64>()
            + self.compute_log_prior(q) / statistics.sums.unit
    }

    fn write_gradient(
        &self,
        statistics: ExpectedStatistics<'_>,
        _: &[f64],
        gradient: &mut [f64],
    ) -> bool {
        let total_weight = statistics.sums.unit * statistics.sums.weight;
        for block in &*self.blocks {
            let values = self.assemble_block(block, statistics, false).gradient;
            gradient[block.coordinates.clone()]
                .iter_mut()
                .zip(values)
                .for_each(|(out, x)| *out = x / total_weight);
        }
        !self.has_lasso()
    }

    fn compute_log_prior(&self, p: &[f64]) -> f64 {
        let squares: f64 =
            p.iter().enumerate().map(|(index, x)| self.get_prior_precision(index) * x * x).sum();
        -0.5 * squares
            - self.members.iter().map(|member| self.evaluate_penalty(member, p)[2]).sum::<f64>()
    }

    fn project(&self, p: &mut [f64]) -> bool {
        for member in &*self.members {
            let response = &self.responses[member.response];
            for (position, shape) in response.iter_shapes() {
                let ([low, high], x) =
                    (response.get_bounds(shape), &mut p[member.indices[position]]);
                *x = x.clamp(low, high);
            }
        }
        p.iter().all(|x| x.is_finite())
    }

    fn apply_floor(&self, floor: VarianceFloor<'_>, p: &mut [f64]) -> Vec<FlooredVariance> {
        let mut floored = Vec::new();
        for member in self.members.iter().filter(|_| floor.is_active()) {
            let response = &self.responses[member.response];
            let (Density::Normal | Density::StudentT { .. }, Some(position)) =
                (&response.kind.density, response.find_dispersion())
            else {
                continue;
            };
            let (column, index) =
                (self.encoding.responses[member.response], member.indices[position]);
            let min_coordinate = floor.without_point_masses().min_variance(column, 0.0).ln();
            p[index] = p[index].max(min_coordinate);
            if p[index] <= min_coordinate + FlooredVariance::TOLERANCE {
                floored.push(FlooredVariance { component: Some(member.component), column });
            }
        }
        floored
    }

    fn list_free_indices(&self, p: &[f64]) -> Vec<usize> {
        let mut is_free = vec![true; p.len()];
        for member in &*self.members {
            let response = &self.responses[member.response];
            response.iter_shapes().for_each(|(position, shape)| {
                is_free[member.indices[position]] =
                    !response.is_at_limit(shape, p[member.indices[position]])
            });
        }
        (0..p.len()).filter(|&index| is_free[index]).collect()
    }

    fn describe(&self, p: &[f64], out: &mut Vec<Quantity>) {
        self.list_quantities(p, out);
    }

    fn permute(&self, p: &mut [f64], order: &[usize]) {
        let original = p.to_vec();
        let permutes_levels =
            matches!(self.naming, super::Naming::Weights { .. } | super::Naming::Transitions);
        for member in &*self.members {
            let source = if self.component_count == 1 {
                member
            } else {
                self.get_member(member.response, order[member.component])
            };
            let width = self.responses[member.response].predictors[0].columns.len();
            // The first level is the reference, and has no coefficients.
            let get_coefficient = |level: usize, j: usize| {
                order[level]
                    .checked_sub(1)
                    .map_or(0.0, |old| original[source.indices[old * width + j]])
            };
            for (position, &index) in member.indices.iter().enumerate() {
                p[index] = match permutes_levels {
                    true => {
                        get_coefficient(position / width + 1, position % width)
                            - get_coefficient(0, position % width)
                    }
                    false => original[source.indices[position]],
                };
            }
        }
    }
}
