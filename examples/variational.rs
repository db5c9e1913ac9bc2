//! Approximates the posterior of a logistic or Poisson regression by a full-covariance normal.

pub mod common;

use common::categories::Design;
use common::figure::{Figure, Panel, grid, sample_normal_density};
use common::shipped::EARTHQUAKES;
use common::source::Source;
use common::{CliError, Findings, Result, Shared, number};
use goal::prelude::*;
use serde_json::{Value, json};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Family {
    /// 0 or 1, with the logit link
    Bernoulli,
    /// Counts, with the log link
    Poisson,
}

/// Fits a Bayesian regression by variational inference, to a CSV file or to yearly earthquake counts
#[derive(clap::Parser)]
struct Flags {
    #[command(flatten)]
    source: Source,
    /// The column to predict [default: the earthquakes' count]
    #[arg(long, value_name = "COLUMN")]
    response: Option<String>,
    /// The columns to predict it from. Text is treatment-coded [default: all the others]
    #[arg(long, value_delimiter = ',', conflicts_with = "columns")]
    inputs: Vec<String>,
    /// The distribution of the response [default: bernoulli for a file, poisson for the earthquakes]
    #[arg(long, value_enum)]
    family: Option<Family>,
    /// The standard deviation of the normal prior on the intercept and on each unscaled coefficient
    #[arg(long, value_name = "S", default_value_t = DEFAULT_PRIOR_SD, allow_negative_numbers = true)]
    prior_sd: f64,
    #[command(flatten)]
    shared: Shared,
}

const DEFAULT_PRIOR_SD: f64 = 10.0;

fn main() -> std::process::ExitCode {
    common::main::<Flags>(|flags| &flags.shared, run)
}

fn run(flags: &Flags) -> Result<Findings> {
    let (is_shipped, prior_sd) = (flags.source.file.is_none(), flags.prior_sd);
    let response = flags.response.as_deref().or(is_shipped.then_some("count"));
    let response = response.ok_or_else(|| CliError::bad_flag("a FILE needs --response COLUMN"))?;
    let family =
        flags.family.unwrap_or(if is_shipped { Family::Poisson } else { Family::Bernoulli });
    let is_valid = (1e-100..=1e100).contains(&prior_sd);
    goal::Error::require(is_valid, "--prior-sd", prior_sd, "from 1e-100 to 1e100")?;
    let design = flags.source.load_design(&EARTHQUAKES, response, &flags.inputs)?;
    let Design { response, names, matrix: inputs } = &design;
    response.require_support(match family {
        Family::Bernoulli => Bernoulli.support(0),
        Family::Poisson => Poisson.support(0),
    })?;

    let log_joint = |coefficients: Var| {
        let (predictor, y) = (inputs * coefficients, &response.cells);
        let log_likelihood = match family {
            Family::Bernoulli => symbolic::Bernoulli::new(predictor.logistic()).log_density(y),
            Family::Poisson => symbolic::Poisson::new(predictor.exp()).log_density(y),
        };
        log_likelihood + symbolic::Normal::new(0.0, prior_sd * prior_sd).log_density(coefficients)
    };
    let found = MultivariateNormal::new(names.len())
        .approximate_with(log_joint, common::options(&flags.shared))?;
    let means = found.distribution.mean();
    let deviations = found.distribution.covariance().diagonal().map(f64::sqrt);

    let mut text = format!(
        "{}: the posterior of a regression of {} ({} rows)\n{found}\n\n{:<24} {:>11} {:>11}",
        response.title,
        response.names[0],
        response.len(),
        "coefficient",
        "mean",
        "sd"
    );
    for (j, name) in names.iter().enumerate() {
        text += &format!("\n{name:<24} {:>11} {:>11}", number(means[j]), number(deviations[j]));
    }
    if is_shipped && names[1..] == ["year"] && prior_sd == DEFAULT_PRIOR_SD {
        text += "\n\nQuadrature gives the log evidence -393.8960, the means 10.186 and -0.0037019, \
                 and the sds 1.3791 and 7.0735e-4";
    }
    let key_by_name =
        |values: &DVector<f64>| Value::from_iter(names.iter().zip(values.iter().copied()));
    let json = json!({
        "elbo": found.elbo, "standard_error": found.standard_error,
        "log_evidence": found.log_evidence, "pareto_shape": found.pareto_shape,
        "converged": found.report.converged(), "reliable": found.is_reliable(),
        "means": key_by_name(&means), "standard_deviations": key_by_name(&deviations),
    });
    let panels =
        vec![plot_fit(&design, family, &means), plot_effects(&design, &means, &deviations)];
    Ok(Findings { text, json, figure: Figure { name: "variational", panels } })
}

/// The response against the linear predictor at the posterior mean.
fn plot_fit(design: &Design, family: Family, means: &DVector<f64>) -> Panel {
    let (response, predictor) = (&design.response, &design.matrix * means);
    let curve = grid(predictor.min(), predictor.max(), 100).map(|x| match family {
        Family::Bernoulli => (x, 1.0 / (1.0 + (-x).exp())),
        Family::Poisson => (x, x.exp()),
    });
    Panel::new(&response.title, "linear predictor", &response.names[0])
        .dots("data", predictor.iter().copied().zip(response.column(0)).collect())
        .line("expected response", curve.collect())
}

/// The marginal posteriors of the first seven inputs' coefficients, on a common scale.
fn plot_effects(design: &Design, means: &DVector<f64>, deviations: &DVector<f64>) -> Panel {
    let panel = Panel::new("Posterior", "coefficient × sd of its input", "density");
    // The intercept is drawn, unscaled, only if there is no input.
    let first = usize::from(means.len() > 1);
    (first..means.len()).take(7).fold(panel, |panel, j| {
        let scale = if j == 0 { 1.0 } else { design.matrix.column(j).variance().sqrt() };
        panel.line(&design.names[j], sample_normal_density(scale * means[j], scale * deviations[j]))
    })
}
