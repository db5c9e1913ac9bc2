//! Simulated annealing frees a magnet from a local minimum, and finds the depth in a random-dot stereogram.

pub mod common;

use common::figure::{Figure, Panel};
use common::{Findings, Result, Shared};
use goal::numeric::SeededRng;
use goal::prelude::*;
use serde_json::json;

/// Anneals a 16 × 16 magnet out of a local minimum, and solves a random-dot stereogram
#[derive(clap::Parser)]
struct Flags {
    #[command(flatten)]
    shared: Shared,
}

fn main() -> std::process::ExitCode {
    common::main::<Flags>(|flags| &flags.shared, run)
}

fn run(flags: &Flags) -> Result<Findings> {
    const SIDE: usize = 16;
    let rng = &mut seeded(flags.shared.seed);
    let in_patch = |i: usize| (1..4).contains(&(i / SIDE)) && (2..5).contains(&(i % SIDE));
    let patch: Vec<f64> = (0..SIDE * SIDE).map(|i| if in_patch(i) { 1.0 } else { -1.0 }).collect();

    let magnet = Boltzmann::spins(Graph::torus(SIDE, SIDE)?).uniform(0.0, 1.0)?;
    let (stuck, cooling) = (magnet.settle(&patch)?, magnet.cooling(2000)?);
    let (mut gibbs, mut energies) = (magnet.gibbs(1, rng)?, Vec::new());
    gibbs.set_states(&[&patch])?;
    for (sweep, temperature) in cooling.temperatures().enumerate() {
        gibbs.set_temperature(temperature)?;
        gibbs.sweep(1)?;
        energies.push((sweep as f64, magnet.energy(gibbs.state(0)?)?));
    }
    let mut many = magnet.gibbs(100, rng)?;
    many.anneal(cooling)?;

    let grounded =
        many.states().row_iter().filter(|state| state.sum().abs() == state.len() as f64).count();
    let (greedy_energy, energy) = (magnet.energy(&stuck)?, magnet.energy(gibbs.state(0)?)?);
    let (right, pictures) = stereogram(rng)?;
    let text = format!(
        "a 16 × 16 torus, whose ground states have the energy -512\n\
         Hopfield's rule leaves a 3 × 3 patch at {greedy_energy}, and annealing takes it to {energy}\n\
         annealing finds a ground state from {grounded} of 100 random starts\n\n\
         in a random-dot stereogram, it finds the depth of {:.1}% of the dots",
        100.0 * right
    );
    let json = json!({"energy": energy, "stuck_energy": greedy_energy, "ground_states": grounded, "stereogram_accuracy": right});
    let shades = DMatrix::from_row_slice(SIDE, SIDE, stuck.as_slice()).map(|spin| spin.max(0.0));
    let cooled = Panel::new("Annealing", "sweep", "energy")
        .line("annealed", energies)
        .line("Hopfield's rule", vec![(0.0, greedy_energy), (2000.0, greedy_energy)]);
    let panels = [Panel::picture("A local minimum", shades, ["-1", "1"]), cooled]
        .into_iter()
        .chain(pictures)
        .collect();
    Ok(Findings { text, json, figure: Figure { name: "annealing", panels } })
}

/// The share of the dots whose depth is found, and pictures of the problem and its answer.
fn stereogram(rng: &mut SeededRng) -> Result<(f64, [Panel; 4])> {
    const SIDE: usize = 48;
    const DEPTHS: usize = 3;
    // A wedding cake. A dot at depth `d` lies `d` columns further right in the right eye.
    let depth = DMatrix::from_fn(SIDE, SIDE, |i, j| {
        (i.min(j).min(SIDE - 1 - i.max(j)) / 8).min(DEPTHS - 1)
    });
    let right = DMatrix::from_fn(SIDE, SIDE + DEPTHS, |_, _| f64::from(rng.random::<bool>()));
    let left = DMatrix::from_fn(SIDE, SIDE, |i, j| right[(i, j + depth[(i, j)])]);

    // A depth gains if the dots that it pairs are alike, and if a neighbour shares it.
    let gain = |i: usize, j: usize, d: usize| 2.0 * f64::from(left[(i, j)] == right[(i, j + d)]);
    let dots = (0..SIDE).flat_map(|i| (0..SIDE).map(move |j| (i, j)));
    let biases: Vec<f64> = dots
        .flat_map(|(i, j)| (0..DEPTHS - 1).map(move |d| gain(i, j, d) - gain(i, j, DEPTHS - 1)))
        .collect();
    let grid = Graph::lattice(SIDE, SIDE)?;
    let couplings = vec![1.0; grid.edges().len()];
    let estimate = Boltzmann::potts(grid, DEPTHS).with(biases, couplings)?.ground_state(rng)?;

    let (estimate, depth) =
        (DMatrix::from_row_slice(SIDE, SIDE, estimate.as_slice()), depth.map(|d| d as f64));
    let accuracy = estimate.zip_map(&depth, |a, b| f64::from(a == b)).mean();
    let eyes = [("Left eye", left), ("Right eye", right)]
        .map(|(name, dots)| Panel::picture(name, dots, ["no dot", "dot"]));
    let depths = [("True depth", depth), ("Depth found", estimate)]
        .map(|(name, depth)| Panel::picture(name, depth / (DEPTHS - 1) as f64, ["far", "near"]));
    let ([a, b], [c, d]) = (eyes, depths);
    Ok((accuracy, [a, b, c, d]))
}
