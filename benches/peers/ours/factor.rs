//! Textbook EM steps of factor analysis.

use goal::prelude::*;

use crate::case::{Case, Result};

pub fn em(case: &Case) -> Result<(f64, f64)> {
    let (d, iterations) = (case.size("d")?, case.number("/iterations")? as usize);
    let loadings = DMatrix::from_row_slice(d, case.size("q")?, &case.array("loadings")?);
    let (values, start) = (
        case.array("x")?,
        FactorAnalysis::with(&vec![0.0; d], &loadings, &case.array("variances")?)?,
    );
    let data = RowMajor::new(&values, d);
    let (seconds, model) = case.time(|| start.classic_em_steps(&data, iterations))?;
    Ok((seconds, model?.log_likelihood(&data)? / case.size("n")? as f64))
}
