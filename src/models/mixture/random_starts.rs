//! Starts for latent class models, whose optima are many and close, and are poorly covered by k-means.

use std::ops::ControlFlow;

use rand::RngExt;

use super::DynMixture;
use crate::Result;
use crate::data::Dataset;
use crate::family::StartGenerator;
use crate::family::batch::Passes;
use crate::numeric::special::arg_max;
use crate::numeric::{Real, SeededRng, substream};

/// With more columns the classes overlap little, and a random partition is a poor start.
const MAX_COLUMN_COUNT: usize = 48;

/// The fraction of each row that a random start spreads over all the components.
const LABEL_SMOOTHING: f64 = 0.1;

/// Values that are equal modulo this share their random terms.
const BUCKET_COUNT: usize = 16;

impl<T: Real> DynMixture<T> {
    /// Whether this is a latent class model: a mixture on a few columns, of which some are categorical.
    pub(super) fn is_latent_class_model(&self, data: &Dataset<'_, T>) -> bool {
        data.has_categories() && data.width() <= MAX_COLUMN_COUNT && !self.component().needs_start()
    }

    /// A generator that begins with two of the `partitioned` starts, and then alternates them with random ones.
    pub(super) fn interleave_random_starts<'a>(
        &'a self,
        data: &'a Dataset<'_, T>,
        seed: u64,
        partitioned: StartGenerator<'a>,
    ) -> Result<StartGenerator<'a>> {
        let pooled = Passes::new(self.component(), data).estimate_initial()?;
        Ok(Box::new(move |index| match index {
            0 | 1 => partitioned(index),
            _ if index % 2 == 0 => partitioned(index / 2 + 1),
            _ => {
                let labels = self.draw_labels(data, &mut substream(seed, index))?;
                self.start_from_labels(data, &pooled, &labels, LABEL_SMOOTHING, seed)
            }
        }))
    }

    /// Draws each row's component from its posterior under random probabilities for the discrete columns.
    fn draw_labels(&self, data: &Dataset<'_, T>, rng: &mut SeededRng) -> Result<Vec<usize>> {
        let mut draw_log_uniform = || rng.random::<f32>().max(1e-6).ln();
        let table_length = BUCKET_COUNT * self.component_count();
        let is_discrete = |&column: &usize| self.component().column_support(column).is_discrete();
        let columns = Vec::from_iter((0..data.width()).filter(is_discrete));
        let tables = Vec::from_iter((0..columns.len() * table_length).map(|_| draw_log_uniform()));
        let (mut labels, mut scores) = (Vec::new(), vec![0.0; self.component_count()]);
        data.scan(|batch| {
            for row in 0..batch.x.rows() {
                // With Gumbel noise, the highest score is a draw from the posterior.
                scores.fill_with(|| -(-draw_log_uniform()).ln());
                for (&column, table) in columns.iter().zip(tables.chunks_exact(table_length)) {
                    let value = batch.x.column(column)[row].f64();
                    if !value.is_nan() {
                        let terms = &table[value as usize % BUCKET_COUNT * scores.len()..];
                        scores.iter_mut().zip(terms).for_each(|(score, term)| *score += term);
                    }
                }
                labels.push(arg_max(scores.iter().map(|&score| f64::from(score))));
            }
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(labels)
    }
}
