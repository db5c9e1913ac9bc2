//! The three experiments of section 7.3 of the dissertation, and the filters that know their dynamics.

use std::f64::consts::{PI, TAU};

use goal::filtering::{Dynamics, Emission, Step};
use goal::harmonium::Full;
use goal::network::BeliefParameterization;
use goal::population::RectifiedCode;
use goal::prelude::*;

use crate::common::figure::grid;
use crate::common::pendulum::{TIME_STEP, swing};

pub type Belief<S> = Point<Standard, S>;

pub trait Task {
    type Stimulus: BeliefParameterization + Moments;

    /// The name of each column of the state.
    const COLUMNS: &[&str];
    /// The dissertation's hidden units, and its score in percent.
    const HIDDEN: usize;
    const PUBLISHED: f64;

    fn code() -> goal::Result<PopulationCode<Self::Stimulus>>;

    /// The values of the first column at which tuning curves are drawn.
    fn list_stimuli() -> Vec<f64> {
        grid(-2.5, 2.5, 51).collect()
    }

    /// The true states, from zero on, with a row for each step.
    fn path(steps: usize, rng: &mut impl Rng) -> goal::Result<DMatrix<f64>>;

    /// The belief that knows nothing of the observations.
    fn prior() -> goal::Result<Belief<Self::Stimulus>>;

    fn error(belief: &Belief<Self::Stimulus>, state: &[f64]) -> goal::Result<f64> {
        Ok(-belief.log_density(state)?)
    }

    fn reference(
        code: &RectifiedCode<Self::Stimulus>,
        counts: &DMatrix<f64>,
    ) -> goal::Result<Vec<Belief<Self::Stimulus>>>;

    /// The tuning curves have a constant sum wherever the stimulus goes, so `ρ = 0`.
    fn rectified() -> goal::Result<RectifiedCode<Self::Stimulus>> {
        let (code, origin) = (Self::code()?, vec![0.0; Self::COLUMNS.len()]);
        let flat = Rectification {
            rho: vec![0.0; code.stimulus().dim()],
            constant: code.rates(&origin)?.sum(),
        };
        code.rectify_as(&flat, &[origin])
    }
}

fn walk(
    dynamics: &impl ConditionalSampler,
    steps: usize,
    rng: &mut impl Rng,
) -> goal::Result<DMatrix<f64>> {
    let mut path = DMatrix::zeros(steps, dynamics.widths().state);
    for (step, state) in dynamics.chain(vec![0.0; path.ncols()], rng)?.take(steps).enumerate() {
        path.set_row(step, &state?.transpose());
    }
    Ok(path)
}

fn wrap(angle: f64) -> f64 {
    (angle + PI).rem_euclid(TAU) - PI
}

fn even(low: f64, high: f64) -> Vec<f64> {
    (0..10).map(|i| low + (high - low) * f64::from(i) / 9.0).collect()
}

/// The filter whose prediction is this function of its belief.
fn filter_sequences<S: BeliefParameterization + Moments>(
    prior: Belief<S>,
    predict: fn(&Belief<S>) -> goal::Result<Belief<S>>,
    code: &RectifiedCode<S>,
    counts: &DMatrix<f64>,
) -> goal::Result<Vec<Belief<S>>> {
    struct Rule<B>(fn(&B) -> goal::Result<B>);

    impl<B> Dynamics<B> for Rule<B> {
        fn predict(&self, _: Step<'_>, belief: &mut B) -> goal::Result<()> {
            self.0(belief).map(|next| *belief = next)
        }
    }

    Ok(StateSpace::new(prior, Rule(predict), code.likelihood.clone())?
        .filter(counts)?
        .beliefs()
        .collect())
}

/// Red, green and blue follow a Markov chain.
pub struct Colours;

pub const TRANSITION: nalgebra::Matrix3<f64> =
    matrix![0.8, 0.15, 0.05; 0.25, 0.5, 0.25; 0.05, 0.15, 0.8];

impl Task for Colours {
    type Stimulus = Categorical;

    const COLUMNS: &[&str] = &["colour: red 0, green 1, blue 2"];
    const HIDDEN: usize = 100;
    const PUBLISHED: f64 = 95.4;

