//! An exponential-forgetting filter, from which a recurrent cell estimates the scales of its beliefs.

use crate::family::Legendre;
use crate::network::links::is_proper;
use crate::numeric::Buffer;
use crate::numeric::linalg::add_scaled;
use crate::{Error, Result};

pub(super) const MAX_STEP_COUNT: usize = 10_000;

/// The natural parameters of each `[prediction, posterior]`, under the discount factor of highest evidence.
/// A prediction is `discount * previous_posterior + (1 - discount) * weak_prior`.
pub(super) fn run_discount_filter(
    family: &impl Legendre,
    messages: &[f64],
) -> Result<Vec<[Buffer; 2]>> {
    select_discount(family, messages, None).map(|(_, beliefs)| beliefs)
}

/// The discount factor that `run_discount_filter` selects, and its result. Any `prior` replaces the weak one.
pub(super) fn select_discount(
    family: &impl Legendre,
    messages: &[f64],
    prior: Option<&[f64]>,
) -> Result<(f64, Vec<[Buffer; 2]>)> {
    let messages = messages.chunks_exact(family.dim());
    let (mut weak_prior, mut baseline) =
        (crate::numeric::zeros(family.dim()), crate::numeric::zeros(family.dim()));
    messages
        .clone()
        .for_each(|message| add_scaled(&mut weak_prior, 0.1 / messages.len() as f64, message));
    if !is_proper(family, &weak_prior) {
        family.reference(&mut baseline);
        add_scaled(&mut weak_prior, 1.0, &baseline);
    }
    let weak_prior = prior.map_or(weak_prior, Buffer::from);
    let run = |discount: f64| {
        // The initial evidence is a penalty on discounts near 1, which make the filter overconfident.
        let (mut posterior, mut evidence, mut beliefs) =
            (weak_prior.clone(), 2.0 * (1.0 - discount).ln(), Vec::new());
        for message in messages.clone().take(MAX_STEP_COUNT) {
            let prediction: Buffer = posterior
                .iter()
                .zip(&weak_prior)
                .map(|(posterior, weak_prior)| discount * posterior + (1.0 - discount) * weak_prior)
                .collect();
            posterior =
                prediction.iter().zip(message).map(|(theta, message)| theta + message).collect();
            if !(is_proper(family, &prediction) && is_proper(family, &posterior)) {
                posterior = weak_prior.clone();
                continue;
            }
            evidence += family.log_partition(&posterior) - family.log_partition(&prediction);
            beliefs.push([prediction, posterior.clone()]);
        }
        (evidence, beliefs, discount)
    };
    let runs = [0.0, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.98, 0.995].into_iter().map(run);
    let best = runs
        .filter(|run| run.0.is_finite() && !run.1.is_empty())
        .max_by(|a, b| a.0.total_cmp(&b.0));
    best.map(|run| (run.2, run.1)).ok_or_else(|| {
        Error::degenerate("no observation gives a proper posterior under this emission")
    })
}

/// The natural parameters of the distribution with the posteriors' average moments.
pub(super) fn compute_marginal(
    family: &impl crate::family::DuallyFlat,
    beliefs: &[[Buffer; 2]],
) -> Buffer {
    let [mut average, mut buffer] = [(); 2].map(|()| crate::numeric::zeros(family.dim()));
    for [_, posterior] in beliefs {
        family.forward(posterior, &mut buffer);
        add_scaled(&mut average, (beliefs.len() as f64).recip(), &buffer);
    }
    match family.backward(&average, &mut buffer) {
        Ok(()) if is_proper(family, &buffer) => buffer,
        _ => beliefs[0][0].clone(),
    }
}

/// The mean and the standard deviation.
pub(super) fn compute_mean_and_deviation(
    values: impl ExactSizeIterator<Item = f64> + Clone,
) -> [f64; 2] {
    let count = values.len() as f64;
    let mean = values.clone().sum::<f64>() / count;
    [mean, (values.map(|x| (x - mean).powi(2)).sum::<f64>() / count).sqrt()]
}
