//! Samples of series models, and of filters and optimizers that are under way.

use goal::Result;
use goal::filtering::{Dynamics, Emission, Filter, FilterState, StateBelief};
use goal::prelude::*;

use super::{Answers, Samples, bits, cells};
use crate::support::*;

const COUNTS: [f64; 4] = [1.0, 7.0, 0.0, 3.0];

/// The evidence of each of some more observations, and where that leaves the filter.
pub fn continue_filtering<B: StateBelief, D: Dynamics<B>, E: Emission<B>>(
    mut filter: Filter<B, D, E>,
) -> Answers {
    let evidence = COUNTS.iter().map(|&x| filter.step(x)).collect::<Result<Vec<_>>>()?;
    Ok([evidence, vec![filter.log_likelihood(), filter.steps() as f64]].concat())
}

fn start_filter<B: StateBelief, D: Dynamics<B>, E: Emission<B>>(
    mut filter: Filter<B, D, E>,
) -> Result<Filter<B, D, E>> {
    [2.0, 9.0].into_iter().try_for_each(|x| filter.step(x).map(drop))?;
    filter.skip().map(|()| filter)
}

pub fn add(samples: &mut Samples) -> Result<()> {
    finite(samples)?;
    normal(samples)?;
    optimizers(samples)
}

pub fn hidden_markov() -> Result<HiddenMarkov<Poisson>> {
    Hmm::with([0.3, 0.7], &matrix![0.9, 0.1; 0.0, 1.0], &[Poisson::with(1.0)?, Poisson::with(6.0)?])
}

fn finite(s: &mut Samples) -> Result<()> {
    let model = hidden_markov()?;
    s.add("markov-chain", model.dynamics().clone(), |chain| Ok(cells(&chain.transition())));
    s.add("states", model.initial().clone(), |belief| Ok(belief.probabilities()));
    s.add("filter-finite", start_filter(model.online())?, continue_filtering);
    s.add("statistics", model.statistics(&COUNTS)?, |mut statistics| {
        statistics.merge(&statistics.model().statistics(&[9.0, 2.0])?)?;
        Ok(cells(&statistics.maximize()?.transition()))
    });
    // The first state's probability is then far below the least `f64`.
    let mut certain = model.online();
    certain.step(900.0)?;
    s.add("filter-faint-state", certain, |filter| {
        Ok(filter.belief().distribution().coords().to_vec())
    });
    let constrained = model.holding(&[Part::State(1), Part::Transition]);
    s.add("hidden-markov", constrained, |model| Ok(cells(&model.smooth(&COUNTS)?.probabilities())));
    Ok(())
}

fn linear_model() -> Result<Kalman> {
    let motion = Linear::new(&dmatrix![0.9, 1.0; 0.0, 0.8], &dmatrix![0.0, 0.0; 0.0, 0.1])?;
    let start = NormalBelief::with(&dvector![0.1, 0.2], &dmatrix![1.0, 1.0; 1.0, 1.0])?;
    StateSpace::new(start, motion, Linear::new(&dmatrix![1.0, 0.3], &dmatrix![2.5])?)
}

fn normal(s: &mut Samples) -> Result<()> {
    let plain = linear_model()?;
    let pushed = plain.dynamics().clone().with_control(&dmatrix![0.5; 1.5])?;
    let gauges: Vec<_> = (0..8).map(|i| dmatrix![1.0, 0.1 * f64::from(i)]).collect();
    let gauge = Linear::varying(&gauges, &[dmatrix![0.3]])?.with_offset(&dvector![0.7])?;
    let full = StateSpace::new(plain.initial().forgetting([1])?, pushed.clone(), gauge)?;
    let mut filter = full.online();
    filter.set_input(0.4)?;
    s.add("filter-kalman-diffuse", filter.clone(), continue_filtering);
    s.add("filter-kalman", start_filter(filter)?, continue_filtering);
    s.add("normal-belief", full.initial().clone(), |belief| Ok(cells(&belief.covariance())));
    s.add("linear", pushed, |map| Ok([cells(&map.matrix()), cells(&map.noise())].concat()));
    s.add("kalman", full.holding(&[Part::Offsets, Part::EmissionNoise]), |model| {
        let track = model.smooth(&Series::new(&COUNTS)?.with_inputs(&COUNTS)?)?;
        Ok([cells(&track.means()), cells(&track.variances())].concat())
    });

    let swarm = plain.with_particles(5, &mut seeded(0))?;
    s.add("particles", swarm.initial().clone(), |swarm| Ok(swarm.mean().as_slice().to_vec()));
    s.add("filter-particles", start_filter(swarm.online())?, continue_filtering);

    let noise = Normal::with(0.0, 0.5)?;
    let sense = Likelihood::linear(&noise, MultivariateNormal::new(2), &dmatrix![1.0, 0.3])?;
    let rectified = StateSpace::new(plain.initial().clone(), plain.dynamics().clone(), sense)?;
    s.add("kalman-rectified", rectified, |model| continue_filtering(model.online()));

    let state = start_filter(build_circular_model()?.online())?.state();
    s.add("filter-state", state, |state| {
        continue_filtering(build_circular_model()?.resume(state)?)
    });
    Ok(())
}

