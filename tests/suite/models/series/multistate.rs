//! Multistate models, against matrix exponentials, finite differences and simulations.

use std::borrow::Borrow;

use goal::Result;
use goal::data::Dataset;
use goal::filtering::ContinuousChain;
use goal::fitting::{EStepRequest, ExpectedStatistics, FitContext, Initializer, LatentModel};
use goal::multistate::{Multistate, MultistateModel};
use goal::prelude::*;

use crate::support::{assert_close, assert_error, sample_standard_normal};

const DEATH: usize = 2;
const MEANS: [f64; 2] = [3.0, 0.0];

fn create_generator(x: f64) -> DMatrix<f64> {
    dmatrix![0.0, 0.4 * (0.5 * x).exp(), 0.05; 0.6, 0.0, 0.2; 0.0, 0.0, 0.0]
}

/// The columns `time`, `state`, an input `x` that changes at each visit, and a measurement `y`. Some subjects have
/// one visit, and some states are missing.
fn simulate_visits(subject_count: usize, seed: u64) -> Result<Frame> {
    let (mut rng, mut rows, mut lengths) = (seeded(seed), Vec::new(), Vec::new());
    for subject in 0..subject_count {
        let (first_row, mut time, mut state) = (rows.len(), 0.0, subject % 2);
        for _ in 0..=subject % 9 {
            let (x, interval) = (rng.random_range(-1.0..2.0), rng.random_range(0.1..2.0));
            let label = if rng.random_bool(0.1) { f64::NAN } else { state as f64 };
            rows.push([time, label, x, MEANS[state] + sample_standard_normal(&mut rng)]);
            let path = ContinuousChain::new(&create_generator(x))?
                .sample_path(state, interval, &mut rng)?;
            let &(entry_time, next) = path.last().unwrap();
            if next == DEATH && rows.len() - first_row <= subject % 9 {
                rows.push([time + entry_time, DEATH as f64, f64::NAN, f64::NAN]);
                break;
            }
            (time, state) = (time + interval, next);
        }
        lengths.push(rows.len() - first_row);
    }
    Frame::new(["time", "state", "x", "y"], &Series::new(&rows)?.split(&lengths)?)
}

/// The visits, in which only deaths have a state.
fn hide_states(visits: &Frame) -> Result<Frame> {
    let mut rows = visits.cells().as_chunks::<4>().0.to_vec();
    rows.iter_mut().filter(|row| row[1] != DEATH as f64).for_each(|row| row[1] = f64::NAN);
    Frame::new(visits.names(), &Series::new(&rows)?.split(&visits.lengths())?)
}

fn create_direct_class() -> Multistate {
    Multistate::of("state", "time").with_exact_state(DEATH).with_inputs("x")
}

fn create_hidden_class() -> Multistate<Normal> {
    Multistate::hidden(Normal, 2, "time")
        .with_state_column("state")
        .with_exact_state(DEATH)
        .with_inputs("x")
}

/// The log-likelihood by dense matrices. `initial` is `None` to condition on the first state.
fn compute_log_likelihood<F: Estimable>(
    model: &MultistateModel<F>,
    visits: &Frame,
    initial: Option<[f64; 3]>,
) -> Result<f64> {
    let (mut rows, mut total) = (visits.cells().as_chunks::<4>().0, 0.0);
    for length in visits.lengths() {
        let (sequence, mut belief) = (
            rows.split_off(..length).unwrap(),
            initial.map(|initial| DVector::from_column_slice(&initial)),
        );
        for (step, &[time, label, _, y]) in sequence.iter().enumerate() {
            let mut factors =
                DVector::from_fn(3, |state, _| f64::from(label.is_nan() || label == state as f64));
            let Some(belief) = &mut belief else {
                belief = (!label.is_nan()).then_some(factors);
                continue;
            };
            if let Some(previous) = sequence[..step].last() {
                let generator =
                    model.chains_at(&Frame::new(["x"], &[previous[2]])?)?[0].generator();
                *belief = (&generator * (time - previous[0])).exp().tr_mul(belief);
                if label == DEATH as f64 {
                    *belief = generator.tr_mul(belief);
                }
            }
            for (state, component) in model.components().iter().enumerate().filter(|_| !y.is_nan())
            {
                factors[state] *= component.log_density(y)?.exp();
                factors[DEATH] = 0.0;
            }
            belief.component_mul_assign(&factors);
        }
        total += belief.map_or(0.0, |belief| belief.sum().ln());
    }
    Ok(total)
}

