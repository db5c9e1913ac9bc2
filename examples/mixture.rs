//! Fits a mixture to a CSV file, or to Fisher's irises.

pub mod common;

use common::family::{Covariance, Description, Family, FamilyFlags, Kind, RowOrder, Task, report};
use common::figure::{Figure, Panel, grid, histogram, trace_ellipse};
use common::fitted::{ModelFlags, Sizes, sizes};
use common::regression::{join_terms, report_parameters};
use common::shipped::{EARTHQUAKES, IRIS, SURVEY, TURTLES};
use common::source::Source;
use common::table::Table;
use common::{Findings, Result, Shared};
use goal::prelude::*;
use serde_json::json;

/// Fits a mixture to a CSV file, or to Fisher's irises
#[derive(clap::Parser)]
struct Flags {
    #[command(flatten)]
    source: Source,
    /// The number of components, or a range such as 1..5 for BIC to choose from
    #[arg(long, default_value = "3", value_parser = sizes, conflicts_with = "load")]
    components: Sizes,
    /// The columns that the mixing weights depend on. Text is treatment-coded
    #[arg(long, value_delimiter = ',')]
    weight_inputs: Vec<String>,
    #[command(flatten)]
    family: FamilyFlags,
    #[command(flatten)]
    model: ModelFlags,
    #[command(flatten)]
    shared: Shared,
}

fn main() -> std::process::ExitCode {
    common::main::<Flags>(
        |flags| &flags.shared,
        |flags| {
            let family = flags.family.settle(Kind::Normal, &flags.model, |path| {
                Ok(Point::<Standard, Mixture<Product>>::load(path)?.manifold().observable().clone())
            })?;
            let shipped = match family.kind {
                Kind::Normal | Kind::StudentT | Kind::Gamma => Some(&IRIS),
                Kind::Poisson => Some(&EARTHQUAKES),
                Kind::VonMises => Some(&TURTLES),
                Kind::Product if family.is_count() => Some(&EARTHQUAKES),
                Kind::Product => Some(&SURVEY),
                Kind::Bernoulli => None,
            };
            let (table, data) = &family.load(
                &flags.source,
                shipped,
                RowOrder::Independent,
                &flags.weight_inputs,
            )?;
            family.dispatch(table, data, Cluster { flags, chosen: &family, table, data })
        },
    )
}

struct Cluster<'a> {
    flags: &'a Flags,
    chosen: &'a Family,
    table: &'a Table,
    data: &'a Frame,
}

impl Task for Cluster<'_> {
    type Output = Findings;

    fn run<F: Estimable + Storable, D: Into<Description>>(
        self,
        family: impl Fn(CovarianceStructure) -> F + Sync,
        describe: impl Fn(&Point<Standard, F>) -> D,
    ) -> Result<Findings> {
        let Self { flags, chosen, table, data } = self;

        let candidates = (&chosen.list_structures()[..], &flags.components);
        if !flags.weight_inputs.is_empty() {
            let terms = join_terms(&flags.weight_inputs);
            let class =
                |structure, k| GlmMixture::of(family(structure), k).with_weight_inputs(&terms);
            let create_options = || common::options(&flags.shared);
            let mut fitted =
                flags.model.find_structure((table, data), candidates, create_options, class)?;
            report_parameters(&mut fitted, flags.model.errors);
            flags.model.finish(&mut fitted, table, data)?;
            let weights = fitted.model.weights(data)?;
            let heading = format!(
                "{}: a mixture of {} with weights on {terms}",
                table.title,
                weights.ncols()
            );
            let model_json = json!({"components": weights.ncols(), "columns": table.names});
            let panels = vec![plot_weights(table, data, &weights)];
            return Ok(fitted.findings(&heading, model_json, Figure { name: "mixture", panels }));
        }
        let class = |structure, k| Mixture::of(family(structure), k);
        let mut fitted = flags.model.find_structure(
            (table, data),
            candidates,
            || common::options(&flags.shared),
            class,
        )?;
        let (labels, weights) = (fitted.model.classify(data)?, fitted.model.weights());

        if let Some(known) = best_known(flags, chosen, weights.len()) {
            fitted.text += &format!("\nthe best log-likelihood known for these data is {known:.3}");
        }
        let descriptions: Vec<Description> =
            fitted.model.components().iter().map(|p| describe(p).into()).collect();
        let mut parameters = Vec::new();
        for (k, (weight, description)) in weights.iter().zip(&descriptions).enumerate() {
            let rows = labels.iter().filter(|&&label| label == k).count();
            fitted.text +=
                &format!("\n\ncomponent {k}: weight {weight:.4}, likeliest for {rows} rows");
            parameters.push(report(
                description.parameters.clone(),
                &mut fitted.text,
                json!({"weight": weight}),
            ));
        }
        flags.model.finish(&mut fitted, table, data)?;
        let structure = descriptions[0].structure.map(CovarianceStructure::code);
        let heading = format!(
            "{}: a mixture of {} on {}{}",
            table.title,
            weights.len(),
            table.names.join(", "),
            structure
                .map_or(String::new(), |code| format!(", with the covariance structure {code}"))
        );
        let model_json = json!({"components": weights.len(), "covariance": structure, "columns": table.names, "parameters": parameters});
        let panel = match table.names.len() {
            _ if data.schema().levels(0).is_some() => {
                plot_levels(table, data, &labels, weights.len())
            }
            1 => density(table, &fitted.model)?,
            _ => scatter(table, &labels, &descriptions),
        };
        let trace = (0..).map(f64::from).zip(fitted.trace.iter().copied()).collect();
        let trace_panel = Panel::new("Convergence", "iteration", "log-likelihood")
            .line("the winning restart", trace);
        let panels =
            [panel].into_iter().chain(flags.model.load.is_none().then_some(trace_panel)).collect();
        Ok(fitted.findings(&heading, model_json, Figure { name: "mixture", panels }))
    }
}

