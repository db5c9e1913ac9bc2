//! Poisson regression of every neuron on the harmonics of an angle.

use goal::prelude::*;

use crate::case::{Case, Result};

pub fn fit(case: &Case) -> Result<(f64, f64)> {
    let (angles, values) = (case.array("angles")?, case.array("counts")?);
    let counts = RowMajor::new(&values, case.size("neurons")?);
    let tuning = Tuning::of(Harmonics::new(1..=case.hyper("harmonics")? as u16));
    let (seconds, fit) = case.time(|| tuning.fit(&angles, &counts))?;
    Ok((seconds, fit?.log_likelihood / values.len() as f64))
}
