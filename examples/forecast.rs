//! Fits a structural or an ARIMA model to one column of a CSV file, or to carbon dioxide at Mauna Loa, and forecasts it.

pub mod common;

use common::figure::{Figure, Panel, Points};
use common::regression::{create_named_object, join_terms};
use common::shipped::MAUNA_LOA;
use common::source::Source;
use common::{CliError, Findings, Result, Shared, number};
use goal::emission::ResponseForecast;
use goal::prelude::*;
use goal::regression::{GlmFamily, quote_name};
use goal::structural::Components;
use serde_json::json;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Trend {
    /// A random walk
    Level,
    /// A random walk whose drift is another
    Slope,
}

/// Fits a structural or an ARIMA model to one column of a CSV file, or to carbon dioxide at Mauna Loa, and forecasts it
#[derive(clap::Parser)]
struct Flags {
    #[command(flatten)]
    source: Source,
    /// The orders of an ARIMA model, which has a mean only without differences
    #[arg(long, value_name = "p,d,q", value_parser = parse_orders::<3>, conflicts_with_all = ["trend", "period", "exposure"])]
    arima: Option<[usize; 3]>,
    /// Its seasonal orders and their period
    #[arg(long, value_name = "P,D,Q,s", value_parser = parse_orders::<4>, requires = "arima")]
    seasonal: Option<[usize; 4]>,
    /// Choose among the orders up to those by BIC
    #[arg(long, requires = "arima")]
    select: bool,
    /// The trend of a structural model [default: level; for the shipped data, slope with a period of 12]
    #[arg(long)]
    trend: Option<Trend>,
    /// The number of steps in its season
    #[arg(long, value_name = "STEPS")]
    period: Option<usize>,
    /// The columns of a regression. Text is treatment-coded. Last rows that have no response give their future values
    #[arg(long, value_delimiter = ',')]
    inputs: Vec<String>,
    /// normal, student-t, poisson, negative-binomial, gamma, inverse-gaussian or bernoulli
    #[arg(long, default_value = "normal")]
    family: ResponseFamily,
    /// The time or the population behind each count
    #[arg(long, value_name = "COLUMN")]
    exposure: Option<String>,
    /// The number of steps to forecast
    #[arg(long, value_name = "STEPS", default_value_t = 12, value_parser = clap::value_parser!(u32).range(..=100_000))]
    forecast: u32,
    #[command(flatten)]
    shared: Shared,
}

fn parse_orders<const COUNT: usize>(text: &str) -> std::result::Result<[usize; COUNT], String> {
    let orders: Option<Vec<usize>> =
        text.split(',').map(|order| order.trim().parse().ok()).collect();
    orders
        .and_then(|orders| orders.try_into().ok())
        .ok_or(format!("expected {COUNT} whole numbers, separated by commas"))
}

fn main() -> std::process::ExitCode {
    common::main::<Flags>(|flags| &flags.shared, run)
}

fn run(flags: &Flags) -> Result<Findings> {
    let known_columns = Vec::from_iter(flags.inputs.iter().chain(&flags.exposure).cloned());
    let (title, data) = flags.source.load_response(&MAUNA_LOA, &known_columns)?;
    let exposure = flags.exposure.iter().map(|name| format!(" + exposure({})", quote_name(name)));
    let formula = format!(
        "{} ~ {}{}",
        quote_name(&data.names()[0]),
        join_terms(&flags.inputs),
        String::from_iter(exposure)
    );
    let options = common::options(&flags.shared);

    if let Some([p, d, q]) = flags.arima {
        if flags.family != ResponseFamily::Normal {
            return Err(CliError::bad_flag(
                "ARIMA is for normal responses: use --trend with another --family",
            ));
        }
        let [seasonal_p, seasonal_d, seasonal_q, period] = flags.seasonal.unwrap_or_default();
        let class = Arima::new(p, d, q)
            .seasonal(seasonal_p, seasonal_d, seasonal_q, period)
            .with_formula(&formula);
        let selection = flags.select.then(|| class.select_order(&data)).transpose()?;
        let table =
            selection.as_ref().map_or(String::new(), |selection| format!("\n\n{selection}\n"));
        let fit = selection
            .map_or_else(|| class.fit_with(&data, options), |selection| Ok(selection.fit))?;
        let heading = format!(
            "{title}: {formula}, with ARIMA{} errors{table}",
            fit.model.order().unwrap_or_default()
        );
        return report(flags, &heading, &fit, &data);
    }
    let is_default = flags.source.file.is_none() && flags.trend.is_none() && flags.period.is_none();
    let (trend, period) =
        if is_default { (Some(Trend::Slope), Some(12)) } else { (flags.trend, flags.period) };
    let class = Structural::of(flags.family, &formula);
    let class = if matches!(trend, Some(Trend::Slope)) { class.slope() } else { class.level() };
    let fit = period.into_iter().fold(class, Structural::seasonal).fit_with(&data, options)?;
    report(
        flags,
        &format!("{title}: {formula}, {}, in a structural model", flags.family),
        &fit,
        &data,
    )
}

