//! Centring of stimuli far from zero, such as Unix times, whose statistics would otherwise lose precision.

use nalgebra::{DMatrix, DVector};
use rand::RngExt;

use crate::data::Support;
use crate::family::ExponentialFamily;
use crate::numeric::seeded;

/// A column is centred on its midpoint if its distance from zero is over this many times its range.
const MIN_OFFSET_RATIO: f64 = 1e3;

/// Coefficients on `[1, s(x - origin)]`, with a row for each neuron.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct CentredCoefficients {
    pub origin: Vec<f64>,
    pub coefficients: DMatrix<f64>,
}

impl CentredCoefficients {
    /// Each neuron's linear predictor at the stimulus `x`.
    pub fn predict(&self, family: &impl ExponentialFamily, x: &[f64]) -> DVector<f64> {
        &self.coefficients * compute_terms(family, x, &self.origin)
    }
}

/// `[1, s(x - origin)]`.
pub(super) fn compute_terms(
    family: &impl ExponentialFamily,
    x: &[f64],
    origin: &[f64],
) -> DVector<f64> {
    let shifted: crate::numeric::Buffer =
        x.iter().zip(origin).map(|(x, origin)| x - origin).collect();
    let mut terms = DVector::repeat(family.dim() + 1, 1.0);
    family.statistic(&shifted, &mut terms.as_mut_slice()[1..]);
    terms
}

/// A change of origin that leaves the span of a family's statistics as it is.
pub(super) struct Translation {
    pub origin: Vec<f64>,
    /// Maps coefficients on `[1, s(x - origin)]` to coefficients on `[1, s(x)]`.
    pub to_uncentred: DMatrix<f64>,
}

impl Translation {
    /// The translation to the middle of `stimuli`, if they need one and `family` allows it.
    pub fn find(family: &impl ExponentialFamily, stimuli: &[&[f64]]) -> Option<Self> {
        let find_origin = |column: usize| {
            let values = || stimuli.iter().map(|x| x[column]);
            let (min, max) = (
                values().fold(f64::INFINITY, f64::min),
                values().fold(f64::NEG_INFINITY, f64::max),
            );
            let is_far = min < max && min.abs() > MIN_OFFSET_RATIO * (max - min);
            if is_far && family.support(column) == Support::REALS { min.midpoint(max) } else { 0.0 }
        };
        let origin: Vec<f64> = (0..family.width()).map(find_origin).collect();
        if origin.iter().all(|&offset| offset == 0.0) {
            return None;
        }
        // Regress the centred terms on the uncentred ones, at random points between `-origin` and `origin`.
        let (mut rng, zero) = (seeded(0), vec![0.0; origin.len()]);
        let (mut uncentred, mut centred) = (Vec::new(), Vec::new());
        for _ in 0..4 * (family.dim() + 1) {
            let mut x = stimuli[rng.random_range(0..stimuli.len())].to_vec();
            for (x, offset) in x.iter_mut().zip(&origin).filter(|(_, offset)| **offset != 0.0) {
                *x = offset * rng.random_range(-1.0..1.0);
            }
            uncentred.push(compute_terms(family, &x, &zero).transpose());
            centred.push(compute_terms(family, &x, &origin).transpose());
        }
        let (uncentred, centred) = (DMatrix::from_rows(&uncentred), DMatrix::from_rows(&centred));
        let scales = uncentred.column_iter().map(|column| column.amax().max(1e-100).recip());
        let scales = DMatrix::from_diagonal(&DVector::from_iterator(uncentred.ncols(), scales));
        let scaled = &uncentred * &scales;
        if !(scaled.sum() + centred.sum()).is_finite() {
            return None;
        }
        let to_uncentred = &scales * scaled.svd(true, true).solve(&centred, 1e-10).ok()?;
        let residuals = (uncentred * &to_uncentred - centred) * scales;
        (residuals.amax() < 1e-9).then_some(Self { origin, to_uncentred })
    }
}
