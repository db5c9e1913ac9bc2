//! This crate's side of the comparison: `cargo bench -q --bench peers -- CASE_DIR` follows the
//! protocol in `../README.md`, through the public API only.

#[path = "../rust/src/case.rs"]
mod case;
mod default_fits;
mod distributions;
mod factor;
mod fits;
mod forecasting;
mod gibbs;
mod gradients;
mod manifolds;
mod mixtures;
mod networks;
mod references;
mod regression;
mod series;
mod tuning;
mod variational;

use case::{Case, Result};

fn main() -> Result<()> {
    // Cargo passes `--bench`, and a plain `cargo bench` passes no directory.
    let directory =
        std::env::args().skip(1).find(|argument| std::path::Path::new(argument).is_dir());
    let Some(directory) = directory else {
        eprintln!("peers: no case folder given; run benches/peers/compare.py");
        return Ok(());
    };
    let case = Case::open(directory)?;
    if case.workload() == "default-poisson-system" {
        println!("{}", forecasting::fit_poisson_system(&case)?);
        return Ok(());
    }
    let (seconds, value) = match case.workload() {
        "gmm-full" => mixtures::full(&case),
        "gmm-diag" => mixtures::diagonal(&case),
        "poisson-mixture" => mixtures::poisson(&case),
        "factor" => factor::em(&case),
        "baum-welch" => series::baum_welch(&case),
        "viterbi" => series::viterbi(&case),
        "kalman" => series::kalman(&case),
        "tuning" => tuning::fit(&case),
        "glm" | "glm-hmm" | "glm-switching" => regression::fit(&case),
        "mlp-regress" => networks::regress(&case),
        "mlp-classify" => networks::classify(&case),
        "recurrent" => networks::recurrent(&case),
        "rbm" => gibbs::rbm(&case),
        "ising" => gibbs::ising(&case),
        "boltzmann" => gibbs::boltzmann(&case),
        "exact-boltzmann" => gibbs::fit_exact_boltzmann(&case),
        other => match other.split_once('-') {
            Some(("logpdf" | "sample", name)) => distributions::family(&case, name),
            Some(("manifold", problem)) => manifolds::solve(&case, problem),
            Some(("gradient", loss)) => gradients::evaluate(&case, loss),
            Some(("variational", kind)) => variational::fit(&case, kind),
            Some(("forecast", model)) => forecasting::fit(&case, model),
            Some(("fit", model)) => fits::default(&case, model),
            Some(("default", model)) => default_fits::time_model(&case, model),
            _ => Err(format!("the crate has no {other} workload").into()),
        },
    }?;
    let instructions = goal::instruction_set();
    let mut report =
        serde_json::json!({"seconds": seconds, "value": value, "instructions": instructions});
    if let Some(model) = case.workload().strip_prefix("default-") {
        report["reference"] = references::compute_reference(&case, model)
            .map_err(|error| format!("cannot compute the reference: {error}"))?
            .into();
    }
    println!("{report}");
    Ok(())
}
