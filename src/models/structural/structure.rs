//! The coordinates of a structural model, and its E step and M step.
//!
//! The coordinates are the regression's coefficients, the family's shapes, and then those of each part. The sums of
//! the E step are the gradient, a curvature for each coordinate, and the information matrix of the coefficients. The
//! M step is a scoring step with those, which the quasi-Newton acceleration of EM then corrects.

use std::ops::Range;

use super::data::{SequenceSummary, StructuralData};
use super::posterior::SequenceProblem;
use super::scores::ScoreSums;
use super::system::System;
use super::terms::{MAX_SHAPE_COORDINATE, Term, iter_variance_flags};
use crate::Result;
use crate::emission::{LikelihoodEstimate, get_shape_bounds};
use crate::numeric::linalg::{add_scaled, cholesky, dot, solve_factored};
use crate::numeric::{parallel, substream};
use crate::regression::{Density, PredictorRows, ResponseKind};

/// What a coordinate is.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum CoordinateKind {
    Coefficient,
    Variance,
    /// A shape of the family or of a part, with its range.
    Bounded([f64; 2]),
}

/// All that a structural model has besides its formula and the values of its coordinates.
#[derive(Clone)]
pub(super) struct Structure {
    pub terms: Vec<Term>,
    pub kind: ResponseKind,
    pub coefficient_count: usize,
    /// The variance of a normal response is a part, so that has no shapes.
    pub shape_count: usize,
    pub coordinate_kinds: Vec<CoordinateKind>,
    /// For each coordinate, whether a fit changes it.
    pub is_free: Vec<bool>,
}

impl Structure {
    pub fn new(terms: Vec<Term>, kind: ResponseKind, coefficient_count: usize) -> Self {
        let bounds = if matches!(kind.density, Density::Normal) {
            Vec::new()
        } else {
            get_shape_bounds(&kind)
        };
        let classify = |is_variance| {
            if is_variance {
                CoordinateKind::Variance
            } else {
                CoordinateKind::Bounded([-MAX_SHAPE_COORDINATE, MAX_SHAPE_COORDINATE])
            }
        };
        let mut coordinate_kinds = vec![CoordinateKind::Coefficient; coefficient_count];
        coordinate_kinds.extend(bounds.iter().copied().map(CoordinateKind::Bounded));
        coordinate_kinds.extend(iter_variance_flags(&terms).map(classify));
        let is_free = vec![true; coordinate_kinds.len()];
        Self {
            terms,
            kind,
            coefficient_count,
            shape_count: bounds.len(),
            coordinate_kinds,
            is_free,
        }
    }

    pub fn is_normal(&self) -> bool {
        matches!(self.kind.density, Density::Normal)
    }

    pub fn coordinate_count(&self) -> usize {
        self.is_free.len()
    }

    pub fn sum_count(&self) -> usize {
        2 * self.coordinate_count() + self.coefficient_count.pow(2)
    }

    pub fn get_shape_range(&self) -> Range<usize> {
        self.coefficient_count..self.coefficient_count + self.shape_count
    }

    /// The indices of the variances.
    pub fn iter_variances(&self) -> impl Iterator<Item = usize> + Clone {
        (0..self.coordinate_count())
            .filter(|&index| self.coordinate_kinds[index] == CoordinateKind::Variance)
    }

    pub fn create_system(&self, p: &[f64]) -> Result<System> {
        System::new(&self.terms, &p[self.get_shape_range().end..])
    }

    /// The offset plus the regression in each of `range`.
    pub fn compute_known_terms(
        &self,
        p: &[f64],
        rows: &PredictorRows,
        range: Range<usize>,
    ) -> Vec<f64> {
        range
            .map(|row| rows.offsets[row] + dot(rows.get_design(row), &p[..self.coefficient_count]))
            .collect()
    }

    /// Calls `task` on each of `sequences` of `rows` under `p`, in parallel.
    pub fn map_sequences<R: Send>(
        &self,
        p: &[f64],
        (rows, sequences): (&PredictorRows, &[SequenceSummary]),
        task: impl Fn(&SequenceProblem<'_>) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        let system = &self.create_system(p)?;
        let run_task = |sequence: &SequenceSummary| {
            let known_terms = self.compute_known_terms(p, rows, sequence.rows.clone());
            task(&SequenceProblem {
                system,
                kind: &self.kind,
                shapes: &p[self.get_shape_range()],
                rows,
                sequence,
                known_terms,
            })
        };
        parallel::map(sequences, run_task).into_iter().collect()
    }

    /// The structure, the rows and the sequences on which the likelihood is cheapest.
    pub fn select_form<'a>(
        &'a self,
        data: &'a StructuralData<'_>,
    ) -> (&'a Self, (&'a PredictorRows, &'a [SequenceSummary])) {
        match &data.differenced {
            Some(problem) => (&problem.structure, (&problem.rows, &problem.sequences)),
            None => (self, (&data.rows, &data.sequences)),
        }
    }

    /// The log-likelihood, or its lower bound.
    pub fn compute_bound(&self, p: &[f64], data: &StructuralData<'_>) -> Result<f64> {
        let (structure, form) = self.select_form(data);
        let bounds =
            structure.map_sequences(p, form, |problem| Ok(problem.solve(&[], false)?.bound))?;
        Ok(bounds.iter().sum())
    }

    pub fn estimate_log_likelihood(
        &self,
        p: &[f64],
        data: &StructuralData<'_>,
        seed: u64,
    ) -> Result<LikelihoodEstimate> {
        let results = self.map_sequences(p, (&data.rows, &data.sequences), |problem| {
            let (posterior, rng) =
                (problem.solve(&[], false)?, &mut substream(seed, problem.sequence.rows.start));
            let correction =
                (!self.is_normal()).then(|| problem.estimate_correction(&posterior, rng));
            Ok((posterior.bound, correction.unwrap_or_default()))
        })?;
        LikelihoodEstimate::from_parts(&results)
    }

