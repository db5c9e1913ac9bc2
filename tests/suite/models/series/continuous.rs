//! Chains, linear dynamics and spike times in continuous time, against matrix exponentials and closed forms.

use goal::Result;
use goal::filtering::{ContinuousChain, ContinuousLinear, LogPotentials, Table};
use goal::multistate::SpikeModel;
use goal::prelude::*;

use super::{covariances_of, means_of, rows_of};
use crate::support::{assert_close, assert_error};

fn create_generator() -> DMatrix<f64> {
    dmatrix![-0.7, 0.5, 0.2; 3.0, -4.0, 1.0; 0.0, 0.3, -0.3]
}

/// Increasing times whose intervals span four orders of magnitude.
fn sample_times(count: usize, seed: u64) -> Vec<f64> {
    let (mut rng, mut time) = (seeded(seed), 0.0);
    Vec::from_iter((0..count).map(|_| {
        time += 10f64.powf(rng.random_range(-2.0..2.0));
        time
    }))
}

/// The log-normalizer and the row-major marginals of a chain in which `matrices[t]` leads to step `t`.
fn run_forward_backward(initial: &[f64], matrices: &[DMatrix<f64>]) -> (f64, Vec<f64>) {
    let (mut belief, mut log_likelihood) = (DVector::from_column_slice(initial), 0.0);
    let mut marginals = Vec::from_iter(matrices.iter().map(|matrix| {
        belief = matrix.tr_mul(&belief);
        log_likelihood += belief.sum().ln();
        belief /= belief.sum();
        belief.clone()
    }));
    let mut message = DVector::repeat(initial.len(), 1.0);
    for (marginal, matrix) in marginals.iter_mut().zip(matrices).rev() {
        *marginal = marginal.component_mul(&message) / marginal.dot(&message);
        message = (matrix * message).normalize();
    }
    (log_likelihood, marginals.iter().flatten().copied().collect())
}

#[test]
fn transition_probabilities_match_the_matrix_exponential() -> Result<()> {
    let chain = ContinuousChain::new(&create_generator())?;
    for interval in [0.0, 1e-3, 0.7, 4.0, 30.0, 500.0] {
        let expected = (create_generator() * interval).exp();
        assert_close(chain.transition(interval)?.as_slice(), expected.as_slice(), 1e-12);
    }
    let stationary = chain.stationary()?.probabilities();
    assert_close(&rows_of(chain.transition(1e25)?), &stationary.repeat(3), 1e-13);
    Ok(())
}

#[test]
fn small_probabilities_have_a_small_relative_error() -> Result<()> {
    let births = DMatrix::from_fn(30, 30, |from, to| f64::from(to == from + 1));
    for interval in [1e-6, 2.0, 300.0] {
        let transition = ContinuousChain::new(&births)?.transition(interval)?;
        for count in 0..29 {
            let expected = Poisson::with(interval)?.log_density(count as f64)?;
            assert_close(&[transition[(0, count)].ln()], &[expected], 1e-12);
        }
    }
    Ok(())
}

#[test]
fn evidence_restores_a_state_whose_probability_underflows() -> Result<()> {
    let chain = ContinuousChain::new(&dmatrix![0.0, 2.0; 0.0, 0.0])?;
    let model = StateSpace::new(DiscreteBelief::with([1.0, 0.0])?, chain, LogPotentials::new(2))?;
    let series =
        Series::new(&[[0.0, 0.0], [-900.0, 0.0], [0.0, -1e5]])?.with_times(&[0.0, 1.0, 5000.0])?;
    assert_close(&[model.log_likelihood(&series)?], &[-900.0 - 2.0 * 5000.0], 1e-12);
    assert_close(&rows_of(model.smooth(&series)?.probabilities()), &[1.0, 0.0].repeat(3), 1e-12);
    Ok(())
}

