//! Natural cubic splines and raised-cosine filters.

use std::f64::consts::PI;

/// The `interval_count + 1` evenly spaced quantiles of `values`, with repeats removed.
pub(super) fn select_knots(mut values: Vec<f64>, interval_count: usize) -> Vec<f64> {
    values.sort_unstable_by(f64::total_cmp);
    let get_quantile = |index: usize| {
        let rank = (values.len().checked_sub(1)? * index) as f64 / interval_count as f64;
        let [below, above] = [rank.floor(), rank.ceil()].map(|rank| values[rank as usize]);
        Some(below + rank.fract() * (above - below))
    };
    let mut knots: Vec<f64> = (0..=interval_count).filter_map(get_quantile).collect();
    knots.dedup();
    knots
}

/// The natural cubic spline that is 1 at one knot and 0 at the others. It is linear beyond the outer knots.
#[derive(Clone, Debug)]
pub(super) struct CardinalSpline {
    /// Increasing, and at least two.
    knots: Vec<f64>,
    index: usize,
    /// The second derivative at each knot, with the knots' range as the unit of length.
    curvatures: Vec<f64>,
}

impl CardinalSpline {
    pub fn new(knots: &[f64], index: usize) -> Self {
        let last = knots.len() - 1;
        let get_width = |i: usize| (knots[i + 1] - knots[i]) / (knots[last] - knots[0]);
        let get_slope =
            |i: usize| (f64::from(i + 1 == index) - f64::from(i == index)) / get_width(i);
        // The Thomas algorithm, on the conditions for a continuous slope at the inner knots.
        let (mut curvatures, mut multipliers) = (vec![0.0; last + 1], vec![0.0; last + 1]);
        for i in 1..last {
            let [left, right] = [get_width(i - 1), get_width(i)];
            let pivot = 2.0 * (left + right) - left * multipliers[i - 1];
            multipliers[i] = right / pivot;
            curvatures[i] =
                (6.0 * (get_slope(i) - get_slope(i - 1)) - left * curvatures[i - 1]) / pivot;
        }
        (1..last).rev().for_each(|i| curvatures[i] -= multipliers[i] * curvatures[i + 1]);
        Self { knots: knots.to_vec(), index, curvatures }
    }

    pub fn evaluate(&self, x: f64) -> f64 {
        let (knots, last) = (&self.knots, self.knots.len() - 1);
        let i = knots[1..last].partition_point(|&knot| knot <= x);
        let width = knots[i + 1] - knots[i];
        let right = (x - knots[i]) / width;
        let evaluate_side = |knot: usize, t: f64| {
            let inside = t.clamp(0.0, 1.0);
            let cubic =
                inside * inside * inside - inside + (3.0 * inside * inside - 1.0) * (t - inside);
            f64::from(knot == self.index) * t
                + self.curvatures[knot] * cubic * (width / (knots[last] - knots[0])).powi(2) / 6.0
        };
        evaluate_side(i, 1.0 - right) + evaluate_side(i + 1, right)
    }
}

/// The weights of lags 1 to `length` in filter `index` of `filter_count` raised cosines (Pillow et al., 2005).
///
/// Their peaks are evenly spaced in `log(lag + length / 10)` from lag 1 to `length`, but at least one lag apart.
/// Each falls to zero at the adjacent peaks, so the filters sum to 1 at every lag.
pub(super) fn create_raised_cosine(length: usize, filter_count: usize, index: usize) -> Vec<f64> {
    let shift = 0.1 * length as f64;
    let warp = |lag: f64| (lag + shift).ln();
    let get_peak = |index: usize| {
        let fraction = index as f64 / (filter_count - 1) as f64;
        (warp(1.0) + fraction * (warp(length as f64) - warp(1.0))).max(warp(index as f64 + 1.0))
    };
    let compute_weight = |lag: usize| {
        let (position, peak) = (warp(lag as f64), get_peak(index));
        let neighbour = if position < peak { index.checked_sub(1) } else { Some(index + 1) };
        let distance = neighbour.map_or(0.0, |other| (position - peak) / (get_peak(other) - peak));
        0.5 + 0.5 * (PI * distance.min(1.0)).cos()
    };
    (1..=length).map(|lag| if filter_count == 1 { 1.0 } else { compute_weight(lag) }).collect()
}
