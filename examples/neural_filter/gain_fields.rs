//! Gain fields: whether a hidden unit's tuning is a product of one curve over angle and one over velocity.

use goal::prelude::*;
use serde_json::{Value, json};

use crate::common::figure::Panel;

/// The number of bins of each coordinate. They hold equally many steps.
const BIN_COUNT: usize = 10;

/// The number of steps over which the tuning is averaged.
pub const STEP_COUNT: usize = 50_000;

/// The tuning of each hidden unit.
pub struct GainFields {
    /// The median angle and velocity in each bin.
    centres: [Vec<f64>; 2],
    /// Each unit's mean activity, from 0 to 1, with a row for each angle and a column for each velocity.
    fields: Vec<DMatrix<f64>>,
}

/// The shares of the variance of `field` that its best product and its best sum explain. Both have one parameter for
/// each row and each column, less one.
fn compute_shares(field: &DMatrix<f64>) -> [f64; 2] {
    let centred = field.add_scalar(-field.mean());
    let product_error = field.singular_values().rows(1, BIN_COUNT - 1).norm_squared();
    let additive = centred.row_mean().norm_squared() + centred.column_mean().norm_squared();
    [
        1.0 - product_error / centred.norm_squared(),
        BIN_COUNT as f64 * additive / centred.norm_squared(),
    ]
}

impl GainFields {
    /// Averages the `activities` that predict each step, by the previous row of `path`.
    pub fn new(path: &DMatrix<f64>, activities: &DMatrix<f64>) -> Self {
        let step_count = activities.nrows() - 1;
        let sorted = [0, 1].map(|j| {
            let mut values = path.column(j).as_slice()[..step_count].to_vec();
            values.sort_by(f64::total_cmp);
            values
        });
        let find_bin = |t: usize, j: usize| {
            sorted[j].partition_point(|&x| x < path[(t, j)]) * BIN_COUNT / step_count
        };
        let cells: Vec<_> = (0..step_count).map(|t| (find_bin(t, 0), find_bin(t, 1))).collect();
        let sum_by_cell = |values: &[f64]| {
            let mut sums = DMatrix::zeros(BIN_COUNT, BIN_COUNT);
            cells.iter().zip(values).for_each(|(&cell, value)| sums[cell] += value);
            sums
        };
        let counts = sum_by_cell(&vec![1.0; step_count]);
        let fields = activities
            .column_iter()
            .map(|unit| sum_by_cell(&unit.as_slice()[1..]).component_div(&counts));
        let centres = sorted.each_ref().map(|values| {
            (0..BIN_COUNT).map(|bin| values[(2 * bin + 1) * step_count / (2 * BIN_COUNT)]).collect()
        });
        Self { centres, fields: fields.collect() }
    }

    /// One line of text on the median shares and on the units that a product fits better, and the same as JSON.
    pub fn summarize(&self) -> (String, Value) {
        let shares: Vec<_> = self.fields.iter().map(compute_shares).collect();
        let [product, sum] = [0, 1].map(|j| {
            let mut values: Vec<f64> = shares.iter().map(|shares| 100.0 * shares[j]).collect();
            values.sort_by(f64::total_cmp);
            values[values.len() / 2]
        });
        let product_count = shares.iter().filter(|[product, sum]| product > sum).count();
        (
            format!(
                "{product:.1}% by a product and {sum:.1}% by a sum; the product is better for {product_count} of {} units",
                shares.len()
            ),
            json!({"product_share": product, "sum_share": sum, "product_units": product_count, "units": shares.len()}),
        )
    }

    /// The shares of every unit, and the tuning of the unit whose activity varies most.
    pub fn draw(&self, untrained: &Self) -> [Panel; 2] {
        let list_shares = |fields: &Self| {
            fields
                .fields
                .iter()
                .map(compute_shares)
                .map(|[product, sum]| (100.0 * sum, 100.0 * product))
                .collect::<Vec<_>>()
        };
        let lowest = list_shares(self)
            .iter()
            .chain(&list_shares(untrained))
            .fold(100.0, |low: f64, shares| low.min(shares.0));
        let shares = Panel::new(
            "Variance of each unit's tuning",
            "% explained by a sum",
            "% explained by a product",
        )
        .backdrop("equal fits", vec![vec![(lowest, lowest), (100.0, 100.0)]])
        .dots("trained", list_shares(self))
        .dots("untrained", list_shares(untrained));
        let mut tuning = Panel::new("Gain field of the most modulated unit", "angle", "activity");
        if let Some(field) = self.fields.iter().max_by(|a, b| a.variance().total_cmp(&b.variance()))
        {
            for bin in [0, 2, 4, 7, 9] {
                let curve = (0..BIN_COUNT).map(|row| (self.centres[0][row], field[(row, bin)]));
                tuning =
                    tuning.line(&format!("velocity {:.1}", self.centres[1][bin]), curve.collect());
            }
        }
        [tuning, shares]
    }
}
