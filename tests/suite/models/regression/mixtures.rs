//! Mixtures of regressions, against their densities.

use goal::Result;

use super::*;
use crate::support::{assert_close, assert_error, sample_standard_normal};

/// Two lines, of which the second is likelier at a large `z`. Each four rows share a line and `z`.
fn simulate_lines(row_count: usize, seed: u64) -> Frame {
    let (mut z, mut label) = (0.0, 0.0);
    simulate(["y", "x", "z", "group", "label"], (row_count, seed), |row, rng| {
        if row % 4 == 0 {
            z = sample_standard_normal(rng);
            label = draw_logistic(1.5 * z, rng);
        }
        let (x, noise) = (sample_standard_normal(rng), sample_standard_normal(rng));
        [
            if label == 0.0 { -x + noise } else { 2.0 + x + 0.5 * noise },
            x,
            z,
            (row / 4) as f64,
            label,
        ]
    })
}

/// For each row, the weights and the densities of the components, from the named parameters.
fn list_factors(model: &GlmMixtureModel<Glm<Normal>>, frame: &Frame) -> Vec<[[f64; 2]; 2]> {
    let get = |k: usize, name: &str| {
        model
            .parameter(&format!("component[{k}].{name}"))
            .or_else(|_| model.parameter(name))
            .unwrap()
    };
    let compute_row = |row: &[f64]| {
        let weight = model.parameter("component[1].weight").unwrap_or_else(|_| {
            logistic(
                get(1, "weight_coefficient[1,intercept]")
                    + get(1, "weight_coefficient[1,z]") * row[2],
            )
        });
        let compute_density = |k| {
            compute_normal_density(
                row[0],
                get(k, "coefficient[intercept]") + get(k, "coefficient[x]") * row[1],
                get(k, "variance"),
            )
        };
        [[1.0 - weight, weight], [0, 1].map(compute_density)]
    };
    frame.cells().chunks(5).map(compute_row).collect()
}

#[test]
fn every_structure_has_its_likelihood_and_parameter_count() -> Result<()> {
    let (frame, glm) = (simulate_lines(240, 1), Glm::of(Normal, "y ~ x"));
    let classes = [
        (GlmMixture::of(glm.clone(), 2), 1, 7),
        (GlmMixture::of(glm.clone().with_shared_dispersion(), 2), 1, 6),
        (GlmMixture::of(glm.clone().with_shared_terms("."), 2), 1, 6),
        (GlmMixture::of(glm.clone().with_shared_terms("1"), 2), 1, 6),
        (GlmMixture::of(glm.clone(), 2).with_weight_inputs("z"), 1, 8),
        (GlmMixture::of(glm.clone(), 2).with_groups("group"), 4, 7),
        (GlmMixture::of(glm, 2).with_groups("group").with_weight_inputs("z"), 4, 8),
    ];
    for (class, group_size, parameter_count) in classes {
        let fit = class.fit(&frame)?;
        let factors = list_factors(&fit.model, &frame);
        let compute_joint = |rows: &[[[f64; 2]; 2]]| {
            [0, 1].map(|k| rows[0][0][k] * rows.iter().map(|row| row[1][k]).product::<f64>())
        };
        let joints: Vec<[f64; 2]> = factors.chunks(group_size).map(compute_joint).collect();
        assert_close(
            &[fit.log_likelihood],
            &[joints.iter().map(|[a, b]| (a + b).ln()).sum()],
            1e-10,
        );
        let found = [
            fit.model.posteriors(&frame)?[(0, 1)],
            fit.model.weights(&frame.drop_columns(["y", "group"])?)?[(0, 1)],
        ];
        assert_close(
            &found,
            &[joints[0][1] / (joints[0][0] + joints[0][1]), factors[0][0][1]],
            1e-10,
        );
        let component = &fit.model.components()?[1];
        assert_close(
            &[component.log_likelihood(&frame)?],
            &[factors.iter().map(|row| row[1][1].ln()).sum()],
            1e-10,
        );
        assert_eq!(fit.parameters(), parameter_count);
        assert_maximum(&fit.model, &frame);
        assert!(
            fit.standard_errors(&frame)?.parameters().iter().all(|x| x.standard_error.is_some())
        );
    }
    Ok(())
}

#[test]
fn groups_need_not_be_adjacent_and_their_inputs_must_be_constant() -> Result<()> {
    let frame = simulate_lines(200, 2);
    let class = GlmMixture::of(Glm::of(Normal, "y ~ x"), 2).with_groups("group");
    let fit = class.fit(&frame.with_categorical(["group"])?)?;
    let shuffled = frame
        .select_rows((0..200).map(|row| row * 37 % 200))?
        .map_values("group", |group| group + 1000.0)?;
    assert_close(
        &[fit.model.log_likelihood(&shuffled.with_categorical(["group"])?)?],
        &[fit.log_likelihood],
        1e-12,
    );
    assert_error(
        class.with_weight_inputs("x").fit(&frame),
        ErrorKind::InvalidParameter,
        &["line 2", "'x'", "constant"],
    );
    Ok(())
}

