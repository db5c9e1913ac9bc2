//! What the public calls cost: `cargo bench --bench library [FILTER]`.

use std::hint::black_box;
use std::time::Duration;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use goal::filtering::{Dynamics, Emission, StateBelief};
use goal::layered::Layered;
use goal::prelude::*;

#[path = "../examples/common/pendulum.rs"]
mod pendulum;

const ROWS: usize = 100_003;

/// One value and batches, in both precisions.
fn family<F: Estimable + Generative + Valued>(
    c: &mut Criterion,
    name: &str,
    p: goal::Result<Point<Standard, F>>,
) {
    let p = p.expect("valid parameters");
    let (single, mut rng) = (p.cast::<f32>().expect("within range"), seeded(0));
    let data = p.sample(ROWS, &mut rng).expect("a sample");
    let (narrow, x): (DMatrix<f32>, Vec<f64>) =
        (data.clone().cast(), data.row(0).iter().copied().collect());
    let mut group = c.benchmark_group(name);
    group.bench_function("log_density", |b| b.iter(|| p.log_density(black_box(&x))));
    group.bench_function("draw", |b| b.iter(|| rng.sample(&p)));
    group.throughput(Throughput::Elements(ROWS as u64));
    group.bench_function("log_densities/f64", |b| b.iter(|| p.log_densities(&data)));
    group.bench_function("log_densities/f32", |b| b.iter(|| single.log_densities(&narrow)));
    group.bench_function("sample/f64", |b| b.iter(|| p.sample(ROWS, &mut rng)));
    group.bench_function("sample/f32", |b| b.iter(|| single.sample(ROWS, &mut rng)));
    group.bench_function("fit", |b| b.iter(|| p.manifold().fit(&data)));
}

fn families(c: &mut Criterion) {
    family(c, "bernoulli", Bernoulli::with(0.3));
    family(c, "categorical", Categorical::with([0.1, 0.2, 0.3, 0.15, 0.25]));
    family(c, "poisson", Poisson::with(7.5));
    family(c, "binomial", Binomial::with(40, 0.3));
    family(c, "multinomial", Multinomial::with(40, [0.1, 0.2, 0.3, 0.15, 0.25]));
    family(c, "geometric", Geometric::with(0.1));
    family(c, "negative_binomial", NegativeBinomial::with(2.5, 0.2));
    family(c, "conway_maxwell_poisson", ConwayMaxwellPoisson::with(4.0, 0.7));
    family(c, "poisson_large", Poisson::with(1e6));
    family(c, "exponential", Exponential::with(1.5));
    family(c, "gamma", Gamma::with(2.5, 1.5));
    family(c, "beta", Beta::with(2.0, 5.0));
    family(c, "dirichlet", Dirichlet::with([0.5, 2.0, 3.0, 1.0, 7.0]));
    family(c, "log_normal", LogNormal::with(0.5, 2.0));
    family(c, "von_mises", VonMises::with(0.5, 2.5));
    family(c, "von_mises_fisher", VonMisesFisher::with(&dvector![0.6, 0.0, 0.8, 0.0, 0.0], 9.0));
    family(c, "normal", Normal::with(0.5, 2.0));
    let covariance = DMatrix::from_fn(11, 11, |i, j| 0.5_f64.powi(i.abs_diff(j) as i32));
    family(c, "multivariate_normal", MultivariateNormal::with(&DVector::zeros(11), &covariance));
    family(
        c,
        "factor_analysis",
        FactorAnalysis::with(&[0.0; 11], &covariance.columns(0, 2).into(), &[0.5; 11]),
    );
}

/// A mixture of `k` overlapping components near the family's reference.
fn scattered<F: Estimable>(family: &F, k: usize) -> goal::Result<Point<Standard, Mixture<F>>> {
    let (mut rng, mut theta) = (seeded(1), vec![0.0; family.dim()]);
    let mut component = |_| {
        family.reference(&mut theta);
        theta[..family.width()].iter_mut().for_each(|x| *x += rng.random_range(-1.5..1.5));
        family.natural(&theta)?.to::<Standard>()
    };
    Mixture::with(
        vec![1.0 / k as f64; k],
        &(0..k).map(&mut component).collect::<goal::Result<Vec<_>>>()?,
    )
}

