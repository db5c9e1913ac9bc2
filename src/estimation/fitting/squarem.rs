//! SQUAREM (Varadhan and Roland, 2008), which accelerates EM where its step gives no gradient.

use super::em::{EmEvaluation, Evaluator};

pub(super) struct Squarem {
    pub max_step_length: f64,
}

impl Default for Squarem {
    fn default() -> Self {
        Self { max_step_length: 4.0 }
    }
}

impl Squarem {
    /// Extrapolates along the EM steps from `current` and from its successor `first`, and takes one more EM step.
    /// Returns `None` if that ends below `first`. `em_gain` is the relative entropy of the first step.
    pub fn extrapolate(
        &mut self,
        evaluator: &mut Evaluator<'_>,
        current: &EmEvaluation,
        first: &EmEvaluation,
        em_gain: f64,
    ) -> Option<EmEvaluation> {
        let problem = evaluator.problem;
        // A coordinate on the boundary stays there.
        let combine = |first_weight: f64, second_weight: f64| {
            let points = current.p.iter().zip(&first.p).zip(&first.next);
            let combined = points.map(|((a, b), c)| {
                match a + first_weight * (b - a) + second_weight * (c - b) {
                    x if x.is_finite() => x,
                    _ => *c,
                }
            });
            let mut p: Vec<f64> = combined.collect();
            problem.project_for_e_step(&mut p).then_some(p)
        };
        // The step length is the norm of a step over that of its change. Measuring both by relative
        // entropy makes it independent of the units of the data.
        let second_difference = 4.0 * problem.divergence(&combine(0.5, 0.5)?, &first.p);
        let proposed_length = (em_gain / second_difference).sqrt().min(self.max_step_length);
        let extrapolated =
            std::iter::successors(Some(proposed_length), |length| Some(0.5 * (length + 1.0)))
                .take_while(|&length| length > 1.2)
                .find_map(|length| combine(length * (2.0 - length), length * length))?;
        // A tie goes to the extrapolation, so that the path does not depend on the order of summation.
        let min_objective = first.objective - evaluator.get_rounding_error(first.objective);
        let result = (evaluator.try_evaluate(extrapolated))
            .and_then(|stabilized| evaluator.try_evaluate(stabilized.next))
            .filter(|result| result.objective >= min_objective);
        self.max_step_length = match result {
            Some(_) => self.max_step_length.max(4.0 * proposed_length),
            None => (0.25 * proposed_length).max(2.0),
        };
        result
    }
}
