//! A network learns to filter from spikes alone: figures 7.3 to 7.5 of Sokoloski's dissertation.

#[path = "../common/mod.rs"]
pub mod common;
mod continuous;
mod emission;
mod gain_fields;
mod tasks;

use std::time::Instant;

use common::figure::{Figure, Panel, Points};
use common::{Findings, Result, Shared};
use gain_fields::GainFields;
use goal::prelude::*;
use serde_json::json;
use tasks::{Belief, Colours, Mouse, Pendulum, Task, instant, instant_error, mean_error};

/// Trains a filter on spikes alone, and scores it against the filter that knows the dynamics
#[derive(clap::Parser)]
struct Flags {
    #[arg(long, default_value = "colours")]
    task: TaskFlag,
    /// Beliefs in free coordinates, or in the rates of one of two encodings
    #[arg(long, default_value = "direct")]
    circuit: CircuitFlag,
    /// In closed form, or by contrastive divergence
    #[arg(long, default_value = "rectified")]
    gradient: GradientFlag,
    /// Learn the tuning curves too, and compare with a filter that is given them
    #[arg(long, conflicts_with_all = ["circuit", "gradient"])]
    learn_emission: bool,
    /// Learn the colours in continuous time, from spike times
    #[arg(long, conflicts_with_all = ["task", "circuit", "gradient", "learn_emission"])]
    continuous: bool,
    #[command(flatten)]
    shared: Shared,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum TaskFlag {
    Colours,
    Mouse,
    Pendulum,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum CircuitFlag {
    Orthogonal,
    Naive,
    Direct,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum GradientFlag {
    Rectified,
    Cd,
}

const DIRECT_STEPS: usize = 1_500_000;
const VALIDATION_STEPS: usize = 200_000;

/// The steps on which each epoch is scored for the figure.
const GLIMPSE: usize = 10_000;

fn main() -> std::process::ExitCode {
    common::main::<Flags>(
        |flags| &flags.shared,
        |flags| match flags.task {
            _ if flags.continuous => continuous::run(flags.shared.seed),
            TaskFlag::Colours => run::<Colours>(flags),
            TaskFlag::Mouse => run::<Mouse>(flags),
            TaskFlag::Pendulum => run::<Pendulum>(flags),
        },
    )
}

fn run<T: Task>(flags: &Flags) -> Result<Findings> {
    if flags.learn_emission {
        return emission::run::<T>(flags.shared.seed);
    }
    let _spinner = common::spinner("simulating, training and validating");
    let (neurons, code, mut rng) = (T::code()?, T::rectified()?, seeded(flags.shared.seed));
    let path = T::path(VALIDATION_STEPS, &mut rng)?;
    let counts = neurons.respond(&path, &mut rng)?;
    let steps = if flags.circuit == CircuitFlag::Direct { DIRECT_STEPS } else { 640_000 };
    let training = neurons.respond(&T::path(steps, &mut rng)?, &mut rng)?;

    let learner = match flags.circuit {
        CircuitFlag::Direct => NeuralFilter::direct(&code.likelihood),
        CircuitFlag::Orthogonal => {
            NeuralFilter::rates(&code, &Encoding::orthogonal(&code)?)?.hidden(&[T::HIDDEN])
        }
        CircuitFlag::Naive => {
            NeuralFilter::rates(&code, &Encoding::naive(&code)?)?.hidden(&[T::HIDDEN])
        }
    };
    let learner = learner.gradient(match flags.gradient {
        GradientFlag::Rectified => Gradient::Exact,
        GradientFlag::Cd => Gradient::Contrastive,
    });
    let start = Instant::now();
    let fit = learner.fit_with(&training, NetworkOptions::new().seed(flags.shared.seed))?;
    let seconds = start.elapsed().as_secs_f64();

    let (track, reference, responses) =
        (fit.model.filter(&counts)?, T::reference(&code, &counts)?, instant::<T>(&code, &counts));
    let (error, improper) = mean_error::<T>(track.beliefs(), &path)?;
    let optimal = mean_error::<T>(reference.iter().cloned().map(Ok), &path)?.0;
    let baseline = instant_error::<T>(&responses, &path)?;
    let r = 100.0 * (baseline - error) / (baseline - optimal);
    let mut json = json!({"r": r, "error": error, "optimal_error": optimal, "response_error": baseline, "improper_beliefs": improper, "training_seconds": seconds});
    let mut text = format!(
        "trained for {seconds:.1} s, on spikes alone\n\nmean error over {VALIDATION_STEPS} new steps:\n  \
         {baseline:.4} from each response alone\n  {error:.4} by the learned filter, with {improper} improper beliefs\n  \
         {optimal:.4} by the filter that knows the dynamics"
    );
    if flags.task == TaskFlag::Pendulum {
        let means = Pendulum::full_kalman(&counts)?;
        let errors = (0..path.nrows()).map(|t| {
            Pendulum::squared_error([means[(t, 0)], means[(t, 1)]], &[path[(t, 0)], path[(t, 1)]])
        });
        let full = errors.sum::<f64>() / path.nrows() as f64;
        text += &format!("\n  {full:.4} by the extended Kalman filter with a full covariance");
        json["full_kalman_error"] = json!(full);
    }
    text += &format!(
        "\n\nr = {r:.1}% of the way from the first to the third; the dissertation reports {}%",
        T::PUBLISHED
    );

    let (glimpse, early) = (counts.rows(0, GLIMPSE), path.rows(0, GLIMPSE).into_owned());
    let descent = fit.epochs.iter().zip(0..).skip(1).map(|(filter, epoch)| {
        Ok((f64::from(epoch), mean_error::<T>(filter.filter(&glimpse)?.beliefs(), &early)?.0))
    });
    let level = |error: f64| vec![(1.0, error), (20.0, error)];
    let mut panels = vec![
        Panel::new("Training", "epoch", "mean error")
            .line("learned", descent.collect::<Result<_>>()?)
            .line("optimal", level(mean_error::<T>(reference.iter().cloned().map(Ok), &early)?.0))
            .line("responses alone", level(instant_error::<T>(&responses[..GLIMPSE], &early)?)),
    ];
    let learned: Vec<_> = track.beliefs().take(SHOWN.end).map(goal::Result::ok).collect();
    let optimal: Vec<_> = reference[..SHOWN.end].iter().cloned().map(Some).collect();
    panels.extend(simulation::<T>(&path, [&learned, &optimal, &responses]));
    panels.push(match flags.task {
        TaskFlag::Colours => spikes(&counts),
        _ => tuning(T::COLUMNS[0], &early, &fit.model.activations(&glimpse)?),
    });
    if flags.task == TaskFlag::Pendulum {
        let [trained, untrained] = [&fit.model, &fit.epochs[0]].map(|filter| {
            let mut activities = filter.activations(&counts.rows(0, gain_fields::STEP_COUNT))?;
            if flags.circuit == CircuitFlag::Direct {
                // This puts `tanh` units on the scale of logistic ones, where silence is zero.
                activities.apply(|activity| *activity = 0.5 * (*activity + 1.0));
            }
            goal::Result::<_>::Ok(GainFields::new(&path, &activities))
        });
        let (trained, untrained) = (trained?, untrained?);
        text += "\n\nmedian share of the variance of a hidden unit's tuning to angle and velocity:";
        for (name, fields) in [("trained", &trained), ("untrained", &untrained)] {
            let (line, summary) = fields.summarize();
            text += &format!("\n  {name}: {line}");
            json["gain_fields"][name] = summary;
        }
        panels.extend(trained.draw(&untrained));
    }
    Ok(Findings { text, json, figure: Figure { name: "neural_filter", panels } })
}

const SHOWN: std::ops::Range<usize> = 1000..1100;

/// Each column of the state, and its mean under three sequences of beliefs.
fn simulation<T: Task>(
    path: &DMatrix<f64>,
    [learned, optimal, responses]: [&[Option<Belief<T::Stimulus>>]; 3],
) -> Vec<Panel> {
    let panel = |(column, name): (usize, &&str)| {
        let mean = |belief: &Belief<T::Stimulus>| {
            let mut means = vec![0.0; T::COLUMNS.len()];
            belief.manifold().write_mean(belief.coords(), &mut means);
            means[column]
        };
        let curve = |beliefs: &[Option<Belief<T::Stimulus>>]| {
            SHOWN.filter_map(|t| Some((t as f64, mean(beliefs[t].as_ref()?)))).collect()
        };
        Panel::new("Posterior means", "step", name)
            .backdrop("the stimulus", vec![SHOWN.map(|t| (t as f64, path[(t, column)])).collect()])
            .line("learned", curve(learned))
            .line("optimal", curve(optimal))
            .dots("responses alone", curve(responses))
    };
    T::COLUMNS.iter().enumerate().map(panel).collect()
}

fn spikes(counts: &DMatrix<f64>) -> Panel {
    let fired = SHOWN.flat_map(|t| {
        (0..counts.ncols())
            .filter(move |&i| counts[(t, i)] > 0.0)
            .map(move |i| (t as f64, i as f64))
    });
    Panel::new("The responses", "step", "neuron").dots("spikes", fired.collect())
}

/// The mean activity of six hidden units, in bins of equally many steps.
fn tuning(name: &str, path: &DMatrix<f64>, activations: &DMatrix<f64>) -> Panel {
    let mut order: Vec<usize> = (1..path.nrows()).collect();
    order.sort_by(|&a, &b| path[(a, 0)].total_cmp(&path[(b, 0)]));
    let curve = |unit: usize| -> Points {
        let mean = |table: &DMatrix<f64>, column: usize, steps: &[usize]| {
            steps.iter().map(|&t| table[(t, column)]).sum::<f64>() / steps.len() as f64
        };
        order
            .chunks(400)
            .map(|steps| (mean(path, 0, steps), mean(activations, unit, steps)))
            .collect()
    };
    Panel::new("Tuning of the hidden layer", name, "activity")
        .lines("six units", (0..6).map(curve).collect())
}