/// One EM step through each layout and precision, and the whole default fit.
fn mixture<F: Estimable + Generative>(
    c: &mut Criterion,
    name: &str,
    family: F,
    k: usize,
    rows: usize,
) {
    let p = scattered(&family, k).expect("valid parameters");
    let single = p.cast::<f32>().expect("within range");
    let data = p.sample(rows, &mut seeded(0)).expect("a sample");
    let (by_row, narrow) = (data.transpose(), data.clone().cast::<f32>());
    let flat = RowMajor::new(by_row.as_slice(), data.ncols());
    let nested: Vec<Vec<f64>> = by_row.column_iter().map(|row| row.as_slice().to_vec()).collect();
    let weights = vec![0.5; rows];
    let mut group = c.benchmark_group(name);
    group.throughput(Throughput::Elements(rows as u64));
    group.bench_function("em_step/matrix", |b| b.iter(|| p.em_step(&data)));
    group.bench_function("em_step/row_major", |b| b.iter(|| p.em_step(&flat)));
    group.bench_function("em_step/nested", |b| b.iter(|| p.em_step(&nested)));
    group.bench_function("em_step/weighted", |b| b.iter(|| p.em_step(&data.weighted(&weights))));
    group.bench_function("em_step/f32", |b| b.iter(|| single.em_step(&narrow)));
    group.bench_function("posteriors", |b| b.iter(|| p.posteriors(&data)));
    group.bench_function("classify", |b| b.iter(|| p.classify(&data)));
    group.bench_function("fit", |b| b.iter(|| p.manifold().fit(&data)));
}

fn mixtures(c: &mut Criterion) {
    mixture(c, "mixture/small", MultivariateNormal::new(3), 3, 301);
    mixture(c, "mixture/line", Normal, 2, ROWS);
    mixture(c, "mixture/full", MultivariateNormal::new(11), 7, ROWS);
    mixture(c, "mixture/full_static", MultivariateNormal::new(Const::<11>), 7, ROWS);
    mixture(c, "mixture/diagonal", MultivariateNormal::diagonal(37), 7, ROWS);
    mixture(c, "mixture/poisson", Replicated::new(Poisson, 37), 7, ROWS);
    mixture(c, "mixture/bernoulli", Replicated::new(Bernoulli, 37), 7, ROWS);
}

/// Each pass over a whole series, and one step at a time.
fn passes<B, D, E>(c: &mut Criterion, name: &str, model: &StateSpace<B, D, E>, data: &DMatrix<f64>)
where
    B: StateBelief,
    D: Dynamics<B> + Clone,
    E: Emission<B> + Clone,
{
    let (by_row, mut filter) = (data.transpose(), model.online());
    let (flat, narrow) =
        (RowMajor::new(by_row.as_slice(), data.ncols()), data.clone().cast::<f32>());
    let mut rows = by_row.as_slice().chunks_exact(data.ncols()).cycle();
    let mut group = c.benchmark_group(name);
    group.bench_function("step", |b| b.iter(|| rows.next().map(|x| filter.step(x))));
    group.throughput(Throughput::Elements(data.nrows() as u64));
    group.bench_function("log_likelihood/matrix", |b| b.iter(|| model.log_likelihood(data)));
    group.bench_function("log_likelihood/row_major", |b| b.iter(|| model.log_likelihood(&flat)));
    group.bench_function("log_likelihood/f32", |b| b.iter(|| model.log_likelihood(&narrow)));
    group.bench_function("filter", |b| b.iter(|| model.filter(data)));
}

fn series(c: &mut Criterion) {
    let mut run = || -> goal::Result<()> {
        for (k, steps) in [(3, 211), (3, ROWS), (19, ROWS)] {
            let states = scattered(&MultivariateNormal::diagonal(5), k)?.components();
            let moves = DMatrix::from_fn(k, k, |i, j| 0.9 * f64::from(i == j) + 0.1 / k as f64);
            let model = Hmm::with(vec![1.0 / k as f64; k], &moves, &states)?;
            let (name, data) =
                (format!("series/hmm/{k}x{steps}"), model.sample(steps, &mut seeded(0))?);
            passes(c, &name, &model, &data);
            let mut group = c.benchmark_group(name);
            group.bench_function("smooth", |b| b.iter(|| model.smooth(&data)));
            group.bench_function("viterbi", |b| b.iter(|| model.viterbi(&data)));
            group.bench_function("em_step", |b| b.iter(|| model.em_step(&data)));
            if k == 3 {
                let models = Hmm::of(MultivariateNormal::diagonal(5), k);
                group.bench_function("fit", |b| b.iter(|| models.fit(&data)));
            }
        }
        for (n, steps) in [(2, 211), (2, ROWS), (13, 10_007)] {
            let near =
                |rows| DMatrix::from_fn(rows, n, |i, j| 0.4_f64.powi(1 + i.abs_diff(j) as i32));
            let dynamics = Linear::new(&near(n), &near(n))?;
            let emission = Linear::new(&near(3), &DMatrix::identity(3, 3))?;
            let model = StateSpace::new(dynamics.stationary()?, dynamics, emission)?;
            let (name, data) =
                (format!("series/kalman/{n}x{steps}"), model.sample(steps, &mut seeded(0))?);
            passes(c, &name, &model, &data);
            let mut group = c.benchmark_group(name);
            group.bench_function("smooth", |b| b.iter(|| model.smooth(&data)));
            group.bench_function("em_step", |b| b.iter(|| model.em_step(&data)));
        }
        let level = LocalLevel::with(10.0, 1.0)?;
        let data = Normal::with(0.0, 1.0)?.sample(10_007, &mut seeded(0))?;
        passes(c, "series/local_level", &level, &data);
        let pendulum = pendulum::pendulum()?;
        let data = pendulum.sample(10_007, &mut seeded(0))?;
        passes(c, "series/extended", &pendulum, &data);
        let particles = pendulum.with_particles(1000, &mut seeded(0))?;
        passes(c, "series/particles", &particles, &data.rows(0, 101).into_owned());
        Ok(())
    };
    run().expect("valid parameters");
}

