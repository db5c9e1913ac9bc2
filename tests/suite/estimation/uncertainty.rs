use goal::prelude::*;
use goal::uncertainty::Uncertainty;

use super::{CHAIN, MIXTURE, last_column, two_normals, two_rates};
use crate::support::{assert_error, build_free_initial_options, iris, table};

#[track_caller]
fn assert_standard_error(table: &Uncertainty, name: &str, expected: f64, tolerance: f64) {
    let actual = table.get(name).unwrap().standard_error.unwrap_or(f64::NAN);
    assert!(
        (actual / expected - 1.0).abs() < tolerance,
        "{name}: {actual} is not {expected}\n{table}"
    );
}

#[track_caller]
fn assert_standing(table: &Uncertainty, names: &[&str], standing: Standing) {
    for name in names {
        let parameter = table.get(name).unwrap();
        assert_eq!(parameter.standing, standing, "{name}\n{table}");
        assert_eq!(
            parameter.interval.and(parameter.standard_error).is_some(),
            standing == Standing::Identified
        );
    }
}

#[track_caller]
pub(super) fn assert_agree(drawn: &Uncertainty, curved: &Uncertainty, tolerance: f64) {
    for parameter in curved.parameters() {
        assert_standing(drawn, &[&parameter.name], parameter.standing);
        if let Some(error) = parameter.standard_error {
            assert_standard_error(drawn, &parameter.name, error, tolerance);
            let [low, high] = drawn.get(&parameter.name).unwrap().interval.unwrap();
            assert!(low < parameter.estimate && parameter.estimate < high, "{drawn}");
        }
    }
}

/// Compares with plain second differences of a likelihood in the named parameters.
#[track_caller]
fn assert_curvature(
    table: &Uncertainty,
    names: &[&str],
    tolerance: f64,
    likelihood: impl Fn(&[f64]) -> f64,
) {
    let actual: Vec<_> = names.iter().map(|name| table.get(name).unwrap()).collect();
    let step = |i: usize| 0.005 * actual[i].standard_error.unwrap_or_else(|| panic!("{table}"));
    let information = DMatrix::from_fn(names.len(), names.len(), |i, j| {
        let at = |a: f64, b: f64| {
            let mut x: Vec<f64> = actual.iter().map(|parameter| parameter.estimate).collect();
            x[i] += a * step(i);
            x[j] += b * step(j);
            a * b * likelihood(&x)
        };
        -(at(1.0, 1.0) + at(1.0, -1.0) + at(-1.0, 1.0) + at(-1.0, -1.0)) / (4.0 * step(i) * step(j))
    });
    let covariance = information.try_inverse().unwrap();
    (names.iter().enumerate()).for_each(|(i, name)| {
        assert_standard_error(table, name, covariance[(i, i)].sqrt(), tolerance)
    });
    let scale = (covariance[(0, 0)] * covariance[(1, 1)]).sqrt();
    assert_abs_diff_eq!(
        table.covariance(names[0], names[1]).unwrap(),
        covariance[(0, 1)],
        epsilon = 2.0 * tolerance * scale
    );
}

