//! The bootstrap particle filter.

use rand::{Rng, RngExt};

use super::{
    BatchedBelief, ConditionalDensity, ConditionalSampler, Dynamics, Emission, NormalTrack,
    StateBelief, StateSpace, Step,
};
use crate::Result;
use crate::data::Support;
use crate::distributions::wrap_angle;
use crate::error::require_count;
use crate::numeric::special::normalize_logs;
use crate::numeric::{SeededRng, parallel, require_size, seeded, substream, zeros};

/// The number of particles that one parallel task propagates or weights. Each task has its own random stream.
const PARTICLES_PER_TASK: usize = 1024;

/// A weighted sample of states, from [`new`](Self::new) or [`StateSpace::with_particles`].
///
/// It is resampled, systematically, whenever its effective size falls below half. Its track holds
/// means and covariances, with angles averaged on the circle.
#[derive(Debug)]
pub struct Particles {
    pub(super) states: Vec<f64>,
    pub(super) log_weights: Vec<f64>,
    pub(super) weights: Vec<f64>,
    pub(super) angles: Vec<bool>,
    pub(super) rng: SeededRng,
    pub(super) buffer: Vec<f64>,
    /// The index of each particle's ancestor, if the last prediction resampled, and otherwise empty.
    pub(super) ancestors: Vec<usize>,
    /// The step of the last prediction.
    pub(super) step_index: usize,
}

impl Clone for Particles {
    fn clone(&self) -> Self {
        let [states, log_weights, weights] =
            [&self.states, &self.log_weights, &self.weights].map(Vec::clone);
        Self {
            states,
            log_weights,
            weights,
            angles: self.angles.clone(),
            rng: self.rng.clone(),
            buffer: Vec::new(),
            ancestors: Vec::new(),
            step_index: 0,
        }
    }

    fn clone_from(&mut self, source: &Self) {
        self.states.clone_from(&source.states);
        self.log_weights.clone_from(&source.log_weights);
        self.weights.clone_from(&source.weights);
        self.angles.clone_from(&source.angles);
        self.rng.clone_from(&source.rng);
    }
}

impl<B: StateBelief, D: ConditionalSampler + Clone, E: ConditionalDensity + Clone>
    StateSpace<B, D, E>
{
    /// The same model, filtered by `count` particles. As they grow in number its beliefs and its
    /// likelihood become exact, so it is the reference for an approximate filter.
    pub fn with_particles(
        &self,
        count: usize,
        rng: &mut (impl Rng + ?Sized),
    ) -> Result<StateSpace<Particles, D, E>> {
        let particles = Particles::new(&self.initial, count, rng)?;
        StateSpace::new(particles, self.dynamics.clone(), self.emission.clone())
    }
}

impl Particles {
    /// `count` draws from `belief`. As the first belief of a [`StateSpace`], they accept any dynamics that are a
    /// [`ConditionalSampler`], and any emission that is a [`ConditionalDensity`].
    pub fn new(
        belief: &impl StateBelief,
        count: usize,
        rng: &mut (impl Rng + ?Sized),
    ) -> Result<Self> {
        let width = belief.width();
        require_size("the number of particles times their size", count.saturating_mul(width))?;
        let angles = (0..width).map(|j| belief.is_angle(j)).collect();
        let mut particles = Self::with_equal_weights(angles, count, seeded(rng.next_u64()));
        belief.draw(&mut particles.rng, &mut particles.states).map(|()| particles)
    }

    /// `count` particles at zero.
    pub(super) fn with_equal_weights(angles: Vec<bool>, count: usize, rng: SeededRng) -> Self {
        Self {
            states: vec![0.0; count * angles.len()],
            log_weights: vec![-(count as f64).ln(); count],
            weights: vec![(count as f64).recip(); count],
            angles,
            rng,
            buffer: Vec::new(),
            ancestors: Vec::new(),
            step_index: 0,
        }
    }

    /// Each particle's state and weight. The weights sum to 1.
    pub fn iter(&self) -> impl Iterator<Item = (&[f64], f64)> {
        self.states.chunks_exact(self.width()).zip(self.weights.iter().copied())
    }

    /// The weighted mean.
    pub fn mean(&self) -> nalgebra::DVector<f64> {
        let mut mean = nalgebra::DVector::zeros(self.width());
        self.write_mean(mean.as_mut_slice());
        mean
    }

    /// The effective sample size, `1 / Σ weight²`.
    pub fn effective_size(&self) -> f64 {
        self.iter().map(|(_, weight)| weight * weight).sum::<f64>().recip()
    }

    fn write_mean(&self, mean: &mut [f64]) {
        let mut sines = zeros::<f64>(mean.len());
        mean.fill(0.0);
        for (state, weight) in self.iter() {
            for (j, &x) in state.iter().enumerate() {
                let (sine, cosine_or_value) = if self.angles[j] { x.sin_cos() } else { (0.0, x) };
                sines[j] += weight * sine;
                mean[j] += weight * cosine_or_value;
            }
        }
        (0..mean.len()).filter(|&j| self.angles[j]).for_each(|j| mean[j] = sines[j].atan2(mean[j]));
    }

