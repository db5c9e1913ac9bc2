//! Steps, metrics and geodesics of products, which act on each factor separately.

use nalgebra::Dim;

use super::product::name_factor;
use super::{Componentwise, Geodesic, Pair, Replicated, Riemannian, Smooth};
use crate::Result;
use crate::numeric::Real;

/// Defines methods of a `Pair` that call the same method of each factor on its part of every slice.
macro_rules! pair_methods {
    ($($name:ident($($input:ident),*);)*) => {$(
        fn $name(&self, $($input: &[f64],)* out: &mut [f64]) -> Result<()> {
            let count = self.0.coordinate_count();
            self.0.$name($(&$input[..count],)* &mut out[..count]).map_err(name_factor(0))?;
            self.1.$name($(&$input[count..],)* &mut out[count..]).map_err(name_factor(1))
        }
    )*};
}

/// The same for a `Replicated`.
macro_rules! replicated_methods {
    ($($name:ident($($input:ident),*);)*) => {$(
        fn $name(&self, $($input: &[f64],)* out: &mut [f64]) -> Result<()> {
            self.split_factors_mut(out).enumerate().try_for_each(|(index, out)| {
                let range = index * out.len()..(index + 1) * out.len();
                (self.factor().$name($(&$input[range.clone()],)* out))
                    .map_err(name_factor(index))
            })
        }
    )*};
}

impl<C: Componentwise, A: Smooth<C>, B: Smooth<C>> Smooth<C> for Pair<A, B> {
    fn is_interior<T: Real>(&self, x: &[T]) -> bool {
        let (a, b) = x.split_at(self.0.coordinate_count());
        self.0.is_interior(a) && self.1.is_interior(b)
    }

    fn project_tangent(&self, at: &[f64], vector: &mut [f64]) {
        let count = self.0.coordinate_count();
        self.0.project_tangent(&at[..count], &mut vector[..count]);
        self.1.project_tangent(&at[count..], &mut vector[count..]);
    }

    fn transports_by_projection(&self) -> bool {
        self.0.transports_by_projection() && self.1.transports_by_projection()
    }

    pair_methods! {
        retract(at, tangent);
        displacement(from, to);
        transport(from, to);
        transport_cotangent(from, to);
        precondition(at);
    }
}

impl<C: Componentwise, M: Smooth<C>, N: Dim> Smooth<C> for Replicated<M, N> {
    fn is_interior<T: Real>(&self, x: &[T]) -> bool {
        self.split_factors(x).all(|x| self.factor().is_interior(x))
    }

    fn project_tangent(&self, at: &[f64], vector: &mut [f64]) {
        (self.split_factors(at).zip(self.split_factors_mut(vector)))
            .for_each(|(at, vector)| self.factor().project_tangent(at, vector));
    }

    fn transports_by_projection(&self) -> bool {
        self.factor().transports_by_projection()
    }

    replicated_methods! {
        retract(at, tangent);
        displacement(from, to);
        transport(from, to);
        transport_cotangent(from, to);
        precondition(at);
    }
}

impl<C: Componentwise, A: Riemannian<C>, B: Riemannian<C>> Riemannian<C> for Pair<A, B> {
    pair_methods! {
        lower(at, tangent);
        raise(at, cotangent);
        map_noise_to_tangent(at);
    }
}

impl<C: Componentwise, M: Riemannian<C>, N: Dim> Riemannian<C> for Replicated<M, N> {
    replicated_methods! {
        lower(at, tangent);
        raise(at, cotangent);
        map_noise_to_tangent(at);
    }
}

impl<C: Componentwise, A: Geodesic<C>, B: Geodesic<C>> Geodesic<C> for Pair<A, B> {
    pair_methods! {
        exp(at, tangent);
        log(from, to);
    }

    fn distance(&self, from: &[f64], to: &[f64]) -> Result<f64> {
        let count = self.0.coordinate_count();
        let first_distance = self.0.distance(&from[..count], &to[..count])?;
        Ok(first_distance.hypot(self.1.distance(&from[count..], &to[count..])?))
    }
}

impl<C: Componentwise, M: Geodesic<C>, N: Dim> Geodesic<C> for Replicated<M, N> {
    replicated_methods! {
        exp(at, tangent);
        log(from, to);
    }

    fn distance(&self, from: &[f64], to: &[f64]) -> Result<f64> {
        (self.split_factors(from).zip(self.split_factors(to)))
            .try_fold(0.0, |total, (from, to)| Ok(self.factor().distance(from, to)?.hypot(total)))
    }
}
