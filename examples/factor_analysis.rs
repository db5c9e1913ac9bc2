//! Finds the common factors of a CSV file, or of thirteen measurements of wines.

pub mod common;

use common::figure::{Figure, Panel};
use common::fitted::{ModelFlags, Sizes, sizes};
use common::shipped::WINE;
use common::source::Source;
use common::table::Table;
use common::{Findings, Result, Shared, number};
use goal::prelude::*;
use serde_json::json;

/// Finds the common factors of a CSV file, or of thirteen measurements of wines
#[derive(clap::Parser)]
struct Flags {
    #[command(flatten)]
    source: Source,
    /// The number of factors, or a range such as 1..5 for BIC to choose from
    #[arg(long, default_value = "2", value_parser = sizes, conflicts_with = "load")]
    factors: Sizes,
    /// Give all the columns one noise variance: probabilistic PCA
    #[arg(long)]
    isotropic: bool,
    /// The rotation of the factors, which oblimin and promax let be correlated
    #[arg(long, value_enum, default_value = "varimax")]
    rotation: Rotation,
    #[command(flatten)]
    model: ModelFlags,
    #[command(flatten)]
    shared: Shared,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
enum Rotation {
    Varimax,
    Oblimin,
    Promax,
}

fn main() -> std::process::ExitCode {
    common::main::<Flags>(
        |flags| &flags.shared,
        |flags| {
            let table = flags.source.load(Some(&WINE))?;
            let columns = table.names.len();
            match flags.isotropic || flags.model.saved_kind()?.contains("Isotropic") {
                true => analyse(|factors| ProbabilisticPca::of(columns, factors), flags, &table),
                false => analyse(|factors| FactorAnalysis::of(columns, factors), flags, &table),
            }
        },
    )
}

fn analyse<S: Axial>(
    family: impl Fn(usize) -> FactorModel<S> + Sync,
    flags: &Flags,
    table: &Table,
) -> Result<Findings>
where
    FactorModel<S>: Storable,
{
    let rows = table.rows();
    let data = rows.with_missing();
    let fit = |factors, options: FitOptions<'_>| family(factors).fit_with(&data, options);
    let mut fitted = flags.model.find((table, &data), (&flags.factors, &flags.shared), fit)?;
    fitted.model = match flags.rotation {
        Rotation::Varimax => fitted.model.varimax()?,
        Rotation::Oblimin => fitted.model.oblimin()?,
        Rotation::Promax => fitted.model.promax()?,
    };
    let (model, text) = (&fitted.model, &mut fitted.text);
    let scores = model.scores(&data)?.mean;

    let count = scores.ncols();
    let is_wine =
        flags.source.file.is_none() && flags.source.columns.is_empty() && !flags.isotropic;
    if let Some((_, best)) =
        [(2, -3477.043), (3, -3414.136)].iter().find(|(factors, _)| is_wine && *factors == count)
    {
        *text += &format!("\nthe best log-likelihood known for these data is {best}");
    }
    // A singular covariance has no test, and the rest of the report stands without it.
    let test = model.test_goodness_of_fit(&data).ok().filter(|_| flags.model.load.is_none());
    text.extend(test.map(|test| format!("\nthe test that there are enough factors: {test}")));
    *text += &format!(
        "\n\neach column's noise variance and its share of the column's variance,\n\
         then its {:?} loadings in standard deviations",
        flags.rotation
    );
    let (loadings, noise, fractions) =
        (model.standardized_loadings(), model.uniquenesses(), model.standardized_uniquenesses());
    let width = table.names.iter().map(|name| name.chars().count()).max().unwrap_or(0);
    for (j, name) in table.names.iter().enumerate() {
        *text += &format!("\n  {name:<width$} {:>11} {:>6.3} |", number(noise[j]), fractions[j]);
        text.extend(loadings.row(j).iter().map(|loading| format!(" {loading:>6.3}")));
    }
    if flags.rotation != Rotation::Varimax {
        *text += &format!("\n\nthe correlations of the factors{:.3}", model.factor_correlations());
    }
    let by_row = |matrix: DMatrix<f64>| -> Vec<Vec<f64>> {
        matrix.row_iter().map(|row| row.iter().copied().collect()).collect()
    };
    let model_json = json!({
        "factors": count, "columns": table.names, "loadings": by_row(model.loadings()),
        "uniquenesses": noise.as_slice(), "factor_correlations": by_row(model.factor_correlations()),
        "chi_squared": test.map(|test| test.statistic), "p_value": test.and_then(|test| test.p_value),
    });
    flags.model.finish(&mut fitted, table, &data)?;

    let numbered = |values: &mut dyn Iterator<Item = &f64>| {
        values.zip(1..).map(|(&y, x)| (f64::from(x), y)).collect()
    };
    let profiles = loadings.column_iter().enumerate().fold(
        Panel::new(
            &format!("{:?} loadings", flags.rotation),
            "column",
            "loading, in standard deviations",
        ),
        |panel, (k, column)| panel.line(&format!("factor {k}"), numbered(&mut column.iter())),
    );
    let rows = match count {
        1 => {
            Panel::new("Scores", "row", "factor 0").dots(&table.title, numbered(&mut scores.iter()))
        }
        _ => Panel::new("Scores", "factor 0", "factor 1")
            .dots(&table.title, scores.row_iter().map(|z| (z[0], z[1])).collect()),
    };
    let figure = Figure { name: "factor_analysis", panels: vec![profiles, rows] };
    Ok(fitted.findings(&format!("{}: {count} factors", table.title), model_json, figure))
}
