//! The links of products, factor by factor.

use nalgebra::Dim;

use super::{Link, Targets};
use crate::Result;
use crate::geometry::{Pair, Replicated};
use crate::network::transfer::Transfer;
use crate::numeric::Scalar;

impl<F: Link, N: Dim> Link for Replicated<F, N> {
    fn free_count(&self) -> usize {
        self.factor().free_count().saturating_mul(self.copies())
    }

    fn constrain<S: Scalar>(&self, free: &[S], theta: &mut [S]) {
        self.split_factors(free)
            .zip(self.split_factors_mut(theta))
            .for_each(|(free, theta)| self.factor().constrain(free, theta));
    }

    fn unconstrain<S: Scalar>(&self, theta: &[S], free: &mut [S]) {
        self.split_factors(theta)
            .zip(self.split_factors_mut(free))
            .for_each(|(theta, free)| self.factor().unconstrain(theta, free));
    }

    fn transfer(&self) -> Option<Transfer> {
        self.factor().transfer()
    }

    fn pull_back(&self, free: &[f64], differential: &[f64], out: &mut [f64]) {
        let factors = self
            .split_factors(free)
            .zip(self.split_factors(differential))
            .zip(self.split_factors_mut(out));
        factors.for_each(|((free, differential), out)| {
            self.factor().pull_back(free, differential, out)
        });
    }

    fn loss(&self, free: &[f64], y: &[f64], differential: &mut [f64]) -> f64 {
        let factors = self
            .split_factors(free)
            .zip(self.split_factors(y))
            .zip(self.split_factors_mut(differential));
        factors.map(|((free, y), out)| self.factor().loss(free, y, out)).sum()
    }

    fn standard_from_free(&self, free: &[f64], p: &mut [f64]) {
        self.split_factors(free)
            .zip(self.split_factors_mut(p))
            .for_each(|(free, p)| self.factor().standard_from_free(free, p));
    }

    fn estimate_output_scales(
        &self,
        targets: Targets<'_>,
        free: &mut [f64],
        scales: &mut [f64],
    ) -> Result<()> {
        let mut factors =
            self.split_factors_mut(free).zip(self.split_factors_mut(scales)).enumerate();
        factors.try_for_each(|(i, (free, scales))| {
            self.factor().estimate_output_scales(
                targets.skip_columns(i * self.factor().width()),
                free,
                scales,
            )
        })
    }

    fn metric_mul(&self, free: &[f64], v: &[f64], out: &mut [f64]) {
        let factors =
            self.split_factors(free).zip(self.split_factors(v)).zip(self.split_factors_mut(out));
        factors.for_each(|((free, v), out)| self.factor().metric_mul(free, v, out));
    }
}

/// Calls `$method` on both factors of `$pair`, each with its part of every slice, and returns both results.
/// In `slice: length`, `length` is the method of the first factor that gives the index at which to split.
macro_rules! both {
    ($pair:ident.$method:ident($($slice:ident: $cut:ident),*; $out:ident: $end:ident)) => {
        (
            $pair.0.$method($(&$slice[..$pair.0.$cut()],)* &mut $out[..$pair.0.$end()]),
            $pair.1.$method($(&$slice[$pair.0.$cut()..],)* &mut $out[$pair.0.$end()..]),
        )
    };
}

pub(in crate::models::network) use both;

impl<A: Link, B: Link> Link for Pair<A, B> {
    fn free_count(&self) -> usize {
        self.0.free_count().saturating_add(self.1.free_count())
    }

    fn constrain<S: Scalar>(&self, free: &[S], theta: &mut [S]) {
        both!(self.constrain(free: free_count; theta: dim));
    }

    fn unconstrain<S: Scalar>(&self, theta: &[S], free: &mut [S]) {
        both!(self.unconstrain(theta: dim; free: free_count));
    }

    fn pull_back(&self, free: &[f64], differential: &[f64], out: &mut [f64]) {
        both!(self.pull_back(free: free_count, differential: dim; out: free_count));
    }

    fn loss(&self, free: &[f64], y: &[f64], differential: &mut [f64]) -> f64 {
        let (first, second) =
            both!(self.loss(free: free_count, y: width; differential: free_count));
        first + second
    }

    fn standard_from_free(&self, free: &[f64], p: &mut [f64]) {
        both!(self.standard_from_free(free: free_count; p: standard_count));
    }

    fn estimate_output_scales(
        &self,
        targets: Targets<'_>,
        free: &mut [f64],
        scales: &mut [f64],
    ) -> Result<()> {
        let split_index = self.0.free_count();
        self.0.estimate_output_scales(
            targets,
            &mut free[..split_index],
            &mut scales[..split_index],
        )?;
        self.1.estimate_output_scales(
            targets.skip_columns(self.0.width()),
            &mut free[split_index..],
            &mut scales[split_index..],
        )
    }

    fn metric_mul(&self, free: &[f64], v: &[f64], out: &mut [f64]) {
        both!(self.metric_mul(free: free_count, v: free_count; out: free_count));
    }
}
