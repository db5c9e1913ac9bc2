//! Samples of the models in continuous time.

use goal::Result;
use goal::filtering::{ContinuousChain, ContinuousLinear, Table};
use goal::multistate::{Multistate, SpikeModel};
use goal::prelude::*;

use super::Samples;

fn create_visits() -> Result<Frame> {
    let create_row = |row: u32| {
        let state = if row % 20 == 19 { 2 } else { (row / 4 + row / 9) % 2 };
        let measurement = if state == 2 { f64::NAN } else { f64::from(5 * state + row % 3) };
        [f64::from(row * 3 + row % 2), f64::from(state), f64::from(row / 20 % 2), measurement]
    };
    let series = Series::new(&Vec::from_iter((0..80).map(create_row)))?.split(&[20; 4])?;
    Frame::new(["time", "state", "arm", "y"], &series)?.with_categorical(["arm"])
}

fn create_series() -> Result<Series> {
    Series::new(&[1, 4, 0])?.with_times(&[0.0, 0.3, 2.0])
}

pub fn add(samples: &mut Samples) -> Result<()> {
    let visits = create_visits()?;
    let class = Multistate::of("state", "time").with_exact_state(2).with_censored_label(9, [0, 1]);
    samples.add("multistate", class.with_inputs("arm").fit(&visits)?.model, |model| {
        Ok(vec![model.log_likelihood(&create_visits()?)?, model.chain()?.generator()[1]])
    });
    let class =
        Multistate::hidden(Poisson, 2, "time").with_state_column("state").with_exact_state(2);
    samples.add("multistate-hidden", class.fit(&visits.drop_columns(["arm"])?)?.model, |model| {
        Ok(vec![model.log_likelihood(&create_visits()?)?])
    });

    let chain = ContinuousChain::new(&matrix![-0.5, 0.5; 2.0, -2.0])?;
    let model = SpikeModel::new(chain.stationary()?, chain.clone(), &matrix![9.0, 1.0; 0.0, 4.0])?;
    samples.add("spike-model", model, |model| {
        Ok(vec![model.log_likelihood(&[(0.2, 0), (0.7, 1)], 0.0, 1.0)?])
    });
    let emission = Table::new(&[Poisson::with(1.0)?, Poisson::with(5.0)?])?;
    samples.add(
        "continuous-chain",
        StateSpace::new(chain.stationary()?, chain, emission)?,
        |model| Ok(vec![model.log_likelihood(&create_series()?)?]),
    );
    let dynamics =
        ContinuousLinear::new(&matrix![-0.5], &matrix![2.0])?.with_offset(&vector![1.0])?;
    let model = StateSpace::new(
        dynamics.stationary()?,
        dynamics,
        Linear::new(&matrix![1.0], &matrix![0.3])?,
    )?;
    samples.add("continuous-linear", model, |model| {
        Ok(vec![model.log_likelihood(&create_series()?)?])
    });
    Ok(())
}
