//! `--continuous`: a filter in continuous time learns the colours from spike times.

use std::time::Instant;

use goal::prelude::*;
use serde_json::json;

use crate::common::figure::{Figure, Panel, grid};
use crate::common::{self, Findings, Result};
use crate::tasks::{Colours, TRANSITION, Task};

/// The unit of time is one step of the task in discrete time.
const TRAINING_DURATION: f64 = 200_000.0;
const VALIDATION_DURATION: f64 = 100_000.0;
const PLOT_DURATION: f64 = 40.0;

pub fn run(seed: u64) -> Result<Findings> {
    let _spinner = common::spinner("simulating, training and validating");
    let (neurons, mut rng) = (Colours::code()?, seeded(seed));
    let chain = ContinuousChain::new(&(TRANSITION - nalgebra::Matrix3::identity()))?;
    let rates = DMatrix::from_columns(&[neurons.rates(0)?, neurons.rates(1)?, neurons.rates(2)?]);
    let exact = SpikeModel::new(chain.stationary()?, chain, &rates.transpose())?;
    let validation = exact.sample(VALIDATION_DURATION, &mut rng)?;
    let training = exact.sample(TRAINING_DURATION, &mut rng)?.spikes;

    let start = Instant::now();
    let learner = NeuralFilter::continuous(&Colours::rectified()?);
    let filter = learner
        .fit_with(&training, 0.0, TRAINING_DURATION, NetworkOptions::new().seed(seed))?
        .model;
    let seconds = start.elapsed().as_secs_f64();

    let find_colour =
        |time: f64| validation.path[validation.path.partition_point(|entry| entry.0 <= time) - 1].1;
    let compute_beliefs = |times: &[f64]| -> Result<[Vec<Vec<f64>>; 2]> {
        let spikes = &validation.spikes
            [..validation.spikes.partition_point(|spike| spike.0 <= times[times.len() - 1])];
        let track = filter.filter(spikes, times)?;
        let learned = track.beliefs().map(|belief| Ok(belief?.probabilities().to_vec()));
        let reference = exact.filter(spikes, times)?.probabilities();
        Ok([
            learned.collect::<Result<_>>()?,
            reference.row_iter().map(|row| row.iter().copied().collect()).collect(),
        ])
    };

    // Both scores start from the stationary distribution, under which each neuron has a constant rate.
    let stationary = DVector::from_column_slice(&exact.initial().probabilities());
    let times: Vec<f64> = grid(0.0, VALIDATION_DURATION, 100_001).collect();
    let [learned, optimal] = compute_beliefs(&times)?;
    let [error, optimal_error, prior_error] =
        [learned, optimal, vec![stationary.as_slice().to_vec(); times.len()]].map(|beliefs| {
            -beliefs
                .iter()
                .zip(&times)
                .map(|(belief, &time)| belief[find_colour(time)].ln())
                .sum::<f64>()
                / times.len() as f64
        });
    let mean_rates = rates * stationary;
    let [score, optimal_score, constant_score] = [
        filter.log_likelihood(&validation.spikes, 0.0, VALIDATION_DURATION)?,
        exact.log_likelihood(&validation.spikes, 0.0, VALIDATION_DURATION)?,
        validation.spikes.iter().map(|spike| mean_rates[spike.1].ln()).sum::<f64>()
            - mean_rates.sum() * VALIDATION_DURATION,
    ]
    .map(|total| total / VALIDATION_DURATION);
    let r = 100.0 * (prior_error - error) / (prior_error - optimal_error);
    let likelihood_gain = 100.0 * (score - constant_score) / (optimal_score - constant_score);
    let text = format!(
        "trained for {seconds:.1} s, on {} spike times\n\n\
         mean error and log-likelihood per unit of time, on {} new spikes:\n  \
         {prior_error:.4}  {constant_score:.4} by the stationary distribution\n  \
         {error:.4}  {score:.4} by the learned filter\n  {optimal_error:.4}  {optimal_score:.4} by the exact filter\n\n\
         the learned filter recovers {r:.1}% of the exact filter's gain in error, and {likelihood_gain:.1}% in log-likelihood",
        training.len(),
        validation.spikes.len()
    );
    let json = json!({"r": r, "error": error, "optimal_error": optimal_error, "likelihood_gain": likelihood_gain, "log_likelihood": score, "optimal_log_likelihood": optimal_score, "training_seconds": seconds});

    let times: Vec<f64> = grid(0.0, PLOT_DURATION, 801).collect();
    let [learned, optimal] = compute_beliefs(&times)?;
    let create_panel = |colour: usize, title: &str| {
        let trace = |beliefs: &[Vec<f64>]| {
            times.iter().zip(beliefs).map(|(&time, belief)| (time, belief[colour])).collect()
        };
        let truth = times.iter().map(|&time| (time, f64::from(find_colour(time) == colour)));
        Panel::new(title, "time", "probability")
            .backdrop("the stimulus", vec![truth.collect()])
            .line("learned", trace(&learned))
            .line("exact", trace(&optimal))
    };
    let spikes = validation.spikes.iter().take_while(|spike| spike.0 <= PLOT_DURATION);
    let panels = vec![
        Panel::new("The spike times", "time", "neuron")
            .dots("spikes", spikes.map(|&(time, neuron)| (time, neuron as f64)).collect()),
        create_panel(0, "Belief in red"),
        create_panel(2, "Belief in blue"),
    ];
    Ok(Findings { text, json, figure: Figure { name: "neural_filter_continuous", panels } })
}
