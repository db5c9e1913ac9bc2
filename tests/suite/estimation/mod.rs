//! Fits, priors, chunks, selection and standard errors.

mod bootstrap;
mod conformance;
mod coverage;
mod em;
mod fitting;
mod invariance;
mod priors;
mod regression_mixture;
mod search;
mod selection;
mod shards;
mod uncertainty;
mod variance_floor;
mod variational_bayes;

use goal::prelude::*;

use crate::support::table;

fn last_column(path: &str) -> Vec<f64> {
    let all = table(path);
    all.column(all.ncols() - 1).iter().copied().collect()
}

fn on_threads<R: Send>(threads: usize, run: impl FnOnce() -> R + Send) -> R {
    rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(run)
}

fn two_normals(x: &[f64]) -> Point<Standard, Mixture<Normal>> {
    let parts = [Normal::with(x[1], x[2]).unwrap(), Normal::with(x[3], x[4]).unwrap()];
    Mixture::with([x[0], 1.0 - x[0]], &parts).unwrap()
}

const MIXTURE: [&str; 5] = [
    "component[0].weight",
    "component[0].mean",
    "component[0].variance",
    "component[1].mean",
    "component[1].variance",
];

fn two_rates(x: &[f64], first: &[f64]) -> HiddenMarkov<Poisson> {
    let rates = [Poisson::with(x[0]).unwrap(), Poisson::with(x[1]).unwrap()];
    Hmm::with(first, &matrix![1.0 - x[2], x[2]; x[3], 1.0 - x[3]], &rates).unwrap()
}

const CHAIN: [&str; 4] = ["state[0].rate", "state[1].rate", "transition[0,1]", "transition[1,0]"];
