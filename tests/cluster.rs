//! Fits across processes. The test starts copies of itself under `mpirun`.

use std::process::Command;

use goal::mpi::traits::Communicator;
use goal::mpi::{Threading, initialize_with_threading};
use goal::prelude::*;
use goal::shards::{Cluster, agree};

fn main() {
    if std::env::args().any(|argument| argument == "--rank") {
        let (universe, _) = initialize_with_threading(Threading::Funneled).unwrap();
        return on_each_rank(&universe.world());
    }
    let runs = ["1", "2", "4"].map(|ranks| {
        let mut mpirun = Command::new("mpirun");
        mpirun.args(["--oversubscribe", "--timeout", "300", "-n", ranks]);
        let done = mpirun.arg(std::env::current_exe().unwrap()).arg("--rank").output().unwrap();
        assert!(done.status.success(), "{}", String::from_utf8_lossy(&done.stderr));
        serde_json::from_slice::<Vec<f64>>(&done.stdout).unwrap()
    });
    for run in &runs[1..] {
        assert_eq!(run.len(), runs[0].len());
        let widest = run.iter().zip(&runs[0]).map(|(a, b)| (a - b).abs()).fold(0.0, f64::max);
        println!("{} parameters differ from those of one rank by at most {widest:e}", run.len());
        assert!(widest <= 1e-9 && !run.is_empty());
    }
}

fn pair(first: f64, second: f64) -> Point<Standard, Mixture<MultivariateNormal>> {
    let part =
        |x: f64| MultivariateNormal::with(&dvector![x, -x], &dmatrix![1.0, 0.3; 0.3, 2.0]).unwrap();
    Mixture::with([0.3, 0.7], &[part(first), part(second)]).unwrap()
}

fn on_each_rank(world: &impl Communicator) {
    let (rank, ranks) = (world.rank() as usize, world.size() as usize);
    // Shards of unequal size, of which one in four is empty.
    let edge = |rank: usize, rows: usize| [0, 3, 3, 7, 10][4 * rank / ranks] * rows / 10;
    let own = |data: &DMatrix<f64>| {
        data.rows_range(edge(rank, data.nrows())..edge(rank + 1, data.nrows())).into_owned()
    };
    let (options, mut actual) = (FitOptions::new, Vec::<f64>::new());

    let (data, start) = (pair(0.0, 2.0).sample(150_000, &mut seeded(0)).unwrap(), pair(-1.0, 1.0));
    let shard = own(&data);
    let fit = start.refit_chunks(Cluster::new(world, || [&shard]), options()).unwrap();
    let whole = start.refit(&data).unwrap();
    assert_relative_eq!(fit.model, whole.model, epsilon = 1e-9);
    assert_relative_eq!(fit.bic(), whole.bic(), max_relative = 1e-12);
    actual.extend(fit.model.coords());
    let fit = start.manifold().fit_chunks(Cluster::new(world, || [&shard]), options()).unwrap();
    assert_relative_eq!(fit.log_likelihood, whole.log_likelihood, epsilon = 1e-4);
    actual.extend(fit.model.coords());

    let factors = |noise| {
        FactorAnalysis::with(&[1.0; 4], &dmatrix![2.0; 1.0; -1.0; 0.5], &[noise; 4]).unwrap()
    };
    let columns = own(&factors(0.5).sample(5000, &mut seeded(0)).unwrap());
    actual.extend(
        factors(2.0)
            .refit_chunks(Cluster::new(world, || [&columns]), options())
            .unwrap()
            .model
            .coords(),
    );

    let chain = |rate| {
        Hmm::with(
            [0.5, 0.5],
            &matrix![0.9, 0.1; 0.2, 0.8],
            &[rate, 8.0].map(|x| Poisson::with(x).unwrap()),
        )
        .unwrap()
    };
    let sequences = || {
        (edge(rank, 20)..edge(rank + 1, 20))
            .map(|seed| chain(2.0).sample(200, &mut seeded(seed as u64)))
    };
    actual.extend(
        chain(4.0)
            .refit_chunks(Cluster::new(world, sequences), options())
            .unwrap()
            .model
            .transition()
            .iter(),
    );

    // Whatever goes wrong on the last rank, every rank hears of it.
    let (is_last, last) = (rank + 1 == ranks, format!("rank {}", ranks - 1));
    let assert_error = |error: goal::Error, kind| {
        assert!(error.kind() == kind && error.reason().contains(&last), "{error}")
    };
    let mut bad = shard.clone();
    if is_last {
        bad[(17, 1)] = f64::INFINITY;
    }
    let error = start.refit_chunks(Cluster::new(world, || [&bad]), options()).unwrap_err();
    assert_eq!((error.row(), error.column()), (Some(17), Some(1)));
    assert_error(error, ErrorKind::NonFiniteInput);
    let mut passes = 0;
    let failing = || {
        passes += 1;
        [if is_last && passes > 3 { Err(std::io::Error::other("gone")) } else { Ok(&shard) }]
    };
    assert_error(
        start.refit_chunks(Cluster::new(world, failing), options()).unwrap_err(),
        ErrorKind::BadFile,
    );
    let panicking = || {
        assert!(!is_last, "a reader panicked");
        [&shard]
    };
    assert_error(
        start.refit_chunks(Cluster::new(world, panicking), options()).unwrap_err(),
        ErrorKind::Cancelled,
    );
    let opened = if is_last { Poisson::with(-1.0) } else { Poisson::with(1.0) };
    assert_error(agree(world, opened).unwrap_err(), ErrorKind::InvalidParameter);
    if ranks > 1 {
        let family = Mixture::of(MultivariateNormal::new(2), 2 + usize::from(is_last));
        assert_error(
            family.fit_chunks(Cluster::new(world, || [&shard]), options()).unwrap_err(),
            ErrorKind::ShapeMismatch,
        );
    }
    let constant = Normal.fit_chunks(Cluster::new(world, || [[1.0; 3]]), options());
    assert_eq!(constant.unwrap_err().kind(), ErrorKind::DegenerateData);

    if is_last {
        println!("{actual:?}");
    }
}
