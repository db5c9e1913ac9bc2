//! Saving state-space models, running filters and particles.

use super::{
    Constraints, Dynamics, Emission, Filter, FilterState, Part, Particles, StateBelief, StateSpace,
};
use crate::data::SUM_TOLERANCE;
use crate::error::{require_all_finite, require_count, require_finite};
use crate::numeric::require_size;
use crate::saving::{Source, Storable, kind, leaf, saved};
use crate::{Error, Result, storable};

saved!(
    [B, D, E] StateSpace<B, D, E>,
    [B, D, E] Filter<B, D, E>,
    [B] FilterState<B>,
    [] Particles,
);

const PARTS: [(Part, &str); 9] = [
    (Part::Initial, "initial"),
    (Part::Transition, "transition"),
    (Part::Emission, "emission"),
    (Part::TransitionNoise, "transition_noise"),
    (Part::EmissionNoise, "emission_noise"),
    (Part::TransitionCorrelations, "transition_correlations"),
    (Part::EmissionCorrelations, "emission_correlations"),
    (Part::Offsets, "offsets"),
    (Part::Controls, "controls"),
];

fn restore_part(source: &Source<'_>) -> Result<Part> {
    let name = String::restore(source)?;
    let state = name.strip_prefix("state ").and_then(|index| index.parse().ok());
    let named = PARTS.iter().find(|named| named.1 == name).map(|named| named.0);
    named.or(state.map(Part::State)).ok_or_else(|| source.expected("a part of a model"))
}

leaf!(
    [] Part = "Part",
    |part| match part {
        Part::State(index) => format!("state {index}").store(),
        _ => PARTS.iter().find(|named| named.0 == *part).map(|named| named.1.to_owned()).store(),
    },
    |source| restore_part(source)
);

storable! {
    [B: StateBelief + Storable, D: Dynamics<B> + Storable, E: Emission<B> + Storable]
    StateSpace<B, D, E> = kind!("StateSpace", B, D, E);
    |model| {
        initial = model.initial,
        dynamics = model.dynamics,
        emission = model.emission,
        held = model.constraints.fixed_parts,
        ties_start = model.constraints.ties_start,
    }
    Self::new(initial, dynamics, emission)
        .map(|model| Self { constraints: Constraints { fixed_parts: held, ties_start, ..Constraints::default() }, ..model })
}

storable! {
    [B: Storable] FilterState<B> = kind!("FilterState", B);
    |state| {
        belief = state.belief,
        steps: usize = state.steps,
        log_likelihood = state.log_likelihood,
        input: Vec<f64> = state.input,
    }
    {
        // The count must have room to go on.
        Error::require(steps <= usize::MAX / 2, "the number of steps", steps, "far smaller")?;
        require_finite("the log-likelihood", log_likelihood)?;
        require_all_finite("input", &input)?;
        Ok(Self { belief, steps, log_likelihood, input })
    }
}

storable! {
    [B: StateBelief + Storable, D: Dynamics<B> + Storable, E: Emission<B> + Storable]
    Filter<B, D, E> = kind!("Filter", B, D, E);
    |filter| { model: StateSpace<B, D, E> = filter.model, state = filter.state() }
    Self::from_validated_state(model, state)
}

// The weights are 1/n after resampling, which the exponentials of their logarithms need not be.
storable! {
    [] Particles = "Particles";
    |particles| {
        angles = particles.angles,
        states = particles.states,
        weights = particles.weights,
        log_weights = particles.log_weights,
        generator = particles.rng,
    }
    Self { states, log_weights, weights, ..Self::with_equal_weights(angles, 0, generator) }.checked()
}

impl Particles {
    fn checked(self) -> Result<Self> {
        let (count, width) = (self.weights.len(), self.angles.len());
        require_size("the number of particles times their size", count.saturating_mul(width))?;
        require_count("numbers in the states", count * width, self.states.len())?;
        require_count("log-weights", count, self.log_weights.len())?;
        require_all_finite("states", &self.states)?;
        for (i, (&weight, log)) in self.weights.iter().zip(&self.log_weights).enumerate() {
            let agrees = weight >= 0.0 && (log.exp() - weight).abs() <= 1e-9 * weight + 1e-300;
            let name = format_args!("weights[{i}]");
            Error::require(agrees, name, weight, "the exponential of its logarithm")?;
        }
        let sum: f64 = self.weights.iter().sum();
        Error::require((sum - 1.0).abs() <= SUM_TOLERANCE, "the sum of the weights", sum, 1)?;
        Ok(self)
    }
}