fn build_circular_model() -> Result<StateSpace<Point<Standard, VonMises>, Circular, Circular>> {
    let turning = Circular::new(|angle| angle + 0.5, 100.0)?;
    StateSpace::new(VonMises::with(0.0, 1.0)?, turning, Circular::new(|angle| angle, 20.0)?)
}

/// Takes steps on a quartic from a fixed start, and returns the end.
fn descend<T: Real>(optimizer: &mut impl Optimizer<Cartesian, Euclidean, T>) -> Answers {
    let space = Euclidean::new(9);
    let mut point = space.cartesian(super::distributions::ramp(9))?.cast::<T>()?;
    for _ in 0..3 {
        let slopes: Vec<T> = point.coords().iter().map(|&x| x * x * x + x).collect();
        optimizer.step(&mut point, &Cotangent::new(space, slopes)?)?;
    }
    Ok(point.coords().iter().map(|x| x.f64()).collect())
}

fn optimizers(s: &mut Samples) -> Result<()> {
    macro_rules! warm {
        ($name:literal, $real:ty, $optimizer:expr) => {
            let mut optimizer = $optimizer;
            descend::<$real>(&mut optimizer)?;
            s.add($name, optimizer, |mut optimizer| descend::<$real>(&mut optimizer));
        };
    }
    warm!("gradient-descent", f64, GradientDescent::new(0.1));
    warm!("natural-gradient", f64, NaturalGradient::new(0.1).damping(0.3));
    warm!("momentum", f64, Momentum::new(0.1, 0.9));
    warm!("adam", f64, Adam::new(0.01).decays(0.8, 0.99).epsilon(1e-7));
    warm!("adam-single-precision", f32, Adam::new(0.01));
    warm!("lbfgs", f64, Lbfgs::new().memory(usize::MAX));
    warm!("conjugate-gradient", f64, ConjugateGradient::new());
    Ok(())
}

#[test]
fn a_steady_state_kalman_filter_resumes_within_rounding_error() -> Result<()> {
    let mut filter = linear_model()?.online();
    for step in 0..500 {
        filter.step(COUNTS[step % 4])?;
    }
    let loaded: Filter<NormalBelief, Linear, Linear> = Filter::from_json(&filter.to_json()?)?;
    let (original, other) = (filter.belief(), loaded.belief());
    assert_eq!(bits(original.covariance().as_slice()), bits(other.covariance().as_slice()));
    assert_close(&continue_filtering(loaded)?, &continue_filtering(filter)?, 1e-12);
    Ok(())
}

#[test]
fn a_state_is_rejected_by_a_model_of_another_size() -> Result<()> {
    let json = linear_model()?.online().state().to_json()?;
    let walk = Linear::new(&dmatrix![1.0], &dmatrix![1.0])?;
    let level = StateSpace::new(NormalBelief::diffuse(1)?, walk.clone(), walk)?;
    let resumed = level.resume(FilterState::from_json(&json)?);
    assert_error(resumed, ErrorKind::ShapeMismatch, &["the dynamics", "expected 2 rows"]);
    Ok(())
}

#[test]
fn a_loaded_model_keeps_its_fixed_parameters() -> Result<()> {
    let chain = matrix![0.9, 0.1; 0.3, 0.7];
    let model = Hmm::with([0.5, 0.5], &chain, &hidden_markov()?.components())?;
    let model = model.with_stationary_start()?.holding(&[Part::State(1)]);
    let loaded = HiddenMarkov::<Poisson>::from_json(&model.to_json()?)?.em_step(&COUNTS)?;
    assert_eq!(loaded.components()[1], model.components()[1]);
    assert_eq!(loaded.to_json()?, model.em_step(&COUNTS)?.to_json()?);
    Ok(())
}
