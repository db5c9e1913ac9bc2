//! The Gibbs sampler.

use nalgebra::DMatrix;
use rand::Rng;

use super::{Ais, Cooling, Estimate, Rows};
use crate::data::{Observations, Row, Support, find_violation};
use crate::error::{in_range, require_count, require_positive};
use crate::family::{ExponentialFamily, Natural, read_supported, sample_size};
use crate::geometry::Point;
use crate::numeric::linalg::dot;
use crate::numeric::{Real, SeededRng, require_size, seeded, zeros};
use crate::{Error, Result};

/// A model's chains and their Gibbs update. Every state passed to it is in the support.
pub trait Sweeper: Send {
    /// Resamples every unclamped column of every chain once.
    fn sweep(&mut self, temperature: f64, rng: &mut SeededRng) -> Result<()>;

    /// Copies the state of `chain` to `out`.
    fn write_state(&self, chain: usize, out: &mut [f64]);

    fn set_state(&mut self, chain: usize, x: &[f64]);

    /// Sets which columns are clamped, with one flag per column. Sweeps do not change a clamped column.
    fn set_clamped(&mut self, clamped: &[bool]) -> Result<()>;
}

/// Rejects parameters beyond 1e20, whose sums could overflow or override a clamp.
pub(crate) fn require_summable<T: Real>(theta: &[T]) -> Result<()> {
    let is_in_range = crate::simd::elementwise::is_within_magnitude(theta, T::of(1e20));
    is_in_range.then_some(()).ok_or_else(|| {
        Error::new(
            crate::ErrorKind::Overflow,
            "a parameter is beyond 1e20, which is too large to sample",
        )
    })
}

/// A family with a Gibbs sampler, whose normalizer must be summed or estimated.
#[diagnostic::on_unimplemented(
    message = "`{Self}` has no Gibbs sampler",
    note = "Boltzmann machines have one, and so do harmoniums of families that can be sampled"
)]
pub trait Sampled: ExponentialFamily {
    #[doc(hidden)]
    fn sweeper<'a, T: Real>(
        &'a self,
        theta: &'a [T],
        chains: usize,
        rng: &mut SeededRng,
    ) -> Result<Box<dyn Sweeper + 'a>>;

    /// The log-partition function at `theta`: summed if feasible, and otherwise estimated by `ais`.
    fn normalizer<T: Real>(&self, theta: &[T], ais: &Ais) -> Result<Estimate>;

    /// The log-likelihood of `data` at `theta`, summed over the rows with their weights.
    ///
    /// `data` has the visible units, which are the leading columns of a state. The remaining (hidden)
    /// columns are marginalized out, exactly or by `ais`.
    fn score<T: Real>(
        &self,
        theta: &[T],
        data: &(impl Observations + ?Sized),
        ais: &Ais,
    ) -> Result<Estimate>;
}

/// Markov chains that resample each part of a model conditional on the others, from [`Point::gibbs`].
///
/// At temperature `T` their stationary distribution has the natural parameters `θ / T`. A state is a row of the
/// family, with any hidden columns after the visible ones. After an error in its arguments a call has
/// changed nothing.
///
/// ```
/// use goal::prelude::*;
///
/// let magnet = Boltzmann::spins(Graph::torus(8, 8)?).uniform(0.0, 1.0)?;
/// let mut gibbs = magnet.gibbs(1, &mut seeded(0))?;
/// gibbs.clamp([(0, -1.0)])?;
/// gibbs.anneal(Cooling::geometric(4.0, 0.5, 500)?)?;
/// assert_eq!(magnet.energy(gibbs.state(0)?)?, -128.0);
/// # Ok::<(), goal::Error>(())
/// ```
pub struct Gibbs<'a> {
    sweeper: Box<dyn Sweeper + 'a>,
    support: Box<dyn Fn(usize) -> Support + Send + 'a>,
    chains: usize,
    clamped: Vec<bool>,
    row: Vec<f64>,
    temperature: f64,
    rng: SeededRng,
}

