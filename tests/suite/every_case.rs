//! A test for each case of `reference/hard-cases.json`. A case or a file that has none fails the suite.

use std::collections::BTreeSet;

use crate::support::{cases, hard_case};

macro_rules! tests {
    ($($name:ident => $run:path,)*) => {
        const TESTED: &[&str] = &[$(stringify!($name)),*];
        $(
            #[test]
            fn $name() {
                use crate::*;
                $run(&hard_case(&stringify!($name).replace('_', "-")));
            }
        )*
    };
}

tests! {
    mixture_baseline => hard_cases::mixture_fit,
    mixture_offset => hard_cases::mixture_fit,
    mixture_offset_diagonal => hard_cases::mixture_fit,
    mixture_column_scales => hard_cases::mixture_fit,
    mixture_row_weights => hard_cases::mixture_fit,
    mixture_slow_convergence => hard_cases::mixture_fit,
    mixture_duplicate_points => hard_cases::check_mixture_error,
    mixture_constant_column => hard_cases::check_mixture_error,
    mixture_too_many_components => hard_cases::check_mixture_error,
    mixture_nan_input => hard_cases::check_mixture_error,
    mixture_far_point => hard_cases::mixture_far_point,
    poisson_zero_column => hard_cases::poisson_zero_column,
    hmm_structural_zeros => models::series::hard_cases::hidden_markov_inference,
    hmm_outlier => models::series::hard_cases::hidden_markov_inference,
    hmm_unreachable_state => models::series::hard_cases::hidden_markov_inference,
    hmm_length_one => models::series::hard_cases::hidden_markov_inference,
    hmm_missing_steps => models::series::hard_cases::hidden_markov_inference,
    hmm_impossible_observation => models::series::hard_cases::impossible_observation,
    hmm_small_scale => models::series::hard_cases::hidden_markov_on_a_small_scale,
    kalman_singular_process_noise => models::series::hard_cases::kalman_inference,
    kalman_tiny_observation_noise => models::series::hard_cases::kalman_inference,
    kalman_huge_prior => models::series::hard_cases::kalman_inference,
    kalman_partly_missing => models::series::hard_cases::kalman_inference,
    kalman_singular_prediction => models::series::hard_cases::kalman_inference,
    kalman_fit_large_values => models::series::hard_cases::local_level_of_large_values,
    factor_heywood => models::factor::fit_hard_case,
    factor_column_scales => models::factor::fit_hard_case,
    von_mises_identical => hard_cases::von_mises_identical,
    von_mises_across_cut => hard_cases::von_mises_across_cut,
    gamma_nearly_constant => hard_cases::gamma_nearly_constant,
    invalid_parameters => hard_cases::invalid_parameters,
    boundary_parameters => hard_cases::boundary_parameters,
    sampling_extremes => hard_cases::sampling_extremes,
    rbm_large_weights => models::sampled::layers::large_weights,
    natural_gradient_leaves_domain => hard_cases::natural_gradient_leaves_domain,
}

#[test]
fn none_is_left_out() {
    let all = cases("hard-cases.json");
    let ids: Vec<_> =
        all.iter().map(|case| case["id"].as_str().unwrap().replace('-', "_")).collect();
    assert_eq!(ids, TESTED);

    let mut used: BTreeSet<_> = all.iter().filter_map(|case| case["data"].as_str()).collect();
    used.extend([
        "families.json",
        "hard-cases.json",
        "regression.csv",
        "regression.json",
        "tails.json",
    ]);
    for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/reference")).unwrap()
    {
        let name = file.unwrap().file_name().into_string().unwrap();
        let holds_cases = name.ends_with(".csv") || name.ends_with(".json");
        assert!(!holds_cases || used.contains(name.as_str()), "no test reads {name}");
    }
}
