//! Data in chunks: `cargo bench --bench stream [MILLIONS_OF_ROWS]`.
//!
//! It fits a mixture to a stream of 100 million rows and gives the peak memory. Then it times EM over
//! chunks against EM in memory, and the standard errors.

use std::time::Instant;

use goal::prelude::*;

const COLUMNS: usize = 8;

fn normals(shift: f64) -> goal::Result<Point<Standard, Mixture<MultivariateNormal>>> {
    let covariance = DMatrix::from_fn(COLUMNS, COLUMNS, |i, j| 0.4_f64.powi(i.abs_diff(j) as i32));
    let mean =
        |k: usize| DVector::from_fn(COLUMNS, |j, _| shift + 2.0 * f64::from((j + k) % 5 < 2));
    let parts: goal::Result<Vec<_>> =
        (0..5).map(|k| MultivariateNormal::with(&mean(k), &covariance)).collect();
    Mixture::with([0.1, 0.15, 0.2, 0.25, 0.3], &parts?)
}

fn counts(shift: f64) -> goal::Result<Point<Standard, Mixture<Replicated<Poisson>>>> {
    let rates =
        |k: usize| (0..24).map(|j| shift + 3.0 + f64::from((j + k) % 5 < 2)).collect::<Vec<_>>();
    let parts: goal::Result<Vec<_>> =
        (0..5).map(|k| Point::new(Replicated::new(Poisson, 24), rates(k))).collect();
    Mixture::with([0.2; 5], &parts?)
}

fn factors(noise: f64) -> goal::Result<Point<Standard, FactorAnalysis>> {
    FactorAnalysis::with(
        &[0.0; 24],
        &DMatrix::from_fn(24, 3, |i, j| ((i + j) % 4) as f64),
        &[noise; 24],
    )
}

/// Only Linux reports it.
fn peak_memory() -> String {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))
        .map_or("unknown", str::trim)
        .to_owned()
}

/// The least time of a few runs, in seconds.
fn seconds<R>(mut run: impl FnMut() -> goal::Result<R>) -> goal::Result<f64> {
    (0..5).try_fold(f64::INFINITY, |least, _| {
        let start = Instant::now();
        run().map(|_| least.min(start.elapsed().as_secs_f64()))
    })
}

fn options() -> FitOptions<'static> {
    FitOptions::new().accelerate(false).tolerance(0.0).max_iterations(15)
}

fn compare<F: Estimable + Generative>(
    name: &str,
    truth: &Point<Standard, F>,
    start: &Point<Standard, F>,
) -> goal::Result<()> {
    let table = truth.sample(1_000_003, &mut seeded(0))?.transpose();
    let (values, width) = (table.as_slice(), table.nrows());
    let whole = seconds(|| start.refit_with(&RowMajor::new(values, width), options()))?;
    print!("{name}: 15 steps in memory take {whole:.3} s; in chunks of");
    for rows in [1000, 10_000, 100_000] {
        let chunks = || values.chunks(rows * width).map(|values| RowMajor::new(values, width));
        print!(
            " {rows} rows, {:.2} times that;",
            seconds(|| start.refit_chunks(chunks, options()))? / whole
        );
    }
    let rows = RowMajor::new(&values[..100_000 * width], width);
    let fit = truth.refit(&rows)?;
    let errors = seconds(|| fit.model.standard_errors(&rows))?;
    println!(
        "\n  standard errors of its {} parameters on 100,000 rows take {errors:.3} s",
        fit.parameters()
    );
    Ok(())
}

fn compare_chains() -> goal::Result<()> {
    let moves = DMatrix::from_fn(5, 5, |i, j| if i == j { 0.8 } else { 0.05 });
    let chain = |shift| Hmm::with([0.2; 5], &moves, &normals(shift)?.components());
    let (truth, start) = (chain(0.0)?, chain(0.5)?);
    let sequences = (0..500)
        .map(|seed| truth.sample(2000, &mut seeded(seed)))
        .collect::<goal::Result<Vec<_>>>()?;
    let series = Series::join(&sequences)?;
    let chunks = sequences.chunks(10).map(Series::join).collect::<goal::Result<Vec<_>>>()?;
    let whole = seconds(|| start.refit_with(&series, options()))?;
    let ratio = seconds(|| start.refit_chunks(|| &chunks, options()))? / whole;
    println!(
        "hidden Markov model: 15 steps in memory take {whole:.3} s; in chunks of 20000 rows, {ratio:.2} times that"
    );
    Ok(())
}

fn main() -> goal::Result<()> {
    let millions: u64 = std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(100);
    let (truth, start) = (normals(0.0)?, Instant::now());
    let chunks = || (0..10 * millions).map(|chunk| truth.sample(100_000, &mut seeded(chunk)));
    let streamed = truth.manifold().fit_stream(chunks(), FitOptions::new())?;
    println!(
        "one pass over {millions} million rows: {:.1?}, peak memory {}",
        start.elapsed(),
        peak_memory()
    );
    let start = Instant::now();
    let fit = truth.manifold().fit_chunks(chunks, FitOptions::new())?;
    println!("EM to convergence: {:.1?}, peak memory {}\n{fit}", start.elapsed(), peak_memory());
    for (name, model) in [("one pass", &streamed), ("the truth", &truth)] {
        let total =
            chunks().map(|chunk| model.log_likelihood(&chunk?)).sum::<goal::Result<f64>>()?;
        println!("{name} is {:.1} nats below that", fit.log_likelihood - total);
    }

    compare("normal mixture", &truth, &normals(0.5)?)?;
    compare("Poisson mixture", &counts(0.0)?, &counts(0.5)?)?;
    compare("factor analysis", &factors(0.5)?, &factors(2.0)?)?;
    compare_chains()
}
