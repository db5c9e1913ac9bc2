//! The coordinates in which a belief is predicted.

use nalgebra::{Const, Dim};

use crate::distributions::normal::triangle;
use crate::distributions::{
    Axial, Bernoulli, Categorical, Dense, MultivariateNormal, Normal, VonMises,
};
use crate::family::{Generative, delegate};
use crate::geometry::{Manifold, Pair, Replicated};
use crate::network::Link;
use crate::network::links::both;
use crate::numeric::Scalar;

/// The meaning of one belief coordinate, which determines its scale. Each `usize` is the index of a
/// `LogSpread` coordinate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Mean(usize),
    /// A coefficient between two columns, whose scale is the ratio of their standard deviations.
    Slope(usize, usize),
    LogSpread,
    Angle,
    LogProbability,
    Logit,
}

/// A family that a learned filter can hold its beliefs in: categorical, Bernoulli, normal, von Mises,
/// and products of those.
#[diagnostic::on_unimplemented(message = "a learned filter cannot hold its beliefs in `{Self}`")]
pub trait BeliefParameterization: Link + Generative {
    /// Appends the kind of each unconstrained coordinate to `out`.
    #[doc(hidden)]
    fn kinds(&self, out: &mut Vec<Kind>);

    /// Converts unconstrained `coordinates` to the natural parameters `theta`.
    #[doc(hidden)]
    fn natural_of<S: Scalar>(&self, coordinates: &[S], theta: &mut [S]) {
        self.constrain(coordinates, theta);
    }

    /// Converts the natural parameters `theta` to unconstrained `coordinates`.
    #[doc(hidden)]
    fn coordinates_of<S: Scalar>(&self, theta: &[S], coordinates: &mut [S]) {
        self.unconstrain(theta, coordinates);
    }

    /// Writes the most probable `state` under the standard coordinates `p`. The default copies the start of `p`.
    fn write_likeliest(&self, p: &[f64], state: &mut [f64]) {
        state.iter_mut().zip(p).for_each(|(state, p)| *state = *p);
    }

    /// Projects natural parameters decoded from firing rates onto the domain. By default it does nothing.
    fn make_proper(&self, _theta: &mut [f64]) {}
}

impl BeliefParameterization for Bernoulli {
    fn write_likeliest(&self, p: &[f64], state: &mut [f64]) {
        state[0] = f64::from(p[0] > 0.0);
    }

    fn kinds(&self, out: &mut Vec<Kind>) {
        out.push(Kind::Logit);
    }
}

impl<K: Dim> BeliefParameterization for Categorical<K> {
    fn write_likeliest(&self, p: &[f64], state: &mut [f64]) {
        state[0] = crate::numeric::special::arg_max(p.iter().copied()) as f64;
    }

    fn kinds(&self, out: &mut Vec<Kind>) {
        out.resize(out.len() + self.categories(), Kind::LogProbability);
    }
}

/// The coordinates are the mean angle and the log-concentration, so that a rotation is an addition.
impl BeliefParameterization for VonMises {
    fn kinds(&self, out: &mut Vec<Kind>) {
        out.extend([Kind::Angle, Kind::LogSpread]);
    }

    fn natural_of<S: Scalar>(&self, coordinates: &[S], theta: &mut [S]) {
        let ((sin, cos), concentration) = (coordinates[0].sin_cos(), coordinates[1].exp());
        theta.copy_from_slice(&[cos * concentration, sin * concentration]);
    }

    fn coordinates_of<S: Scalar>(&self, theta: &[S], coordinates: &mut [S]) {
        let squared_concentration = theta[0] * theta[0] + theta[1] * theta[1];
        coordinates.copy_from_slice(&match squared_concentration.value() > 1e-12 {
            true => [theta[1].atan2(theta[0]), squared_concentration.ln() * 0.5],
            false => [0.0, 1e-6_f64.ln()].map(S::from),
        });
    }
}

impl<D: Dim, A: Axial> BeliefParameterization for MultivariateNormal<D, A> {
    fn kinds(&self, out: &mut Vec<Kind>) {
        let offset = out.len();
        out.extend((0..self.d()).map(|j| Kind::Mean(offset + self.get_variance_index(j))));
        out.resize(offset + self.dim(), Kind::LogSpread);
    }

    fn make_proper(&self, theta: &mut [f64]) {
        theta[self.d()..].iter_mut().for_each(|theta| *theta = theta.min(-0.05));
    }
}

impl BeliefParameterization for Normal {
    delegate!(|_| MultivariateNormal::diagonal(Const::<1>); kinds, make_proper);
}

impl<D: Dim> BeliefParameterization for MultivariateNormal<D, Dense> {
    fn kinds(&self, out: &mut Vec<Kind>) {
        let (d, offset) = (self.d(), out.len());
        let get_diagonal_index = |j: usize| offset + d + j * d - j * j.saturating_sub(1) / 2;
        out.extend((0..d).map(|j| Kind::Mean(get_diagonal_index(j))));
        out.extend(triangle(d).map(|(j, i)| {
            if i == j {
                Kind::LogSpread
            } else {
                Kind::Slope(get_diagonal_index(j), get_diagonal_index(i))
            }
        }));
    }
}

impl<A: BeliefParameterization, B: BeliefParameterization> BeliefParameterization for Pair<A, B> {
    fn write_likeliest(&self, p: &[f64], state: &mut [f64]) {
        let (p, state) = (p.split_at(self.0.standard_count()), state.split_at_mut(self.0.width()));
        self.0.write_likeliest(p.0, state.0);
        self.1.write_likeliest(p.1, state.1);
    }

    fn kinds(&self, out: &mut Vec<Kind>) {
        self.0.kinds(out);
        self.1.kinds(out);
    }

    fn natural_of<S: Scalar>(&self, coordinates: &[S], theta: &mut [S]) {
        both!(self.natural_of(coordinates: free_count; theta: dim));
    }

    fn coordinates_of<S: Scalar>(&self, theta: &[S], coordinates: &mut [S]) {
        both!(self.coordinates_of(theta: dim; coordinates: free_count));
    }

    fn make_proper(&self, theta: &mut [f64]) {
        both!(self.make_proper(; theta: dim));
    }
}

impl<F: BeliefParameterization, N: Dim> BeliefParameterization for Replicated<F, N> {
    fn write_likeliest(&self, p: &[f64], state: &mut [f64]) {
        let pairs = p
            .chunks_exact(self.factor().standard_count())
            .zip(state.chunks_exact_mut(self.factor().width()));
        pairs.for_each(|(p, state)| self.factor().write_likeliest(p, state));
    }

    fn kinds(&self, out: &mut Vec<Kind>) {
        (0..self.copies()).for_each(|_| self.factor().kinds(out));
    }

    fn natural_of<S: Scalar>(&self, coordinates: &[S], theta: &mut [S]) {
        self.split_factors(coordinates).zip(self.split_factors_mut(theta)).for_each(
            |(factor_coordinates, theta)| self.factor().natural_of(factor_coordinates, theta),
        );
    }

    fn coordinates_of<S: Scalar>(&self, theta: &[S], coordinates: &mut [S]) {
        self.split_factors(theta).zip(self.split_factors_mut(coordinates)).for_each(
            |(theta, factor_coordinates)| self.factor().coordinates_of(theta, factor_coordinates),
        );
    }

    fn make_proper(&self, theta: &mut [f64]) {
        self.split_factors_mut(theta).for_each(|theta| self.factor().make_proper(theta));
    }
}
