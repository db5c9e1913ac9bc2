//! Clusters handwritten digits and reduces their dimension, in one model and in two stages.

pub mod common;

use common::figure::{Figure, Panel};
use common::shipped::DIGITS;
use common::source::Source;
use common::{Findings, Result, Shared};
use goal::prelude::*;
use serde_json::json;

/// Clusters handwritten digits and reduces their dimension, in one model and in two stages
#[derive(clap::Parser)]
struct Flags {
    /// The number of factors
    #[arg(long, default_value_t = 6, value_parser = common::size())]
    factors: usize,
    /// The number of clusters
    #[arg(long, default_value_t = 7, value_parser = common::size())]
    components: usize,
    #[command(flatten)]
    shared: Shared,
}

fn main() -> std::process::ExitCode {
    common::main::<Flags>(|flags| &flags.shared, run)
}

fn run(flags: &Flags) -> Result<Findings> {
    let table = Source { file: None, columns: Vec::new(), separator: ',' }.load(Some(&DIGITS))?;
    let [training, held_out]: [Vec<&[f64]>; 2] = [false, true].map(|is_held_out| {
        table
            .cells
            .chunks(64)
            .enumerate()
            .filter(|(i, _)| (i % 5 == 0) == is_held_out)
            .map(|(_, row)| row)
            .collect()
    });
    let (reduction, options) =
        (ProbabilisticPca::of(64, flags.factors), || common::options(&flags.shared));

    let pca = reduction.fit_with(&training, options())?.model;
    let clusters = Mixture::of(MultivariateNormal::new(flags.factors), flags.components);
    let clusters = clusters.fit_with(&pca.scores(&training)?.mean, options())?.model;
    let staged = pca.with_clusters(&clusters)?;

    let fit =
        HierarchicalMixture::of(reduction, flags.components).fit_with(&training, options())?;

    let totals = [
        pca.log_likelihood(&held_out)?,
        staged.log_likelihood(&held_out)?,
        fit.model.log_likelihood(&held_out)?,
    ];
    let [alone, staged, joint] = totals.map(|total| total / held_out.len() as f64);
    let text = format!(
        "digits: {} factors and {} clusters, fitted to four images in five\n{fit}\n\n\
         log-likelihood per held-out image, in nats\n  \
         probabilistic PCA alone     {alone:.3}\n  \
         that, and then a mixture    {staged:.3}\n  \
         the hierarchical mixture    {joint:.3}",
        flags.factors, flags.components
    );
    let json = json!({
        "log_likelihood": fit.log_likelihood, "converged": fit.report.converged(),
        "held_out": {"pca": alone, "two_stage": staged, "hierarchical": joint},
    });

    let (scores, labels) = (fit.model.scores(&held_out)?.mean, fit.model.classify(&held_out)?);
    let second = 1.min(flags.factors - 1);
    let panel = Panel::new("Held-out digits", "factor 0", &format!("factor {second}"));
    let panel = (0..flags.components).fold(panel, |panel, k| {
        let members = scores.row_iter().zip(&labels).filter(|(_, label)| **label == k);
        panel.dots(&format!("cluster {k}"), members.map(|(z, _)| (z[0], z[second])).collect())
    });
    Ok(Findings {
        text,
        json,
        figure: Figure { name: "hierarchical_mixture", panels: vec![panel] },
    })
}