fn assert_gradient_matches_differences<M: LatentModel>(
    model: &M,
    visits: &Frame,
    indices: std::ops::Range<usize>,
) -> Result<()> {
    let bound = model.bind(visits)?;
    let dataset: &Dataset<'_, M::Real> = bound.borrow();
    let (model, p) = (model.configure(FitContext::new(dataset))?, model.coordinates());
    let result = model.e_step(&bound, EStepRequest::at(&p))?;
    let (statistics, mut next) = (ExpectedStatistics::new(&p, &result, dataset), p.clone());
    model.m_step(statistics, &mut next)?;
    let gradient = model.compute_gradient(statistics, &next).unwrap();
    for index in model.list_free_indices().into_iter().filter(|index| indices.contains(index)) {
        let [below, above] = [-1e-5, 1e-5].map(|change| {
            let mut q = p.clone();
            q[index] += change;
            assert!(model.project_to_constraints(&mut q));
            model.compute_mean_log_likelihood(&bound, &q).unwrap()
        });
        assert_close(&[gradient[index]], &[(above - below) / 2e-5], 1e-6);
    }
    Ok(())
}

#[test]
fn likelihood_and_gradient_are_exact_for_slow_and_stiff_rates() -> Result<()> {
    for subject_count in [20, 170] {
        let visits = simulate_visits(subject_count, 0)?;
        let template = create_direct_class().create_template_for::<f64>(&visits)?;
        for log_rate in [-0.5, 7.0] {
            let model = template.with_coordinates(&[
                log_rate,
                0.3,
                -3.0,
                0.1,
                log_rate + 0.5,
                -0.2,
                -1.0,
                0.0,
            ])?;
            let expected = compute_log_likelihood(&model, &visits, None)?;
            let scores = [
                model.log_likelihood(&visits)?,
                model.filter(&visits)?.log_likelihood,
                model.smooth(&visits)?.log_likelihood,
            ];
            assert_close(&scores, &[expected; 3], 1e-10);
            assert_gradient_matches_differences(&model, &visits, 0..8)?;
        }
    }
    Ok(())
}

#[test]
fn gradient_is_exact_where_a_stay_underflows() -> Result<()> {
    let rows = [[0.0, 0.0], [900.0, 0.0], [901.0, 1.0], [902.0, 2.0]];
    let visits = Frame::new(["time", "state"], &rows)?;
    let class =
        Multistate::of("state", "time").with_transitions([(0, 1), (1, 2)]).with_exact_state(DEATH);
    let model = class.create_template_for::<f64>(&visits)?;
    assert_close(&[model.log_likelihood(&visits)?], &[-902.0], 1e-12);
    assert_gradient_matches_differences(&model, &visits, 0..2)
}

fn assert_within_errors(
    errors: &goal::uncertainty::Uncertainty,
    truths: &[(&str, f64)],
) -> Result<()> {
    for &(name, truth) in truths {
        let parameter = errors.get(name)?;
        assert!(
            (parameter.estimate - truth).abs() < 4.5 * parameter.standard_error.unwrap(),
            "{name}\n{errors}"
        );
    }
    Ok(())
}

