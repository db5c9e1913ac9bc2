//! Gibbs sweeps, and contrastive divergence.

use goal::prelude::*;

use crate::case::{Case, Result};

pub fn rbm(case: &Case) -> Result<(f64, f64)> {
    let (visible, hidden, batch) =
        (case.size("visible")?, case.size("hidden")?, case.size("batch")?);
    let (x, steps) = (case.array("x")?, case.number("/iterations")? as usize);
    let weights = DMatrix::from_row_slice(visible, hidden, &case.array("w")?);
    let start = Rbm::of(visible, hidden)
        .with_biases(&case.array("b")?, &weights, &case.array("c")?)?
        .cast::<f32>()?;
    let (values, rate): (Vec<f32>, _) =
        (x.iter().map(|&x| x as f32).collect(), case.hyper("rate")?);
    let (seconds, model) = case.time(|| {
        let (mut model, mut adam) = (start.clone(), Adam::new(rate));
        let mut contrast = Contrast::contrastive(1, &mut seeded(0));
        for values in values.chunks(batch * visible).cycle().take(steps) {
            let df = contrast.differential(&model, &RowMajor::new(values, visible))?;
            adam.step(&mut model, &df)?;
        }
        model.cast::<f64>()
    })?;
    let model = model?;
    let logits = model.interaction() * model.features(&RowMajor::new(&x, visible))?.transpose();
    let terms = logits.iter().zip(model.observable_bias().iter().cycle()).zip(&x);
    let total: f64 =
        terms.map(|((logit, bias), x)| (logit + bias).softplus() - x * (logit + bias)).sum();
    Ok((seconds, total / x.len() as f64))
}

pub fn ising(case: &Case) -> Result<(f64, f64)> {
    let (side, sweeps) = (case.size("side")?, case.number("/iterations")? as usize);
    let family = Boltzmann::spins(Graph::torus(side, side)?);
    let (magnet, start) =
        (family.uniform(case.hyper("field")?, case.hyper("coupling")?)?, vec![1.0; side * side]);
    let (seconds, state) = case.time(|| {
        let mut gibbs = magnet.gibbs(1, &mut seeded(0))?;
        gibbs.set_states(&RowMajor::new(&start, start.len()))?;
        gibbs.sweep(sweeps).map(|()| gibbs.states())
    })?;
    Ok((seconds, state?.mean()))
}

pub fn boltzmann(case: &Case) -> Result<(f64, f64)> {
    let (n, sweeps) = (case.size("n")?, case.number("/iterations")? as usize);
    let (couplings, start) = (DMatrix::from_vec(n, n, case.array("w")?), vec![0.0; n]);
    let machine =
        Boltzmann::binary(Graph::complete(n)?).with_matrix(case.array("b")?, &couplings)?;
    let (seconds, states) = case.time(|| {
        let (mut gibbs, mut states) =
            (machine.gibbs(1, &mut seeded(0))?, Vec::with_capacity(sweeps * n));
        gibbs.set_states(&RowMajor::new(&start, n))?;
        for _ in 0..sweeps {
            gibbs.sweep(1)?;
            states.extend(gibbs.state(0)?.iter().map(|&x| x > 0.0));
        }
        Ok::<_, goal::Error>(states)
    })?;
    let states = states?;
    let centred = DMatrix::from_iterator(n, sweeps, states.iter().map(|&x| f64::from(x) - 0.5));
    let flips = states.iter().zip(&states[n..]).filter(|(a, b)| a != b).count();
    Ok((
        seconds,
        0.5 * (couplings * &centred).dot(&centred) / states.len() as f64
            + flips as f64 / (states.len() - n) as f64,
    ))
}

pub fn fit_exact_boltzmann(case: &Case) -> Result<(f64, f64)> {
    let (unit_count, values) = (case.size("units")?, case.array("x")?);
    let rows = RowMajor::new(&values, unit_count);
    let (seconds, fit) =
        case.time(|| Boltzmann::binary(Graph::complete(unit_count)?).exact()?.fit(&rows))?;
    Ok((seconds, fit?.log_likelihood / case.size("n")? as f64))
}
