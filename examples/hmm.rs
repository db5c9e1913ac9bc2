//! Fits a hidden Markov model to a CSV file, or to a century of earthquake counts.

pub mod common;

use common::family::{Description, Family, FamilyFlags, Kind, RowOrder, Task, report};
use common::figure::{Figure, Panel};
use common::fitted::{FittedResult, ModelFlags, Sizes, sizes};
use common::regression::{join_terms, report_parameters};
use common::shipped::{EARTHQUAKES, NILE};
use common::source::Source;
use common::table::Table;
use common::{Findings, Result, Shared};
use goal::prelude::*;
use goal::regression::{Component, quote_name};
use serde_json::{Value, json};

/// Fits a hidden Markov model to a CSV file, or to a century of earthquake counts
#[derive(clap::Parser)]
struct Flags {
    #[command(flatten)]
    source: Source,
    /// The number of states, or a range such as 1..5 for BIC to choose from
    #[arg(long, default_value = "3", value_parser = sizes, conflicts_with = "load")]
    states: Sizes,
    /// The column that names each row's sequence [default: the rows are one sequence]
    #[arg(long, value_name = "COLUMN")]
    sequence: Option<String>,
    /// The distribution of the first state [default: fitted, with one pseudo-count for each state]
    #[arg(long, value_enum, conflicts_with = "load")]
    initial: Option<Initial>,
    /// The columns that each state's mean is a regression on. Several responses are then independent
    #[arg(long, value_delimiter = ',')]
    inputs: Vec<String>,
    /// The columns that the transition into their row depends on
    #[arg(long, value_delimiter = ',')]
    transition_inputs: Vec<String>,
    /// Regress on this many earlier values of each column, given the first rows of each sequence
    #[arg(long, default_value_t = 0)]
    lags: usize,
    /// The states share their variance, or any other shape
    #[arg(long)]
    shared_variance: bool,
    #[command(flatten)]
    family: FamilyFlags,
    #[command(flatten)]
    model: ModelFlags,
    #[command(flatten)]
    shared: Shared,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Initial {
    /// The free maximum of the likelihood, which one sequence makes certain
    Free,
    /// The chain's stationary distribution
    Stationary,
}

fn main() -> std::process::ExitCode {
    common::main::<Flags>(
        |flags| &flags.shared,
        |flags| {
            let usual = if flags.source.file.is_some() { Kind::Normal } else { Kind::Poisson };
            let family = flags.family.settle(usual, &flags.model, |path| {
                Ok(Hmm::<Product>::load(path)?.components()[0].manifold().clone())
            })?;
            let shipped = match family.kind {
                Kind::Poisson => Some(&EARTHQUAKES),
                Kind::Product if family.is_count() => Some(&EARTHQUAKES),
                Kind::Normal | Kind::StudentT | Kind::Gamma => Some(&NILE),
                Kind::Bernoulli | Kind::VonMises | Kind::Product => None,
            };
            let order = RowOrder::Steps(flags.sequence.as_deref());
            let inputs = [&flags.inputs[..], &flags.transition_inputs].concat();
            let (table, series) = &family.load(&flags.source, shipped, order, &inputs)?;
            let segment = Segment { flags, chosen: &family, table, series };
            if flags.inputs.is_empty() && flags.lags == 0 && !flags.shared_variance {
                return family.dispatch(table, series, segment);
            }
            let mut formula =
                format!("{} ~ {}", join_terms(&table.names), join_terms(&flags.inputs));
            for name in table.names.iter().filter(|_| flags.lags > 0) {
                formula += &format!(" + lags({}, {})", quote_name(name), flags.lags);
            }
            let mut glm = Glm::of(family.list_response_families()?, formula);
            if flags.shared_variance {
                glm = glm.with_shared_dispersion();
            }
            segment.run_with_inputs(|_| glm.clone())
        },
    )
}

#[derive(Clone, Copy)]
struct Segment<'a> {
    flags: &'a Flags,
    chosen: &'a Family,
    table: &'a Table,
    series: &'a Frame,
}

