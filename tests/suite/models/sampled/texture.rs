//! Textures, against enumeration and direct histograms.

use goal::texture::{Filter, quantize};

use super::*;
use crate::support::*;

fn create_filter(kernel: DMatrix<i32>) -> Filter {
    Filter::new("test", kernel).unwrap()
}

/// The number of responses in each bin, on an image whose opposite sides are joined.
fn count_responses(image: &DMatrix<f64>, filter: &Filter, thresholds: &[i32]) -> Vec<f64> {
    let ((height, width), kernel) = (image.shape(), filter.kernel().map(f64::from));
    let mut counts = vec![0.0; thresholds.len() + 1];
    for (y, x) in (0..height * width).map(|i| (i / width, i % width)) {
        let response = kernel
            .map_with_location(|i, j, weight| weight * image[((y + i) % height, (x + j) % width)])
            .sum();
        counts[thresholds.partition_point(|&threshold| f64::from(threshold) <= response)] += 1.0;
    }
    counts
}

#[test]
fn sampler_and_normalizer_match_enumeration() {
    let (wide, square) = (create_filter(dmatrix![2, -1, -1]), create_filter(dmatrix![1, 0; -3, 1]));
    for family in [
        Texture::new([2, 3], 3, [(wide.clone(), vec![-1, 1]), (square, vec![-3, 0, 2])]).unwrap(),
        Texture::new(
            [1, 3],
            11,
            [(wide, vec![-8, 0, 5]), (create_filter(dmatrix![1]), vec![3, 9])],
        )
        .unwrap(),
    ] {
        let (p, [height, width]) = (sample_natural_point(&family, 0.6, 1), family.shape());
        let enumeration = Enumeration::of(&p);
        for (state, statistic) in
            enumeration.states.iter().zip(enumeration.statistics.column_iter())
        {
            let image = DMatrix::from_row_slice(height, width, state);
            let counts =
                family.filters().flat_map(|(filter, bins)| count_responses(&image, filter, bins));
            assert_eq!(statistic.as_slice(), Vec::from_iter(counts));
        }
        let mut gibbs = p.gibbs(20_000, &mut seeded(0)).unwrap();
        gibbs.sweep(10).unwrap();
        enumeration.assert_law(&gibbs.states(), &[]);
        gibbs.clamp([(0, 2.0)]).and_then(|()| gibbs.sweep(10)).unwrap();
        enumeration.assert_law(&gibbs.states(), &[2.0]);
        let data = &enumeration.states[5..7];
        let score = p.estimate_log_likelihood_with(data, &Ais::new().temperatures(200)).unwrap();
        assert_covers(score, enumeration.log_likelihood(data), 0.05);
    }
}

#[test]
fn pursuit_selects_the_true_filter_and_recovers_its_potential() {
    let kernels = [dmatrix![1], dmatrix![1, -1], dmatrix![1; -1], dmatrix![1, 0, -1]];
    let (filters, rng) = (kernels.map(create_filter), &mut seeded(0));
    let family = Texture::new([96, 96], 2, [(filters[2].clone(), vec![0, 1])]).unwrap();
    let image = family.natural([0.0, 1.5, 0.0]).unwrap().synthesize([96, 96], 50, rng).unwrap();
    let fit = MinimaxEntropy::new(2).candidates(filters.to_vec()).fit(&image).unwrap();
    assert_eq!(fit.selections[0].filter, filters[2]);
    // Rises and falls are equally many, so only their mean potential is identified.
    let potential = fit.model.potentials()[0];
    assert_close(&[potential[1] - (potential[0] + potential[2]) / 2.0], &[1.5], 0.1);
    assert!(fit.mean_distance < 0.03, "{fit}");
}

#[test]
fn texture_errors_name_their_cause() {
    const INVALID: ErrorKind = ErrorKind::InvalidParameter;
    let (image, search) =
        (DMatrix::from_fn(8, 8, |i, j| ((i + j) % 3) as f64), MinimaxEntropy::new);
    assert_error(
        search(2).fit(&image),
        ErrorKind::OutsideSupport,
        &["row 0", "column 2", "quantize"],
    );
    assert_error(search(17).fit(&image), INVALID, &["grey levels"]);
    assert_error(search(3).fit(&DMatrix::zeros(0, 0)), INVALID, &["shape"]);
    assert_error(search(3).max_filters(0).fit(&image), INVALID, &["max_filters"]);
    assert_error(search(3).candidates(Vec::new()).fit(&image), INVALID, &["candidate"]);
    assert!(search(3).synthesis_shape([usize::MAX; 2]).fit(&image).is_err());
    let tall = create_filter(DMatrix::repeat(9, 1, 1));
    assert_error(
        search(3).candidates(vec![tall.clone()]).fit(&image),
        INVALID,
        &["[9, 1]", "test"],
    );
    assert_error(Texture::new([9, 9], 2, [(tall, vec![1, 1])]), INVALID, &["ascending"]);
    assert_error(Filter::new("", dmatrix![0, 0]), INVALID, &["weight"]);
    assert_error(Filter::new("", dmatrix![i32::MIN]), INVALID, &["weight"]);
    assert_error(quantize(&dmatrix![0.0, f64::NAN], 4), ErrorKind::NonFiniteInput, &["column 1"]);
    assert_error(
        quantize(&dmatrix![2.0, 2.0], 4),
        ErrorKind::DegenerateData,
        &["different values"],
    );
    assert_eq!(quantize(&dmatrix![-f64::MAX, 0.0, f64::MAX], 4).unwrap(), dmatrix![0.0, 2.0, 3.0]);
}
