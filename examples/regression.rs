//! Fits a generalized linear model or a mixture of them to a CSV file, or to Engel's household budgets.

pub mod common;

use common::figure::{Figure, Panel};
use common::fitted::{FittedResult, ModelFlags, Sizes, sizes};
use common::regression::{create_named_object, join_terms, report_parameters};
use common::shipped::ENGEL;
use common::source::Source;
use common::table::Table;
use common::{CliError, Findings, Result, Shared};
use goal::prelude::*;
use goal::regression::{GlmFamily, Latent, RegressionModel, quote_name};
use goal::uncertainty::Uncertainty;
use serde_json::json;

/// Fits a generalized linear model or a mixture of them to a CSV file, or to Engel's household budgets
#[derive(clap::Parser)]
struct Flags {
    #[command(flatten)]
    source: Source,
    /// The column to predict [default: food, for the shipped data]
    #[arg(long, value_name = "COLUMN")]
    response: Option<String>,
    /// The columns to predict it from. Text is treatment-coded [default: all the others]
    #[arg(long, value_delimiter = ',')]
    inputs: Vec<String>,
    /// A whole formula, such as 'y ~ a * b + spline(x, 4)'
    #[arg(long, conflicts_with_all = ["response", "inputs", "trials", "exposure"])]
    formula: Option<String>,
    /// normal, student-t, poisson, negative-binomial, gamma, inverse-gaussian, bernoulli, binomial or categorical
    #[arg(long, default_value = "normal")]
    family: ResponseFamily,
    /// identity, log, logit, probit, cloglog, cauchit, inverse, inverse-square, sqrt or softplus [default: the family's]
    #[arg(long)]
    link: Option<LinkFunction>,
    /// The number of trials of a binomial response
    #[arg(long, value_name = "COLUMN")]
    trials: Option<String>,
    /// The time or the population behind each count
    #[arg(long, value_name = "COLUMN")]
    exposure: Option<String>,
    /// Add a constant probability of an extra zero
    #[arg(long)]
    zero_inflated: bool,
    /// The number of regressions in a mixture, or a range such as 1..3 for BIC to choose from
    #[arg(long, value_parser = sizes)]
    components: Option<Sizes>,
    /// The columns that the mixing weights depend on
    #[arg(long, value_delimiter = ',', requires = "components")]
    weight_inputs: Vec<String>,
    /// Rows with one value in this column share a component
    #[arg(long, value_name = "COLUMN", requires = "components")]
    group: Option<String>,
    /// Give sandwich standard errors
    #[arg(long, conflicts_with = "components")]
    robust: bool,
    #[command(flatten)]
    model: ModelFlags,
    #[command(flatten)]
    shared: Shared,
}

fn main() -> std::process::ExitCode {
    common::main::<Flags>(
        |flags| &flags.shared,
        |flags| match flags.zero_inflated {
            true => run(flags, ZeroInflated(flags.family)),
            false => run(flags, flags.family),
        },
    )
}

fn run<F: GlmFamily + Storable>(flags: &Flags, family: F) -> Result<Findings> {
    let (formula, columns) = build_formula(flags)?;
    let (table, data) = &flags.source.load_frame(&ENGEL, &columns)?;
    let mut glm = Glm::of(family, &formula);
    if let Some(link) = flags.link {
        glm = glm.with_link(link);
    }
    let heading = format!("{}: {formula}, {}", table.title, flags.family);

    let Some(sizes) = &flags.components else {
        let fit = |_, options: FitOptions<'_>| glm.fit_with(data, options);
        let fitted = flags.model.find((table, data), (&(1..=1), &flags.shared), fit)?;
        let errors = match flags.robust {
            true => fitted.model.robust_standard_errors(data),
            false => fitted.model.standard_errors(data),
        };
        let panel =
            plot_fits(table, data, std::slice::from_ref(&fitted.model), &vec![0; table.len()])?;
        return finish(flags, fitted, errors, (&heading, panel));
    };
    let fit = |size, options: FitOptions<'_>| {
        let mut class = GlmMixture::of(glm.clone(), size);
        if !flags.weight_inputs.is_empty() {
            class = class.with_weight_inputs(join_terms(&flags.weight_inputs));
        }
        flags.group.iter().fold(class, GlmMixture::with_groups).fit_with(data, options)
    };
    let fitted = flags.model.find((table, data), (sizes, &flags.shared), fit)?;
    let panel = plot_fits(table, data, &fitted.model.components()?, &fitted.model.classify(data)?)?;
    let errors = fitted.model.standard_errors(data);
    finish(flags, fitted, errors, (&heading, panel))
}

