//! Exact sampling.

use nalgebra::DMatrix;
use rand::Rng;
use rand::distr::Distribution;

use super::{Parametrized, Standard, Valued, observed_width, read_totals, require_no_totals};
use crate::data::Observations;
use crate::geometry::{Manifold, Point, Transition};
use crate::numeric::{Buffer, MAX_SIZE, Real, parallel, substream, zeros};
use crate::simd::elementwise::all_finite;
use crate::{Error, Result};

/// A family that can be sampled exactly.
#[diagnostic::on_unimplemented(
    message = "`{Self}` has no exact sampler",
    note = "a family of your own needs `Generative`; a Boltzmann machine or an RBM is sampled by `gibbs`"
)]
pub trait Generative: Parametrized {
    /// Writes one draw from the standard coordinates `p`, with a value for each column.
    fn draw_one<R: Rng + ?Sized>(&self, p: &[f64], rng: &mut R, out: &mut [f64]);

    /// Fills `out` with independent draws. It holds one whole column after another, latent columns included,
    /// so it has `out.len() / width` rows. Override it if many draws can share some work.
    fn draw_many<R: Rng + ?Sized>(&self, p: &[f64], rng: &mut R, out: &mut [f64]) {
        let (rows, mut row) = (out.len() / self.width(), zeros(self.width()));
        for i in 0..rows {
            self.draw_one(p, rng, &mut row);
            out[i..].iter_mut().step_by(rows).zip(&row).for_each(|(out, &x)| *out = x);
        }
    }

    /// The number of totals that a row is conditional on: one for each factor such as
    /// [`Multinomial::any_total`](crate::distributions::Multinomial::any_total).
    fn count_totals(&self) -> usize {
        0
    }

    /// Appends those totals of the observed columns `x`.
    fn append_totals(&self, _x: &[f64], _out: &mut Vec<f64>) {}

    /// [`draw_many`](Self::draw_many) given `totals`, which holds one whole column for each of those.
    fn draw_given_totals<R: Rng + ?Sized>(
        &self,
        p: &[f64],
        _totals: &[f64],
        rng: &mut R,
        out: &mut [f64],
    ) {
        self.draw_many(p, rng, out);
    }
}

/// Implements `draw_one` for a family that has its own `draw_many`.
macro_rules! one_of_many {
    () => {
        #[inline]
        fn draw_one<R: rand::Rng + ?Sized>(&self, p: &[f64], rng: &mut R, out: &mut [f64]) {
            self.draw_many(p, rng, out);
        }
    };
}

pub(crate) use one_of_many;

/// Returns `rows * columns`, or an error if that exceeds `MAX_SIZE`.
pub(crate) fn sample_size(rows: usize, columns: usize) -> Result<usize> {
    let (size, limit) = (rows.saturating_mul(columns), format_args!("at most {MAX_SIZE}"));
    Error::require(size <= MAX_SIZE, "the number of values in a sample", size, limit).map(|()| size)
}

impl<C, F: Manifold, T: Real> Point<C, F, T> {
    /// `count` independent observations, one in each row.
    ///
    /// Large samples are drawn on all threads, from generators that `rng` seeds. For one draw at a
    /// time, a distribution is also a rand [`Distribution`].
    ///
    /// ```
    /// use goal::prelude::*;
    ///
    /// let (p, mut rng) = (Poisson::with(4.0)?, seeded(1));
    /// assert_relative_eq!(p.sample(10_000, &mut rng)?.mean(), 4.0, epsilon = 0.1);
    /// let one: f64 = rng.sample(&p);
    /// # Ok::<(), goal::Error>(())
    /// ```
    pub fn sample<R: Rng + ?Sized>(&self, count: usize, rng: &mut R) -> Result<DMatrix<T>>
    where
        F: Generative + Transition<C, Standard>,
    {
        require_no_totals(self.manifold().count_totals())?;
        self.sample_observed(&DMatrix::zeros(count, 0), rng)
    }

    /// One observation for each row of `totals`, from a family that is conditional on them, such as
    /// [`Multinomial::any_total`](crate::distributions::Multinomial::any_total). A product needs a column of
    /// totals for each such factor.
    pub fn sample_given_totals<R: Rng + ?Sized>(
        &self,
        totals: &(impl Observations + ?Sized),
        rng: &mut R,
    ) -> Result<DMatrix<T>>
    where
        F: Generative + Transition<C, Standard>,
    {
        self.sample_observed(&read_totals(totals, self.manifold().count_totals())?, rng)
    }