#[test]
fn plain_families_have_their_textbook_errors() {
    for (mean, sd, rows) in
        [(0.0, 1.0, 5), (1e8, 1.0, 200), (0.0, 1e-100, 200), (-3e120, 1e119, 100_000)]
    {
        let data = Normal::with(mean, sd * sd).unwrap().sample(rows, &mut seeded(0)).unwrap();
        let (model, n) = (Normal.fit(&data).unwrap().model, rows as f64);
        let errors = model.standard_errors(&data).unwrap();
        assert_standard_error(&errors, "mean", (model.variance() / n).sqrt(), 1e-4);
        assert_standard_error(&errors, "variance", model.variance() * (2.0 / n).sqrt(), 1e-4);
    }

    let (labels, counts) = ([0.0, 1.0, 2.0, 3.0], [1.0, 30.0, 69.0, 0.0]);
    let rows = labels.weighted(&counts);
    let errors = Categorical::new(4).fit(&rows).unwrap().model.standard_errors(&rows).unwrap();
    assert_standard_error(&errors, "probability[0]", (0.01 * 0.99 / 100.0_f64).sqrt(), 1e-5);
    assert_relative_eq!(
        errors.covariance("probability[1]", "probability[2]").unwrap(),
        -0.3 * 0.69 / 100.0,
        max_relative = 1e-5
    );
    assert_standing(&errors, &["probability[3]"], Standing::Boundary);
    let [low, high] = errors.clone().at_level(0.999).unwrap().parameters()[0].interval.unwrap();
    assert!(0.0 < low && low < errors.parameters()[0].interval.unwrap()[0] && high < 1.0);

    let data = iris();
    let model = MultivariateNormal::new(4).fit(&data).unwrap().model;
    let (errors, c) = (model.standard_errors(&data).unwrap(), model.covariance());
    assert_standard_error(
        &errors,
        "covariance[1,3]",
        ((c[(1, 1)] * c[(3, 3)] + c[(1, 3)].powi(2)) / 150.0).sqrt(),
        1e-5,
    );
    assert!(
        errors
            .clone()
            .with_column_names(&["a", "b", "c", "d"])
            .unwrap()
            .get("covariance[b,d]")
            .is_ok()
    );
    assert_error(errors.clone().with_column_names(&["a"]), ErrorKind::ShapeMismatch, &["names"]);
    assert_error(errors.get("mean[4]"), ErrorKind::InvalidParameter, &["mean[3]"]);
}

#[test]
fn products_name_their_columns_and_angles_cross_the_cut() {
    let mut data = DMatrix::zeros(300, 3);
    data.set_column(
        0,
        &VonMises::with(std::f64::consts::PI, 4.0)
            .unwrap()
            .sample(300, &mut seeded(0))
            .unwrap()
            .column(0),
    );
    data.set_column(
        1,
        &Gamma::with(900.0, 2.0).unwrap().sample(300, &mut seeded(1)).unwrap().column(0),
    );
    let model = Pair(VonMises, Pair(Gamma, Poisson)).fit(&data).unwrap().model;
    let errors = model.standard_errors(&data).unwrap();
    assert_standing(&errors, &["rate[2]"], Standing::Boundary);
    assert_curvature(&errors, &["mean[0]", "concentration[0]"], 1e-3, |x| {
        VonMises::with(x[0], x[1]).unwrap().log_likelihood(&data.column(0)).unwrap()
    });
    assert_curvature(&errors, &["shape[1]", "mean[1]"], 1e-3, |x| {
        Gamma::with(x[0], x[0] / x[1]).unwrap().log_likelihood(&data.column(1)).unwrap()
    });
    assert_agree(&model.bootstrap(&data, 400, &mut seeded(2)).unwrap(), &errors, 0.15);
}

#[test]
fn a_mixture_has_the_curvature_of_its_likelihood() {
    let mut data = two_normals(&[0.3, 0.0, 1.0, 3.0, 2.0]).sample(800, &mut seeded(0)).unwrap();
    (0..800).step_by(9).for_each(|row| data[row] = f64::NAN);
    let weights: Vec<f64> = (0..800).map(|row| f64::from(row % 4)).collect();
    let rows = data.weighted(&weights);
    let rows = rows.with_missing();
    let fit = Mixture::of(Normal, 2).fit(&rows).unwrap();
    let errors = fit.model.standard_errors(&rows).unwrap();
    assert_curvature(&errors, &MIXTURE, 2e-3, |x| two_normals(x).log_likelihood(&rows).unwrap());
    assert!(
        fit.summary(&rows).unwrap().contains("AIC")
            && fit.summary(&rows).unwrap().ends_with(&errors.to_string())
    );
    assert_standard_error(
        &fit.model.cast::<f32>().unwrap().standard_errors(&rows).unwrap(),
        MIXTURE[0],
        errors.parameters()[0].standard_error.unwrap(),
        1e-3,
    );

    let tied = TiedMixture::of(Normal, 2).fit(&rows).unwrap().model.standard_errors(&rows).unwrap();
    assert_curvature(&tied, &[MIXTURE[0], MIXTURE[1], MIXTURE[3], "variance"], 1e-3, |x| {
        two_normals(&[x[0], x[1], x[3], x[2], x[3]]).log_likelihood(&rows).unwrap()
    });
    assert_error(
        fit.model.standard_errors(&data.with_missing()),
        ErrorKind::InvalidParameter,
        &["maximum", "weights"],
    );
}

