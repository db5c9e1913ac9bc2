//! A network learns a curve by three optimizers, as in figure 5.3 of Sokoloski's dissertation, or
//! learns to read MNIST.

pub mod common;

use std::path::{Path, PathBuf};
use std::time::Instant;

use common::figure::{Figure, Panel, Points, grid};
use common::images::{Images, mnist_labels};
use common::{Findings, Result, Shared};
use goal::network::Weights;
use goal::prelude::*;
use serde_json::json;

/// Trains an exponential family multilayer perceptron
#[derive(clap::Parser)]
struct Flags {
    /// Classify MNIST, from a directory with its four compressed files
    #[arg(long, value_name = "DIR")]
    mnist: Option<PathBuf>,
    #[command(flatten)]
    shared: Shared,
}

const NOISE: f64 = 0.1;
const STEPS: usize = 2000;

type Logistic = ((), Vec<Replicated<Bernoulli>>);
type Curve = Weights<Features, Features, Logistic>;

fn main() -> std::process::ExitCode {
    common::main::<Flags>(
        |flags| &flags.shared,
        |flags| {
            flags.mnist.as_ref().map_or_else(
                || regress(&flags.shared),
                |directory| classify(directory, &flags.shared),
            )
        },
    )
}

fn target(x: f64) -> f64 {
    x.sin().exp() * (2.0 * x).cos()
}

fn regress(shared: &Shared) -> Result<Findings> {
    let (x, mut rng): (Vec<f64>, _) = (grid(-3.0, 3.0, 40).collect(), seeded(shared.seed));
    let noise = Normal::with(0.0, NOISE * NOISE)?;
    let y: Vec<f64> = x.iter().map(|&x| target(x) + rng.sample(&noise)).collect();

    let network = Network::new(Features(1), Features(1)).hidden(Replicated::new(Bernoulli, 20));
    let start = network.random(&mut rng)?;
    let loss = |weights: &Curve| weights.backpropagate(&x, &y);
    let options = |steps| MinimizeOptions::new().max_iterations(steps);
    let plain = || options(STEPS).line_search(false);
    let runs = [
        (
            "gradient descent",
            minimize_with(start.clone(), GradientDescent::new(0.1), loss, plain())?,
        ),
        ("momentum", minimize_with(start.clone(), Momentum::new(0.1, 0.9), loss, plain())?),
        ("Adam", minimize_with(start.clone(), Adam::new(0.05), loss, plain())?),
        (
            "natural gradient",
            minimize_with(start, NaturalGradient::new(1.0).over(&x), loss, options(200))?,
        ),
    ];

    let dense: Vec<f64> = grid(-3.0, 3.0, 241).collect();
    let truth = DVector::from_iterator(dense.len(), dense.iter().map(|&x| target(x)));
    let points = |y: &[f64]| dense.iter().copied().zip(y.iter().copied()).collect::<Points>();
    let mut curves = Panel::new("The learned curves", "input", "mean output")
        .backdrop("the target", vec![points(truth.as_slice())]);
    let mut descents = Panel::new("Training", "step", "negative log-likelihood per row");
    let (mut text, mut errors) = (
        format!(
            "40 points with noise of {NOISE}, and 20 logistic units\n\n{:<18} steps   error of the curve",
            ""
        ),
        json!({}),
    );
    for (name, minimum) in &runs {
        let means = minimum.point.means(&dense)?;
        let error = (means.column(0) - &truth).norm() / (dense.len() as f64).sqrt();
        text += &format!("\n{name:<18} {:>5}   {error:.4}", minimum.report.iterations());
        errors[name] = json!(error);
        curves = curves.line(name, points(means.as_slice()));
        descents = descents
            .line(name, (0..).map(f64::from).zip(minimum.report.trace.iter().copied()).collect());
    }
    let panels =
        vec![curves.dots("samples", x.iter().copied().zip(y.iter().copied()).collect()), descents];
    Ok(Findings { text, json: json!({"errors": errors}), figure: Figure { name: "efmlp", panels } })
}

fn classify(directory: &Path, shared: &Shared) -> Result<Findings> {
    let (images, [labels, answers]) = (Images::mnist(directory)?, mnist_labels(directory)?);
    let (start, network) =
        (Instant::now(), Network::of(Features(784), &[256], Categorical::new(10)));
    let fit = network.fit_with(&images.train(), &labels, common::options(shared))?;
    let seconds = start.elapsed().as_secs_f64();

    let loss =
        -fit.model.conditional_log_likelihood(&images.test(), &answers)? / answers.len() as f64;
    let guesses = fit.model.classify(&images.test())?;
    let accuracy = guesses
        .iter()
        .zip(&answers)
        .filter(|(guess, answer)| **guess == usize::from(**answer))
        .count() as f64
        / answers.len() as f64;
    let trace =
        (0..).map(f64::from).zip(fit.report.trace.iter().map(|total| -total / fit.observations));
    Ok(Findings {
        text: format!(
            "MNIST, 256 hidden units: {} after {} epochs and {seconds:.1} s\n{:.2}% of the test images are right, with a loss of {loss:.4}",
            fit.report.stop,
            fit.report.iterations(),
            100.0 * accuracy
        ),
        json: json!({"test_accuracy": accuracy, "test_loss": loss, "training_seconds": seconds}),
        figure: Figure {
            name: "efmlp",
            panels: vec![
                Panel::new("Training", "epoch", "loss per image")
                    .line("held-out images, best so far", trace.skip(1).collect()),
            ],
        },
    })
}