impl<F: Sampled, T: Real> Point<Natural, F, T> {
    /// Creates `chains` chains at temperature 1, from random states. Run burn-in sweeps before using them.
    pub fn gibbs(&self, chains: usize, rng: &mut (impl Rng + ?Sized)) -> Result<Gibbs<'_>> {
        let family = self.manifold();
        let support = Box::new(|column| family.support(column));
        Gibbs::new([chains, family.width()], support, seeded(rng.next_u64()), |rng| {
            family.sweeper(self.coords(), chains, rng)
        })
    }

    /// `-θ·s(x)`, for a whole state.
    pub fn energy(&self, x: impl Row) -> Result<f64> {
        let (x, mut statistic) = (read_supported(self.manifold(), x)?, zeros(self.coords().len()));
        self.manifold().statistic(&x, &mut statistic);
        in_range("the energy", 0.0 - self.read(|theta| dot(theta, &statistic)))
    }
}

impl<'a> Gibbs<'a> {
    /// Checks the numbers of `chains` and of columns, and then calls `create_sweeper`.
    pub(crate) fn new(
        [chains, width]: [usize; 2],
        support: Box<dyn Fn(usize) -> Support + Send + 'a>,
        mut rng: SeededRng,
        create_sweeper: impl FnOnce(&mut SeededRng) -> Result<Box<dyn Sweeper + 'a>>,
    ) -> Result<Self> {
        require_size("the number of chains", chains)?;
        // Each chain takes at least a few cache lines.
        sample_size(chains, width.max(64))?;
        let (sweeper, clamped, row) =
            (create_sweeper(&mut rng)?, vec![false; width], vec![0.0; width]);
        Ok(Self { sweeper, support, chains, clamped, row, temperature: 1.0, rng })
    }

    /// Sets the temperature of later sweeps.
    pub fn set_temperature(&mut self, temperature: f64) -> Result<()> {
        require_positive("the temperature", temperature).map(|()| self.temperature = temperature)
    }

    /// Sets the first `k` columns of chain `i` to row `i` of `data`, which has `k` columns. A single row is
    /// used for every chain.
    pub fn set_states(&mut self, data: &(impl Observations + ?Sized)) -> Result<()> {
        let (row_count, width) = data.table_shape()?;
        require_count("columns", width.min(self.row.len()), width)?;
        require_count(
            "rows, one for each chain",
            if row_count == 1 { 1 } else { self.chains },
            row_count,
        )?;
        let rows = Rows::<f64>::read(data, width, &self.support, None)?;
        require_count("rows that count", row_count, rows.len())?;
        if width == self.row.len() {
            (0..self.chains)
                .for_each(|chain| self.sweeper.set_state(chain, rows.row(chain % row_count)));
            return Ok(());
        }
        self.modify_states(|chain, state| {
            state[..width].copy_from_slice(rows.row(chain % row_count))
        })
    }

    /// For each `(column, value)`, sets the column to the value in every chain, and clamps it.
    pub fn clamp(&mut self, values: impl IntoIterator<Item = (usize, f64)>) -> Result<()> {
        let mut values: Vec<(usize, f64)> = values.into_iter().collect();
        values.sort_by_key(|&(column, _)| column);
        if let Some(pair) = values.array_windows().find(|[a, b]| a.0 == b.0 && a.1 != b.1) {
            return Err(Error::new(
                crate::ErrorKind::InvalidParameter,
                format!("unit {} is clamped to two values", pair[0].0),
            ));
        }
        let previously_clamped = self.clamped.clone();
        self.hold(values.iter().map(|&(column, _)| column))?;
        let result =
            self.modify_states(|_, state| values.iter().for_each(|&(column, x)| state[column] = x));
        result.or_else(|error| self.set_clamped(previously_clamped).and(Err(error)))
    }