/// The formula, and the columns to read, which are all of them if there are none.
fn build_formula(flags: &Flags) -> Result<(String, Vec<String>)> {
    let (response, inputs) = match (&flags.formula, &flags.response, &flags.source.file) {
        (Some(formula), ..) => return Ok((formula.clone(), Vec::new())),
        (_, Some(response), _) => (response.clone(), flags.inputs.clone()),
        (_, _, None) if flags.inputs.is_empty() => ("food".into(), vec!["income".into()]),
        (_, _, None) => ("food".into(), flags.inputs.clone()),
        _ => return Err(CliError::bad_flag("a FILE needs --response or --formula")),
    };
    let terms = if inputs.is_empty() { ".".into() } else { join_terms(&inputs) };
    let mut formula = format!("{} ~ {terms}", quote_name(&response));
    for (function, column) in [("trials", &flags.trials), ("exposure", &flags.exposure)] {
        formula.extend(column.iter().map(|name| format!(" + {function}({})", quote_name(name))));
    }
    let others = flags
        .weight_inputs
        .iter()
        .chain([&flags.trials, &flags.exposure, &flags.group].into_iter().flatten());
    let columns =
        std::iter::once(&response).chain(&inputs).chain(others).filter(|_| !inputs.is_empty());
    Ok((formula, columns.cloned().collect()))
}

/// Reports the parameters with their standard `errors`, or with the reason that they have none.
fn finish<F: GlmFamily + Storable, L: Latent>(
    flags: &Flags,
    mut fitted: FittedResult<RegressionModel<Glm<F>, L>>,
    errors: goal::Result<Uncertainty>,
    (heading, panel): (&str, Panel),
) -> Result<Findings> {
    report_parameters(&mut fitted, errors.is_ok());
    let parameters = errors.iter().flat_map(Uncertainty::parameters);
    let standard_errors =
        create_named_object(parameters.map(|x| (x.name.clone(), json!(x.standard_error))));
    fitted.text +=
        &errors.map_or_else(|error| format!("\n\n{error}"), |errors| format!("\n\n{errors}"));
    flags.model.save_model(&mut fitted)?;
    let figure = Figure { name: "regression", panels: vec![panel] };
    Ok(fitted.findings(heading, json!({"standard_errors": standard_errors}), figure))
}

/// Each row's response against its fitted mean under its likeliest component, or a category's against its probability.
fn plot_fits<F: GlmFamily>(
    table: &Table,
    data: &Frame,
    components: &[GlmModel<F>],
    labels: &[usize],
) -> Result<Panel> {
    const MAX_POINT_COUNT: usize = 4000;
    let name = components[0].response_names()[0];
    let responses = table.column(data.schema().find_column(name)?);
    let is_categorical = components[0].residuals(data, ResidualKind::Response).is_err();
    let x_label = if is_categorical { "probability of the observed level" } else { "fitted mean" };
    let mut panel = Panel::new(&table.title, x_label, name);
    for (index, model) in components.iter().enumerate() {
        let kind = if is_categorical { ResidualKind::Deviance } else { ResidualKind::Response };
        let residuals = model.residuals(data, kind)?;
        let get_point = |row: usize| match residuals[(row, 0)] {
            residual if is_categorical => ((-0.5 * residual * residual).exp(), responses[row]),
            residual => (responses[row] - residual, responses[row]),
        };
        let rows = (0..table.len()).step_by(table.len().div_ceil(MAX_POINT_COUNT));
        let label = if components.len() > 1 { format!("component {index}") } else { "rows".into() };
        panel =
            panel.dots(&label, rows.filter(|&row| labels[row] == index).map(get_point).collect());
    }
    Ok(panel)
}
