//! Fits a Markov chain in continuous time to the visits in a CSV file, or to a simulated illness.

pub mod common;

use std::path::PathBuf;

use common::figure::{Figure, Panel, Points, grid};
use common::regression::join_terms;
use common::table::Table;
use common::{CliError, Findings, Result, Shared, number};
use goal::filtering::ContinuousChain;
use goal::multistate::{Multistate, MultistateModel};
use goal::prelude::*;
use serde_json::{Map, json};

/// The states of the simulation, and the rate per year of each of its transitions.
const STATES: [&str; 3] = ["well", "ill", "dead"];
const RATES: [(usize, usize, f64); 4] = [(0, 1, 0.3), (0, 2, 0.04), (1, 0, 0.5), (1, 2, 0.25)];

/// Fits a Markov chain in continuous time to the visits in a CSV file, or to a simulated illness
#[derive(clap::Parser)]
struct Flags {
    /// A CSV file with a header, and a row for each visit [default: a simulation]
    file: Option<PathBuf>,
    /// Rows with the same text in this column are one subject [default: all rows are]
    #[arg(long, value_name = "COLUMN", requires = "file")]
    sequence: Option<String>,
    /// The time of each visit
    #[arg(long, value_name = "COLUMN", default_value = "time")]
    time: String,
    /// The state at each visit, as a number or as text
    #[arg(long, value_name = "COLUMN", default_value = "state")]
    state: String,
    /// The jumps that are allowed, such as 1-2,2-1 [default: all]
    #[arg(long, value_delimiter = ',', allow_hyphen_values = true)]
    transitions: Vec<String>,
    /// An absorbing state that is recorded at the exact time of entry, such as death
    #[arg(long, value_name = "STATE", value_delimiter = ',', allow_negative_numbers = true)]
    exact_state: Vec<String>,
    /// The columns that each log-rate is linear in. Text is treatment-coded
    #[arg(long, value_delimiter = ',')]
    inputs: Vec<String>,
    #[command(flatten)]
    shared: Shared,
}

fn main() -> std::process::ExitCode {
    common::main::<Flags>(|flags| &flags.shared, run)
}

fn run(flags: &Flags) -> Result<Findings> {
    let mut class = Multistate::of(&flags.state, &flags.time);
    let (title, visits) = match &flags.file {
        Some(path) => (
            path.file_name().unwrap_or_default().to_string_lossy().into(),
            read_visits(flags, path)?,
        ),
        None => {
            class = class.with_exact_state("dead");
            (String::from("a simulated illness"), simulate_visits(flags.shared.seed)?)
        }
    };
    class = flags.exact_state.iter().fold(class, Multistate::with_exact_state);
    if !flags.transitions.is_empty() {
        let pairs =
            flags.transitions.iter().map(|text| split_transition(text, &visits, &flags.state));
        class = class.with_transitions(pairs.collect::<Result<Vec<_>>>()?);
    }
    if !flags.inputs.is_empty() {
        class = class.with_inputs(join_terms(&flags.inputs));
    }
    let table = Table::with_codes(title, &visits);
    let fit = class
        .fit_with(&visits, common::options(&flags.shared))
        .map_err(|error| table.explain(error))?;
    let errors = fit.model.standard_errors(&visits);

    let mut text = format!("{}: a multistate model ({})\n{fit}\n\n", table.title, table.extent());
    text += &match &errors {
        Ok(errors) => errors.to_string(),
        Err(error) => format!("{}\nThere are no standard errors: {error}", fit.model),
    };
    let get_error = |name: &str| errors.as_ref().ok()?.get(name).ok()?.standard_error;
    let (mut estimates, mut standard_errors) = (Map::new(), Map::new());
    for parameter in fit.model.parameters() {
        estimates.insert(parameter.full_name(), json!(parameter.value()));
        standard_errors.insert(parameter.full_name(), json!(get_error(&parameter.full_name())));
    }
    if flags.file.is_none() {
        text += &format!("\n\n{:<18} {:>9} {:>9} {:>6}", "", "estimate", "error", "truth");
        for (from, to, truth) in RATES {
            let name = format!("rate[{}-{}]", STATES[from], STATES[to]);
            let [estimate, error] =
                [estimates.get(&name).and_then(|x| x.as_f64()), get_error(&name)]
                    .map(|x| x.map_or("-".into(), number));
            text += &format!("\n{name:<18} {estimate:>9} {error:>9} {truth:>6}");
        }
    }

    let (chain, condition) = select_chain(flags, &fit.model, &visits)?;
    let (states, sojourn_times) = (fit.model.states(), chain.mean_sojourn_times());
    text += &format!("\n\nMean sojourn times{condition}:");
    let transient =
        Vec::from_iter((0..states.len()).filter(|&state| sojourn_times[state].is_finite()));
    for &state in &transient {
        text += &format!("\n  {}: {}", states[state], number(sojourn_times[state]));
    }
    let json = json!({
        "log_likelihood": fit.log_likelihood, "parameter_count": fit.parameters(), "bic": fit.bic(),
        "converged": fit.report.converged(), "states": states, "coefficients": estimates,
        "standard_errors": standard_errors, "separated": fit.separated, "mean_sojourn_times": sojourn_times,
    });

    let (times, mut first_row, mut horizon) = (visits.values(&flags.time)?, 0, 0.0f64);
    for length in visits.lengths() {
        horizon = horizon.max(times[first_row + length - 1] - times[first_row]);
        first_row += length;
    }
    let matrices: Vec<_> = grid(0.0, horizon, 200)
        .map_while(|time| Some((time, chain.transition(time).ok()?)))
        .collect();
    let plot_state = |&from: &usize| {
        let panel =
            Panel::new(&format!("From {}{condition}", states[from]), &flags.time, "probability");
        states.iter().enumerate().fold(panel, |panel, (to, label)| {
            panel.line(
                label,
                matrices
                    .iter()
                    .map(|(time, matrix)| (*time, matrix[(from, to)]))
                    .collect::<Points>(),
            )
        })
    };
    let panels = transient.iter().take(6).map(plot_state).collect();
    Ok(Findings { text, json, figure: Figure { name: "multistate", panels } })
}

