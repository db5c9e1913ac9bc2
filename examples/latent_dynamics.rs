//! Fits a Poisson linear dynamical system to spike counts, and tests it on held-out neurons and steps.

pub mod common;

use common::figure::{Figure, Panel, Points};
use common::shipped::LINEAR_TRACK;
use common::source::Source;
use common::table::Table;
use common::{CliError, Findings, Result, Shared};
use goal::prelude::*;
use serde_json::json;

/// Fits a Poisson linear dynamical system to the spike counts in a CSV file, or to a rat's place cells. It trains on
/// the first three quarters of the steps, and on the rest predicts each neuron from the others
#[derive(clap::Parser)]
struct Flags {
    #[command(flatten)]
    source: Source,
    /// The size of the state
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = common::size())]
    size: usize,
    /// The number of regimes that the dynamics switch between
    #[arg(long, value_name = "K", default_value_t = 1, value_parser = common::size())]
    states: usize,
    /// The neurons are held out in at most this many groups, one group at a time
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = common::size())]
    groups: usize,
    /// Rows with one value in this column are one trial
    #[arg(long, value_name = "COLUMN")]
    sequence: Option<String>,
    #[command(flatten)]
    shared: Shared,
}

fn main() -> std::process::ExitCode {
    common::main::<Flags>(|flags| &flags.shared, run)
}

fn run(flags: &Flags) -> Result<Findings> {
    let table = flags.source.load_counts(&LINEAR_TRACK, flags.sequence.as_deref())?;
    let (neuron_count, split) = (table.names.len(), table.len() * 3 / 4);
    if neuron_count < 2 {
        return Err(CliError::bad_flag(
            "predicting one neuron from others needs at least two columns",
        ));
    }
    let [training, test] =
        [0..split, split..table.len()].map(|rows| table.part(rows, 0..neuron_count));

    let class = LatentDynamics::of(Poisson, flags.size).switching(flags.states);
    let fit = class
        .fit_with(&training.series()?, common::options(&flags.shared))
        .map_err(|error| training.explain(error))?;
    let rates = predict_held_out(&test, flags.groups, |series| fit.model.predict_means(series))?;

    let class = LinearSystem::of(neuron_count, flags.size).diagonal();
    let options: FitOptions<'_> = common::options(&flags.shared);
    let gaussian =
        class.fit_with(&take_roots(&training).series()?, options.restarts(1).tolerance(1e-6));
    let gaussian = gaussian.map_err(|error| training.explain(error))?.model;
    let gaussian_rates = predict_held_out(&take_roots(&test), flags.groups, |series| {
        predict_squares(&gaussian, series)
    })?;

    let [bits, gaussian_bits] =
        [&rates, &gaussian_rates].map(|rates| compute_bits_per_spike(&training, &test, rates));
    let text = format!(
        "{}: {neuron_count} neurons and a state of size {} ({})\n{fit}\n\n\
         Bits per spike beyond each neuron's mean rate, for held-out neurons on held-out steps:\n\
         {bits:>7.3}  Poisson system\n{gaussian_bits:>7.3}  Gaussian system on the roots of the counts",
        table.title,
        flags.size,
        table.extent()
    );
    let json = json!({
        "bits_per_spike": bits, "gaussian_bits_per_spike": gaussian_bits, "converged": fit.report.converged(),
        "log_likelihood": fit.log_likelihood, "log_likelihood_error": fit.log_likelihood_error,
    });
    let states = fit.model.smooth(&test.series()?)?.means();
    Ok(Findings { text, json, figure: plot(&test, &states, [&rates, &gaussian_rates]) })
}

fn take_roots(table: &Table) -> Table {
    let mut roots = table.part(0..table.len(), 0..table.names.len());
    roots.cells.iter_mut().for_each(|count| *count = count.sqrt());
    roots
}

/// The expected square of each value under a normal system.
fn predict_squares(model: &Kalman, series: &Series) -> goal::Result<DMatrix<f64>> {
    let (emission, track) = (model.emission(), model.smooth(series)?);
    let (loadings, noise) = (emission.matrix(), emission.noise().diagonal());
    let offset = emission.offset().unwrap_or_else(|| DVector::zeros(noise.len()));
    let rows = track.steps().map(|(mean, covariance)| {
        let variances = (&loadings * covariance).component_mul(&loadings).column_sum() + &noise;
        ((&loadings * mean + &offset).map(|x| x * x) + variances).transpose()
    });
    Ok(DMatrix::from_rows(&Vec::from_iter(rows)))
}

/// Each neuron's rates, as `predict` gives them when its group is missing.
fn predict_held_out(
    test: &Table,
    group_count: usize,
    predict: impl Fn(&Series) -> goal::Result<DMatrix<f64>>,
) -> Result<DMatrix<f64>> {
    let neuron_count = test.names.len();
    let mut rates = DMatrix::zeros(test.len(), neuron_count);
    for group in 0..group_count.min(neuron_count) {
        let (mut masked, neurons) =
            (test.part(0..test.len(), 0..neuron_count), (group..neuron_count).step_by(group_count));
        for row in masked.cells.chunks_mut(neuron_count) {
            neurons.clone().for_each(|neuron| row[neuron] = f64::NAN);
        }
        let predicted = predict(&masked.series()?).map_err(|error| test.explain(error))?;
        neurons.for_each(|neuron| rates.set_column(neuron, &predicted.column(neuron)));
    }
    Ok(rates)
}

/// The gain in Poisson log-likelihood over each neuron's mean rate in training. A neuron that is silent there is left out.
fn compute_bits_per_spike(training: &Table, test: &Table, rates: &DMatrix<f64>) -> f64 {
    let (mut gain, mut spike_count) = (0.0, 0.0);
    for (neuron, rates) in rates.column_iter().enumerate() {
        let counts =
            Vec::from_iter(training.column(neuron).into_iter().filter(|count| !count.is_nan()));
        let mean = counts.iter().sum::<f64>() / counts.len() as f64;
        for (count, rate) in test
            .column(neuron)
            .into_iter()
            .zip(&rates)
            .filter(|pair| mean > 0.0 && !pair.0.is_nan())
        {
            gain += count * (rate.max(f64::MIN_POSITIVE) / mean).ln() - rate + mean;
            spike_count += count;
        }
    }
    gain / std::f64::consts::LN_2 / f64::max(spike_count, 1.0)
}

/// The first test steps: their states, and the predictions of the neuron with the most variable rate.
fn plot(
    test: &Table,
    states: &DMatrix<f64>,
    [rates, gaussian_rates]: [&DMatrix<f64>; 2],
) -> Figure {
    const STEP_COUNT: u32 = 300;
    fn to_points(values: impl IntoIterator<Item = f64>) -> Points {
        (0..STEP_COUNT).map(f64::from).zip(values).collect()
    }
    let trajectory = states.column_iter().take(4).enumerate().fold(
        Panel::new("Smoothed state", "test step", "value"),
        |panel, (axis, values)| {
            panel.line(&format!("axis {axis}"), to_points(values.iter().copied()))
        },
    );
    let neuron = rates.rows(0, rates.nrows().min(STEP_COUNT as usize)).row_variance_tr().imax();
    let prediction = Panel::new(
        &format!("Held-out neuron {}", test.names[neuron]),
        "test step",
        "spikes per step",
    )
    .dots("count", to_points(test.column(neuron)))
    .line("Poisson system", to_points(rates.column(neuron).iter().copied()))
    .line("Gaussian system", to_points(gaussian_rates.column(neuron).iter().copied()));
    Figure { name: "latent_dynamics", panels: vec![trajectory, prediction] }
}