/// One step of contrastive divergence with Adam.
fn contrast<H: Layered, T: Real>(
    c: &mut Criterion,
    name: &str,
    start: &Point<Natural, H, T>,
    batch: &impl Observations,
) {
    let (mut model, mut adam) = (start.clone(), Adam::new(1e-6));
    let mut contrast = Contrast::contrastive(1, &mut seeded(0));
    let mut step =
        || contrast.differential(&model, batch).and_then(|df| adam.step(&mut model, &df));
    c.bench_function(&format!("sampled/{name}"), |b| b.iter(|| step().expect("a valid batch")));
}

fn sampled(c: &mut Criterion) {
    let mut run = || -> goal::Result<()> {
        let mut rng = seeded(0);
        for (name, family) in [
            ("lattice", Boltzmann::spins(Graph::lattice(101, 103)?)),
            ("large_lattice", Boltzmann::spins(Graph::lattice(1010, 1030)?)),
            ("potts", Boltzmann::potts(Graph::lattice(101, 103)?, 5)),
            ("complete", Boltzmann::binary(Graph::complete(301)?)),
        ] {
            let machine = family.natural(
                (0..family.dim()).map(|_| rng.random_range(-0.3..0.3)).collect::<Vec<_>>(),
            )?;
            let mut gibbs = machine.gibbs(1, &mut rng)?;
            c.bench_function(&format!("sampled/sweep/{name}"), |b| b.iter(|| gibbs.sweep(1)));
        }
        let small = Boltzmann::binary(Graph::complete(17)?).uniform(0.1, -0.1)?.exact()?;
        c.bench_function("sampled/exact_moments", |b| b.iter(|| small.to::<Mean>()));
        for (visible, hidden, rows) in [(37, 11, 7), (601, 203, 101)] {
            let (rbm, name) = (
                Rbm::of(visible, hidden).random(0.1, &mut rng)?,
                format!("rbm/{visible}x{hidden}"),
            );
            let batch =
                DMatrix::from_fn(rows, visible, |_, _| f64::from(rng.random::<f64>() < 0.2));
            let values: Vec<f32> = batch.transpose().iter().map(|&x| x as f32).collect();
            contrast(c, &format!("{name}/f64/matrix"), &rbm, &batch);
            contrast(c, &format!("{name}/f32/matrix"), &rbm.cast::<f32>()?, &batch);
            contrast(
                c,
                &format!("{name}/f32/row_major"),
                &rbm.cast::<f32>()?,
                &RowMajor::new(&values, visible),
            );
            let counts = Harmonium::new(
                Replicated::new(Poisson, visible),
                Replicated::new(Bernoulli, hidden),
            );
            contrast(c, &format!("{name}/poisson"), &counts.random(0.01, &mut rng)?, &batch);
            c.bench_function(&format!("sampled/{name}/features"), |b| {
                b.iter(|| rbm.features(&batch))
            });
        }
        Ok(())
    };
    run().expect("valid parameters");
}

fn geometry(c: &mut Criterion) {
    let run = |c: &mut Criterion| -> goal::Result<()> {
        let (target, mut q) =
            (Normal::with(2.0, 3.0)?.to::<Mean>()?, Normal::with(0.5, 1.5)?.to::<Natural>()?);
        c.bench_function("geometry/forward_map", |b| b.iter(|| black_box(&q).to::<Mean>()));
        c.bench_function("geometry/natural_gradient_step", |b| {
            b.iter(|| {
                q.cross_entropy_differential(&target)
                    .and_then(|df| NaturalGradient::new(0.1).step(&mut q, &df))
            })
        });
        let space = Euclidean::new(50_001);
        let (mut p, df) = (
            space.cartesian(vec![0.0; space.dim()])?,
            Cotangent::new(space, vec![1.0; space.dim()])?,
        );
        let mut adam = Adam::new(1e-3);
        c.bench_function("geometry/adam_step", |b| b.iter(|| adam.step(&mut p, &df)));
        Ok(())
    };
    run(c).expect("valid parameters");
}

