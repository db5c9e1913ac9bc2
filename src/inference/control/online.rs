//! Model predictive control: a plan over a receding horizon, revised at each step.

use nalgebra::DVector;

use super::iterative::{Candidate, SCREENING_TOLERANCE};
use super::{Controllable, Plan, PlanOptions, Regulator};
use crate::Result;
use crate::data::Row;

/// A regulator that plans again from each new state, from [`Regulator::online`].
#[derive(Clone, Debug)]
#[doc(alias = "MPC")]
pub struct OnlineRegulator<D> {
    regulator: Regulator<D>,
    horizon: usize,
    step: usize,
    plan: Option<Plan>,
}

impl<D: Controllable + Clone> Regulator<D> {
    /// A controller at step 0 that always plans `horizon` steps ahead.
    pub fn online(&self, horizon: usize) -> Result<OnlineRegulator<D>> {
        self.require_horizon(horizon)?;
        Ok(OnlineRegulator { regulator: self.clone(), horizon, step: 0, plan: None })
    }
}

impl<D: Controllable> OnlineRegulator<D> {
    /// The control to apply to `state`, which is one step later than in the last call. A call that fails leaves the
    /// regulator unchanged.
    ///
    /// The first call searches as [`Regulator::plan`] does. A later one takes up to 5 iterations from the last plan.
    pub fn compute_control(&mut self, state: impl Row) -> Result<DVector<f64>> {
        let (regulator, horizon) = (&self.regulator, self.horizon);
        let options = PlanOptions::new().tolerance(SCREENING_TOLERANCE);
        let plan = match &self.plan {
            None => regulator.plan_with(state, horizon, options)?,
            Some(Plan { policy, .. }) => {
                let start = (self.step, &regulator.read_start(state, horizon)?[..]);
                let rollout = regulator.roll_out(start, horizon, &mut |index, state, out| {
                    let control = policy.compute_control((index + 1).min(horizon - 1), state)?;
                    out.copy_from_slice(control.as_slice());
                    Ok(())
                })?;
                regulator.finish_plan(Candidate::new(rollout), &options.max_iterations(5))?
            }
        };
        self.step += 1;
        Ok(self.plan.insert(plan).trajectory.controls.row(0).transpose())
    }

    /// The plan of the last call, whose steps count from that call.
    pub fn plan(&self) -> Option<&Plan> {
        self.plan.as_ref()
    }
}