    fn code() -> goal::Result<PopulationCode<Categorical>> {
        let blue = DVector::from_fn(10, |i, _| (0.4 * i as f64 - 5.0).exp());
        PopulationCode::categorical(&DMatrix::from_fn(10, 3, |i, colour| {
            [blue[9 - i], blue.mean(), blue[i]][colour]
        }))
    }

    fn list_stimuli() -> Vec<f64> {
        vec![0.0, 1.0, 2.0]
    }

    fn path(steps: usize, rng: &mut impl Rng) -> goal::Result<DMatrix<f64>> {
        walk(&MarkovChain::new(&TRANSITION)?, steps, rng)
    }

    fn prior() -> goal::Result<Belief<Categorical>> {
        Categorical::with([1.0 / 3.0; 3])
    }

    fn reference(
        code: &RectifiedCode<Categorical>,
        counts: &DMatrix<f64>,
    ) -> goal::Result<Vec<Belief<Categorical>>> {
        let predict = |belief: &Belief<Categorical>| {
            Categorical::with(
                (TRANSITION.transpose() * DVector::from(belief.probabilities())).as_slice(),
            )
        };
        filter_sequences(Self::prior()?, predict, code, counts)
    }
}

/// A mouse wanders on a track, and is drawn towards home.
pub struct Mouse;

impl Task for Mouse {
    type Stimulus = Normal;

    const COLUMNS: &[&str] = &["position"];
    const HIDDEN: usize = 200;
    const PUBLISHED: f64 = 96.0;

    fn code() -> goal::Result<PopulationCode<Normal>> {
        PopulationCode::gaussian(&even(-7.0, 7.0), 2.0, 2.0)
    }

    fn path(steps: usize, rng: &mut impl Rng) -> goal::Result<DMatrix<f64>> {
        walk(&Linear::new(&matrix![1.0 - TIME_STEP], &matrix![TIME_STEP])?, steps, rng)
    }

    fn prior() -> goal::Result<Belief<Normal>> {
        Normal::with(0.0, 0.5)
    }

    fn reference(
        code: &RectifiedCode<Normal>,
        counts: &DMatrix<f64>,
    ) -> goal::Result<Vec<Belief<Normal>>> {
        const KEPT: f64 = 1.0 - TIME_STEP;
        let predict = |belief: &Belief<Normal>| {
            Normal::with(KEPT * belief.mean(), KEPT * KEPT * belief.variance() + TIME_STEP)
        };
        filter_sequences(Self::prior()?, predict, code, counts)
    }
}

/// An arm swings under random forces.
pub struct Pendulum;

type Arm = Pair<VonMises, Normal>;

impl Pendulum {
    fn dynamics() -> goal::Result<Nonlinear<Const<2>, Const<2>>> {
        Nonlinear::ode(swing, &matrix![0.0, 0.0; 0.0, 1.0], TIME_STEP, Integrator::Rk4)
    }

    /// The means of the extended Kalman filter that keeps the correlation of angle and velocity.
    pub fn full_kalman(counts: &DMatrix<f64>) -> goal::Result<DMatrix<f64>> {
        let sense = Proprioception {
            code: Self::rectified()?.likelihood,
            information: Self::code()?.fisher_information([0.0, 0.0])?[(0, 0)],
        };
        let prior = NormalBelief::with(&vector![0.0, 0.0], &matrix![0.5, 0.0; 0.0, 5.0])?;
        Ok(StateSpace::new(prior, Self::dynamics()?, sense)?.filter(counts)?.means())
    }

    pub fn squared_error([angle, velocity]: [f64; 2], state: &[f64]) -> f64 {
        wrap(angle - state[0]).powi(2) + (velocity - state[1]).powi(2)
    }
}

impl Task for Pendulum {
    type Stimulus = Arm;

    const COLUMNS: &[&str] = &["angle", "angular velocity"];
    const HIDDEN: usize = 500;
    const PUBLISHED: f64 = 89.7;

    fn code() -> goal::Result<PopulationCode<Arm>> {
        PopulationCode::von_mises(&even(-PI, 0.8 * PI), 0.5, 2.0)?
            .beside(&PopulationCode::gaussian(&even(-12.0, 12.0), 4.0, 2.0)?)
    }

    fn path(steps: usize, rng: &mut impl Rng) -> goal::Result<DMatrix<f64>> {
        let mut path = walk(&Self::dynamics()?, steps, rng)?;
        path.column_mut(0).apply(|angle| *angle = wrap(*angle));
        Ok(path)
    }