/// One EM step on complete rows, and with a tenth of the cells missing.
fn step_with_missing_values<F: Estimable + Generative>(
    c: &mut Criterion,
    name: &str,
    p: goal::Result<Point<Standard, F>>,
) {
    let (p, mut rng) = (p.expect("valid parameters"), seeded(0));
    let complete = p.sample(ROWS, &mut rng).expect("a sample");
    let gapped = complete.map(|x| if rng.random::<f64>() < 0.1 { f64::NAN } else { x });
    let mut group = c.benchmark_group(format!("missing/{name}"));
    group.bench_function("none", |b| b.iter(|| p.em_step(&complete)));
    group.bench_function("tenth", |b| b.iter(|| p.em_step(&gapped.with_missing())));
}

fn missing_values(c: &mut Criterion) {
    step_with_missing_values(c, "diagonal", scattered(&MultivariateNormal::diagonal(23), 9));
    step_with_missing_values(c, "poisson", scattered(&Replicated::new(Poisson, 23), 9));
    step_with_missing_values(c, "full", scattered(&MultivariateNormal::new(11), 3));
    let loadings = DMatrix::from_fn(47, 5, |j, k| ((j * (k + 1)) as f64).sin());
    step_with_missing_values(c, "factors", FactorAnalysis::with(&[0.0; 47], &loadings, &[0.5; 47]));
}

/// Decoding one trial and a batch, in two layouts, and the fits at two sizes.
fn populations(c: &mut Criterion) {
    let run = |c: &mut Criterion| -> goal::Result<()> {
        let angles: Vec<f64> = (0..20_011).map(|i| f64::from(i) * 0.37).collect();
        let counts =
            PopulationCode::von_mises(&angles[..67], 1.0, 2.0)?.respond(&angles, &mut seeded(0))?;
        let (grid, by_row) = (Grid::circle(45)?, counts.transpose().map(|count| count as u16));
        let decoder = Decoder::fit(&grid, &angles, &counts)?;
        let mut group = c.benchmark_group("populations");
        group.bench_function("decode/one", |b| b.iter(|| decoder.decode(&counts.rows(0, 1))));
        group.bench_function("decode/columns", |b| b.iter(|| decoder.decode(&counts)));
        group.bench_function("decode/rows", |b| {
            b.iter(|| decoder.decode(&RowMajor::new(by_row.as_slice(), 67)))
        });
        for rows in [2001, 20_011] {
            let (x, counts) = (&angles[..rows], counts.rows(0, rows));
            group.bench_function(format!("tuning/{rows}"), |b| {
                b.iter(|| Tuning::of(VonMises).fit(x, &counts))
            });
            group.bench_function(format!("decoder/{rows}"), |b| {
                b.iter(|| Decoder::fit(&grid, x, &counts))
            });
        }
        Ok(())
    };
    run(c).expect("valid parameters");
}

/// A network on one row and on a batch.
fn network<T: Real + goal::data::Element>(c: &mut Criterion) {
    let run = |c: &mut Criterion| -> goal::Result<()> {
        let weights =
            Network::of(Features(37), &[101, 53], Normal).random(&mut seeded(0))?.cast::<T>()?;
        let x = DMatrix::from_fn(10_007, 37, |i, j| <T as Real>::of(((i * j) as f64).sin()));
        let (examples, mut pass) =
            (weights.manifold().examples(&x, &x.column(1))?, Backpropagation::new(&weights));
        let mut group = c.benchmark_group(format!("network/{}", std::any::type_name::<T>()));
        group.bench_function("at", |b| b.iter(|| pass.at(&weights, black_box([0.5; 37]))));
        group.bench_function("run_one", |b| {
            b.iter(|| pass.run_one(&weights, black_box([0.5; 37]), 1.0))
        });
        group.throughput(Throughput::Elements(10_007));
        group.bench_function("means", |b| b.iter(|| weights.means(&x)));
        group.bench_function("run", |b| b.iter(|| pass.run(&weights, &examples)));
        Ok(())
    };
    run(c).expect("valid parameters");
}

fn quick() -> Criterion {
    let brief = Duration::from_millis(300);
    Criterion::default().sample_size(10).warm_up_time(brief).measurement_time(2 * brief)
}

criterion_group!(name = benches; config = quick(); targets = families, mixtures, series, sampled, populations, network::<f64>, network::<f32>, missing_values, geometry);
criterion_main!(benches);