fn read_visits(flags: &Flags, path: &PathBuf) -> Result<Frame> {
    let mut columns = vec![flags.time.as_str(), flags.state.as_str()];
    for name in &flags.inputs {
        columns.extend(Some(name.as_str()).filter(|name| !columns.contains(name)));
    }
    let csv = Csv::read(path)?.with_categorical([&*flags.state])?;
    Ok(match &flags.sequence {
        Some(sequence) => csv.sequences(columns, sequence.as_str())?,
        None => csv.columns(columns)?,
    })
}

/// The two labels in `from-to`. If there are several hyphens, it splits at one that has a label on each side.
fn split_transition<'a>(text: &'a str, visits: &Frame, column: &str) -> Result<(&'a str, &'a str)> {
    let labels = visits.levels(column)?;
    let is_label = |text: &str| labels.iter().any(|label| label == text);
    let splits =
        text.match_indices('-').map(|(index, _)| (text[..index].trim(), text[index + 1..].trim()));
    (splits.max_by_key(|(from, to)| u8::from(is_label(from)) + u8::from(is_label(to)))).ok_or_else(
        || CliError::bad_flag(format!("--transitions needs pairs such as 1-2, but has '{text}'")),
    )
}

/// The chain to describe, and a phrase for its inputs: those of the first row that has them all.
fn select_chain(
    flags: &Flags,
    model: &MultistateModel,
    visits: &Frame,
) -> Result<(ContinuousChain, String)> {
    if flags.inputs.is_empty() {
        return Ok((model.chain()?, String::new()));
    }
    let select_row = |row: usize| {
        let chain = model.chains_at(&visits.select_rows([row]).ok()?).ok()?.pop()?;
        Some((chain, format!(", at the inputs of line {}", visits.lines()[row])))
    };
    (0..visits.row_count())
        .find_map(select_row)
        .ok_or_else(|| CliError::bad_file("no row has valid inputs"))
}

/// 500 subjects who begin well, and are seen about once a year for ten years or until they die.
fn simulate_visits(seed: u64) -> Result<Frame> {
    let (mut generator, mut rng) = (DMatrix::zeros(3, 3), seeded(seed));
    RATES.into_iter().for_each(|(from, to, rate)| generator[(from, to)] = rate);
    let (chain, mut csv) = (ContinuousChain::new(&generator)?, String::from("subject,time,state"));
    for subject in 0..500 {
        let (path, mut time) = (chain.sample_path(0, 10.0, &mut rng)?, 0.0);
        let death_time = path.iter().find(|entry| entry.1 == 2).map(|entry| entry.0);
        while time < death_time.unwrap_or(10.0) {
            let state = path[path.partition_point(|entry| entry.0 <= time) - 1].1;
            csv += &format!("\n{subject},{time},{}", STATES[state]);
            time += rng.random_range(0.5..1.5);
        }
        csv.extend(death_time.map(|time| format!("\n{subject},{time},dead")));
    }
    Ok(Csv::parse(&csv, ',')?.sequences(["time", "state"], "subject")?)
}