#[test]
fn a_hidden_markov_model_has_the_curvature_of_its_likelihood() {
    let mut counts = last_column("data/earthquakes.csv");
    counts[40..44].fill(f64::NAN);
    let rows = counts.with_missing();
    let errors = Hmm::of(Poisson, 2)
        .fit_with(&rows, build_free_initial_options())
        .unwrap()
        .model
        .standard_errors(&rows)
        .unwrap();
    assert_curvature(&errors, &CHAIN, 1e-3, |x| {
        two_rates(x, &[1.0, 0.0]).log_likelihood(&rows).unwrap()
    });
    assert_standing(&errors, &["initial[0]"], Standing::NotIdentified);

    let series = Series::new(&rows).unwrap().split(&[8, 38, 24, 37]).unwrap();
    let errors = Hmm::of(Poisson, 2)
        .stationary()
        .fit(&series)
        .unwrap()
        .model
        .standard_errors(&series)
        .unwrap();
    assert_curvature(&errors, &CHAIN, 1e-3, |x| {
        two_rates(x, &[1.0, 0.0]).with_stationary_start().unwrap().log_likelihood(&series).unwrap()
    });
    let errors = Hmm::of(Poisson, 2)
        .fit_with(&series, build_free_initial_options())
        .unwrap()
        .model
        .standard_errors(&series)
        .unwrap();
    assert_curvature(&errors, &[&CHAIN[..], &["initial[0]"]].concat(), 1e-3, |x| {
        two_rates(x, &[x[4], 1.0 - x[4]]).log_likelihood(&series).unwrap()
    });

    // The default fit is a posterior mode, whose curvature includes that of the pseudo-counts.
    let errors = Hmm::of(Poisson, 2).fit(&series).unwrap().model.standard_errors(&series).unwrap();
    assert_curvature(&errors, &[&CHAIN[..], &["initial[0]"]].concat(), 1e-3, |x| {
        two_rates(x, &[x[4], 1.0 - x[4]]).log_likelihood(&series).unwrap()
            + (x[4] * (1.0 - x[4])).ln()
    });

    // With three states, Zucchini and MacDonald find no move from the highest to the lowest.
    let counts = last_column("data/earthquakes.csv");
    let errors = Hmm::of(Poisson, 3).fit(&counts).unwrap().model.standard_errors(&counts).unwrap();
    assert_standing(&errors, &["transition[2,0]"], Standing::Boundary);
    assert_standing(
        &errors,
        &["transition[2,1]", "transition[2,2]", "state[2].rate"],
        Standing::Identified,
    );
}