#[test]
fn hidden_chain_matches_forward_backward_in_one_lane_and_in_several() -> Result<()> {
    let (rates, initial) = ([1.0, 4.0, 9.0], [0.2, 0.5, 0.3]);
    let distributions = rates.map(|rate| Poisson::with(rate).unwrap());
    let chain = ContinuousChain::new(&create_generator())?;
    let model =
        StateSpace::new(DiscreteBelief::with(initial)?, chain, Table::new(&distributions)?)?;
    for count in [6, 701] {
        let (times, mut rng) = (sample_times(count, 1), seeded(2));
        let counts = Vec::from_iter((0..count).map(|_| f64::from(rng.random_range(0..10))));
        let matrices = Vec::from_iter((0..count).map(|t| {
            let densities = DVector::from_fn(3, |state, _| {
                distributions[state].log_density(counts[t]).unwrap().exp()
            });
            (create_generator() * (times[t] - times[t.saturating_sub(1)])).exp()
                * DMatrix::from_diagonal(&densities)
        }));
        let (log_likelihood, marginals) = run_forward_backward(&initial, &matrices);
        let series = Series::new(&counts)?.with_times(&times)?;
        let track = model.smooth(&series)?;
        assert_close(&[track.log_likelihood], &[log_likelihood], 1e-12);
        assert_close(&rows_of(track.probabilities()), &marginals, 1e-11);

        let mut best = DVector::from_fn(3, |state, _| initial[state].ln());
        for matrix in &matrices {
            best = DVector::from_fn(3, |to, _| (&best + matrix.column(to).map(f64::ln)).max());
        }
        let path = model.viterbi(&series)?;
        let log_terms = (0..count)
            .map(|t| matrices[t][(path.states[t.saturating_sub(1)], path.states[t])].ln());
        let log_joint = initial[path.states[0]].ln() + log_terms.sum::<f64>();
        assert_close(&[path.log_joint, log_joint], &[best.max(); 2], 1e-11);

        let mut filter = model.online();
        filter.run(&series)?;
        assert_close(&[filter.log_likelihood()], &[log_likelihood], 1e-12);
        if count < 10 {
            let paths = model.sample_paths(&series, 4000, &mut rng)?;
            let get_frequency = |index: usize| {
                paths.iter().filter(|path| path[index / 3] == (index % 3) as f64).count() as f64
                    / 4000.0
            };
            assert_close(&Vec::from_iter((0..3 * count).map(get_frequency)), &marginals, 0.04);
        }
    }
    Ok(())
}

#[test]
fn simulated_states_have_the_transition_probabilities() -> Result<()> {
    let (chain, mut rng) = (ContinuousChain::new(&create_generator())?, seeded(0));
    let emission = Table::new(&vec![Poisson::with(1.0)?; 3])?;
    let model = StateSpace::new(DiscreteBelief::with([0.0, 1.0, 0.0])?, chain.clone(), emission)?;
    let mut frequencies = [[0.0; 3]; 2];
    for _ in 0..4000 {
        frequencies[0][chain.sample_path(1, 0.6, &mut rng)?.last().unwrap().1] += 1.0 / 4000.0;
        frequencies[1][model.sample_joint_with_inputs(&[0.0, 0.6], &mut rng)?[(1, 1)] as usize] +=
            1.0 / 4000.0;
    }
    assert_close(
        frequencies.as_flattened(),
        &rows_of(chain.transition(0.6)?)[3..6].repeat(2),
        0.035,
    );
    Ok(())
}

#[test]
fn discretization_matches_closed_forms() -> Result<()> {
    let acceleration =
        ContinuousLinear::new(&matrix![0.0, 1.0; 0.0, 0.0], &matrix![0.0, 0.0; 0.0, 2.0])?;
    for t in [1e-7, 0.3, 1e6f64] {
        let map = acceleration.clone().with_offset(&vector![0.0, -9.0])?.discretize(t)?;
        assert_relative_eq!(map.matrix(), dmatrix![1.0, t; 0.0, 1.0], max_relative = 1e-13);
        assert_relative_eq!(
            map.noise(),
            dmatrix![t.powi(3) / 1.5, t * t; t * t, 2.0 * t],
            epsilon = 0.0,
            max_relative = 1e-12
        );
        assert_relative_eq!(
            map.offset().unwrap(),
            dvector![-4.5 * t * t, -9.0 * t],
            epsilon = 0.0,
            max_relative = 1e-13
        );
    }
    let (rates, diffusion) = ([1e9, 1e-3], dmatrix![4.0, 1.0; 1.0, 3.0]);
    let stiff = ContinuousLinear::new(&dmatrix![-rates[0], 0.0; 0.0, -rates[1]], &diffusion)?;
    let compute_noise = |t: f64| {
        diffusion.map_with_location(|i, j, x| {
            -x * (-(rates[i] + rates[j]) * t).exp_m1() / (rates[i] + rates[j])
        })
    };
    assert_relative_eq!(
        stiff.discretize(700.0)?.noise(),
        compute_noise(700.0),
        epsilon = 0.0,
        max_relative = 1e-12
    );
    assert_relative_eq!(
        stiff.stationary()?.covariance(),
        compute_noise(f64::INFINITY),
        epsilon = 0.0,
        max_relative = 1e-10
    );
    Ok(())
}

