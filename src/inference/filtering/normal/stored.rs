//! Saving normal beliefs and linear maps, by their square roots: a covariance has fewer digits.

use nalgebra::{DMatrix, DVector, Dim};

use super::linear::{checked, to_matrix};
use super::noise::NoiseFactor;
use super::{ContinuousLinear, Linear, NormalBelief};
use crate::error::{in_range, require_all_finite};
use crate::numeric::require_size;
use crate::saving::{Size, require_shape, saved};
use crate::{Error, Result, storable};

saved!([N] NormalBelief<N>, [To, From] Linear<To, From>, [N] ContinuousLinear<N>);

// The belief is `mean + factor u`. The last `diffuse` of `u` are flat, and the rest standard normal.
storable! {
    [N: Dim] NormalBelief<N> = "NormalBelief";
    |belief| {
        mean: Vec<f64> = belief.mean_values().to_vec(),
        factor: DMatrix<f64> = belief.factor(),
        diffuse: usize = belief.root.status.diffuse_count,
    }
    {
        let (n, columns) = (mean.len(), factor.ncols());
        require_size("the size of the state", n)?;
        Size::<N>::new(n)?;
        require_all_finite("mean", &mean)?;
        require_shape("factor", &factor, [n, columns.max(n.saturating_add(diffuse))])?;
        factor.row_iter().try_for_each(|row| in_range("a variance", row.norm_squared()).map(drop))?;
        Ok(Self::of_factor(&mean, &factor, diffuse))
    }
}

fn noise(lower: &DMatrix<f64>, size: usize) -> Result<NoiseFactor> {
    require_shape("noise factor", lower, [size; 2])?;
    in_range("the noise's variance", lower.norm_squared())?;
    for (j, column) in lower.as_slice().chunks_exact(size).enumerate() {
        let zeros = if column[j] > 0.0 { &column[..j] } else { column };
        Error::require(
            zeros.iter().all(|&x| x == 0.0),
            format_args!("column {j} of the noise factor"),
            &column[..size.min(12)],
            "0 above a positive diagonal, or 0 throughout",
        )?;
    }
    Ok(NoiseFactor::of_factor(lower))
}

impl<To: Dim, From: Dim> Linear<To, From> {
    fn of_factors(matrices: &[DMatrix<f64>], factors: &[DMatrix<f64>]) -> Result<Self> {
        require_size("the number of matrices", matrices.len())?;
        require_size("the number of noise factors", factors.len())?;
        let (rows, columns) = matrices[0].shape();
        Size::<To>::new(rows).and(Size::<From>::new(columns))?;
        let matrix = |matrix: &DMatrix<f64>| {
            require_shape("matrix", matrix, [rows, columns])?;
            checked("matrix", matrix, rows)
        };
        let matrices = matrices.iter().map(matrix).collect::<Result<_>>()?;
        Ok(Self::of(
            matrices,
            factors.iter().map(|lower| noise(lower, rows)).collect::<Result<_>>()?,
        ))
    }
}

storable! {
    [To: Dim, From: Dim] Linear<To, From> = "Linear";
    |map| {
        matrices: Vec<_> = map.matrices.iter().map(to_matrix).collect::<Vec<_>>(),
        noise_factors: Vec<_> = map.noises.iter().map(NoiseFactor::factor).collect::<Vec<_>>(),
        offset: Option<DVector<f64>> = map.offset(),
        control: Option<DMatrix<f64>> = map.control(),
    }
    {
        let map: Linear = Self::of_factors(&matrices, &noise_factors)?.resized();
        let map = offset.iter().try_fold(map, Linear::with_offset)?;
        control.iter().try_fold(map, Linear::with_control).map(Linear::resized)
    }
}

storable! {
    [N: Dim] ContinuousLinear<N> = "ContinuousLinear";
    |dynamics| {
        drift: DMatrix<f64> = dynamics.drift(),
        diffusion: DMatrix<f64> = dynamics.diffusion(),
        offset: DVector<f64> = dynamics.offset(),
    }
    {
        Size::<N>::new(offset.len())?;
        ContinuousLinear::new(&drift, &diffusion)?;
        checked("offset", &offset, drift.nrows())?;
        Self::from_parts(drift, diffusion, offset)
    }
}