#[test]
fn fit_recovers_the_rates_in_any_unit_of_time() -> Result<()> {
    let visits = simulate_visits(400, 1)?;
    let fit = create_direct_class().fit(&visits)?;
    assert!(fit.report.converged() && fit.separated.is_empty() && fit.parameters() == 8);
    let truths =
        [("rate[0-1]", 0.4), ("coefficient[0-1,x]", 0.5), ("rate[1-0]", 0.6), ("rate[1-2]", 0.2)];
    assert_within_errors(&fit.standard_errors(&visits)?, &truths)?;

    let (first, second) = visits.split_at(visits.lengths()[..150].iter().sum())?;
    let start = create_direct_class().fit(&first)?.model;
    let chunked = start.refit_chunks(|| [&first, &second].into_iter(), FitOptions::new())?;
    assert_close(&[chunked.log_likelihood], &[fit.log_likelihood], 1e-7);

    let in_seconds =
        create_direct_class().fit(&visits.map_values("time", |time| 1e9 + 3e7 * time)?)?;
    assert_relative_eq!(
        in_seconds.model.chain()?.generator() * 3e7,
        fit.model.chain()?.generator(),
        epsilon = 1e-3
    );

    let replicate = fit.model.sample(&visits, &mut seeded(2))?;
    let errors = fit.model.refit(&replicate)?.standard_errors(&replicate)?;
    assert_within_errors(&errors, &[("rate[1-0]", fit.model.chain()?.generator()[(1, 0)])])
}

#[test]
fn survival_rate_and_its_error_match_the_closed_form() -> Result<()> {
    let csv = "id,time,state,arm\na,0,alive,new\na,2,alive,new\nb,1,alive,old\nb,4,dead,\nc,0,alive,old\nc,1,alive,old\nc,5,dead,\nd,0,alive,old";
    let visits = Csv::parse(csv, ',')?.sequences(["time", "state", "arm"], "id")?;
    let class = Multistate::of("state", "time").with_exact_state("dead");
    let errors = class.fit(&visits)?.standard_errors(&visits)?;
    let rate = errors.get("rate[alive-dead]")?;
    assert_close(&[rate.estimate, rate.standard_error.unwrap()], &[0.2, 0.2 / 2f64.sqrt()], 1e-4);

    // The reference level has no deaths, so its rate tends to zero.
    let fit = class.with_inputs("arm").fit(&visits)?;
    assert!(fit.report.converged());
    assert_close(&[fit.log_likelihood], &[2.0 * 0.25f64.ln() - 2.0], 1e-4);
    assert_eq!(fit.separated, ["rate[alive-dead]", "coefficient[alive-dead,arm[old]]"]);
    Ok(())
}

#[test]
fn a_censored_label_sums_over_its_states() -> Result<()> {
    let create_visits = |label: f64| {
        Frame::new(["time", "state"], &[[0.0, 0.0], [1.0, label], [1.5, 1.0], [4.0, 2.0]])
    };
    let class = Multistate::of("state", "time").with_censored_label(99, [0, 2]);
    let model = class.create_template_for::<f64>(&create_visits(99.0)?)?;
    let [censored, first, second] = [99.0, 0.0, 2.0]
        .map(|label| model.log_likelihood(&create_visits(label).unwrap()).unwrap().exp());
    assert_relative_eq!(censored, first + second, max_relative = 1e-12);
    Ok(())
}

#[test]
fn hidden_states_are_recovered_from_measurements() -> Result<()> {
    let visits = hide_states(&simulate_visits(250, 3)?)?;
    let fit = create_hidden_class().fit(&visits)?;
    // The fit orders the states by their means, which reverses those of the simulation.
    let truths = [
        ("state[0].mean", 0.0),
        ("state[1].mean", 3.0),
        ("rate[0-1]", 0.6),
        ("coefficient[1-0,x]", 0.5),
        ("initial[0]", 0.5),
    ];
    let errors = fit.standard_errors(&visits)?;
    assert_within_errors(&errors, &truths)?;
    let initial = [errors.get("initial[0]")?.estimate, errors.get("initial[1]")?.estimate, 0.0];
    assert_close(
        &[fit.log_likelihood],
        &[compute_log_likelihood(&fit.model, &visits, Some(initial))?],
        1e-10,
    );
    let displaced = fit.model.em_step(&hide_states(&simulate_visits(60, 4)?)?)?;
    assert_gradient_matches_differences(&displaced, &visits, 0..usize::MAX)?;

    let (path, measurements) = (fit.model.viterbi(&visits)?.states, visits.values("y")?);
    assert!(path.iter().zip(&measurements).all(|(&state, y)| (state == DEATH) == y.is_nan()));
    let replicate = fit.model.sample(&visits, &mut seeded(5))?;
    let errors = fit.model.refit(&replicate)?.standard_errors(&replicate)?;
    assert_within_errors(&errors, &[("state[1].mean", fit.model.components()[1].mean())])
}