#[test]
fn irregular_kalman_smoother_matches_van_loan_matrices() -> Result<()> {
    let (drift, diffusion) = (dmatrix![0.0, 1.0; -4.0, -0.1], dmatrix![0.1, 0.05; 0.05, 1.0]);
    let mut block = DMatrix::zeros(4, 4);
    block.view_mut((0, 0), (2, 2)).copy_from(&-&drift);
    block.view_mut((0, 2), (2, 2)).copy_from(&diffusion);
    block.view_mut((2, 2), (2, 2)).copy_from(&drift.transpose());
    let times = sample_times(30, 3);
    let (matrices, noises): (Vec<_>, Vec<_>) = (0..30)
        .map(|t| {
            let exponential = (&block * (times[t] - times[t.saturating_sub(1)])).exp();
            let matrix = exponential.view((2, 2), (2, 2)).transpose();
            let noise = &matrix * exponential.view((0, 2), (2, 2));
            (matrix, noise.symmetric_part())
        })
        .unzip();
    let (initial, sensor) =
        (NormalBelief::diffuse(2)?, Linear::new(&dmatrix![1.0, 0.0], &dmatrix![0.3])?);
    let reference =
        StateSpace::new(initial.clone(), Linear::varying(&matrices, &noises)?, sensor.clone())?;
    let model = StateSpace::new(initial, ContinuousLinear::new(&drift, &diffusion)?, sensor)?;
    let values = Vec::from_iter(times.iter().map(|time| time.sin()));
    let (track, expected) =
        (model.smooth(&Series::new(&values)?.with_times(&times)?)?, reference.smooth(&values)?);
    assert_close(&means_of(&track), &means_of(&expected), 1e-8);
    assert_close(&covariances_of(&track), &covariances_of(&expected), 1e-8);

    let mut filter = model.online();
    filter.run(&Series::new(&values[..29])?.with_times(&times[..29])?)?;
    let forecast = filter.forecast_with_inputs(&[times[29] - times[28]])?;
    assert_close(
        &[forecast[0].covariance()[0]],
        &[reference.forecast(&values[..29], 1)?[0].covariance()[0]],
        1e-8,
    );
    Ok(())
}

fn create_spike_model() -> Result<SpikeModel> {
    let rates = dmatrix![30.0, 1.0; 0.0, 12.0; 4.0, 5.0];
    SpikeModel::new(
        DiscreteBelief::with([0.2, 0.5, 0.3])?,
        ContinuousChain::new(&create_generator())?,
        &rates,
    )
}

#[test]
fn spike_filter_matches_products_of_matrix_exponentials() -> Result<()> {
    let model = create_spike_model()?;
    let killed = create_generator() - DMatrix::from_diagonal(&model.rates().column_sum());
    for duration in [2.0, 60.0] {
        let spikes = model.sample(duration, &mut seeded(4))?.spikes;
        let times = [0.0, 0.25 * duration, 0.6 * duration, duration];
        let mut events = Vec::from_iter(
            spikes
                .iter()
                .map(|&(time, neuron)| (time, Some(neuron)))
                .chain(times.map(|time| (time, None))),
        );
        events.sort_by(|a, b| a.0.total_cmp(&b.0));
        let matrices = Vec::from_iter(events.iter().enumerate().map(|(index, &(time, neuron))| {
            let factors = neuron
                .map_or(DVector::repeat(3, 1.0), |neuron| model.rates().column(neuron).into());
            (&killed * (time - events[index.saturating_sub(1)].0)).exp()
                * DMatrix::from_diagonal(&factors)
        }));
        let (log_likelihood, marginals) =
            run_forward_backward(&model.initial().probabilities(), &matrices);
        let at_times =
            marginals.chunks(3).zip(&events).filter(|row| row.1.1.is_none()).flat_map(|row| row.0);
        assert_close(
            &rows_of(model.smooth(&spikes, &times)?.probabilities()),
            &Vec::from_iter(at_times.copied()),
            1e-11,
        );

        let mut filter = model.online(0.0)?;
        spikes.iter().try_for_each(|&(time, neuron)| filter.step(time, neuron).map(drop))?;
        filter.advance_to(duration)?;
        assert_close(
            &[filter.log_likelihood(), model.log_likelihood(&spikes, 0.0, duration)?],
            &[log_likelihood; 2],
            1e-11,
        );
        assert_close(
            &filter.belief().probabilities(),
            &rows_of(model.filter(&spikes, &times)?.probabilities())[9..],
            1e-11,
        );
    }
    Ok(())
}

