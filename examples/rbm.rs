//! Trains restricted Boltzmann machines on handwritten digits: figure 7.2, with true likelihoods.

pub mod common;

use std::path::PathBuf;
use std::time::Instant;

use common::figure::{Figure, Panel};
use common::images::Images;
use common::{Findings, Result, Shared};
use goal::prelude::*;
use serde_json::json;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Training {
    Persistent,
    Cd,
    Rectified,
}

/// Trains restricted Boltzmann machines on the 8 × 8 digits, or on MNIST
#[derive(clap::Parser)]
struct Flags {
    /// A directory with train-images-idx3-ubyte.gz and t10k-images-idx3-ubyte.gz
    #[arg(long, value_name = "DIR")]
    mnist: Option<PathBuf>,
    /// Turn MNIST's pixels on above 127, and do not draw them from their intensities
    #[arg(long, requires = "mnist")]
    threshold: bool,
    /// The number of hidden units
    #[arg(long, default_value_t = 16, value_parser = common::size())]
    hidden: usize,
    /// The way to train [default: each in turn]
    #[arg(long, value_enum, ignore_case = true)]
    method: Option<Training>,
    /// The temperatures of annealed importance sampling, where the likelihood cannot be summed
    #[arg(long, default_value_t = 10_000, value_parser = common::size())]
    temperatures: usize,
    #[command(flatten)]
    shared: Shared,
}

fn main() -> std::process::ExitCode {
    common::main::<Flags>(|flags| &flags.shared, run)
}

fn load(flags: &Flags) -> Result<Images> {
    let Some(directory) = &flags.mnist else { return Images::digits() };
    let (mut images, mut rng) = (Images::mnist(directory)?, seeded(0));
    match flags.threshold {
        true => images.sets.iter_mut().flatten().for_each(|x| *x = x.round()),
        false => images.sets[1].iter_mut().for_each(|x| *x = f32::from(rng.random::<f32>() < *x)),
    }
    Ok(images)
}

fn run(flags: &Flags) -> Result<Findings> {
    let (images, seed) = (load(flags)?, flags.shared.seed);
    let (family, ais) = (
        Rbm::of(images.side.pow(2), flags.hidden),
        Ais::new().temperatures(flags.temperatures).seed(seed),
    );
    let brief = ais.chains(128).temperatures(1000);
    let mut text =
        format!("{}, with {} hidden units, in nats per test image", images.name, flags.hidden);
    let (mut results, mut panels) = (Vec::new(), Vec::new());
    let mut curves =
        Panel::new("True likelihoods", "step", "negative log-likelihood of a test image");
    for training in flags
        .method
        .map_or(vec![Training::Persistent, Training::Cd, Training::Rectified], |only| vec![only])
    {
        let (name, method) = match training {
            Training::Persistent => ("persistent", Method::Persistent),
            Training::Cd => ("cd", Method::Contrastive),
            Training::Rectified => ("rectified", Method::Rectified),
        };
        let mut options = common::training(&flags.shared, name).method(method).checkpoints(10);
        if flags.mnist.is_some() && !flags.threshold {
            options = options.intensities();
        }

        let start = Instant::now();
        let fit = family.fit_with(&images.train(), options)?;
        let (seconds, _spinner) = (start.elapsed().as_secs_f64(), common::spinner("scoring"));
        let score =
            fit.model.estimate_log_likelihood_with(&images.test(), &ais)? * images.per_test_image();
        let rectifier = fit.rectifier.map_or_else(|| fit.model.rectifier(&mut seeded(seed)), Ok)?;
        let divergence = rectifier.divergence(&brief)?;

        text += &format!(
            "\n\n{name}: {} steps in {seconds:.1} s\n  log-likelihood {score:.2}\n  divergence of the one-pass sampler {divergence:.2}",
            fit.steps
        );
        results.push(json!({
            "method": name, "test_log_likelihood": score.value, "exact": score.is_exact(),
            "standard_error": score.standard_error, "divergence": divergence.value, "seconds": seconds,
        }));
        let loss = |(step, model): &(usize, Point<Natural, Rbm, _>)| {
            let total = model.estimate_log_likelihood_with(&images.test(), &brief)?;
            Ok((*step as f64, -total.value * images.per_test_image()))
        };
        curves = curves.line(name, fit.checkpoints.iter().map(loss).collect::<Result<_>>()?);
        let weights = fit.model.interaction().transpose().cast::<f64>();
        let shades = images.tile(&weights.map(|weight| 0.5 + 0.5 * (0.5 * weight).tanh()));
        panels.push(Panel::picture(
            &format!("Receptive fields: {name}"),
            shades,
            ["turns a pixel off", "turns it on"],
        ));
    }
    panels.push(curves);
    let mut json = results[0].clone();
    json["methods"] = json!(results);
    Ok(Findings { text, json, figure: Figure { name: "rbm", panels } })
}
