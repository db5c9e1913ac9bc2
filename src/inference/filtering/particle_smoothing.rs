//! The backward pass of a particle filter: backward simulation, at a cost that is linear in the particles.
//!
//! A path moves to the ancestor of its particle, or to one of a few particles drawn by their filter weights, in
//! proportion to the transition density. That Gibbs step leaves the exact backward kernel invariant.

use rand::{Rng, RngExt};

use super::history::{History, StepRecord};
use super::particles::for_each_particle_block;
use super::{
    BackwardRecursion, BatchedBelief, ConditionalDensity, ForwardCache, Particles, Smoothable,
    StateBelief, Step,
};
use crate::numeric::special::sample_index;
use crate::numeric::{SeededRng, require_size, seeded, substream};
use crate::{ErrorKind, Result};

/// The ancestor and the proposals among which a path chooses at each step.
const CANDIDATE_COUNT: usize = 8;

impl ForwardCache for Particles {
    fn require_history_size(&self, step_count: usize) -> Result<()> {
        let size = step_count.saturating_mul(self.states.len() + 2 * self.weights.len());
        require_size(
            "the number of values that smoothing stores, steps × particles × (state size + 2)",
            size,
        )
    }

    /// Stores the states, the cumulative weights, the ancestors, and the step's index.
    fn record(&mut self, history: &mut History, _: u32) {
        let (count, mut total) = (self.weights.len(), 0.0);
        self.buffer.clear();
        self.buffer.extend(self.weights.iter().map(|weight| {
            total += weight;
            total
        }));
        self.buffer
            .extend((0..count).map(|i| self.ancestors.get(i).map_or(i, |&index| index) as f64));
        self.buffer.push(self.step_index as f64);
        history.push(&[&self.states, &self.buffer], self.states.len() + self.buffer.len());
    }
}

struct BackwardSimulation<'a, D> {
    dynamics: &'a D,
    particle_count: usize,
    /// The state of each path, with equal weights.
    paths: Particles,
    /// The index of each path's particle.
    indices: Vec<f64>,
    next_input: Vec<f64>,
    /// The mean and covariance of the paths. It is empty for a sampler, whose summary is its one path.
    moments: Vec<f64>,
}

impl<'a, D> BackwardSimulation<'a, D> {
    fn new(dynamics: &'a D, initial: &Particles, path_count: usize, rng: SeededRng) -> Self {
        Self {
            dynamics,
            particle_count: initial.weights.len(),
            paths: Particles::with_equal_weights(initial.angles.clone(), path_count, rng),
            indices: vec![0.0; path_count],
            next_input: Vec::new(),
            moments: Vec::new(),
        }
    }
}

impl<D> BatchedBelief for BackwardSimulation<'_, D> {}

impl<D: ConditionalDensity> BackwardRecursion for BackwardSimulation<'_, D> {
    fn step_back(&mut self, record: StepRecord<'_>, ends: u32) -> Result<()> {
        let (count, width) = (self.particle_count, self.paths.width());
        let (states, cumulative_weights) =
            record.per_step[..count * (width + 1)].split_at(count * width);
        let get_state = |index: usize| &states[index * width..][..width];
        let find_particle = |fraction: f64| {
            let target = fraction * cumulative_weights[count - 1];
            cumulative_weights.partition_point(|&sum| sum <= target).min(count - 1)
        };
        if ends != 0 {
            let (offset, path_count) = (self.paths.rng.random::<f64>(), self.indices.len() as f64);
            for (path, index) in self.indices.iter_mut().enumerate() {
                *index = find_particle((path as f64 + offset) / path_count) as f64;
            }
        } else {
            let (ancestors, seed) =
                (&record.later[count * (width + 1)..], self.paths.rng.next_u64());
            let (step, dynamics) =
                (Step { index: ancestors[count] as usize, input: &self.next_input }, self.dynamics);
            let move_paths = |block: usize, next_states: &[f64], indices: &mut [f64]| {
                let (mut rng, mut candidate_states) = (substream(seed, block), Vec::new());
                let mut has_density = true;
                for (next_state, index) in next_states.chunks_exact(width).zip(indices) {
                    *index = ancestors[*index as usize];
                    if !has_density {
                        continue;
                    }
                    let mut candidates = [*index as usize; CANDIDATE_COUNT];
                    candidates[1..].fill_with(|| find_particle(rng.random()));
                    candidate_states.clear();
                    candidate_states.extend(candidates.into_iter().flat_map(get_state));
                    let mut log_weights = [0.0; CANDIDATE_COUNT];
                    match dynamics.add_log_weights(
                        step,
                        &candidate_states,
                        next_state,
                        &mut log_weights,
                    ) {
                        // Under singular noise, only the ancestor can precede a particle.
                        Err(error) if error.kind() == ErrorKind::Unsupported => has_density = false,
                        result => result?,
                    }
                    let max_log = log_weights.into_iter().fold(f64::NEG_INFINITY, f64::max);
                    if has_density && max_log.is_finite() {
                        let weights = log_weights.map(|log| (log - max_log).exp());
                        *index = candidates[sample_index(&weights, rng.random())] as f64;
                    }
                }
                Ok(())
            };
            for_each_particle_block(
                (&self.paths.states, width),
                (&mut self.indices, 1),
                move_paths,
            )?;
        }
        for (state, &index) in self.paths.states.chunks_exact_mut(width).zip(&self.indices) {
            state.copy_from_slice(get_state(index as usize));
        }
        record.input.clone_into(&mut self.next_input);
        if !self.moments.is_empty() {
            self.paths.summarize(&mut self.moments);
        }
        Ok(())
    }

    fn summary(&self) -> &[f64] {
        if self.moments.is_empty() { &self.paths.states } else { &self.moments }
    }
}

impl<D: ConditionalDensity> Smoothable<Particles> for D {
    fn smoother(&self, initial: &Particles, _: usize) -> impl BackwardRecursion {
        // The complement gives another stream than the one that the filter's first step derives from this number.
        let rng = seeded(!initial.rng.clone().next_u64());
        let simulation = BackwardSimulation::new(self, initial, initial.weights.len(), rng);
        BackwardSimulation { moments: vec![0.0; initial.summary_len()], ..simulation }
    }

    fn sampler(&self, initial: &Particles, rng: SeededRng) -> impl BackwardRecursion {
        BackwardSimulation::new(self, initial, 1, rng)
    }
}
