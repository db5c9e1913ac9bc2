//! A manifold with its types erased, so that the solvers are compiled once.

use std::marker::PhantomData;

use crate::geometry::{Smooth, shorten_step};
use crate::linalg::vector::{dot, find_scale};
use crate::numeric::{Real, with_scratch};
use crate::simd::elementwise::all_finite;
use crate::{Error, Result};

/// The methods of [`Smooth`], in a form that can be called through `dyn`.
pub trait Space {
    /// The machine epsilon of the type that stores coordinates.
    fn precision(&self) -> f64;
    fn dim(&self) -> usize;
    fn is_boundless(&self) -> bool;
    fn transports_by_projection(&self) -> bool;
    fn project(&self, at: &[f64], vector: &mut [f64]);
    fn precondition(&self, at: &[f64], cotangent: &mut [f64]) -> Result<()>;
    fn displacement(&self, from: &[f64], to: &[f64], out: &mut [f64]) -> Result<()>;
    fn transport(&self, from: &[f64], to: &[f64], tangent: &mut [f64]) -> Result<()>;
    fn transport_cotangent(&self, from: &[f64], to: &[f64], cotangent: &mut [f64]) -> Result<()>;

    /// Writes the retraction of `step * tangent`, rounded to the storage type. Returns whether it is interior.
    fn try_retract(&self, at: &[f64], tangent: &[f64], step: f64, out: &mut [f64]) -> bool;
}

impl dyn Space + '_ {
    /// [`Point::retract`](crate::geometry::Point::retract) on slices.
    pub(super) fn retract(
        &self,
        at: &[f64],
        tangent: &[f64],
        step: f64,
        out: &mut [f64],
    ) -> Result<f64> {
        if !all_finite(tangent) {
            return Err(Error::overflow("the tangent"));
        }
        shorten_step(&mut |fraction| self.try_retract(at, tangent, fraction * step, out))
    }

    /// Whether transport is projection, and the metric is the dot product, as tested on `gradient`. Differences
    /// of coordinates then equal transported vectors, up to terms of second order.
    pub(super) fn is_embedded(&self, at: &[f64], gradient: &[f64]) -> bool {
        self.is_boundless()
            || self.transports_by_projection()
                && with_scratch([at.len()], |[raised]| {
                    raised.copy_from_slice(gradient);
                    self.precondition(at, raised).is_ok()
                        && raised
                            .iter()
                            .zip(gradient)
                            .fold(true, |is_equal, (a, b)| is_equal & (a == b))
                })
    }

    /// The Riemannian norm `sqrt(g · precondition(g))` of a projected `gradient`.
    pub(super) fn compute_norm(&self, at: &[f64], gradient: &[f64]) -> Result<f64> {
        with_scratch([gradient.len(); 2], |[raised, scaled]| {
            raised.copy_from_slice(gradient);
            self.precondition(at, raised)?;
            let square = dot(gradient, raised);
            if square.is_normal() {
                return Ok(square.abs().sqrt());
            }
            let scale = find_scale(gradient).ok_or_else(|| Error::overflow("the differential"))?;
            scaled.iter_mut().zip(gradient).for_each(|(scaled, g)| *scaled = g / scale);
            raised.copy_from_slice(scaled);
            self.precondition(at, raised)?;
            Ok(scale * dot(scaled, raised).abs().sqrt())
        })
    }
}

/// The [`Space`] of the points `Point<C, M, T>`.
pub(super) struct TypedSpace<'a, C, M, T>(&'a M, PhantomData<fn() -> (C, T)>);

impl<'a, C, M, T> TypedSpace<'a, C, M, T> {
    pub fn new(manifold: &'a M) -> Self {
        Self(manifold, PhantomData)
    }
}

impl<C, M: Smooth<C>, T: Real> Space for TypedSpace<'_, C, M, T> {
    fn precision(&self) -> f64 {
        T::PRECISION
    }

    fn dim(&self) -> usize {
        self.0.dim()
    }

    fn is_boundless(&self) -> bool {
        self.0.is_boundless()
    }

    fn transports_by_projection(&self) -> bool {
        self.0.transports_by_projection()
    }

    fn project(&self, at: &[f64], vector: &mut [f64]) {
        self.0.project_tangent(at, vector);
    }

    fn precondition(&self, at: &[f64], cotangent: &mut [f64]) -> Result<()> {
        self.0.precondition(at, cotangent)
    }

    fn displacement(&self, from: &[f64], to: &[f64], out: &mut [f64]) -> Result<()> {
        self.0.displacement(from, to, out)
    }

    fn transport(&self, from: &[f64], to: &[f64], tangent: &mut [f64]) -> Result<()> {
        self.0.transport(from, to, tangent)
    }

    fn transport_cotangent(&self, from: &[f64], to: &[f64], cotangent: &mut [f64]) -> Result<()> {
        self.0.transport_cotangent(from, to, cotangent)
    }

    fn try_retract(&self, at: &[f64], tangent: &[f64], step: f64, out: &mut [f64]) -> bool {
        let is_retracted = if step == 1.0 {
            self.0.retract(at, tangent, out).is_ok()
        } else {
            with_scratch([at.len()], |[scaled]| {
                scaled.iter_mut().zip(tangent).for_each(|(scaled, v)| *scaled = step * v);
                self.0.retract(at, scaled, out).is_ok()
            })
        };
        out.iter_mut().for_each(|x| *x = T::of(*x).f64());
        is_retracted
            && self.0.is_interior(out)
            && (self.0.is_boundless() || self.0.check(out).is_ok())
    }
}

/// Copies `source` to `destination`, converting between floating-point types.
pub(super) fn convert_into<A: Real, B: Real>(source: &[A], destination: &mut [B]) {
    destination.iter_mut().zip(source).for_each(|(out, x)| *out = B::of(x.f64()));
}