#[test]
fn spike_counts_and_long_silences_match_closed_forms() -> Result<()> {
    let model = create_spike_model()?;
    let stationary = DVector::from_vec(model.chain().stationary()?.probabilities());
    let spikes = model.sample(2e4, &mut seeded(5))?.spikes;
    let rates =
        [0, 1].map(|neuron| spikes.iter().filter(|spike| spike.1 == neuron).count() as f64 / 2e4);
    assert_close(&rates, model.rates().tr_mul(&stationary).as_slice(), 0.08);

    let constant = ContinuousChain::new(&DMatrix::zeros(2, 2))?;
    let model = SpikeModel::new(
        DiscreteBelief::with([0.5, 0.5])?,
        constant,
        &dmatrix![50.0, 3.0; 1.0, 0.0],
    )?;
    assert_close(
        &[model.log_likelihood(&[(1000.0, 1)], 0.0, 1000.0)?],
        &[1.5f64.ln() - 53e3],
        1e-11,
    );
    Ok(())
}

#[test]
fn invalid_parameters_and_times_are_errors() -> Result<()> {
    use ErrorKind::*;
    assert_error(
        ContinuousChain::new(&dmatrix![0.0, -1.0; 1.0, 0.0]),
        InvalidParameter,
        &["generator[(0, 1)]"],
    );
    assert_error(
        ContinuousChain::new(&dmatrix![0.9, 0.1; 0.2, 0.8]),
        InvalidParameter,
        &["minus the sum"],
    );
    assert_error(ContinuousChain::new(&DMatrix::zeros(257, 257)), InvalidParameter, &["256"]);
    let chain = ContinuousChain::new(&create_generator())?;
    assert_error(chain.transition(-1.0), InvalidParameter, &["interval"]);
    assert_error(chain.transition(1e300), Overflow, &["interval"]);
    let series = Series::new(&[0.0; 4])?.split(&[2, 2])?;
    assert_error(
        series.clone().with_times(&[5.0, 6.0, 1.0, 1.0]),
        InvalidParameter,
        &["sequence 1, step 1", "increase"],
    );
    assert_error(series.with_times(&[5.0, f64::NAN, 1.0, 2.0]), NonFiniteInput, &["step 1"]);
    let growth = ContinuousLinear::new(&matrix![1.0], &matrix![1.0])?;
    assert_error(growth.discretize(1e4), Overflow, &["interval"]);
    assert_error(growth.stationary(), InvalidParameter, &["decay"]);
    let oscillator =
        ContinuousLinear::new(&matrix![0.0, 1.0; -3.0, 0.0], &matrix![0.0, 0.0; 0.0, 1.0])?;
    assert_error(oscillator.stationary(), InvalidParameter, &["decay"]);

    let model = create_spike_model()?;
    assert_error(
        model.filter(&[(0.5, 0), (0.4, 1)], &[0.0, 1.0]),
        InvalidParameter,
        &["row 1", "0.4"],
    );
    assert_error(model.filter(&[(1.5, 0)], &[0.0, 1.0]), InvalidParameter, &["last time"]);
    let mut filter = model.online(1.0)?;
    assert_error(filter.step(2.0, 2), OutsideSupport, &["neuron 2"]);
    assert_eq!(filter.advance_to(1.5), model.online(1.0)?.advance_to(1.5));
    Ok(())
}
