//! The folds of a cross-validation.
//!
//! Rows keep their indices: a held-out row has weight zero, or in a series, is missing. So errors name the
//! rows of the whole data.

use std::collections::{BTreeSet, HashSet};

use rand::RngExt;
use rand::seq::SliceRandom;

use crate::data::{DataView, Observations, Split, append_values, total_weight};
use crate::numeric::seeded;
use crate::{Error, Result};

/// The rows to fit, and the rows to score.
pub(crate) struct Fold<'a, D: ?Sized> {
    pub training: DataView<'a, D>,
    pub scored: DataView<'a, D>,
}

impl<'a, D: Observations + ?Sized> Fold<'a, D> {
    /// The fold of a series: it trains with contiguous block `index` of `fold_count` masked, and scores all rows.
    pub fn mask_block(data: &'a D, index: usize, fold_count: usize) -> Result<Self> {
        let row_count = data.coded_shape()?.0;
        require_folds(fold_count, row_count as f64)?;
        let mut training = DataView::new(data);
        let block =
            Split::Blocks.list_folds(&Vec::from_iter(0..row_count), fold_count).swap_remove(index);
        training.masked_rows.push(block[0]..block[0] + block.len());
        Ok(Self { training, scored: DataView::new(data) })
    }

    /// Fold `index` of `fold_count` random folds: it scores the rows in the fold, and trains on the others.
    ///
    /// If all the weights are integers, they are frequencies, and each copy of a row is assigned separately.
    pub fn assign_randomly(data: &'a D, index: usize, fold_count: usize) -> Result<Self> {
        let row_count = data.coded_shape()?.0;
        let mut training = data.row_weights().map_or_else(|| vec![1.0; row_count], <[f64]>::to_vec);
        let total = if row_count == 0 { 0.0 } else { total_weight(&training, row_count)? };
        let are_frequencies = training.iter().all(|&weight| weight.fract() == 0.0 && weight < 1e15);
        let mut order: Vec<usize> = (0..row_count).filter(|&row| training[row] > 0.0).collect();
        require_folds(fold_count, if are_frequencies { total } else { order.len() as f64 })?;
        let (mut rng, mut held_out) = (seeded(0), vec![0.0; row_count]);
        order.shuffle(&mut rng);
        for (position, row) in order.into_iter().enumerate() {
            // One copy is assigned round-robin, which balances the folds. The others are assigned multinomially.
            let mut remaining_count = if are_frequencies { training[row] as u64 - 1 } else { 0 };
            held_out[row] = if Split::Cyclic.get_fold(position, row_count, fold_count) == index {
                training[row] - remaining_count as f64
            } else {
                0.0
            };
            for fold in 0..fold_count {
                if remaining_count == 0 {
                    break;
                }
                let distribution = rand_distr::Binomial::new(
                    remaining_count,
                    ((fold_count - fold) as f64).recip(),
                );
                let drawn_count = distribution.map_or(0, |distribution| rng.sample(distribution));
                held_out[row] += if fold == index { drawn_count as f64 } else { 0.0 };
                remaining_count -= drawn_count;
            }
            training[row] -= held_out[row];
        }
        let [training, scored] =
            [training, held_out].map(|weights| DataView::new(data).with_weights(weights));
        Ok(Self { training, scored })
    }

    /// The held-out rows of `table` that have a value in one of `columns` that no training row has, in order.
    pub fn find_rows_with_unseen_values(
        &self,
        table: &impl Observations,
        columns: &[usize],
    ) -> Result<BTreeSet<usize>> {
        if columns.is_empty() {
            return Ok(BTreeSet::new());
        }
        let (row_count, column_count) = table.table_shape()?;
        let contains = |view: &DataView<'_, D>, row: usize| {
            view.row_weights().is_none_or(|weights| weights[row] > 0.0)
                && !view.masked_rows.iter().any(|rows| rows.contains(&row))
        };
        let (training_rows, mut held_out): (Vec<usize>, Vec<usize>) =
            (0..row_count).partition(|&row| contains(&self.training, row));
        held_out.retain(|&row| contains(&self.scored, row));
        let (mut values, mut rows) = (Vec::new(), BTreeSet::new());
        append_values(table, (0..row_count, column_count), &mut values);
        for &column in columns.iter().filter(|&&column| column < column_count) {
            let get_value = |row: usize| values[row * column_count + column];
            let symbols: HashSet<u64> =
                training_rows.iter().map(|&row| get_value(row).to_bits()).collect();
            let is_unseen = |&row: &usize| {
                !get_value(row).is_nan() && !symbols.contains(&get_value(row).to_bits())
            };
            rows.extend(held_out.iter().copied().filter(is_unseen));
        }
        Ok(rows)
    }

    /// Removes `rows` from those to score.
    pub fn exclude_rows(&mut self, rows: &BTreeSet<usize>) {
        match &mut self.scored.weights {
            Some(weights) => rows.iter().for_each(|&row| weights.to_mut()[row] = 0.0),
            None => self.scored.masked_rows.extend(rows.iter().map(|&row| row..row + 1)),
        }
    }
}

fn require_folds(fold_count: usize, observations: f64) -> Result<()> {
    let expected = format_args!("at most the {observations} observations");
    Error::require(fold_count as f64 <= observations, "the number of folds", fold_count, expected)
}
