//! Networks with one logistic hidden layer, trained with Adam.

use goal::network::{Output, Weights};
use goal::prelude::*;

use crate::case::{Case, Result};

type Logistic = ((), Vec<Replicated<Bernoulli>>);

fn start<Out: Output>(
    case: &Case,
    inputs: usize,
    output: Out,
) -> Result<Weights<Features, Out, Logistic>> {
    let network = Network::new(Features(inputs), output)
        .hidden(Replicated::new(Bernoulli, case.size("hidden")?));
    let coords = [case.array("b1")?, case.array("w1")?, case.array("b2")?, case.array("w2")?];
    Ok(Point::new(network, coords.concat())?)
}

fn adam<T: Real>(case: &Case) -> Result<Adam<T>> {
    Ok(Adam::new(case.hyper("rate")?)
        .decays(case.hyper("beta1")?, case.hyper("beta2")?)
        .epsilon(case.hyper("epsilon")?))
}

fn train<Out: Output, T: Real>(case: &Case, output: Out, y: &[f64]) -> Result<(f64, f64)> {
    let (inputs, batch, x) = (case.size("inputs")?, case.size("batch")?, case.array("x")?);
    let (start, adam) = (start(case, inputs, output)?.cast::<T>()?, adam::<T>(case)?);
    let batches = x.chunks(batch * inputs).zip(y.chunks(batch));
    let batches = batches.map(|(x, y)| start.manifold().examples(&RowMajor::new(x, inputs), y));
    let (batches, epochs) =
        (batches.collect::<goal::Result<Vec<_>>>()?, case.number("/iterations")? as usize);
    let (seconds, weights) = case.time(|| {
        let (mut weights, mut adam, mut pass) =
            (start.clone(), adam.clone(), Backpropagation::new(&start));
        for examples in batches.iter().cycle().take(epochs * batches.len()) {
            pass.run(&weights, examples)?;
            adam.step(&mut weights, pass.differential())?;
        }
        Ok::<_, goal::Error>(weights)
    })?;
    Ok((
        seconds,
        -weights?.conditional_log_likelihood(&RowMajor::new(&x, inputs), y)? / y.len() as f64,
    ))
}

pub fn regress(case: &Case) -> Result<(f64, f64)> {
    let (seconds, loss) = train::<_, f64>(case, Features(1), &case.array("y")?)?;
    Ok((seconds, loss - 0.5 * std::f64::consts::TAU.ln()))
}

pub fn classify(case: &Case) -> Result<(f64, f64)> {
    train::<_, f32>(case, Categorical::new(case.size("outputs")?), &case.array("y")?)
}

pub fn recurrent(case: &Case) -> Result<(f64, f64)> {
    let (units, z, adam) = (case.size("units")?, case.array("z")?, adam(case)?);
    let start = start(case, units, Replicated::new(Poisson, units))?;
    let (seconds, total) = case.time(|| {
        let (mut weights, mut adam, mut pass) =
            (start.clone(), adam.clone(), Backpropagation::new(&start));
        let (mut x, mut total) = (vec![0.0; units], 0.0);
        for z in z.chunks(units) {
            total += pass.run_one(&weights, &x, z)?;
            adam.step(&mut weights, pass.differential())?;
            x.iter_mut()
                .zip(pass.prediction()?.coords().iter().zip(z))
                .for_each(|(x, (rate, z))| *x = rate + z);
        }
        Ok::<_, goal::Error>(total)
    })?;
    let base: f64 = z.iter().map(|&z| Poisson.log_base_measure(&[z])).sum();
    Ok((seconds, (total? + base) / (z.len() / units) as f64))
}
