//! Tests of the kernels for state probabilities, at each valid lane count.

use super::{SIZES, assert_close, assert_values, create_vector, get_value, get_weight, sum_over};
use crate::simd::panel::LINE;
use crate::simd::states::*;

#[test]
fn weights_ranks_and_normalization_match_formulas() {
    for (n, lanes) in SIZES.into_iter().flat_map(|(n, ..)| [(n, 1), (n, LINE), (n, MAX_LANE_COUNT)])
    {
        let create_states = |stride: usize, padding: f64, entry: &dyn Fn(usize, usize) -> f64| {
            create_vector::<f64>((n * stride).next_multiple_of(LINE), |x| {
                if x < n * stride { entry(x / stride, x % stride) } else { padding }
            })
        };
        // The priors include zero and a logarithm, and some scores make the posterior underflow.
        let get_prior =
            |i: usize, lane: usize| [0.5, 0.0, -400.0, 0.125, 1e-100][i * (lane + 1) % 5];
        let get_score = |i: usize, lane| get_value(i, lane) - 700.0 * f64::from(i % 3 == 2);
        let decode_log = |value: f64| if value < 0.0 { value } else { value.ln() };
        let get_joint = |i, lane| decode_log(get_prior(i, lane)) + get_score(i, lane);
        let stride = if lanes == 1 { 1 } else { lanes + LINE };
        let scores = create_states(stride, f64::NEG_INFINITY, &get_score);

        let mut values = create_states(lanes, 0.0, &get_prior);
        let mut scratch = values.clone();
        let log_totals =
            create_vector::<f64>(lanes, |lane| sum_over(n, |i| get_joint(i, lane).exp()).ln());
        let log_evidence = add_log_weights(&mut values, lanes, (&scores, stride), &mut scratch);
        assert_close(log_evidence, log_totals.iter().sum(), 1e-13, 0);
        for (index, &value) in values[..n * lanes].iter().enumerate() {
            let expected = get_joint(index / lanes, index % lanes) - log_totals[index % lanes];
            assert_close(decode_log(value), expected, 1e-13, index);
            assert_eq!(value > 0.0, expected.exp() >= MIN_LINEAR_PROBABILITY);
        }
        write_thresholded(&values, &mut scratch);
        assert_eq!(scratch, Vec::from_iter(values.iter().map(|x| x.max(0.0))));

        let mut values = create_states(lanes, 0.0, &|i, lane| decode_log(get_prior(i, lane)));
        let maxima = create_vector::<f64>(lanes, |lane| {
            (0..n).map(|i| get_joint(i, lane)).fold(f64::MIN, f64::max)
        });
        assert_close(rank(&mut values, lanes, (&scores, stride)), maxima.iter().sum(), 1e-13, 0);
        assert_values::<f64>(&values, n * lanes, |x| {
            get_joint(x / lanes, x % lanes) - maxima[x % lanes]
        });

        let get_mass = |i, lane| if i == 1 { 1e-150 } else { 1.0 + get_weight(i, lane) };
        let mut values = create_states(lanes, 0.0, &get_mass);
        normalize(&mut values, lanes);
        assert_values::<f64>(&values, n * lanes, |x| {
            get_mass(x / lanes, x % lanes) / sum_over(n, |i| get_mass(i, x % lanes))
        });
        assert!(n == 1 || values[lanes..2 * lanes].iter().all(|&x| x == 0.0));
    }
}

#[test]
fn division_detects_underflow_at_each_index() {
    for length in [LINE, 3 * LINE, 4 * LINE] {
        let numerators = create_vector::<f64>(length, |i| get_weight(i, 0));
        let (sums, mut out) =
            (create_vector::<f64>(length, |i| 1.5 + get_value(i, 0)), vec![9.0; length]);
        assert!(!has_underflow(&sums) && !divide(&numerators, &sums, &mut out));
        for index in 0..length {
            let mut sums = sums.clone();
            sums[index] = 0.5 * UNDERFLOW_THRESHOLD;
            assert!(has_underflow(&sums));
            assert_eq!(divide(&numerators, &sums, &mut out), numerators[index] > 0.0);
            assert_values::<f64>(&out, length, |i| {
                if i == index { 0.0 } else { numerators[i] / sums[i] }
            });
        }
    }
}
