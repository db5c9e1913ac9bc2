//! Hidden Markov models and the Kalman smoother.

use goal::prelude::*;

use crate::case::{Case, Result};
use crate::mixtures::by_component;

/// Reads a case's parameters, and returns what builds the model from them.
fn hmm(
    case: &Case,
) -> Result<impl Fn() -> goal::Result<HiddenMarkov<MultivariateNormal<Dyn, Diagonal>>>> {
    let (start, transition) =
        (case.array("start")?, by_component(case, "transitions")?.transpose());
    let (means, variances) = (by_component(case, "means")?, by_component(case, "variances")?);
    Ok(move || {
        let state = |k| MultivariateNormal::with_variances(&means.column(k), &variances.column(k));
        Hmm::with(
            &start,
            &transition,
            &(0..start.len()).map(state).collect::<goal::Result<Vec<_>>>()?,
        )
    })
}

pub fn baum_welch(case: &Case) -> Result<(f64, f64)> {
    let (values, model) = (case.array("x")?, hmm(case)?);
    let (data, iterations) =
        (RowMajor::new(&values, case.size("d")?), case.number("/iterations")? as usize);
    let (seconds, model) = case.time(|| model()?.em_steps(&data, iterations))?;
    Ok((seconds, model?.log_likelihood(&data)? / case.size("t")? as f64))
}

pub fn viterbi(case: &Case) -> Result<(f64, f64)> {
    let (values, model, d) = (case.array("x")?, hmm(case)?, case.size("d")?);
    let (seconds, path) = case.time(|| model()?.viterbi(&RowMajor::new(&values, d)))?;
    let (model, path) = (model()?, path?.states);
    let (transition, components) = (model.transition(), model.components());
    let mut total = model.initial().probabilities()[path[0]].ln();
    total += path.windows(2).map(|pair| transition[(pair[0], pair[1])].ln()).sum::<f64>();
    for (&state, x) in path.iter().zip(values.chunks_exact(d)) {
        total += components[state].log_density(x)?;
    }
    Ok((seconds, total / path.len() as f64))
}

pub fn kalman(case: &Case) -> Result<(f64, f64)> {
    let (n, m, values) = (case.size("n")?, case.size("m")?, case.array("y")?);
    let matrix = |name, rows| {
        case.array(name).map(|values| DMatrix::from_row_slice(rows, values.len() / rows, &values))
    };
    let (a, q, c, r) = (matrix("a", n)?, matrix("q", n)?, matrix("c", m)?, matrix("r", m)?);
    let (mean, covariance) = (DVector::from_vec(case.array("m0")?), matrix("p0", n)?);
    let (seconds, track) = case.time(|| {
        let model = StateSpace::new(
            NormalBelief::with(&mean, &covariance)?,
            Linear::new(&a, &q)?,
            Linear::new(&c, &r)?,
        )?;
        model.smooth(&RowMajor::new(&values, m).with_missing())
    })?;
    let track = track?;
    let moments: f64 =
        track.steps().map(|(mean, covariance)| mean.norm_squared() + covariance.trace()).sum();
    Ok((seconds, (track.log_likelihood - moments) / case.size("t")? as f64))
}