/// With the last column's noise held, if that is given.
fn assert_one_factor(
    data: &(impl Observations + ?Sized),
    d: usize,
    held: Option<usize>,
    tolerance: f64,
) {
    let model = FactorAnalysis::of(d, 1).fit(data).unwrap().model;
    let errors = model.standard_errors(data).unwrap();
    let mut names: Vec<String> = (0..d)
        .map(|j| format!("loading[{j},0]"))
        .chain((0..d).map(|j| format!("mean[{j}]")))
        .collect();
    names.extend((0..d).filter(|&j| Some(j) != held).map(|j| format!("uniqueness[{j}]")));
    assert_curvature(
        &errors,
        &names.iter().map(String::as_str).collect::<Vec<_>>(),
        tolerance,
        |x| {
            let mut noise = x[2 * d..].to_vec();
            held.into_iter().for_each(|j| noise.insert(j, 0.0));
            let loadings = DVector::from_column_slice(&x[..d]);
            let covariance = &loadings * loadings.transpose()
                + DMatrix::from_diagonal(&DVector::from_vec(noise));
            MultivariateNormal::with(&DVector::from_column_slice(&x[d..2 * d]), &covariance)
                .unwrap()
                .log_likelihood(data)
                .unwrap()
        },
    );
    held.into_iter()
        .for_each(|j| assert_standing(&errors, &[&format!("uniqueness[{j}]")], Standing::Boundary));
}

#[test]
fn a_factor_model_has_the_curvature_of_its_likelihood() {
    let truth = FactorAnalysis::with(
        &[0.0, 5.0, 1.0, 9.0],
        &dmatrix![2.0; 1.0; -1.0; 0.5],
        &[0.5, 1.0, 0.2, 0.1],
    );
    let mut data = truth.unwrap().sample(400, &mut seeded(0)).unwrap();
    assert_one_factor(&data, 4, None, 1e-3);
    (0..1600).step_by(11).for_each(|cell| data[cell] = f64::NAN);
    assert_one_factor(&data.with_missing(), 4, None, 1e-3);
    // One factor takes all of the petals' length.
    assert_one_factor(&iris(), 4, Some(2), 1e-2);
}

#[test]
fn loadings_have_errors_only_under_a_convention_for_their_rotation() {
    let wine = table("data/wine.csv").columns(0, 13).into_owned();
    let model = FactorAnalysis::of(13, 2).fit(&wine).unwrap().model;
    let errors = model.standard_errors(&wine).unwrap();
    let varimax = model.varimax().unwrap();
    let rotated = varimax.standard_errors(&wine).unwrap();
    assert_relative_eq!(
        rotated.get("loading[5,1]").unwrap().estimate,
        varimax.loadings()[(5, 1)],
        epsilon = 1e-9
    );
    assert!(
        errors
            .parameters()
            .iter()
            .chain(rotated.parameters())
            .all(|x| x.standing == Standing::Identified),
        "{errors}\n{rotated}"
    );

    let turned = model.loadings() * dmatrix![0.96, -0.28; 0.28, 0.96];
    let turned =
        FactorAnalysis::with(model.mean().as_slice(), &turned, model.uniquenesses().as_slice());
    let turned = turned.unwrap().standard_errors(&wine).unwrap();
    assert_standing(&turned, &["loading[0,0]", "loading[12,1]"], Standing::NotIdentified);
    for table in [&rotated, &turned] {
        assert_standard_error(
            table,
            "uniqueness[3]",
            errors.get("uniqueness[3]").unwrap().standard_error.unwrap(),
            1e-3,
        );
    }
}

#[test]
fn the_nile_has_its_published_errors() {
    let flows = last_column("data/nile.csv");
    let model = LocalLevel.fit(&flows).unwrap().model;
    let errors = model.standard_errors(&flows).unwrap();
    assert_standard_error(&errors, "emission_variance", 3146.0, 1e-3);
    assert_standard_error(&errors, "transition_variance", 1280.0, 1e-3);
    assert!(errors.get("transition_variance").unwrap().interval.unwrap()[0] > 0.0);
    assert_standard_error(
        &model.bootstrap(&flows, 200, &mut seeded(0)).unwrap(),
        "emission_variance",
        3146.0,
        0.3,
    );

    // A zigzag has no wandering level.
    let zigzag: Vec<f64> = (0..60).map(|t| f64::from(t % 2) + 0.1 * f64::from(t * t % 7)).collect();
    let fit = LocalLevel.fit(&zigzag).unwrap();
    let errors = fit.model.standard_errors(&zigzag).unwrap();
    assert_standing(&errors, &["transition_variance"], Standing::Boundary);
    assert_standard_error(
        &errors,
        "emission_variance",
        fit.model.emission().noise()[0] * (2.0 / 59.0_f64).sqrt(),
        1e-3,
    );
}

