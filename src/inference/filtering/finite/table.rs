//! An emission with one distribution for each state.

use super::DiscreteBelief;
use super::chain::require_state;
use super::scorer::BlockEmissionScorer;
use crate::Result;
use crate::data::Support;
use crate::error::require_count;
use crate::family::batch::{Kernel, Layout};
use crate::family::{Estimable, Generative, Standard, observed_width};
use crate::filtering::ConditionalWidths;
use crate::filtering::rectified::draw_observed;
use crate::filtering::recursion::EmissionScorer;
use crate::filtering::{ConditionalDensity, ConditionalSampler, Emission, Step};
use crate::geometry::{Point, Replicated};
use crate::numeric::{Buffer, SeededRng, require_size};

/// The emission of a hidden Markov model: a distribution from the family `F` for each state.
#[derive(Clone, Debug)]
pub struct Table<F> {
    pub(crate) family: F,
    pub(crate) coordinates: Vec<f64>,
    /// Added to each state's log-density in the passes over blocks. It is empty outside a variational E step.
    pub(crate) log_offsets: Vec<f64>,
}

impl<F: Estimable> Table<F> {
    /// The emission with these distributions, in the order of the states.
    pub fn new(distributions: &[Point<Standard, F>]) -> Result<Self> {
        require_size("the number of states", distributions.len())?;
        let joined = Replicated::join(distributions)?;
        Ok(Self::from_coordinates(joined.manifold().factor().clone(), joined.coords().to_vec()))
    }

    /// The emission whose states have these concatenated standard `coordinates`, which are not validated.
    pub(crate) fn from_coordinates(family: F, coordinates: Vec<f64>) -> Self {
        Self { family, coordinates, log_offsets: Vec::new() }
    }

    /// The distribution of each state.
    pub fn distributions(&self) -> Vec<Point<Standard, F>> {
        let point = |state| {
            Point::new_unchecked(self.family.clone(), Buffer::from(self.state_coordinates(state)))
        };
        (0..self.states()).map(point).collect()
    }

    pub(crate) fn states(&self) -> usize {
        self.coordinates.len() / self.family.standard_count()
    }

    /// The standard coordinates of the distribution of `state`.
    fn state_coordinates(&self, state: usize) -> &[f64] {
        let count = self.family.standard_count();
        &self.coordinates[state * count..][..count]
    }

    /// The kernel of all the states, whose sufficient statistics are centred on `centres`.
    pub(crate) fn kernel(&self, centres: &[f64], has_missing: bool) -> Box<dyn Kernel<f64>> {
        let layout = Layout::new(&self.family, self.states(), 0, &self.coordinates, centres);
        layout.with_missing_values(has_missing).kernel(&self.family)
    }

    /// Returns a function from a state's index to the log-density of the row `x`, in which NaN is missing.
    fn create_row_scorer(&self, x: &[f64]) -> impl Fn(usize) -> f64 {
        let has_missing = x.iter().any(|x| x.is_nan());
        let for_missing_data = has_missing.then(|| self.create_block_scorer(true).score_row(x));
        move |state| match &for_missing_data {
            Some(scores) => scores[state],
            None => self.family.log_density(self.state_coordinates(state), x),
        }
    }

    fn create_block_scorer(&self, has_missing: bool) -> BlockEmissionScorer {
        let kernel = self.kernel(&self.coordinates, has_missing);
        BlockEmissionScorer::new(kernel, self.states(), self.log_offsets.clone())
    }

    fn list_missing_group_sizes(&self) -> Vec<usize> {
        let mut sizes = Vec::new();
        self.family.list_missing_groups(&mut sizes);
        sizes
    }
}

impl<F: Estimable> Emission<DiscreteBelief> for Table<F> {
    fn width(&self) -> usize {
        observed_width(&self.family)
    }

    fn support(&self, column: usize) -> Support {
        self.family.support(self.family.observed_column(column))
    }

    fn column_schema(&self) -> Option<&crate::data::Schema> {
        self.family.column_schema()
    }

    fn list_missing_groups(&self) -> Vec<usize> {
        self.list_missing_group_sizes()
    }

    fn check(&self, belief: &DiscreteBelief) -> Result<()> {
        require_count("distributions, one for each state", belief.count, self.states())
    }

    fn update(&self, _: Step<'_>, belief: &mut DiscreteBelief, x: &[f64]) -> Result<f64> {
        Ok(belief.update_single_lane(self.create_row_scorer(x)))
    }

    fn supports_batches(&self) -> bool {
        true
    }

    fn observer(&self, has_missing: bool) -> impl EmissionScorer<DiscreteBelief> {
        self.create_block_scorer(has_missing)
    }
}

impl<F: Estimable + Generative> ConditionalSampler for Table<F> {
    fn widths(&self) -> ConditionalWidths {
        ConditionalWidths { state: 1, input: 0, draw: observed_width(&self.family) }
    }

    fn draw(
        &self,
        _: Step<'_>,
        states: &[f64],
        rng: &mut SeededRng,
        out: &mut [f64],
    ) -> Result<()> {
        crate::family::require_no_totals(self.family.count_totals())?;
        for (&state, x) in states.iter().zip(out.chunks_exact_mut(observed_width(&self.family))) {
            draw_observed(
                &self.family,
                self.state_coordinates(require_state(state, self.states())?),
                rng,
                x,
            );
        }
        Ok(())
    }
}

impl<F: Estimable + Generative> ConditionalDensity for Table<F> {
    fn support(&self, column: usize) -> Support {
        Emission::<DiscreteBelief>::support(self, column)
    }

    fn list_missing_groups(&self) -> Vec<usize> {
        self.list_missing_group_sizes()
    }

    fn add_log_weights(
        &self,
        _: Step<'_>,
        states: &[f64],
        x: &[f64],
        out: &mut [f64],
    ) -> Result<()> {
        let scores: Buffer = (0..self.states()).map(self.create_row_scorer(x)).collect();
        (states.iter().zip(out)).try_for_each(|(&state, out)| {
            require_state(state, scores.len()).map(|state| *out += scores[state])
        })
    }
}
