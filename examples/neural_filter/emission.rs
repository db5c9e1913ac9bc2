//! `--learn-emission`: a filter that is given no tuning curves, beside one that is given the true ones.

use std::time::Instant;

use goal::harmonium::Full;
use goal::prelude::*;
use serde_json::json;

use crate::common::figure::{Figure, Panel, Points};
use crate::common::{self, Findings, Result};
use crate::tasks::Task;
use crate::{DIRECT_STEPS, GLIMPSE, VALIDATION_STEPS};

pub fn run<T: Task>(seed: u64) -> Result<Findings> {
    let _spinner = common::spinner("simulating, training and validating");
    let (neurons, code, mut rng) = (T::code()?, T::rectified()?, seeded(seed));
    let counts = neurons.respond(&T::path(VALIDATION_STEPS, &mut rng)?, &mut rng)?;
    let training = neurons.respond(&T::path(DIRECT_STEPS, &mut rng)?, &mut rng)?;

    let (observable, options) =
        (Replicated::new(Poisson, neurons.neurons()), || NetworkOptions::new().seed(seed));
    let start = Instant::now();
    let fit = NeuralFilter::new(observable, neurons.stimulus().clone())?
        .fit_with(&training, options())?;
    let seconds = start.elapsed().as_secs_f64();
    let given = NeuralFilter::direct(&code.likelihood).fit_with(&training, options())?.model;

    let [learned_score, given_score, constant_score] = [
        fit.model.log_likelihood(&counts)?,
        given.log_likelihood(&counts)?,
        observable.average_statistic(&training)?.log_densities(&counts)?.into_iter().sum(),
    ]
    .map(|total| total / VALIDATION_STEPS as f64);
    let text = format!(
        "trained for {seconds:.1} s, with no tuning curves\n\nlog-likelihood per step of {VALIDATION_STEPS} new steps:\n  \
         {constant_score:.4} with constant firing rates\n  {learned_score:.4} with the learned emission, as a lower bound\n  \
         {given_score:.4} with the true emission"
    );
    let json = json!({"log_likelihood": learned_score, "true_emission_log_likelihood": given_score, "constant_rate_log_likelihood": constant_score, "training_seconds": seconds});

    let glimpse = counts.rows(0, GLIMPSE);
    let trace = (0..).zip(&fit.epochs).skip(1).map(|(epoch, filter)| {
        Ok((f64::from(epoch), filter.log_likelihood(&glimpse)? / GLIMPSE as f64))
    });
    let level = given.log_likelihood(&glimpse)? / GLIMPSE as f64;
    let panels = vec![
        Panel::new("Training", "epoch", "log-likelihood per step")
            .line("learned emission", trace.collect::<Result<_>>()?)
            .line("true emission, trained", vec![(1.0, level), (20.0, level)]),
        Panel::new("True tuning curves", T::COLUMNS[0], "spikes per step")
            .lines("neurons", compute_tuning_curves::<T>(&code.likelihood)?),
        Panel::new("Learned tuning curves", "learned state", "spikes per step")
            .lines("neurons", compute_tuning_curves::<T>(&fit.model.emission()?)?),
    ];
    Ok(Findings { text, json, figure: Figure { name: "neural_filter_emission", panels } })
}

/// Each neuron's rate along the first column of the state, with any other column at zero.
fn compute_tuning_curves<T: Task>(
    emission: &Likelihood<Replicated<Poisson>, T::Stimulus, Full>,
) -> Result<Vec<Points>> {
    let (mut curves, mut state) =
        (vec![Vec::new(); emission.observable().copies()], vec![0.0; T::COLUMNS.len()]);
    for x in T::list_stimuli() {
        state[0] = x;
        let rates = emission.at(&state)?.to::<Mean>()?;
        curves.iter_mut().zip(rates.coords()).for_each(|(curve, &rate)| curve.push((x, rate)));
    }
    Ok(curves)
}