#[test]
fn a_variance_that_vanishes_is_still_a_parameter() {
    for steps in 50..70 {
        let zigzag: Vec<f64> =
            (0..steps).map(|t| f64::from(t % 2) + 0.1 * f64::from(t * t % 7)).collect();
        let errors = LocalLevel.fit(&zigzag).unwrap().model.standard_errors(&zigzag).unwrap();
        assert_standing(&errors, &["transition_variance"], Standing::Boundary);
    }
}

#[test]
fn unidentified_parameters_have_no_standard_error() {
    let tosses = [true, false, true, true, false];
    let coins =
        Mixture::with([0.5, 0.5], &[0.2, 0.7].map(|p| Bernoulli::with(p).unwrap())).unwrap();
    let errors = coins.refit(&tosses).unwrap().model.standard_errors(&tosses).unwrap();
    assert!(errors.parameters().iter().all(|x| x.standing == Standing::NotIdentified), "{errors}");
    assert!(
        errors.to_string().contains("not identified")
            && errors.covariance(MIXTURE[0], MIXTURE[0]).is_err()
    );

    // The scale of a hidden state is arbitrary, but how fast it decays is not.
    let decay = Linear::new(&matrix![0.8], &matrix![1.0]).unwrap();
    let truth = StateSpace::new(
        decay.stationary().unwrap(),
        decay,
        Linear::new(&matrix![2.0], &matrix![1.0]).unwrap(),
    );
    let data = truth.unwrap().sample(500, &mut seeded(0)).unwrap();
    let errors = LinearSystem::of(1, 1).fit(&data).unwrap().model.standard_errors(&data).unwrap();
    assert_standing(&errors, &["emission", "transition_variance"], Standing::NotIdentified);
    assert_standing(
        &errors,
        &["transition", "emission_variance", "emission_offset"],
        Standing::Identified,
    );
}

#[test]
fn parameters_that_data_tie_together_keep_their_digits() {
    let wine = table("data/wine.csv");
    let rows: Vec<[f64; 2]> = wine.row_iter().map(|x| [x[0], x[0] + 1e-5 * x[1]]).collect();
    let model = MultivariateNormal::new(2).fit(&rows).unwrap().model;
    let (errors, variance) = (model.standard_errors(&rows).unwrap(), model.covariance()[0]);
    assert_standard_error(&errors, "mean[0]", (variance / 178.0).sqrt(), 1e-3);
    assert_standard_error(&errors, "variance[0]", variance * (2.0 / 178.0_f64).sqrt(), 1e-3);

    let data = Gamma::with(1e9, 1.0).unwrap().sample(200, &mut seeded(0)).unwrap();
    let model = Gamma.fit(&data).unwrap().model;
    assert_standard_error(
        &model.standard_errors(&data).unwrap(),
        "shape",
        model.shape() * 0.1,
        1e-3,
    );
}

#[test]
fn heywood_cases_leave_other_standard_errors_valid() {
    let wine = table("data/wine.csv").columns(0, 13).into_owned();
    for factors in 4..=6 {
        let fit = FactorAnalysis::of(13, factors).fit(&wine).unwrap();
        let [plain, rotated] = [fit.model.clone(), fit.model.varimax().unwrap()]
            .map(|model| model.standard_errors(&wine).unwrap());
        let lacking = rotated
            .parameters()
            .iter()
            .filter(|x| x.standard_error.is_none())
            .map(|x| x.name.clone());
        assert!(
            lacking.eq(fit.noiseless_columns.iter().map(|j| format!("uniqueness[{j}]"))),
            "{rotated}"
        );
        for parameter in &plain.parameters()[..26] {
            parameter
                .standard_error
                .into_iter()
                .for_each(|error| assert_standard_error(&rotated, &parameter.name, error, 0.01));
        }
        assert_standard_error(&rotated, "mean[2]", (fit.model.variance()[2] / 178.0).sqrt(), 0.01);
    }

    let columns = wine.columns(5, 5);
    let model = Mixture::of(FactorAnalysis::of(5, 1), 2).fit(&columns).unwrap().model;
    let drawn = model.bootstrap(&columns, 30, &mut seeded(0)).unwrap();
    assert_standing(&drawn, &["component[0].uniqueness[3]"], Standing::Boundary);
    assert!(drawn.get("component[0].weight").unwrap().interval.unwrap()[1] < 0.5, "{drawn}");
}