/// The rows up to the last response, and the forecast after them. Inputs beyond the table repeat its last row.
fn forecast<F: GlmFamily>(
    model: &StructuralModel<F>,
    data: &Frame,
    step_count: usize,
) -> Result<(Frame, Vec<ResponseForecast>)> {
    let has_inputs = data.names().len() > 1;
    let is_observed = |row: &[f64]| !(has_inputs && row[0].is_nan());
    let past_count =
        data.cells().chunks(data.names().len()).rposition(is_observed).map_or(0, |row| row + 1);
    let past = data.split_at(past_count)?.0;
    let forecasts = match has_inputs && step_count > 0 {
        true => model.forecast_with_inputs(
            &past,
            &data.select_rows(
                (past_count..).take(step_count).map(|row| row.min(data.row_count() - 1)),
            )?,
        )?,
        false if has_inputs => Vec::new(),
        false => model.forecast(&past, step_count)?,
    };
    Ok((past, forecasts))
}

fn report<F: GlmFamily>(
    flags: &Flags,
    heading: &str,
    fit: &Fit<StructuralModel<F>>,
    data: &Frame,
) -> Result<Findings> {
    let (past, forecasts) = forecast(&fit.model, data, flags.forecast as usize)?;
    let summarize = |forecast: &ResponseForecast| {
        forecast.interval(0.95).map(|[low, high]| [forecast.mean(), low, high])
    };
    let forecasts = forecasts.iter().map(summarize).collect::<goal::Result<Vec<_>>>()?;
    let errors = fit.standard_errors(data);
    let mut text = match &errors {
        Ok(errors) => format!("{heading}\n{fit}\n\n{errors}"),
        Err(error) => {
            format!("{heading}\n{fit}\n\n{}\n\nThere are no standard errors: {error}", fit.model)
        }
    };
    for (step, values) in forecasts.iter().enumerate() {
        let [mean, low, high] = values.map(number);
        text += if step == 0 { "\n\nsteps ahead    forecast   95% interval" } else { "" };
        text += &format!("\n{:>11} {mean:>11}   {low} to {high}", step + 1);
    }
    let parameters = fit
        .model
        .parameters()
        .into_iter()
        .map(|parameter| (parameter.full_name(), json!(parameter.value())));
    let errors = errors.iter().flat_map(|errors| errors.parameters());
    let json = json!({
        "log_likelihood": fit.log_likelihood, "log_likelihood_error": fit.log_likelihood_error,
        "parameter_count": fit.parameters(), "converged": fit.report.converged(), "aliased": fit.aliased,
        "coefficients": create_named_object(parameters),
        "standard_errors": create_named_object(errors.map(|parameter| (parameter.name.clone(), json!(parameter.standard_error)))),
        "forecast": Vec::from_iter(forecasts.iter().map(|[mean, low, high]| json!({"mean": mean, "interval": [low, high]}))),
    });
    let residuals = fit
        .model
        .standardized_residuals(&past)?
        .into_iter()
        .map(|residual| residual.unwrap_or(f64::NAN));
    let panels = vec![
        plot_forecast(&past, &forecasts),
        plot_components(&fit.model.components(&past)?),
        Panel::new("One-step forecast errors", "step", "standard deviations")
            .dots("residual", enumerate_steps(0, residuals)),
    ];
    Ok(Findings { text, json, figure: Figure { name: "forecast", panels } })
}

fn enumerate_steps(first: usize, values: impl IntoIterator<Item = f64>) -> Points {
    (first..).map(|step| step as f64).zip(values).collect()
}

/// The forecast, after five times as many steps of the data.
fn plot_forecast(past: &Frame, forecasts: &[[f64; 3]]) -> Panel {
    let first = past.row_count().saturating_sub(5 * forecasts.len().max(12));
    let responses = past.cells().iter().step_by(past.names().len()).skip(first).copied();
    let get_curve = |index: usize| {
        enumerate_steps(past.row_count(), forecasts.iter().map(|values| values[index]))
    };
    Panel::new("Forecast", "step", &past.names()[0])
        .backdrop("95% interval", vec![get_curve(1), get_curve(2)])
        .dots("data", enumerate_steps(first, responses))
        .line("mean", get_curve(0))
}

fn plot_components(components: &Components) -> Panel {
    let tracks = components.iter().filter(|track| ["signal", "level"].contains(&&*track.name));
    tracks.fold(Panel::new("Smoothed components", "step", "linear predictor"), |panel, track| {
        panel.line(&track.name, enumerate_steps(0, track.means.iter().copied()))
    })
}
