//! Convolutional harmoniums, against enumeration and the dense harmonium with the same weights.

use super::layers::agrees_with_enumeration;
use super::*;
use crate::support::*;

#[test]
fn convolutional_harmoniums_agree_with_enumeration() {
    let convolution = Convolution::new(2, [2, 2]);
    agrees_with_enumeration(DeepHarmonium::convolutional([2, 3], &[convolution]).unwrap(), 6);
    let stack = [Convolution::new(1, [1, 3]).wrapped(), Convolution::new(1, [1, 2]).stride(2)];
    agrees_with_enumeration(DeepHarmonium::convolutional([1, 4], &stack).unwrap(), 4);
    let family = DeepHarmonium::new(
        Replicated::new(Categorical::new(3), 3),
        vec![Replicated::new(Bernoulli, 2), Replicated::new(Bernoulli, 1)],
    );
    let family = family.with_convolutions([3, 1], &[Convolution::new(1, [2, 1])]).unwrap();
    agrees_with_enumeration(family, 3);
}

#[test]
fn large_convolution_matches_the_dense_matrix() {
    let ([height, width], filter_count, rng) = ([27, 25], 19, &mut seeded(0));
    let convolution = Convolution::new(filter_count, [3, 4]).stride(2).wrapped();
    let family = DeepHarmonium::convolutional([height, width], &[convolution]).unwrap();
    let p = sample_natural_point(&family, 0.5, 1);
    let (biases, filters) = (p.biases(), p.interactions()[0]);
    let mut matrix = DMatrix::zeros(height * width, biases[1].len());
    for (unit, tap) in (0..biases[1].len()).flat_map(|unit| (0..12).map(move |tap| (unit, tap))) {
        let position = unit / filter_count;
        let (row, column) = (position / 13 * 2 + tap / 4, position % 13 * 2 + tap % 4);
        matrix[(row % height * width + column % width, unit)] = filters[(tap, unit % filter_count)];
    }
    let dense = Rbm::of(height * width, biases[1].len())
        .with_biases(biases[0], &matrix, biases[1])
        .unwrap();
    let images = DMatrix::from_fn(3, height * width, |_, _| f64::from(rng.random_bool(0.3)));
    assert_close(
        p.features(&images).unwrap().as_slice(),
        dense.features(&images).unwrap().as_slice(),
        1e-12,
    );
    let [actual, expected] = [p.gibbs(2, &mut seeded(2)), dense.gibbs(2, &mut seeded(2))]
        .map(|gibbs| gibbs.unwrap().record(2).unwrap());
    assert_eq!(actual, expected);
    let state = row(&actual, 0);
    assert_close(&[p.energy(&state).unwrap()], &[dense.energy(&state).unwrap()], 1e-11);
}

/// Rings of 8 pixels, which each have two adjacent ones on, at the first `position_count` positions.
fn list_bars(position_count: usize) -> Vec<Vec<f64>> {
    let create_bar = |start: usize| (0..8).map(|i| f64::from((i + 8 - start) % 8 < 2)).collect();
    (0..position_count).map(create_bar).collect()
}

#[test]
fn fit_shares_its_filters_and_biases_between_positions() {
    let family =
        DeepHarmonium::convolutional([1, 8], &[Convolution::new(2, [1, 8]).wrapped()]).unwrap();
    let options = TrainOptions::new().steps(3000).rate(0.05);
    let model = family
        .fit_with(&Vec::from_iter(list_bars(8).into_iter().cycle().take(1600)), options)
        .unwrap()
        .model;
    // Independent pixels give -4.5, and the data have an entropy of 2.08.
    assert!(model.estimate_log_likelihood(&list_bars(8)).unwrap().value / 8.0 > -2.6);
    assert!(model.biases()[1].chunks(2).all(|biases| biases == &model.biases()[1][..2]));
}

#[test]
fn gaussian_pixels_interact_by_their_values() {
    let (rng, bars) = (&mut seeded(0), list_bars(8));
    let images = DMatrix::from_fn(400, 8, |i, j| {
        50.0 + 10.0 * bars[i % 8][j] + 2.0 * sample_standard_normal(rng)
    });
    let family =
        DeepHarmonium::new(MultivariateNormal::diagonal(8), vec![Replicated::new(Bernoulli, 8)]);
    let family =
        family.with_convolutions([1, 8], &[Convolution::new(1, [1, 4]).wrapped()]).unwrap();
    let model = family.fit_with(&images, TrainOptions::new().steps(2000)).unwrap().model;
    assert_eq!(model.interactions()[0].shape(), (4, 1));
    let independent = MultivariateNormal::diagonal(8).fit(&images).unwrap().log_likelihood;
    let dense = Harmonium::<_, _, FirstOrder>::coupled(
        MultivariateNormal::diagonal(8),
        Replicated::new(Bernoulli, 8),
    );
    let dense = dense.fit_with(&images, TrainOptions::new().steps(2000)).unwrap().model;
    let [actual, expected] =
        [model.estimate_log_likelihood(&images), dense.estimate_log_likelihood(&images)]
            .map(|total| total.unwrap().value - independent);
    assert!(actual > 0.7 * expected && expected > 0.0, "{actual} {expected}");
}

#[test]
fn convolutions_are_validated() {
    const INVALID: ErrorKind = ErrorKind::InvalidParameter;
    let (create, small) = (DeepHarmonium::convolutional, Convolution::new(2, [2, 2]));
    assert_error(create([3, 3], &[Convolution::new(2, [4, 2])]), INVALID, &["kernel", "[3, 3]"]);
    assert_error(create([3, 3], &[small.stride(0)]), INVALID, &["stride"]);
    assert_error(create([3, 3], &[Convolution::new(0, [2, 2])]), INVALID, &["filters"]);
    assert_error(create([3, 3], &[]), INVALID, &["hidden layers"]);
    assert!(create([usize::MAX; 2], &[small]).is_err());
    assert_error(create([4000; 2], &[Convolution::new(1, [9, 9])]), INVALID, &["patches"]);
    let family = || DeepHarmonium::of(9, &[7]);
    assert_error(
        family().with_convolutions([3, 3], &[small]),
        ErrorKind::ShapeMismatch,
        &["convolution 0", "8"],
    );
    assert_error(family().with_convolutions([2, 2], &[small]), INVALID, &["4 pixels"]);
    assert_error(
        family().with_convolutions([3, 3], &[small; 2]),
        INVALID,
        &["number of convolutions"],
    );
    let greedy = create([3, 3], &[small]).unwrap().fit_greedily(&[[0; 9]], TrainOptions::new());
    assert_error(greedy, ErrorKind::Unsupported, &["convolutions"]);
}
