//! The recurrent cell of the EFMLP Bayes filter: from the posterior's mean parameters to the prediction's natural ones.

use super::discount_filter::{compute_marginal, compute_mean_and_deviation};
use super::parameterization::Kind;
use super::{BeliefParameterization, StepGradients, StepInputs};
use crate::network::links::is_proper;
use crate::numeric::{Buffer, zeros};

/// The state is the standardized mean parameters, and the outputs are the standardized free coordinates.
#[derive(Clone, Debug, Default)]
pub(super) struct Means {
    /// The centre and the scale of each input, and below of each output.
    pub inputs: Vec<[f64; 2]>,
    pub outputs: Vec<[f64; 2]>,
}

impl Means {
    /// Sets the scales from `[prediction, posterior]` pairs, and returns the initial state.
    pub fn fit_scales(
        &mut self,
        family: &impl BeliefParameterization,
        beliefs: &[[Buffer; 2]],
    ) -> Vec<f64> {
        let compute_scales = |count: usize, write: &dyn Fn(&[f64], &mut [f64])| {
            let mut values = vec![0.0; count * beliefs.len()];
            values
                .chunks_exact_mut(count)
                .zip(beliefs)
                .for_each(|(out, pair)| write(&pair[1], out));
            let column =
                |j: usize| compute_mean_and_deviation(values.chunks_exact(count).map(|row| row[j]));
            (0..count)
                .map(column)
                .map(|[centre, deviation]| {
                    [centre, if deviation > 1e-9 * centre.abs() { deviation } else { 1.0 }]
                })
                .collect()
        };
        self.inputs = compute_scales(family.dim(), &|theta, out| family.forward(theta, out));
        self.outputs =
            compute_scales(family.free_count(), &|theta, out| family.unconstrain(theta, out));
        let (mut marginal_free, mut kinds) = (zeros(family.free_count()), Vec::new());
        family.unconstrain(&compute_marginal(family, beliefs), &mut marginal_free);
        family.kinds(&mut kinds);
        for (j, scaling) in self.outputs.iter_mut().enumerate() {
            *scaling = [
                marginal_free[j],
                if matches!(kinds[j], Kind::Mean(_)) { scaling[1] } else { scaling[1].max(1.0) },
            ];
        }
        vec![0.0; family.dim()]
    }

    /// The prediction's free coordinates: the network's output with its standardization undone.
    fn compute_free_coordinates(&self, inputs: StepInputs<'_>) -> Buffer {
        self.outputs
            .iter()
            .zip(inputs.output)
            .map(|([centre, deviation], output)| centre + deviation * output)
            .collect()
    }

    /// Writes the natural parameters of the prediction to `theta`.
    pub fn predict(
        &self,
        family: &impl BeliefParameterization,
        inputs: StepInputs<'_>,
        theta: &mut [f64],
    ) {
        family.constrain(&self.compute_free_coordinates(inputs), theta);
    }

    /// Writes the standardized mean parameters of `posterior` to `next`, or zeros if it is improper.
    pub fn advance(
        &self,
        family: &impl BeliefParameterization,
        posterior: &[f64],
        next: &mut [f64],
    ) {
        if !is_proper(family, posterior) {
            return next.fill(0.0);
        }
        family.forward(posterior, next);
        next.iter_mut()
            .zip(&self.inputs)
            .for_each(|(eta, [centre, deviation])| *eta = (*eta - centre) / deviation);
    }

    /// Adds the gradient with respect to the network's output to `gradients`. `residual` is the gradient of
    /// this step's loss with respect to the prediction's natural parameters.
    pub fn descend(
        &self,
        family: &impl BeliefParameterization,
        inputs: StepInputs<'_>,
        [posterior, residual]: [&[f64]; 2],
        next_state_gradient: &[f64],
        gradients: StepGradients<'_>,
    ) {
        let (mut theta_gradient, mut free_gradient) =
            (zeros(family.dim()), zeros(family.free_count()));
        if is_proper(family, posterior) {
            let next_state_gradient: Buffer = next_state_gradient
                .iter()
                .zip(&self.inputs)
                .map(|(next_state_gradient, scaling)| next_state_gradient / scaling[1])
                .collect();
            family.fisher_mul(posterior, &next_state_gradient, &mut theta_gradient);
        }
        crate::numeric::linalg::add_scaled(&mut theta_gradient, 1.0, residual);
        family.pull_back(
            &self.compute_free_coordinates(inputs),
            &theta_gradient,
            &mut free_gradient,
        );
        gradients
            .output
            .iter_mut()
            .zip(free_gradient.iter().zip(&self.outputs))
            .for_each(|(out, (derivative, scaling))| *out += derivative * scaling[1]);
    }
}