#[test]
fn an_identity_misclassification_matrix_gives_the_direct_fit() -> Result<()> {
    let visits = simulate_visits(60, 6)?.select_columns(["time", "state"])?.drop_incomplete_rows();
    let transitions = [(0, 1), (1, 0), (0, 2), (1, 2)];
    let direct = Multistate::of("state", "time").with_transitions(transitions).fit(&visits)?;
    let identity = [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0]]
        .map(|row| Categorical::with(row).unwrap());
    let hidden =
        Multistate::hidden_from(&identity, "time")?.with_transitions(transitions).fit(&visits)?;
    assert_relative_eq!(
        hidden.model.chain()?.generator(),
        direct.model.chain()?.generator(),
        epsilon = 2e-3
    );
    Ok(())
}

#[test]
fn errors_name_their_cause_and_location() -> Result<()> {
    use ErrorKind::*;
    let class = Multistate::of("state", "time");
    let fit = |class: &Multistate, rows: &str| {
        class.fit(
            &Csv::parse(&format!("id,time,state,x\na,0,1,0\na,1,2,1\n{rows}"), ',')?
                .sequences(["time", "state", "x"], "id")?,
        )
    };
    assert_error(
        fit(&class, "b,3,1,0\nb,3,2,0"),
        InvalidParameter,
        &["sequence 1, step 1, line 5, column 'time'", "must increase"],
    );
    assert_error(fit(&class, "a,,1,0"), NonFiniteInput, &["line 4, column 'time'"]);
    let progressive = class.clone().with_transitions([(1, 2)]);
    assert_error(
        fit(&progressive, "a,2,,0\na,3,1,0"),
        ImpossibleObservation,
        &["line 5, column 'state'", "from state \"2\" to state \"1\""],
    );
    assert_error(
        fit(&class.clone().with_transitions([(1, 7)]), ""),
        InvalidParameter,
        &["no state \"7\""],
    );
    assert_error(
        fit(&class.clone().with_transitions([(1, 2), (1, 2)]), ""),
        InvalidParameter,
        &["1-2 is listed twice"],
    );
    assert_error(fit(&progressive.with_exact_state(1), ""), InvalidParameter, &["absorbing"]);
    assert_error(
        fit(&class.clone().with_inputs("x"), "a,2,1,\na,3,1,0"),
        NonFiniteInput,
        &["line 4, column 'x'"],
    );
    assert_error(
        fit(&class.clone().with_inputs("lag(x, 1)"), "a,2,1,0\na,3,1,0"),
        ErrorKind::Unsupported,
        &["lags"],
    );
    let single_visits = Series::new(&[[0.0, 1.0], [0.0, 2.0]])?.split(&[1, 1])?;
    assert_error(
        class.fit(&Frame::new(["time", "state"], &single_visits)?),
        DegenerateData,
        &["two observed visits"],
    );
    assert_error(class.fit(&single_visits), ShapeMismatch, &["Frame"]);
    let measured_death = Frame::new(
        ["time", "state", "x", "y"],
        &[[0.0, f64::NAN, 0.0, 1.0], [1.0, 2.0, 0.0, 1.0]],
    )?;
    assert_error(
        create_hidden_class().fit(&measured_death),
        OutsideSupport,
        &["step 1", "emits nothing"],
    );
    Ok(())
}