    /// Also clamps `columns`, at their current values, which may differ between chains.
    pub fn hold(&mut self, columns: impl IntoIterator<Item = usize>) -> Result<()> {
        let (mut clamped, width) = (self.clamped.clone(), self.clamped.len());
        for column in columns {
            let requirement = format_args!("among the model's {width}, which are counted from 0");
            Error::require(column < width, "a clamped unit", column, requirement)?;
            clamped[column] = true;
        }
        self.set_clamped(clamped)
    }

    /// Unclamps every column.
    pub fn release(&mut self) -> Result<()> {
        self.set_clamped(vec![false; self.clamped.len()])
    }

    fn set_clamped(&mut self, clamped: Vec<bool>) -> Result<()> {
        self.sweeper.set_clamped(&clamped).map(|()| self.clamped = clamped)
    }

    /// Calls `change(chain, state)` on every chain. If any result is outside the support, no chain is changed.
    fn modify_states(&mut self, change: impl Fn(usize, &mut [f64])) -> Result<()> {
        for chain in 0..self.chains {
            self.sweeper.write_state(chain, &mut self.row);
            change(chain, &mut self.row);
            find_violation(&self.row, &self.support, true)
                .map_or(Ok(()), |violation| Err(violation.error()))?;
        }
        for chain in 0..self.chains {
            self.sweeper.write_state(chain, &mut self.row);
            change(chain, &mut self.row);
            self.sweeper.set_state(chain, &self.row);
        }
        Ok(())
    }

    /// Runs `count` sweeps, each of which resamples every unclamped column of every chain.
    pub fn sweep(&mut self, count: usize) -> Result<()> {
        (0..count).try_for_each(|_| self.sweeper.sweep(self.temperature, &mut self.rng))
    }

    /// Sweeps once at each temperature of `cooling`, and stays at the last.
    pub fn anneal(&mut self, cooling: Cooling) -> Result<()> {
        cooling.temperatures().try_for_each(|temperature| {
            self.set_temperature(temperature).and_then(|()| self.sweep(1))
        })
    }

    /// One sweep of a Boltzmann machine with no noise.
    pub(crate) fn sweep_at_zero_temperature(&mut self) -> Result<()> {
        self.sweeper.sweep(0.0, &mut self.rng)
    }

    /// The state of one chain.
    pub fn state(&mut self, chain: usize) -> Result<&[f64]> {
        Error::require(
            chain < self.chains,
            "the chain",
            chain,
            format_args!("below {}", self.chains),
        )?;
        self.sweeper.write_state(chain, &mut self.row);
        Ok(&self.row)
    }

    /// The current states: row `i` is the state of chain `i`.
    pub fn states(&mut self) -> DMatrix<f64> {
        let mut states = DMatrix::zeros(self.chains, self.row.len());
        match self.chains {
            1 => self.sweeper.write_state(0, states.as_mut_slice()),
            _ => self.write_states(&mut states, 0),
        }
        states
    }

    /// Runs `count` sweeps, and returns the states after each. Row `sweep * chains + chain` is the state of
    /// chain `chain` after sweep `sweep`, both counted from 0.
    pub fn record(&mut self, count: usize) -> Result<DMatrix<f64>> {
        sample_size(count.saturating_mul(self.chains), self.row.len())?;
        let mut states = DMatrix::zeros(count * self.chains, self.row.len());
        for sweep in 0..count {
            self.sweep(1)?;
            self.write_states(&mut states, sweep * self.chains);
        }
        Ok(states)
    }

    /// Writes the state of chain `i` to row `first_row + i` of `out`.
    fn write_states(&mut self, out: &mut DMatrix<f64>, first_row: usize) {
        for chain in 0..self.chains {
            self.sweeper.write_state(chain, &mut self.row);
            out.row_mut(first_row + chain).copy_from_slice(&self.row);
        }
    }
}