    /// The observed columns of one draw for each row of the valid `totals`, which may have no columns.
    pub(crate) fn sample_observed<R: Rng + ?Sized>(
        &self,
        totals: &DMatrix<f64>,
        rng: &mut R,
    ) -> Result<DMatrix<T>>
    where
        F: Generative + Transition<C, Standard>,
    {
        let family = self.manifold();
        self.sample_columns(totals, observed_width(family), |j| family.observed_column(j), rng)
    }

    /// Like [`sample`](Self::sample), with the latent columns too: a mixture's label comes last.
    pub fn sample_joint<R: Rng + ?Sized>(&self, count: usize, rng: &mut R) -> Result<DMatrix<T>>
    where
        F: Generative + Transition<C, Standard>,
    {
        require_no_totals(self.manifold().count_totals())?;
        self.sample_columns(&DMatrix::zeros(count, 0), self.manifold().width(), |j| j, rng)
    }

    /// Draws a row for each row of `totals`, in parallel batches. Output column `j` is column `source_column(j)`
    /// of the joint draw.
    fn sample_columns<R: Rng + ?Sized>(
        &self,
        totals: &DMatrix<f64>,
        column_count: usize,
        source_column: impl Fn(usize) -> usize + Sync,
        rng: &mut R,
    ) -> Result<DMatrix<T>>
    where
        F: Generative + Transition<C, Standard>,
    {
        let (family, width, count) = (self.manifold(), self.manifold().width(), totals.nrows());
        let mut values = vec![T::of(0.0); sample_size(count, column_count)?];
        // Long enough to amortize a sampler's set-up, short enough to stay in the cache.
        let batch_length = ((1 << 15) / width).max(1024);
        let mut tasks: Vec<Vec<&mut [T]>> =
            (0..count.div_ceil(batch_length)).map(|_| Vec::new()).collect();
        for column in values.chunks_exact_mut(count.max(1)) {
            (tasks.iter_mut().zip(column.chunks_mut(batch_length)))
                .for_each(|(task, segment)| task.push(segment));
        }
        let seed = rng.next_u64();
        let is_finite = self.read_standard(|p| {
            let fill_batch =
                |draws: &mut Vec<f64>, (index, mut columns): (usize, Vec<&mut [T]>)| {
                    let (rows, rng) = (columns[0].len(), &mut substream(seed, index));
                    let totals = Vec::from_iter(totals.column_iter().flat_map(|column| {
                        (0..rows).map(move |row| column[index * batch_length + row])
                    }));
                    if let ([column], 1) = (&mut columns[..], width) {
                        T::written(column, |column| {
                            family.draw_given_totals(p, &totals, rng, column)
                        });
                        return all_finite(column);
                    }
                    draws.resize(rows * width, 0.0);
                    family.draw_given_totals(p, &totals, rng, draws);
                    columns.iter_mut().enumerate().all(|(j, column)| {
                        (column.iter_mut().zip(&draws[source_column(j) * rows..]))
                            .for_each(|(out, &draw)| *out = T::of(draw));
                        all_finite(column)
                    })
                };
            Ok(!parallel::map_with(tasks.into_iter().enumerate(), Vec::new, fill_batch)
                .contains(&false))
        })?;
        is_finite
            .then(|| DMatrix::from_vec(count, column_count, values))
            .ok_or_else(|| Error::overflow("a draw"))
    }
}

/// One observation at a time, as in `rng.sample(&p)`. A draw beyond the range of `T` is infinite.
impl<F: Generative + Valued, T: Real> Distribution<F::Value<T>> for Point<Standard, F, T> {
    #[inline]
    fn sample<R: Rng + ?Sized>(&self, rng: &mut R) -> F::Value<T> {
        let (family, mut row) = (self.manifold(), zeros(self.manifold().width()));
        self.read(|p| family.draw_one(p, rng, &mut row));
        if family.latent_width() == 0 {
            return family.value(&row);
        }
        family.value(
            &(0..observed_width(family))
                .map(|j| row[family.observed_column(j)])
                .collect::<Buffer>(),
        )
    }
}