    /// The log-likelihood or its bound, and the sums of the E step.
    pub fn compute_sums(&self, p: &[f64], data: &StructuralData<'_>) -> Result<(f64, Vec<f64>)> {
        let (count, shapes) = (self.coordinate_count(), self.get_shape_range());
        let needs_coefficients = self.is_free[..self.coefficient_count].contains(&true);
        let (structure, form) = self.select_form(data);
        let results = structure.map_sequences(p, form, |problem| {
            let posterior =
                problem.solve(&ScoreSums::list_probes(problem.system), needs_coefficients)?;
            let mut sums = vec![0.0; self.sum_count()];
            let (gradients, curvatures) = sums.split_at_mut(count);
            let (curvatures, information) = curvatures.split_at_mut(count);
            add_scaled(gradients, 1.0, &posterior.pass.coefficient_scores);
            add_scaled(information, 1.0, &posterior.pass.coefficient_information);
            for (index, [score, information]) in shapes.clone().zip(posterior.shape_terms) {
                (gradients[index], curvatures[index]) = (score, information);
            }
            let outputs = [&mut gradients[shapes.end..], &mut curvatures[shapes.end..]];
            ScoreSums::new(problem.system, &posterior.pass).add_gradient(
                &structure.terms,
                problem.system,
                &p[shapes.end..],
                outputs,
            );
            Ok((posterior.bound, sums))
        })?;
        let mut sums = vec![0.0; self.sum_count()];
        results.iter().for_each(|result| add_scaled(&mut sums, 1.0, &result.1));
        match sums.iter().all(|sum| sum.is_finite()) {
            true => Ok((results.iter().map(|result| result.0).sum(), sums)),
            false => Err(crate::Error::impossible()),
        }
    }

    /// An estimate of the information of coordinate `index` at `p`, from the `sums`.
    ///
    /// A variance `q` has the gradient `(a - b) / 2`, where `b` is the expectation of `a`. Its information is at most
    /// `b / 2q` and at most `b² / 2`. The first gives MacKay's update `q a / b`, and the second reaches and leaves zero.
    pub fn compute_curvature(&self, p: &[f64], sums: &[f64], index: usize) -> f64 {
        const MIN_CURVATURE: f64 = 1e-2;
        let count = self.coordinate_count();
        let curvature = sums[count + index].max(0.0);
        match self.coordinate_kinds[index] {
            CoordinateKind::Coefficient => sums[2 * count + index * (self.coefficient_count + 1)],
            CoordinateKind::Variance => 0.5 * curvature / p[index].max(curvature.recip()),
            CoordinateKind::Bounded(_) => curvature + MIN_CURVATURE,
        }
    }

    /// The scoring step of the free coefficients, which is exact for a normal response.
    pub fn update_coefficients(&self, sums: &[f64], p: &mut [f64]) {
        let free: Vec<usize> =
            (0..self.coefficient_count).filter(|&index| self.is_free[index]).collect();
        let information = &sums[2 * self.coordinate_count()..];
        let get_entry = |i: usize, j: usize| {
            information[i * self.coefficient_count + j] * (1.0 + 1e-12 * f64::from(i == j))
        };
        let mut lower: Vec<f64> =
            free.iter().flat_map(|&i| free.iter().map(move |&j| get_entry(i, j))).collect();
        let mut step: Vec<f64> = free.iter().map(|&index| sums[index]).collect();
        if cholesky(&mut lower, free.len(), 0.0).is_ok() {
            solve_factored(&lower, &mut step);
            free.iter().zip(step).for_each(|(&index, step)| p[index] += step);
        }
    }

    /// The M step from `p`.
    pub fn maximize(&self, p: &[f64], sums: &[f64], next: &mut [f64]) {
        next.copy_from_slice(p);
        self.update_coefficients(sums, next);
        for index in (self.coefficient_count..p.len()).filter(|&index| self.is_free[index]) {
            let step = sums[index] / self.compute_curvature(p, sums, index);
            next[index] += match self.coordinate_kinds[index] {
                _ if !step.is_finite() => 0.0,
                CoordinateKind::Variance => step,
                _ => step / (1.0 + step * step).sqrt(),
            };
        }
        self.project_to_constraints(next);
    }

    /// The least coordinate of a dispersion that is a variance of the predictor. The sites cannot represent zero.
    pub fn compute_dispersion_floor(&self, p: &[f64]) -> Option<f64> {
        const MIN_VARIANCE_RATIO: f64 = 1e-6;
        let total: f64 = self.iter_variances().map(|index| p[index]).sum();
        matches!(self.kind.density, Density::StudentT { .. } | Density::Gamma)
            .then(|| (MIN_VARIANCE_RATIO * total).ln())
    }

    pub fn project_to_constraints(&self, p: &mut [f64]) -> bool {
        let is_finite = p.iter().all(|x| x.is_finite());
        for (x, kind) in p.iter_mut().zip(&self.coordinate_kinds) {
            match *kind {
                CoordinateKind::Coefficient => {}
                CoordinateKind::Variance => *x = x.max(0.0),
                CoordinateKind::Bounded([min, max]) => *x = x.clamp(min, max),
            }
        }
        if let Some(floor) = self.compute_dispersion_floor(p) {
            p[self.coefficient_count] = p[self.coefficient_count].max(floor);
        }
        is_finite
    }
}
