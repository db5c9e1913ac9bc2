//! The noisy pendulum of figure 2.8 of the dissertation. Its state is an angle and a velocity.

use goal::prelude::*;

/// The seconds from one step to the next.
pub const TIME_STEP: f64 = 0.02;

type Plane = Const<2>;

pub type Pendulum = StateSpace<NormalBelief<Plane>, Nonlinear<Plane, Plane>, Linear<Plane, Plane>>;

/// The rate of change of the state, under gravity and friction.
pub fn swing(state: &[Dual], rate: &mut [Dual]) {
    rate[0] = state[1];
    rate[1] = state[0].sin() * -9.81 - state[1] * 0.1;
}

/// Random forces push on the velocity, and both coordinates are measured badly.
pub fn pendulum() -> goal::Result<Pendulum> {
    StateSpace::new(
        NormalBelief::with(&vector![1.5, 0.0], &matrix![0.25, 0.0; 0.0, 1.0])?,
        Nonlinear::ode(swing, &matrix![0.0, 0.0; 0.0, 1.0], TIME_STEP, Integrator::Rk4)?,
        Linear::new(&matrix![1.0, 0.0; 0.0, 1.0], &matrix![0.5, 0.0; 0.0, 2.0])?,
    )
}
