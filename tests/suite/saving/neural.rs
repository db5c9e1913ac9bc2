//! Samples of population codes, networks and learned filters.

use goal::Result;
use goal::network::{ContinuousFilter, RecurrentCell};
use goal::population::Code;
use goal::prelude::*;

use super::running::continue_filtering;
use super::{Answers, Samples, cells};

const RESPONSES: [[f64; 3]; 2] = [[1.0, 0.0, 1.0], [0.0, 1.0, 1.0]];
const SPIKES: [(f64, usize); 5] = [(0.1, 0), (0.25, 1), (0.5, 1), (0.6, 2), (0.9, 1)];

pub fn add(samples: &mut Samples) -> Result<()> {
    codes(samples)?;
    decoders(samples)?;
    networks(samples)?;
    learned_filters(samples)
}

fn decoded(decoder: Decoder) -> Answers {
    let posteriors = decoder.decode(&RESPONSES)?;
    Ok([cells(&posteriors.probabilities()), vec![decoder.to_string().len() as f64]].concat())
}

fn inverted(code: impl Code) -> Answers {
    let decoder = Decoder::exact(&code, &Grid::circle(4)?)?;
    assert!(decoder.decode(&vec![vec![0.0; code.neuron_count()]]).is_ok());
    decoded(decoder)
}

fn tuned(gain: f64) -> Result<PopulationCode<VonMises>> {
    PopulationCode::von_mises(&[0.0, 2.0, 4.0], 1.5, gain)
}

/// Angles that go round, and the responses to them.
fn trials() -> Result<(Vec<f64>, DMatrix<f64>)> {
    let angles: Vec<f64> = (0..60).map(|i| f64::from(i) * 0.4 % 6.2).collect();
    tuned(3.0)?.respond(&angles, &mut seeded(0)).map(|counts| (angles, counts))
}

fn codes(s: &mut Samples) -> Result<()> {
    let (angles, counts) = trials()?;
    s.add("population-code", tuned(3.0)?, inverted);
    let rows = dmatrix![0.1, 0.2, 0.3, -1.2; 0.4, -0.5, 0.6, -0.9; 0.0, 0.1, -0.8, -1.0];
    let dispersed = PopulationCode::new(Harmonics::new([2]), ConwayMaxwellPoisson, &rows)?;
    s.add("population-code-dispersed", dispersed, inverted);
    s.add("mixture-code", MixtureCode::new(&[0.3, 0.7], &[tuned(1.0)?, tuned(3.0)?])?, inverted);
    s.add("factor-code", FactorTuning::of(VonMises, 1).fit(&angles, &counts)?.model, inverted);
    let rectified = tuned(3.0)?.rectify(&angles)?;
    s.add("encoding", Encoding::orthogonal(&rectified)?, |encoding| {
        let rates = encoding.observe(encoding.encode(&VonMises::with(1.0, 2.0)?)?, RESPONSES[0])?;
        Ok([rates.as_slice(), encoding.decode(&rates)?.coords()].concat())
    });
    s.add("rectified-code", rectified, |code| {
        Ok([code.likelihood.message(RESPONSES[0])?, vec![code.residual.rms]].concat())
    });
    s.add("harmonics", Harmonics::new([1, 3]), |model| {
        Ok(model.sufficient_statistic(0.3)?.coords().to_vec())
    });
    let cut = Grid::line(-1.0, 0.3, 2)?.by(&Grid::circle(2)?)?.by(&Grid::classes(1)?)?;
    let listed = Grid::among(&[0.7, 0.1])?.by(&Grid::among_angles(&[-1.0])?)?;
    s.add("grid", cut.by(&listed)?, |grid| Ok(cells(&grid.centres())));
    Ok(())
}

fn decoders(s: &mut Samples) -> Result<()> {
    let ((angles, counts), grid) = (trials()?, Grid::circle(3)?);
    let fitted = Decoder::fit(&grid, &angles, &counts)?.with_prior(&[1.0, 0.0, 2.0])?;
    s.add("decoder", fitted, decoded);
    let rows = dmatrix![0.1, 0.2, 0.3; 0.4, -0.5, 0.6; 0.0, 0.1, -0.8];
    let [weak, strong] =
        [1.0, 2.0].map(|gain| PopulationCode::new(VonMises, Bernoulli, &(&rows * gain)));
    let mixed = MixtureCode::new(&[0.3, 0.7], &[weak?, strong?])?;
    s.add("decoder-mixture", Decoder::exact(&mixed, &grid)?, decoded);

    let tracker = Tracker::fit(&Grid::circle(2)?, &angles, &counts)?;
    let mut tracking = tracker.online()?;
    tracking.advance(&RESPONSES)?;
    s.add("tracker-tempered", tracker.clone(), |tracker| {
        let posteriors = [tracker.filter(&RESPONSES)?, tracker.smooth(&RESPONSES)?];
        Ok(posteriors.iter().flat_map(|posteriors| cells(&posteriors.probabilities())).collect())
    });
    let times: Vec<f64> = angles.iter().map(|angle| 1.7e9 + angle).collect();
    s.add("code-centred", Tuning::of(Normal).fit(&times, &counts)?.model, |code| {
        Ok(code.rates(1.7e9 + 2.0)?.as_slice().to_vec())
    });
    s.add("tracker", tracker, |tracker| Ok(cells(&tracker.smooth(&RESPONSES)?.probabilities())));
    s.add("tracking", tracking, |mut model| Ok(cells(&model.advance(&RESPONSES)?.probabilities())));
    Ok(())
}

