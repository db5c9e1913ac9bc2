//! The expected log-density of responses whose linear predictors are normal, and its derivatives.

use crate::regression::{Density, LinkFunction, ResponseKind, Terms, TermsRequest};
use crate::simd::Block;
use crate::simd::elementwise::add_times;

/// The non-negative nodes of the 9-point Gauss-Hermite rule for a standard normal variable, with their weights.
const HERMITE_RULE: [[f64; 2]; 5] = [
    [0.0, 0.406_349_206_349_206_35],
    [1.023_255_663_789_132_6, 0.244_097_502_894_939_45],
    [2.076_847_978_677_83, 0.049_916_406_765_217_89],
    [3.205_429_002_856_47, 0.002_789_141_321_231_769],
    [4.512_745_863_399_783, 0.000_022_345_844_007_746_58],
];

/// The length of the columns that hold `count` responses.
pub(crate) fn pad_terms(count: usize) -> usize {
    count.next_multiple_of(Block::<f64>::TILE)
}

/// A linear predictor near the response `y` in `trials`, shrunk toward `mean` so that it is finite.
pub(crate) fn guess_predictor(kind: &ResponseKind, y: f64, trials: f64, mean: f64) -> f64 {
    match kind.link {
        LinkFunction::Identity => y,
        link => link.apply((y + mean) / (trials + 1.0)),
    }
}

/// The range of the coordinate of each shape. It is finite at a limit such as the Poisson distribution.
pub(crate) fn get_shape_bounds(kind: &ResponseKind) -> Vec<[f64; 2]> {
    // With under one degree of freedom, the quadrature's central node would make the bound infinite as the scale falls.
    let max_limit_coordinate =
        if matches!(kind.density, Density::StudentT { .. }) { 0.0 } else { 23.0 };
    let shapes = kind.density.list_shapes();
    shapes
        .iter()
        .map(
            |shape| {
                if shape.is_dispersion { [-600.0, 600.0] } else { [-23.0, max_limit_coordinate] }
            },
        )
        .collect()
}

/// Working memory for [`compute`](Self::compute).
#[derive(Default)]
pub(crate) struct ExpectedTerms {
    terms: Terms,
    node_terms: Terms,
    predictors: Vec<f64>,
    deviations: Vec<f64>,
    /// The expectation of the score times the standardized predictor.
    moments: Vec<f64>,
}

impl ExpectedTerms {
    /// The terms at the predictors `request.eta` themselves.
    pub fn compute_at_points(&mut self, kind: &ResponseKind, request: TermsRequest<'_>) -> &Terms {
        self.terms.reshape(request.y.len(), 1 + request.shapes.len());
        kind.write_terms(request, &mut self.terms);
        &self.terms
    }

    /// The expected terms, for predictors with the means `request.eta` and these `variances`. The information of the
    /// mean is -2 times the derivative in the variance. All the columns have one length, from `pad_terms`.
    pub fn compute(
        &mut self,
        kind: &ResponseKind,
        request: TermsRequest<'_>,
        variances: &[f64],
    ) -> &Terms {
        self.terms.reshape(request.y.len(), 1 + request.shapes.len());
        self.predictors.clear();
        self.predictors.extend_from_slice(request.eta);
        match kind.density {
            Density::Poisson => {
                add_times(0.5, variances, &mut self.predictors);
                kind.write_terms(
                    TermsRequest { eta: &self.predictors, ..request },
                    &mut self.terms,
                );
                let log_densities = self.terms.0.column_mut(0);
                for ((log_density, &y), variance) in
                    log_densities.iter_mut().zip(request.y).zip(variances)
                {
                    *log_density -= 0.5 * variance * if y > 0.0 { y } else { 0.0 };
                }
            }
            Density::Normal => {
                kind.write_terms(request, &mut self.terms);
                let pairs = self.predictors.iter_mut().zip(self.terms.information(0));
                pairs
                    .zip(variances)
                    .for_each(|((out, precision), variance)| *out = precision * variance);
                add_times(-0.5, &self.predictors, self.terms.0.column_mut(0));
                add_times(0.5, &self.predictors, self.terms.0.column_mut(3));
            }
            _ => self.integrate(kind, request, variances),
        }
        &self.terms
    }

    /// Gauss-Hermite quadrature. The information follows from the scores by Stein's lemma, so it is the observed one.
    fn integrate(&mut self, kind: &ResponseKind, request: TermsRequest<'_>, variances: &[f64]) {
        self.node_terms.reshape(request.y.len(), 1 + request.shapes.len());
        self.terms.0.fill(0.0);
        self.deviations.clear();
        self.deviations.extend(variances.iter().map(|variance| variance.max(0.0).sqrt()));
        self.moments.clear();
        self.moments.resize(variances.len(), 0.0);
        let negative_nodes = HERMITE_RULE[1..].iter().map(|&[node, weight]| [-node, weight]);
        for [node, weight] in HERMITE_RULE.into_iter().chain(negative_nodes) {
            self.predictors.copy_from_slice(request.eta);
            add_times(node, &self.deviations, &mut self.predictors);
            kind.write_terms(
                TermsRequest { eta: &self.predictors, ..request },
                &mut self.node_terms,
            );
            for (index, column) in self.terms.iter_columns_mut().enumerate() {
                add_times(weight, self.node_terms.0.column(index), column);
            }
            add_times(weight * node, self.node_terms.score(0), &mut self.moments);
        }
        let pairs = self.moments.iter().zip(&self.deviations);
        for (information, (moment, deviation)) in self.terms.0.column_mut(2).iter_mut().zip(pairs) {
            // Below this, the difference of the scores is rounding error.
            if deviation * deviation * *information > 1e-14 {
                *information = -moment / deviation;
            }
        }
    }
}