/// From many restarts of scikit-learn (iris) and SciPy (turtles), and from Zucchini and MacDonald (earthquakes).
fn best_known(flags: &Flags, family: &Family, components: usize) -> Option<f64> {
    match (family.kind, family.covariance, components) {
        _ if flags.source.file.is_some() || !flags.source.columns.is_empty() => None,
        (Kind::Normal, Covariance::Full, 3) => Some(-180.185),
        (Kind::Normal, Covariance::Diagonal, 3) => Some(-306.860),
        (Kind::Normal, Covariance::Isotropic, 3) => Some(-384.314),
        (Kind::Poisson, _, 2) => Some(-360.369),
        (Kind::Poisson, _, 3) => Some(-356.849),
        (Kind::VonMises, _, 2) => Some(-105.410),
        _ => None,
    }
}

/// The first two columns, coloured by component, with each one's ellipse at a Mahalanobis distance of 2.
fn scatter(table: &Table, labels: &[usize], components: &[Description]) -> Panel {
    let points: Vec<_> = table.column(0).into_iter().zip(table.column(1)).collect();
    let panel = Panel::new(&table.title, &table.names[0], &table.names[1]);
    components.iter().enumerate().fold(panel, |panel, (k, component)| {
        let members = points.iter().zip(labels).filter(|(_, label)| **label == k);
        let panel =
            panel.dots(&format!("component {k}"), members.map(|(point, _)| *point).collect());
        component
            .ellipsoid
            .iter()
            .fold(panel, |panel, (centre, scale)| panel.outline(trace_ellipse(centre, scale, 2.0)))
    })
}

/// Each component's weight against the first input, which follows the columns of `table` in `data`.
fn plot_weights(table: &Table, data: &Frame, weights: &DMatrix<f64>) -> Panel {
    let inputs = data.cells().iter().skip(table.names.len()).step_by(data.names().len());
    let panel = Panel::new(&table.title, &data.names()[table.names.len()], "weight");
    weights.column_iter().enumerate().fold(panel, |panel, (k, weights)| {
        panel.dots(
            &format!("component {k}"),
            inputs.clone().copied().zip(weights.iter().copied()).take(4000).collect(),
        )
    })
}

/// For each component, the frequency of each level of the first column, which is categorical.
fn plot_levels(table: &Table, data: &Frame, labels: &[usize], components: usize) -> Panel {
    let (codes, levels) = (table.column(0), data.schema().levels(0).unwrap_or_default());
    let legend =
        Vec::from_iter(levels.iter().zip(0..8).map(|(level, code)| format!("{code} = {level}")));
    let panel =
        Panel::new(&table.title, &format!("{}: {}", table.names[0], legend.join(", ")), "rows");
    (0..components).fold(panel, |panel, k| {
        let count_rows =
            |code: f64| codes.iter().zip(labels).filter(|row| row == &(&code, &k)).count();
        let counts = (0..levels.len()).map(|code| (code as f64, count_rows(code as f64) as f64));
        panel.line(&format!("component {k}"), counts.collect())
    })
}

/// The one column's histogram, under each component's share of the density.
fn density<F: Estimable>(table: &Table, model: &Point<Standard, Mixture<F>>) -> Result<Panel> {
    let values: Vec<f64> = table.column(0).into_iter().filter(|x| !x.is_nan()).collect();
    let unit = if table.in_degrees { 1_f64.to_radians() } else { 1.0 };
    let (low, high) =
        values.iter().fold((f64::MAX, f64::MIN), |(low, high), &x| (low.min(x), high.max(x)));
    let whole = model.manifold().support(0).is_discrete();
    let width = if whole { ((high - low + 1.0) / 30.0).ceil() } else { (high - low) / 30.0 };
    let mut xs: Vec<f64> =
        grid(low, high, 300).map(|x| if whole { x.round() } else { x }).collect();
    xs.dedup();
    let cells: Vec<f64> = xs.iter().map(|x| x * unit).collect();
    let bars = histogram(&values, low - 0.5 * f64::from(whole), width);
    let mut panel =
        Panel::new(&table.title, &table.names[0], "density").backdrop("data", vec![bars]);
    let curve = |logs: Vec<f64>, weight: f64| {
        xs.iter().zip(logs).map(|(&x, log)| (x, unit * weight * log.exp())).collect()
    };
    for (k, (weight, component)) in model.weights().into_iter().zip(model.components()).enumerate()
    {
        panel =
            panel.line(&format!("component {k}"), curve(component.log_densities(&cells)?, weight));
    }
    Ok(panel.line("mixture", curve(model.log_densities(&cells)?, 1.0)))
}