fn networks(s: &mut Samples) -> Result<()> {
    let rng = &mut seeded(0);
    let weights = Network::of(Features(2), &[2], Normal).random(rng)?;
    s.add("network", weights, |weights| Ok(weights.at([0.3, 0.7])?.coords().to_vec()));
    let output = Conditional(Mixture::of(Poisson, 2));
    let weights = Network::new(Features(1), output).hidden(Categorical::new(2)).random(rng)?;
    s.add("network-conditional", weights, |weights| Ok(weights.at(0.3)?.coords().to_vec()));
    let weights =
        Network::new(Features(1), Conditional(Rbm::of(2, 1))).random(rng)?.cast::<f32>()?;
    s.add("network-conditional-rbm", weights, |weights| {
        Ok(weights.at(0.3)?.coords().iter().map(|x| x.f64()).collect())
    });
    Ok(())
}

fn trained<C: RecurrentCell>(
    filter: NeuralFilter<C>,
    data: &impl Observations,
) -> Result<LearnedFilter<C>> {
    let options = NetworkOptions::new().max_iterations(1);
    filter.hidden(&[2]).fit_with(data, options).map(|fit| fit.model)
}

fn learned_filters(s: &mut Samples) -> Result<()> {
    let counts = trials()?.1;
    let sense = Likelihood::linear(&Normal::with(0.0, 1.0)?, Normal, &dmatrix![1.0])?;
    let seen = counts.columns(0, 1).into_owned();
    let direct = trained(NeuralFilter::direct(&sense), &seen)?;
    let mut running = direct.online()?;
    running.step(2.0)?;
    s.add("filter-learned", running, continue_filtering);
    let means = trained(NeuralFilter::efmlp(&sense), &seen)?;
    for (name, filter) in [("learned-filter-direct", direct), ("learned-filter-means", means)] {
        s.add(name, filter, |filter| continue_filtering(filter.online()?));
    }

    let stimuli = [-1.0, -0.5, 0.0, 0.5, 1.0];
    let code = PopulationCode::gaussian(&[-1.0, 0.0, 1.0], 1.0, 2.0)?.rectify(&stimuli)?;
    s.add("learned-filter-rates", LearnedFilter::beck(&code, -1.0, 1.0, 0.02)?, |filter| {
        Ok(cells(&filter.filter(&RESPONSES)?.means()?))
    });
    let learner = NeuralFilter::new(Replicated::new(Poisson, 3), Normal)?;
    s.add("learned-filter-emission", trained(learner, &counts)?, |filter| {
        let rates = filter.emission()?.at(0.5)?;
        Ok([&[filter.log_likelihood(&RESPONSES)?], rates.coords()].concat())
    });
    let learner = NeuralFilter::new(Replicated::new(Normal, 1), Categorical::new(2))?;
    let series = Series::new(&seen)?.with_inputs(&counts.columns(1, 2))?;
    s.add("learned-filter-inputs", trained(learner, &series)?, |filter| {
        let mut online = filter.online()?;
        online.set_input([1.0, 3.0])?;
        continue_filtering(online)
    });

    let (learner, options) =
        (NeuralFilter::continuous(&code).hidden(&[2]), NetworkOptions::new().max_iterations(1));
    let learned = learner.fit_with(&SPIKES, 0.0, 1.0, options)?.model;
    let dynamics = ContinuousLinear::new(&matrix![-1.0], &matrix![1.0])?;
    let beck = ContinuousFilter::beck(&code, &dynamics, &Normal::with(0.0, 0.2)?)?;
    for (name, filter) in [("continuous-filter", learned), ("continuous-filter-beck", beck)] {
        s.add(name, filter, |filter| {
            let means = filter.filter(&SPIKES, &[0.0, 0.5, 1.0])?.means()?;
            Ok([cells(&means), vec![filter.log_likelihood(&SPIKES, 0.0, 1.0)?]].concat())
        });
    }
    let spikes = counts.map(|count| f64::from(count > 1.0));
    s.add("learned-filter-rbm", trained(NeuralFilter::rnn_rbm(3, 2, 2), &spikes)?, |filter| {
        Ok(vec![filter.log_likelihood(&RESPONSES)?])
    });
    Ok(())
}
