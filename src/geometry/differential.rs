//! Calculus at a point: differentials, the metric, and steps that stay in the domain.

use nalgebra::DMatrix;

use super::{
    Charted, Cotangent, Point, Riemannian, Smooth, Tangent, Transition, Vector, require_same,
};
use crate::error::require_finite;
use crate::numeric::{
    Buffer, Difference, Dual, Real, extrapolate_differences, require_size, with_scratch,
    write_checked_gradient, zeros,
};
use crate::simd::elementwise::all_finite;
use crate::{Error, Result};

impl<C, M: super::Manifold, T: Real> Point<C, M, T> {
    /// The differential here of `f`, a function of the coordinates, by automatic differentiation.
    ///
    /// `f` is called once for each coordinate, and up to three times more to check the result against
    /// its values. Fails if it or its derivative is not finite here, or if they disagree. At a kink, such
    /// as that of `abs`, the derivative is the one from one side.
    pub fn differential(&self, f: impl FnMut(&[Dual]) -> Dual) -> Result<Cotangent<C, M, T>>
    where
        M: Smooth<C>,
    {
        self.loss(f).map(|(_, df)| df)
    }

    /// The value of `f` here with its [`differential`](Self::differential): the pair that
    /// [`minimize`](crate::optimize::minimize) takes.
    pub fn loss(&self, f: impl FnMut(&[Dual]) -> Dual) -> Result<(f64, Cotangent<C, M, T>)>
    where
        M: Smooth<C>,
    {
        let mut value = 0.0;
        let df = Cotangent::computed(self.manifold(), |out| {
            self.read(|x| write_checked_gradient(f, x, out)).map(|result| value = result)
        })?;
        Ok((value, df))
    }

    /// [`loss`](Self::loss) for a function of the coordinates in the chart `D`, such as a normal's mean and
    /// variance in `Standard`. The change of chart is differentiated numerically, to about eleven digits.
    ///
    /// ```
    /// use goal::prelude::*;
    ///
    /// let q = Normal::with(1.0, 2.0)?.to::<Natural>()?;
    /// let (value, df) = q.loss_in::<Standard>(|p| p[0])?;
    /// assert_relative_eq!(value, 1.0);
    /// assert_relative_eq!(df.coords(), &[2.0, 4.0][..], epsilon = 1e-8);
    /// # Ok::<(), goal::Error>(())
    /// ```
    pub fn loss_in<D>(&self, f: impl FnMut(&[Dual]) -> Dual) -> Result<(f64, Cotangent<C, M, T>)>
    where
        M: Riemannian<C> + Transition<C, D>,
    {
        let (m, mut coordinates) = (self.manifold(), self.read(<[f64]>::to_vec));
        let apply_transition = |x: &[f64]| {
            let mut y = zeros(<M as Charted<D>>::coordinate_count(m));
            m.transition(x, &mut y).map(|()| y)
        };
        let centre: Buffer = apply_transition(&coordinates)?;
        let mut partials = vec![0.0; centre.len()];
        let value = write_checked_gradient(f, &centre, &mut partials)?;
        let magnitude: f64 =
            partials.iter().zip(&centre).map(|(partial, y)| (partial * y).abs()).sum();
        let df = Cotangent::computed(m, |out| {
            let (mut basis_vector, mut metric_column) = (zeros(out.len()), zeros(out.len()));
            for (j, out) in out.iter_mut().enumerate() {
                // The metric gives each coordinate its scale, and so a step that stays in the domain.
                basis_vector[j] = 1.0;
                m.lower(&coordinates, &basis_vector, &mut metric_column)?;
                basis_vector[j] = 0.0;
                let x = coordinates[j];
                let scale = metric_column[j].sqrt().max(1.0 / (1.0 + x.abs())).recip();
                let derivative =
                    extrapolate_differences((1e-3 * scale).max(1e-14 * x.abs()), |step| {
                        let [above, below] = [x + step, x - step].map(|displaced| {
                            coordinates[j] = displaced;
                            m.is_interior(&coordinates[..])
                                .then(|| apply_transition(&coordinates).ok())
                                .flatten()
                        });
                        let (above, below, interval_length) =
                            (above?, below?, (x + step) - (x - step));
                        let changes = above.iter().zip(&below).map(|(above, below)| above - below);
                        let change: f64 =
                            changes.zip(&partials).map(|(change, partial)| change * partial).sum();
                        let rounding_error = 2.0 * f64::EPSILON * magnitude / interval_length;
                        (interval_length > 0.0).then_some(Difference {
                            value: change / interval_length,
                            rounding_error,
                        })
                    });
                coordinates[j] = x;
                *out = derivative.ok_or_else(|| {
                    Error::boundary(format!(
                        "the change of chart is not smooth in coordinate {j} at this point"
                    ))
                })?;
            }
            Ok(())
        })?;
        Ok((value, df))
    }

    /// The tangent that leads from here to `other` along the chart's straight line. On a curved manifold it
    /// inverts [`retract`](Self::retract) to first order.
    pub fn displacement(&self, other: &Self) -> Result<Tangent<C, M, T>>
    where
        M: Smooth<C>,
    {
        let m = self.manifold();
        require_same(m, other.manifold())?;
        Tangent::computed(m, |out| self.read(|from| other.read(|to| m.displacement(from, to, out))))
    }

    /// The orthogonal projection of a tangent or a cotangent onto the tangent space here.
    pub fn project_tangent<V>(&self, vector: &Vector<V, C, M, T>) -> Result<Vector<V, C, M, T>>
    where
        M: Smooth<C>,
    {
        self.map_vector(vector, |at, v| {
            self.manifold().project_tangent(at, v);
            Ok(())
        })
    }