    /// Systematic resampling: fills `out` with the states at the cumulative weights `(i + offset) / count`,
    /// where `offset` is in `[0, 1)`. Calls `visit` with the index of each.
    fn resample(&self, offset: f64, out: &mut [f64], mut visit: impl FnMut(usize)) {
        let (count, mut weights) =
            ((out.len() / self.width()) as f64, self.weights.iter().enumerate());
        let (mut index, mut cumulative_weight) = (0, 0.0);
        for (i, out) in out.chunks_exact_mut(self.width()).enumerate() {
            while cumulative_weight <= (i as f64 + offset) / count
                && let Some((next, &weight)) = weights.next()
            {
                (index, cumulative_weight) =
                    (if weight > 0.0 { next } else { index }, cumulative_weight + weight);
            }
            out.copy_from_slice(&self.states[index * out.len()..][..out.len()]);
            visit(index);
        }
    }
}

/// Runs `task` on each block of `states`, with its index and its `width` values of `out` per particle.
pub(super) fn for_each_particle_block(
    (states, state_width): (&[f64], usize),
    (out, width): (&mut [f64], usize),
    task: impl Fn(usize, &[f64], &mut [f64]) -> Result<()> + Sync,
) -> Result<()> {
    if out.len() <= PARTICLES_PER_TASK * width {
        return task(0, states, out);
    }
    let particle_blocks = states
        .chunks(PARTICLES_PER_TASK * state_width)
        .zip(out.chunks_mut(PARTICLES_PER_TASK * width));
    let results = parallel::map(particle_blocks.enumerate(), |(index, (states, out))| {
        task(index, states, out)
    });
    results.into_iter().collect()
}

impl BatchedBelief for Particles {}

impl StateBelief for Particles {
    type Track = NormalTrack;

    fn width(&self) -> usize {
        self.angles.len()
    }

    fn is_angle(&self, column: usize) -> bool {
        self.angles[column]
    }

    fn draw(&self, rng: &mut SeededRng, out: &mut [f64]) -> Result<()> {
        out.chunks_exact_mut(self.width())
            .for_each(|state| self.resample(rng.random(), state, drop));
        Ok(())
    }

    fn summary_len(&self) -> usize {
        self.width() * (self.width() + 1)
    }

    fn summarize(&mut self, out: &mut [f64]) {
        let (n, mut deviation) = (self.width(), zeros::<f64>(self.width()));
        let (mean, covariance) = out.split_at_mut(n);
        self.write_mean(mean);
        covariance.fill(0.0);
        for (state, weight) in self.iter() {
            for j in 0..n {
                deviation[j] = if self.angles[j] {
                    wrap_angle(state[j] - mean[j])
                } else {
                    state[j] - mean[j]
                };
            }
            for (column, deviation_j) in covariance.chunks_exact_mut(n).zip(&deviation) {
                column
                    .iter_mut()
                    .zip(&deviation)
                    .for_each(|(sum, deviation_i)| *sum += weight * (deviation_i * deviation_j));
            }
        }
    }

    fn track(&self, summaries: Vec<f64>, log_likelihood: f64) -> NormalTrack {
        NormalTrack::new(self.width(), summaries, log_likelihood)
    }
}

impl<D: ConditionalSampler> Dynamics<Particles> for D {
    fn check(&self, belief: &Particles) -> Result<()> {
        require_count("columns in a state", belief.width(), self.widths().state)?;
        require_count("columns in the next state", belief.width(), self.widths().draw)
    }

    fn inputs(&self) -> usize {
        self.widths().input
    }

    fn predict(&self, step: Step<'_>, belief: &mut Particles) -> Result<()> {
        let (count, width) = (belief.log_weights.len() as f64, belief.width());
        let mut buffer = std::mem::take(&mut belief.buffer);
        buffer.resize(belief.states.len(), 0.0);
        let mut ancestors = std::mem::take(&mut belief.ancestors);
        ancestors.clear();
        ancestors.reserve(belief.weights.len());
        if belief.effective_size() < 0.5 * count {
            let offset = belief.rng.random();
            belief.resample(offset, &mut buffer, |index| ancestors.push(index));
            belief.log_weights.fill(-count.ln());
            belief.weights.fill(count.recip());
        } else {
            std::mem::swap(&mut buffer, &mut belief.states);
        }
        let seed = belief.rng.next_u64();
        let result = for_each_particle_block(
            (&buffer, width),
            (&mut belief.states, width),
            |index, states, out| {
                super::simulate::draw(self, step, states, &mut substream(seed, index), out)
            },
        );
        (belief.buffer, belief.ancestors, belief.step_index) = (buffer, ancestors, step.index);
        result
    }
}

impl<E: ConditionalDensity> Emission<Particles> for E {
    fn width(&self) -> usize {
        self.widths().draw
    }

    fn support(&self, column: usize) -> Support {
        ConditionalDensity::support(self, column)
    }

    fn list_missing_groups(&self) -> Vec<usize> {
        ConditionalDensity::list_missing_groups(self)
    }

    fn check(&self, belief: &Particles) -> Result<()> {
        require_count("columns in a state", belief.width(), self.widths().state)
    }

    fn inputs(&self) -> usize {
        self.widths().input
    }

    fn update(&self, step: Step<'_>, belief: &mut Particles, x: &[f64]) -> Result<f64> {
        let states = (&belief.states[..], belief.angles.len());
        for_each_particle_block(states, (&mut belief.log_weights, 1), |_, states, out| {
            self.add_log_weights(step, states, x, out)
        })?;
        let evidence = normalize_logs(&mut belief.log_weights);
        belief
            .weights
            .iter_mut()
            .zip(&belief.log_weights)
            .for_each(|(weight, log)| *weight = log.exp());
        Ok(evidence)
    }
}