#[test]
fn known_labels_give_separate_regressions_and_partial_ones_fix_the_order() -> Result<()> {
    let frame = simulate_lines(300, 3).map_values("label", |label| 1.0 - label)?;
    let class = GlmMixture::of(Glm::of(Normal, "y ~ x"), 2).with_labels("label");
    let components = class.fit(&frame)?.model.components()?;
    for (component, label) in components.iter().zip([0.0, 1.0]) {
        let expected =
            Glm::of(Normal, "y ~ x").fit(&frame.filter_values("label", |other| other == label)?)?;
        assert_close(&list_values(component), &list_values(&expected.model), 1e-6);
    }
    let rows = frame
        .cells()
        .chunks(5)
        .enumerate()
        .map(|(index, row)| [row[0], row[1], if index % 20 == 0 { row[4] } else { f64::NAN }]);
    let partial = Frame::new(["y", "x", "label"], &Vec::from_iter(rows))?;
    let model = class.fit(&partial)?.model;
    assert_close(&list_values(&model.components()?[0]), &list_values(&components[0]), 0.1);
    assert_maximum(&model, &partial);
    assert_eq!(model.classify(&frame.drop_columns(["label"])?)?.len(), 300);
    assert_error(
        class.fit(&frame.map_values("label", |label| label + 1.0)?),
        ErrorKind::OutsideSupport,
        &["'label'"],
    );
    Ok(())
}

#[test]
fn a_family_without_inputs_equals_its_regression_on_an_intercept() -> Result<()> {
    let frame = simulate_lines(300, 4).select_columns(["z", "y"])?;
    let plain = GlmMixture::of(Normal, 2).with_weight_inputs("z").fit(&frame)?;
    let regressed =
        GlmMixture::of(Glm::of(Normal, "y ~ 1"), 2).with_weight_inputs("z").fit(&frame)?;
    assert_close(
        &[plain.log_likelihood, plain.bic(), plain.icl()?],
        &[regressed.log_likelihood, regressed.bic(), regressed.icl()?],
        1e-5,
    );
    let [first, second] = [plain.standard_errors(&frame)?, regressed.standard_errors(&frame)?]
        .map(|errors| errors.get("weight_coefficient[1,z]").unwrap().standard_error.unwrap());
    assert_close(&[first], &[second], 1e-4);
    assert_close(
        &[plain.model.distributions()?[1].mean()],
        &[regressed.model.parameter("component[1].coefficient[intercept]")?],
        1e-4,
    );
    Ok(())
}

#[test]
fn latent_class_regression_handles_missing_answers() -> Result<()> {
    let survey = Csv::read(concat!(env!("CARGO_MANIFEST_DIR"), "/data/survey.csv"))?.table()?;
    let (input, answers) = survey.names().split_first().unwrap();
    let frame = survey.filter_labels(input, |_| true)?;
    let product = Product::infer(&frame.select_columns(answers)?)?;
    let constant = GlmMixture::of(product.clone(), 3).fit(&frame)?;
    assert_close(
        &[constant.log_likelihood],
        &[Mixture::of(product.clone(), 3).fit(&frame)?.log_likelihood],
        1e-7,
    );
    let fit = GlmMixture::of(product, 3).with_weight_inputs(input).fit(&frame)?;
    assert!(fit.log_likelihood > constant.log_likelihood + 20.0);
    assert_eq!(fit.parameters(), constant.parameters() + 2 * (frame.levels(input)?.len() - 1));
    Ok(())
}

#[test]
fn the_search_finds_the_true_lines_and_their_number() -> Result<()> {
    for seed in 0..4 {
        let frame = simulate(["y", "a", "b", "label"], (500, seed), |row, rng| {
            let ([a, b, noise], k) =
                ([(); 3].map(|()| sample_standard_normal(rng)), [0, 0, 0, 1, 1, 2, 3][row % 7]);
            [[2.0 * a, -2.0 * a + b, 3.0 * b, 1.0 - 2.0 * b][k] + 0.3 * noise, a, b, k as f64]
        });
        let class = |k| GlmMixture::of(Glm::of(Normal, "y ~ a + b"), k);
        let truth = class(4)
            .with_labels("label")
            .fit(&frame)?
            .model
            .log_likelihood(&frame.drop_columns(["label"])?)?;
        let selection = select_size(3..=5, &frame, class)?;
        assert_eq!(selection.size, 4);
        assert!(selection.fit.log_likelihood >= truth);
    }
    Ok(())
}