    /// Moves `tangent` from the tangent space here to the one at `destination`.
    pub fn transport(
        &self,
        destination: &Self,
        tangent: &Tangent<C, M, T>,
    ) -> Result<Tangent<C, M, T>>
    where
        M: Smooth<C>,
    {
        let m = self.manifold();
        require_same(m, destination.manifold())?;
        self.map_vector(tangent, |from, v| destination.read(|to| m.transport(from, to, v)))
    }

    /// The vector that `update` leaves, given this point's coordinates and a copy of those of `vector`.
    pub(crate) fn map_vector<V, W>(
        &self,
        vector: &Vector<V, C, M, T>,
        update: impl FnOnce(&[f64], &mut [f64]) -> Result<()>,
    ) -> Result<Vector<W, C, M, T>>
    where
        M: Smooth<C>,
    {
        require_same(self.manifold(), vector.manifold())?;
        Vector::computed(self.manifold(), |out| {
            out.iter_mut().zip(vector.coords()).for_each(|(out, v)| *out = v.f64());
            self.read(|at| update(at, out))
        })
    }

    /// Moves by `step` times `tangent`, and returns the fraction of that step that was taken.
    ///
    /// A step that would leave the domain is halved until it does not, and once more to stay away from
    /// the boundary. After an error the point is unchanged.
    pub fn retract(&mut self, tangent: &Tangent<C, M, T>, step: f64) -> Result<f64>
    where
        M: Smooth<C>,
    {
        require_same(self.manifold(), tangent.manifold())?;
        require_finite("the step", step)?;
        if !all_finite(tangent.coords()) {
            return Err(Error::overflow("the tangent"));
        }
        let try_step = |fraction: f64| -> Option<Buffer<T>> {
            let (m, scale) = (self.manifold(), fraction * step);
            if m.is_boundless() {
                let pairs = self.coords().iter().zip(tangent.coords());
                let displaced = pairs.map(|(&x, &v)| x + T::of(scale) * v);
                let coords = if displaced.len() > 64 {
                    Buffer::from_vec(displaced.collect())
                } else {
                    displaced.collect()
                };
                return m.is_interior(&coords).then_some(coords);
            }
            let mut coords = zeros(self.coords().len());
            with_scratch([coords.len()], |[scaled]| {
                scaled.iter_mut().zip(tangent.coords()).for_each(|(out, v)| *out = scale * v.f64());
                self.read(|at| T::written(&mut coords, |out| m.retract(at, scaled, out)))
            })
            .ok()?;
            (m.is_interior(&coords) && T::widened(&coords, |x| m.check(x).is_ok()))
                .then_some(coords)
        };
        let mut coords = None;
        let fraction = shorten_step(&mut |fraction| {
            coords = try_step(fraction);
            coords.is_some()
        })?;
        coords.into_iter().for_each(|coords| self.set_coords(coords));
        Ok(fraction)
    }

    /// Lowers an index: the metric here times `tangent`.
    pub fn flat(&self, tangent: &Tangent<C, M, T>) -> Result<Cotangent<C, M, T>>
    where
        M: Riemannian<C>,
    {
        let m = self.manifold();
        require_same(m, tangent.manifold())?;
        T::widened(tangent.coords(), |v| {
            Cotangent::computed(m, |out| self.read(|at| m.lower(at, v, out)))
        })
    }

    /// Raises an index: the inverse metric here times `cotangent`. This turns a differential into
    /// the gradient, which under the Fisher metric is the natural gradient.
    pub fn sharp(&self, cotangent: &Cotangent<C, M, T>) -> Result<Tangent<C, M, T>>
    where
        M: Riemannian<C>,
    {
        let m = self.manifold();
        require_same(m, cotangent.manifold())?;
        T::widened(cotangent.coords(), |w| {
            Tangent::computed(m, |out| self.read(|at| m.raise(at, w, out)))
        })
    }

    /// The metric here as a dense matrix, for inspection. [`flat`](Self::flat) and
    /// [`sharp`](Self::sharp) never form it.
    pub fn metric(&self) -> Result<DMatrix<T>>
    where
        M: Riemannian<C>,
    {
        let m = self.manifold();
        self.read(|at| compute_dense_metric(at.len(), |v, out| m.lower(at, v, out)))
    }
}

/// The fraction of a step that stays in the domain: 1, or else half of the first power of 1/2 that does. The
/// last call of `try_fraction` is with the result.
pub(crate) fn shorten_step(try_fraction: &mut dyn FnMut(f64) -> bool) -> Result<f64> {
    if try_fraction(1.0) {
        return Ok(1.0);
    }
    let mut fraction = 0.5;
    while fraction > 0.0 {
        if try_fraction(fraction) && try_fraction(0.5 * fraction) {
            return Ok(0.5 * fraction);
        }
        fraction *= 0.5;
    }
    Err(Error::boundary("every step in this direction leaves the domain"))
}

/// The `d` by `d` matrix of a metric, from a function `product` that writes its product with a vector.
pub(crate) fn compute_dense_metric<T: Real>(
    d: usize,
    product: impl Fn(&[f64], &mut [f64]) -> Result<()>,
) -> Result<DMatrix<T>> {
    require_size("the number of entries in the metric", d.saturating_mul(d).max(1))?;
    let (mut matrix, mut basis_vector) = (DMatrix::zeros(d, d), zeros(d));
    for j in 0..d {
        basis_vector[j] = 1.0;
        T::written(matrix.column_mut(j).as_mut_slice(), |out| product(&basis_vector, out))?;
        basis_vector[j] = 0.0;
    }
    match all_finite(matrix.as_slice()) {
        true => Ok(matrix),
        false => Err(Error::overflow("the metric")),
    }
}
