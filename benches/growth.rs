//! How time and memory grow when one size is made ten times as large: `cargo bench --bench growth`.

use std::hint::black_box;
use std::time::Instant;

use goal::prelude::*;

type Job = Box<dyn Fn() -> goal::Result<()>>;

/// Makes a job from three sizes.
type Maker = fn([usize; 3]) -> goal::Result<Job>;

/// Three usual sizes, with their names.
type Sizes = [(&'static str, usize); 3];

fn job<R>(run: impl Fn() -> goal::Result<R> + 'static) -> goal::Result<Job> {
    Ok(Box::new(move || run().map(|result| drop(black_box(result)))))
}

/// The shortest of a few runs, and the most bytes that one holds at a time.
fn cost(job: &Job) -> goal::Result<[f64; 2]> {
    let mut outcome = Ok(());
    let bytes = allocation_counter::measure(|| outcome = job()).bytes_max;
    let time = |_| {
        let start = Instant::now();
        black_box(job().is_ok());
        start.elapsed().as_secs_f64()
    };
    outcome.map(|()| [(0..3).map(time).fold(f64::INFINITY, f64::min), bytes as f64])
}

/// Means that are as far apart in any number of columns.
fn means(columns: usize, count: usize) -> impl Iterator<Item = DVector<f64>> {
    let (mut rng, reach) = (seeded(1), 6.0 / (columns as f64).sqrt());
    (0..count).map(move |_| DVector::from_fn(columns, |_, _| rng.random_range(-reach..reach)))
}

type Clusters = Point<Standard, Mixture<MultivariateNormal>>;

fn clusters([rows, d, k]: [usize; 3]) -> goal::Result<(Clusters, DMatrix<f64>)> {
    let components =
        means(d, k).map(|mean| MultivariateNormal::with(&mean, &DMatrix::identity(d, d)));
    let model =
        Mixture::with(vec![1.0 / k as f64; k], &components.collect::<goal::Result<Vec<_>>>()?)?;
    model.sample(rows, &mut seeded(0)).map(|data| (model, data))
}

fn mixture_step(sizes: [usize; 3]) -> goal::Result<Job> {
    let (model, data) = clusters(sizes)?;
    job(move || model.em_step(&data))
}

fn mixture_fit(sizes: [usize; 3]) -> goal::Result<Job> {
    let (model, data) = clusters(sizes)?;
    job(move || model.manifold().fit(&data))
}

fn factor_step([rows, d, q]: [usize; 3]) -> goal::Result<Job> {
    let loadings = DMatrix::from_columns(&means(d, q).collect::<Vec<_>>());
    let model = FactorAnalysis::with(&vec![0.0; d], &loadings, &vec![0.5; d])?;
    let data = model.sample(rows, &mut seeded(0))?;
    job(move || model.em_step(&data))
}

fn hmm_step([steps, d, k]: [usize; 3]) -> goal::Result<Job> {
    let states =
        means(d, k).map(|mean| MultivariateNormal::with_variances(&mean, &DVector::repeat(d, 1.0)));
    let moves = DMatrix::from_fn(k, k, |i, j| 0.8 * f64::from(i == j) + 0.2 / k as f64);
    let model =
        Hmm::with(vec![1.0 / k as f64; k], &moves, &states.collect::<goal::Result<Vec<_>>>()?)?;
    let data = model.sample(steps, &mut seeded(0))?;
    job(move || model.em_step(&data))
}

fn smoother([steps, m, n]: [usize; 3]) -> goal::Result<Job> {
    let dynamics = Linear::new(&(DMatrix::identity(n, n) * 0.9), &DMatrix::identity(n, n))?;
    let loadings = DMatrix::from_columns(&means(m, n).collect::<Vec<_>>());
    let emission = Linear::new(&loadings, &DMatrix::identity(m, m))?;
    let (model, mut rng) =
        (StateSpace::new(dynamics.stationary()?, dynamics, emission)?, seeded(0));
    let data = model
        .sample(steps, &mut rng)?
        .map(|x| if rng.random::<f64>() < 0.1 { f64::NAN } else { x });
    job(move || model.smooth(&data.with_missing()))
}

fn contrast([rows, visible, hidden]: [usize; 3]) -> goal::Result<Job> {
    let mut rng = seeded(0);
    let model = Rbm::of(visible, hidden).random(0.1, &mut rng)?;
    let batch = DMatrix::from_fn(rows, visible, |_, _| f64::from(rng.random::<f64>() < 0.2));
    job(move || model.contrastive_divergence(&batch, 1, &mut seeded(0)))
}

fn backpropagation([rows, inputs, hidden]: [usize; 3]) -> goal::Result<Job> {
    let weights = Network::of(Features(inputs), &[hidden], Normal).random(&mut seeded(0))?;
    let x = DMatrix::from_fn(rows, inputs, |i, j| ((i * (j + 1)) as f64).sin());
    job(move || weights.backpropagate(&x, &x.column(0)))
}

fn report() -> goal::Result<()> {
    let jobs: [(&str, Maker, Sizes); 7] = [
        ("mixture, EM step", mixture_step, [("rows", 100_003), ("columns", 7), ("components", 5)]),
        (
            "mixture, default fit",
            mixture_fit,
            [("rows", 100_003), ("columns", 5), ("components", 3)],
        ),
        ("factors, EM step", factor_step, [("rows", 20_011), ("columns", 53), ("factors", 3)]),
        ("HMM, EM step", hmm_step, [("steps", 100_003), ("columns", 3), ("states", 7)]),
        (
            "Kalman smoother, missing values",
            smoother,
            [("steps", 5003), ("columns", 5), ("states", 5)],
        ),
        ("RBM, CD-1", contrast, [("rows", 101), ("visible", 301), ("hidden", 101)]),
        (
            "network, differential",
            backpropagation,
            [("rows", 10_007), ("inputs", 37), ("hidden", 53)],
        ),
    ];
    for (name, make, sizes) in jobs {
        let usual = sizes.map(|(_, size)| size);
        let [seconds, bytes] = cost(&make(usual)?)?;
        println!("{name}: {:.2} ms, {:.2} MB", 1e3 * seconds, 1e-6 * bytes);
        for (index, (size, count)) in sizes.into_iter().enumerate() {
            let mut larger = usual;
            larger[index] *= 10;
            let [time, memory] = cost(&make(larger)?)?;
            println!(
                "  10 × {count} {size}: time × {:.1}, memory × {:.1}",
                time / seconds,
                memory / bytes
            );
        }
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // Memory is counted on one thread, so all the work must be done there.
    Ok(rayon::ThreadPoolBuilder::new().num_threads(1).build()?.install(report)?)
}
