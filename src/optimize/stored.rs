//! Saving optimizers, with all that they remember.

use super::gradient::require_decay;
use super::lbfgs::SecantPair;
use super::{Adam, ConjugateGradient, GradientDescent, Lbfgs, Momentum, NaturalGradient};
use crate::error::{
    require_all_finite, require_count, require_each, require_non_negative, require_positive,
    require_probability,
};
use crate::linalg::vector::dot;
use crate::numeric::Real;
use crate::saving::{Storable, kind, saved};
use crate::simd::adam::MAX_NARROW_SQUARE;
use crate::{Error, Result, storable};

saved!([] GradientDescent, [] NaturalGradient, [T] Momentum<T>, [T] Adam<T>, [] Lbfgs);
saved!([] ConjugateGradient);

storable! {
    [] ConjugateGradient = "ConjugateGradient";
    |optimizer| { history: Lbfgs = optimizer.history }
    Ok(Self { history })
}

storable! {
    [] GradientDescent = "GradientDescent";
    |optimizer| { rate = optimizer.rate }
    require_positive("the rate", rate).map(|()| Self::new(rate))
}

storable! {
    [] NaturalGradient = "NaturalGradient";
    |optimizer| { rate = optimizer.rate, damping: Option<f64> = optimizer.damping }
    {
        require_positive("the rate", rate)?;
        require_non_negative("the damping", damping.unwrap_or(0.0))?;
        Ok(Self { rate, damping })
    }
}

storable! {
    [T: Real + Storable] Momentum<T> = kind!("Momentum", T);
    |optimizer| {
        rate = optimizer.rate,
        decay = optimizer.decay,
        velocity: Vec<T> = optimizer.velocity.to_vec(),
    }
    {
        require_positive("the rate", rate)?;
        require_decay("the decay", decay)?;
        T::widened(&velocity, |velocity| require_all_finite("velocity", velocity))?;
        Ok(Self { rate, decay, velocity: velocity.into() })
    }
}

storable! {
    [T: Real + Storable] Adam<T> = kind!("Adam", T);
    |adam| {
        rate = adam.rate,
        decays = adam.decays,
        epsilon = adam.epsilon,
        decay_powers = adam.powers,
        squares_fit_f32 = adam.is_narrow,
        averages: Vec<T> = adam.averages.to_vec(),
        squares: Vec<T> = adam.squares.to_vec(),
    }
    {
        let (averages, squares, is_narrow) = (averages.into(), squares.into(), squares_fit_f32);
        let adam = Self { rate, decays, epsilon, powers: decay_powers, is_narrow, averages, squares };
        adam.check_settings().and_then(|()| adam.check_memory()).map(|()| adam)
    }
}

impl<T: Real> Adam<T> {
    /// A step in place relies on averages that some differentials could have left.
    fn check_memory(&self) -> Result<()> {
        require_each("decay_powers", &self.powers, |name, power| require_probability(name, power))?;
        require_count("squares, one for each average", self.averages.len(), self.squares.len())?;
        let widest = T::max_value().map_or(f64::MAX, T::f64);
        let largest = if self.is_narrow { 2.0 * MAX_NARROW_SQUARE } else { widest };
        for (i, (average, square)) in self.averages.iter().zip(&self.squares).enumerate() {
            let (holds, limit) =
                (average.f64().abs() <= largest.sqrt(), "that of some differentials");
            Error::require(holds, format_args!("averages[{i}]"), average, limit)?;
            let holds = (0.0..=largest).contains(&square.f64());
            Error::require(holds, format_args!("squares[{i}]"), square, limit)?;
        }
        Ok(())
    }
}

// `last` is a point and its differential, and a pair is a step and the change in the differential.
storable! {
    [] Lbfgs = "Lbfgs";
    |optimizer| {
        memory: usize = optimizer.memory,
        last: Option<[Vec<f64>; 2]> = optimizer.last,
        pairs: Vec<[Vec<f64>; 2]> =
            Vec::from_iter(optimizer.pairs.iter().map(|pair| [pair.step.clone(), pair.change.clone()])),
    }
    {
        Error::require(memory > 0, "the memory", memory, "at least 1")?;
        let count = last.as_ref().map_or(0, |last| last[0].len());
        for vector in last.iter().chain(&pairs).flatten() {
            require_count("coordinates, as in the last point", count, vector.len())?;
            require_all_finite("coordinate", vector)?;
        }
        let pairs = pairs.into_iter().enumerate().map(|(i, [step, change])| {
            let curvature = dot(&step, &change);
            require_positive(format_args!("the curvature of pair {i}"), curvature)?;
            Ok(SecantPair { step, change, curvature })
        });
        Ok(Self { memory, last, pairs: pairs.collect::<Result<_>>()? })
    }
}