impl Segment<'_> {
    fn create_options(&self) -> FitOptions<'static> {
        let options: FitOptions<'_> = common::options(&self.flags.shared);
        options.initial_prior(self.flags.initial.is_none())
    }

    /// Fits a model whose states are regressions, or whose transitions depend on inputs.
    fn run_with_inputs<C: Component + Storable>(
        self,
        create_state: impl Fn(CovarianceStructure) -> C + Sync,
    ) -> Result<Findings> {
        let Self { flags, chosen, table, series } = self;
        let class = |structure, k| {
            let mut class = GlmHmm::of(create_state(structure), k);
            if !flags.transition_inputs.is_empty() {
                class = class.with_transition_inputs(join_terms(&flags.transition_inputs));
            }
            if flags.initial == Some(Initial::Stationary) { class.stationary() } else { class }
        };
        let candidates = (&chosen.list_structures()[..], &flags.states);
        let mut fitted = flags.model.find_structure(
            (table, series),
            candidates,
            || self.create_options(),
            class,
        )?;
        let path = fitted.model.viterbi(series)?.states;
        let probabilities = fitted.model.smooth(series)?.probabilities();
        report_parameters(&mut fitted, flags.model.errors);
        flags.model.finish(&mut fitted, table, series)?;
        Ok(self.report(fitted, json!({}), (&path, &probabilities)))
    }

    fn report<M>(
        &self,
        fitted: FittedResult<M>,
        mut model_json: Value,
        (path, probabilities): (&[usize], &DMatrix<f64>),
    ) -> Findings {
        let (table, states) = (self.table, probabilities.ncols());
        let heading = format!(
            "{}: {states} states for {} ({})",
            table.title,
            table.names.join(", "),
            table.extent()
        );
        model_json["states"] = json!(states);
        model_json["columns"] = json!(table.names);
        model_json["path"] = json!(table.in_file_order(path));
        fitted.findings(
            &heading,
            model_json,
            Figure { name: "hmm", panels: panels(table, path, probabilities) },
        )
    }
}

impl Task for Segment<'_> {
    type Output = Findings;

    fn run<F: Estimable + Storable, D: Into<Description>>(
        self,
        family: impl Fn(CovarianceStructure) -> F + Sync,
        describe: impl Fn(&Point<Standard, F>) -> D,
    ) -> Result<Findings> {
        let Self { flags, chosen, table, series } = self;
        if !flags.transition_inputs.is_empty() {
            return self.run_with_inputs(family);
        }

        let class = |structure, k| match flags.initial {
            Some(Initial::Stationary) => Hmm::of(family(structure), k).stationary(),
            _ => Hmm::of(family(structure), k),
        };
        let candidates = (&chosen.list_structures()[..], &flags.states);
        let mut fitted = flags.model.find_structure(
            (table, series),
            candidates,
            || self.create_options(),
            class,
        )?;
        let path = fitted.model.viterbi(series)?.states;
        let probabilities = fitted.model.smooth(series)?.probabilities();

        let (transition, mut parameters) = (fitted.model.transition(), Vec::new());
        if let Some(published) = published(flags, chosen.kind, transition.nrows()) {
            fitted.text += &format!("\nZucchini and MacDonald (2009) give {published:.3}");
            fitted.text += if flags.initial.is_none() { ", as `--initial free` does" } else { "" };
        }
        for (k, state) in fitted.model.components().iter().enumerate() {
            let steps = path.iter().filter(|&&state| state == k).count();
            fitted.text += &format!("\n\nstate {k}: {steps} steps of the likeliest path");
            let mut description = describe(state).into().parameters;
            description.push((
                "transition".into(),
                transition.row(k).iter().map(|p| (p * 1e6).round() / 1e6).collect(),
            ));
            parameters.push(report(description, &mut fitted.text, json!({})));
        }
        flags.model.finish(&mut fitted, table, series)?;
        let model_json =
            json!({"parameters": parameters, "initial": fitted.model.initial().probabilities()});
        Ok(self.report(fitted, model_json, (&path, &probabilities)))
    }
}

fn published(flags: &Flags, kind: Kind, states: usize) -> Option<f64> {
    match (kind, states) {
        _ if flags.source.file.is_some()
            || !flags.source.columns.is_empty()
            || flags.sequence.is_some() =>
        {
            None
        }
        (Kind::Poisson, 2) if flags.initial == Some(Initial::Stationary) => Some(-342.3183),
        (Kind::Poisson, 3) if flags.initial == Some(Initial::Stationary) => Some(-329.4603),
        (Kind::Poisson, 2) => Some(-341.8787),
        (Kind::Poisson, 3) => Some(-328.5275),
        _ => None,
    }
}

/// The start of the first column, coloured by the likeliest path, and the probability of each state.
fn panels(table: &Table, path: &[usize], probabilities: &DMatrix<f64>) -> Vec<Panel> {
    let steps = || (0..2000).map(f64::from);
    let points: Vec<_> = steps().zip(table.column(0)).collect();
    let mut data = Panel::new(&table.title, "step", &table.names[0]);
    let mut beliefs = Panel::new("Given all the data", "step", "probability");
    for (k, state_probabilities) in probabilities.column_iter().enumerate() {
        let members = points.iter().zip(path).filter(|(_, state)| **state == k);
        data = data.dots(&format!("state {k}"), members.map(|(point, _)| *point).collect());
        beliefs = beliefs.line(
            &format!("state {k}"),
            steps().zip(state_probabilities.iter().copied()).collect(),
        );
    }
    vec![data, beliefs]
}