    fn prior() -> goal::Result<Belief<Arm>> {
        Ok(Pair::join(&VonMises::with(0.0, 2.0)?, &Normal::with(0.0, 5.0)?))
    }

    fn error(belief: &Belief<Arm>, state: &[f64]) -> goal::Result<f64> {
        Ok(Self::squared_error(belief.mean().into(), state))
    }

    /// The dissertation's extended Kalman filter, which drops the correlation.
    fn reference(
        code: &RectifiedCode<Arm>,
        counts: &DMatrix<f64>,
    ) -> goal::Result<Vec<Belief<Arm>>> {
        let predict = |belief: &Belief<Arm>| {
            let (angle, velocity) = belief.split();
            let variances = matrix![angle.concentration().recip(), 0.0; 0.0, velocity.variance()];
            let (state, h) = (vector![angle.mean(), velocity.mean()], TIME_STEP);
            let flow = |x: nalgebra::Vector2<f64>| vector![x[1], -9.81 * x[0].sin() - 0.1 * x[1]];
            let first = flow(state);
            let second = flow(state + first * (0.5 * h));
            let third = flow(state + second * (0.5 * h));
            let next =
                state + (first + (second + third) * 2.0 + flow(state + third * h)) * (h / 6.0);
            let slopes = matrix![1.0, h; -h * 9.81 * state[0].cos(), 1.0 - 0.1 * h];
            let spread = slopes * variances * slopes.transpose();
            Ok(Pair::join(
                &VonMises::with(next[0], spread[(0, 0)].recip())?,
                &Normal::with(next[1], spread[(1, 1)] + h)?,
            ))
        };
        filter_sequences(Self::prior()?, predict, code, counts)
    }
}

/// A response as a noisy measurement of the state, linearized at the belief's mean.
struct Proprioception {
    code: Likelihood<Replicated<Poisson>, Arm, Full>,
    information: f64,
}

impl Emission<NormalBelief<Const<2>>> for Proprioception {
    fn width(&self) -> usize {
        20
    }

    fn update(
        &self,
        step: Step<'_>,
        belief: &mut NormalBelief<Const<2>>,
        counts: &[f64],
    ) -> goal::Result<f64> {
        let (message, angle) = (self.code.message(counts)?, belief.mean()[0]);
        let (score, precision) =
            (message[1] * angle.cos() - message[0] * angle.sin(), (-2.0 * message[3]).max(1e-9));
        let noise = matrix![self.information.recip(), 0.0; 0.0, precision.recip()];
        Linear::new(&matrix![1.0, 0.0; 0.0, 1.0], &noise)?.update(
            step,
            belief,
            &[angle + score / self.information, message[2] / precision],
        )
    }
}

/// The mean error of some beliefs, and how many were improper. Each of those is charged the prior's error.
pub fn mean_error<T: Task>(
    beliefs: impl Iterator<Item = goal::Result<Belief<T::Stimulus>>>,
    path: &DMatrix<f64>,
) -> goal::Result<(f64, usize)> {
    let (prior, mut total, mut count, mut improper) = (T::prior()?, 0.0, 0.0, 0);
    for (belief, state) in beliefs.zip(path.transpose().as_slice().chunks(path.ncols())) {
        improper += usize::from(belief.is_err());
        (total, count) = (total + T::error(belief.as_ref().unwrap_or(&prior), state)?, count + 1.0);
    }
    Ok((total / count, improper))
}

/// The posterior of each response alone under a flat prior, where that is proper.
pub fn instant<T: Task>(
    code: &RectifiedCode<T::Stimulus>,
    counts: &DMatrix<f64>,
) -> Vec<Option<Belief<T::Stimulus>>> {
    let posterior =
        |response| code.likelihood.latent().natural(code.likelihood.message(response)?)?.to();
    counts.row_iter().map(|response| posterior(response).ok()).collect()
}

/// The mean error of those posteriors. Only here are the improper ones left out, as the dissertation does.
pub fn instant_error<T: Task>(
    beliefs: &[Option<Belief<T::Stimulus>>],
    path: &DMatrix<f64>,
) -> goal::Result<f64> {
    let proper: Vec<usize> = (0..beliefs.len()).filter(|&step| beliefs[step].is_some()).collect();
    Ok(mean_error::<T>(beliefs.iter().flatten().cloned().map(Ok), &path.select_rows(&proper))?.0)
}
