//! The normal family with a full covariance. An affine map, which is an isometry, takes the start of each
//! geodesic to the standard normal.

use nalgebra::{DMatrix, DVector};

use super::compute_norm;
use super::lift::Lift;
use crate::distributions::normal::{pack, unpack_matrix};
use crate::family::FisherRaoGeometry;
use crate::linalg::solve_triangular;
use crate::{Error, ErrorKind, Result};

/// Each Newton step of the logarithmic map decomposes a matrix of twice this size.
const MAX_COLUMN_COUNT: usize = 200;

pub(crate) struct DenseNormalGeometry {
    pub column_count: usize,
}

/// `lower⁻¹ matrix`, or `lower⁻ᵀ matrix` if `is_transposed`.
fn solve_lower(
    lower: &DMatrix<f64>,
    is_transposed: bool,
    mut matrix: DMatrix<f64>,
) -> DMatrix<f64> {
    solve_triangular(lower.as_slice(), lower.nrows(), is_transposed, matrix.as_mut_slice());
    matrix
}

/// A reflection that maps `vector` onto the first axis, and the coordinate of the image.
fn create_reflection(vector: &[f64]) -> (DMatrix<f64>, f64) {
    let (d, length) = (vector.len(), compute_norm(vector.iter().copied()).copysign(vector[0]));
    if length == 0.0 {
        return (DMatrix::identity(d, d), 0.0);
    }
    let normal = DVector::from_fn(d, |i, _| vector[i] / length + f64::from(i == 0));
    (DMatrix::identity(d, d) - &normal * normal.transpose() / normal[0], -length)
}

/// Writes the standard coordinates at `time` on `lift`, mapped by `x ↦ origin + frame x`.
fn write_point(
    lift: &Lift,
    time: f64,
    origin: &DVector<f64>,
    frame: &DMatrix<f64>,
    out: &mut [f64],
) -> Result<()> {
    let ((mean, root), d) = (lift.project(time)?, origin.len());
    out[..d].copy_from_slice((origin + frame * mean).as_slice());
    let upper = (frame * root).transpose().qr().unpack_r();
    for (j, column) in out[d..].chunks_exact_mut(d).enumerate() {
        column[..j].fill(0.0);
        (j..d).for_each(|i| column[i] = upper[(j, i)] * upper[(j, j)].signum());
    }
    Ok(())
}

impl DenseNormalGeometry {
    /// The mean and the Cholesky factor.
    fn split(&self, p: &[f64]) -> (DVector<f64>, DMatrix<f64>) {
        let d = self.column_count;
        (DVector::from_column_slice(&p[..d]), DMatrix::from_column_slice(d, d, &p[d..]))
    }

    /// The geodesic from `p` to `q` after whitening by `p` and a reflection, and that reflection.
    fn lift(&self, p: &[f64], q: &[f64]) -> Result<(Lift, DMatrix<f64>)> {
        let d = self.column_count;
        if d > MAX_COLUMN_COUNT {
            let reason = format!(
                "the geodesic between two normal distributions with full covariances is limited \
                 to {MAX_COLUMN_COUNT} columns, but the family has {d}"
            );
            return Err(Error::new(ErrorKind::Unsupported, reason));
        }
        let (p, q) = (self.split(p), self.split(q));
        let mut mean = q.0 - p.0;
        solve_triangular(p.1.as_slice(), d, false, mean.as_mut_slice());
        let (reflection, offset) = create_reflection(mean.as_slice());
        let root = &reflection * solve_lower(&p.1, false, q.1.clone());
        let inverse_root = &reflection * solve_lower(&q.1, false, p.1).transpose();
        Ok((Lift::from_end(offset, &root, &inverse_root)?, reflection))
    }
}

impl FisherRaoGeometry for DenseNormalGeometry {
    fn exp(&self, p: &[f64], velocity: &[f64], out: &mut [f64]) -> Result<()> {
        let (d, (mean, lower)) = (self.column_count, self.split(p));
        let (quadratic, upper) = (unpack_matrix(&velocity[d..], d, [2.0, 1.0]), lower.transpose());
        let mean_rate = &upper * (DVector::from_column_slice(&velocity[..d]) + &quadratic * &mean);
        let lift = Lift::from_velocity(&mean_rate, &(upper * quadratic * &lower))?;
        write_point(&lift, 1.0, &mean, &lower, out)
    }

    fn log(&self, p: &[f64], q: &[f64], velocity: &mut [f64]) -> Result<()> {
        let ((lift, reflection), (mean, lower)) = (self.lift(p, q)?, self.split(p));
        let (mean_rate, covariance_rate) = lift.compute_velocity();
        let dual_frame = solve_lower(&lower, true, reflection);
        let quadratic = &dual_frame * covariance_rate * dual_frame.transpose();
        let linear = dual_frame * mean_rate - &quadratic * mean;
        pack(linear.as_slice(), &(quadratic * 0.5), 2.0, velocity);
        Ok(())
    }

    fn distance(&self, p: &[f64], q: &[f64]) -> Result<f64> {
        Ok(if p == q { 0.0 } else { self.lift(p, q)?.0.compute_length() })
    }

    fn interpolate(&self, p: &[f64], q: &[f64], time: f64, out: &mut [f64]) -> Result<()> {
        let ((lift, reflection), (mean, lower)) = (self.lift(p, q)?, self.split(p));
        write_point(&lift, time, &mean, &(lower * reflection), out)
    }
}
