//! Pairwise marginals against enumeration, and cross-covariances against the joint normal distribution.

use goal::filtering::LogPotentials;
use goal::prelude::*;

use crate::support::*;

#[test]
fn pairwise_marginals_match_enumeration() {
    let (initial, transition) =
        ([0.2, 0.8, 0.0], matrix![0.7, 0.3, 0.0; 0.1, 0.5, 0.4; 0.0, 0.6, 0.4]);
    let chain = MarkovChain::new(&transition).unwrap();
    let model =
        StateSpace::new(DiscreteBelief::with(initial).unwrap(), chain, LogPotentials::new(3))
            .unwrap();
    // At the larger scale, probabilities underflow.
    for (scale, seed) in
        [1.0, 700.0].into_iter().flat_map(|scale| (0..10).map(move |seed| (scale, seed)))
    {
        let mut rng = seeded(seed);
        let potentials = DMatrix::from_fn(6, 3, |_, _| scale * sample_standard_normal(&mut rng));
        let paths = Vec::from_iter(
            (0..729_usize)
                .map(|index| [0, 1, 2, 3, 4, 5].map(|step| index / 3_usize.pow(step) % 3)),
        );
        let compute_log_weight = |path: &[usize; 6]| {
            let transitions =
                path.array_windows().map(|&[from, to]| f64::ln(transition[(from, to)]));
            let emissions = (0..6).map(|step| potentials[(step, path[step])]);
            f64::ln(initial[path[0]]) + transitions.chain(emissions).sum::<f64>()
        };
        let log_weights = DVector::from_iterator(729, paths.iter().map(compute_log_weight));
        let log_normalizer =
            log_weights.max() + log_weights.add_scalar(-log_weights.max()).map(f64::exp).sum().ln();
        assert_close(&[model.log_likelihood(&potentials).unwrap()], &[log_normalizer], 1e-12);

        let mut expected = vec![DMatrix::zeros(3, 3); 6];
        for (path, log_weight) in paths.iter().zip(&log_weights) {
            (0..5).for_each(|step| {
                expected[step][(path[step], path[step + 1])] += (log_weight - log_normalizer).exp()
            });
        }
        for (observed, expected) in
            model.pairwise_marginals(&potentials).unwrap().iter().zip(&expected)
        {
            assert_close(observed.as_slice(), expected.as_slice(), 1e-10);
        }
    }
    let mismatch =
        StateSpace::new(model.initial().clone(), model.dynamics().clone(), LogPotentials::new(2));
    assert_error(mismatch, ErrorKind::ShapeMismatch, &["states"]);
}

#[test]
fn pairwise_marginals_of_long_sequences_sum_to_the_marginals() {
    let states = [2.0, 5.0].map(|rate| Poisson::with(rate).unwrap());
    let model = Hmm::with([0.5, 0.5], &matrix![0.9, 0.1; 0.3, 0.7], &states).unwrap();
    let counts = model.sample(20_000, &mut seeded(0)).unwrap();
    let series = Series::new(&counts).unwrap().split(&[12_345, 7655]).unwrap();
    let marginals = model.smooth(&series).unwrap().probabilities();
    for (step, pairs) in model.pairwise_marginals(&series).unwrap().iter().enumerate() {
        if [12_344, 19_999].contains(&step) {
            assert_eq!(pairs.sum(), 0.0);
        } else {
            assert_close(pairs.column_sum().as_slice(), &row(&marginals, step), 1e-10);
            assert_close(pairs.row_sum().as_slice(), &row(&marginals, step + 1), 1e-10);
        }
    }
}

#[test]
fn cross_covariances_match_the_inverse_of_the_joint_precision() {
    let (matrix, noise, loading) =
        (dmatrix![0.8, 0.3; -0.2, 0.6], dmatrix![1.0, 0.4; 0.4, 0.7], dmatrix![1.0, -0.5]);
    let initial = NormalBelief::with(&dvector![0.0, 0.0], &DMatrix::identity(2, 2)).unwrap();
    let emission = Linear::new(&loading, &dmatrix![1.0]).unwrap();
    let model = StateSpace::new(initial, Linear::new(&matrix, &noise).unwrap(), emission).unwrap();
    let step_count = 60;
    let mut data = model.sample(step_count, &mut seeded(0)).unwrap();
    data[7] = f64::NAN;

    let mut precision = DMatrix::<f64>::zeros(2 * step_count, 2 * step_count);
    precision.view_mut((0, 0), (2, 2)).fill_diagonal(1.0);
    let mut add_block = |step: usize, block: DMatrix<f64>| {
        let mut target = precision.view_mut((2 * step, 2 * step), block.shape());
        target += block;
    };
    let residual_map =
        DMatrix::from_fn(2, 4, |i, j| if j < 2 { -matrix[(i, j)] } else { f64::from(i + 2 == j) });
    let noise_precision = noise.try_inverse().unwrap();
    (0..step_count - 1).for_each(|step| {
        add_block(step, residual_map.transpose() * &noise_precision * &residual_map)
    });
    (0..step_count)
        .filter(|&step| step != 7)
        .for_each(|step| add_block(step, loading.transpose() * &loading));
    let covariance = precision.try_inverse().unwrap();

    let observed = model.cross_covariances(&data.with_missing()).unwrap();
    for (step, observed) in observed[..step_count - 1].iter().enumerate() {
        let expected = covariance.view((2 * step + 2, 2 * step), (2, 2)).into_owned();
        assert_close(observed.as_slice(), expected.as_slice(), 1e-10);
    }
    assert_eq!(observed[step_count - 1].amax(), 0.0);
    let diffuse = LocalTrend::with(1.0, 1.0, 1.0).unwrap();
    assert_error(diffuse.cross_covariances(&[1.0]), ErrorKind::DegenerateData, &["diffuse"]);
}