#[test]
fn interior_probabilities_of_a_latent_class_model_are_identified() {
    let classes = [
        [0.0, 0.2, 0.0, 0.0, 0.1, 0.0, 0.0],
        [0.5, 1.0, 0.0, 0.1, 0.8, 0.0, 0.6],
        [1.0, 0.9, 0.9, 0.6, 1.0, 0.5, 1.0],
    ];
    let classes =
        classes.map(|items| Replicated::join(&items.map(|p| Bernoulli::with(p).unwrap())).unwrap());
    let truth = Mixture::with([0.35, 0.25, 0.4], &classes).unwrap();
    for seed in 0..8 {
        let data = truth.sample(200, &mut seeded(seed)).unwrap();
        let errors = truth.manifold().fit(&data).unwrap().model.standard_errors(&data).unwrap();
        for parameter in errors.parameters().iter().filter(|x| (0.1..0.9).contains(&x.estimate)) {
            assert!(parameter.standard_error.is_some_and(|x| (0.01..0.2).contains(&x)), "{errors}");
        }
    }
}

#[test]
fn a_narrow_conway_maxwell_poisson_is_identified() {
    for offset in [0.0, 450.0] {
        let counts =
            [48.0, 50.0, 51.0, 49.0, 50.0, 53.0, 47.0, 50.0, 52.0, 49.0].map(|x| x + offset);
        let model = ConwayMaxwellPoisson.fit(&counts).unwrap().model;
        let errors = model.standard_errors(&counts).unwrap();
        assert_eq!(errors.get("log_rate").unwrap().estimate, model.log_rate());
        // It is nearly normal, and the dispersion is then proportional to the precision.
        let relative_error =
            errors.get("dispersion").unwrap().standard_error.unwrap() / model.dispersion();
        assert_relative_eq!(relative_error, (2.0_f64 / 10.0).sqrt(), max_relative = 0.01);
    }
}

#[test]
fn floor_marks_only_the_parameters_that_it_determines() -> goal::Result<()> {
    use goal::uncertainty::Standing::{Boundary, Identified};

    let mut times = Weibull::with(3.0, 5.0)?.sample(60, &mut seeded(0))?.as_slice().to_vec();
    times.extend([20.0; 30]);
    let start = Mixture::with([0.6, 0.4], &[Weibull::with(3.0, 5.0)?, Weibull::with(50.0, 20.0)?])?;
    let errors = start.refit(&times)?.standard_errors(&times)?;
    assert_eq!(errors.get("component[1].shape")?.standing, Boundary);
    // With the shape fixed, the information of each row about the scale is `(shape / scale)²`.
    let expected = 20.0 / errors.get("component[1].shape")?.estimate / 30.0_f64.sqrt();
    assert_standard_error(&errors, "component[1].scale", expected, 0.01);

    let components = [Wishart::with(6.0, &dmatrix![0.8])?, Wishart::with(400.0, &dmatrix![0.05])?];
    let errors = Mixture::with([0.6, 0.4], &components)?.refit(&times)?.standard_errors(&times)?;
    assert_eq!(errors.get("component[1].degrees")?.standing, Boundary);
    assert_eq!(errors.get("component[0].degrees")?.standing, Identified);
    Ok(())
}
