//! Constructors and accessors of a tied mixture's distributions.

use nalgebra::{DMatrix, DVector, Dim};

use super::{HierarchicalMixture, TiedMixture, Tying};
use crate::Result;
use crate::data::Observations;
use crate::distributions::{Axial, MultivariateNormal};
use crate::factor::{FactorModel, FactorScores};
use crate::family::Standard;
use crate::geometry::{Point, require_same};
use crate::mixture::Mixture;
use crate::numeric::{Buffer, Real};

type Hierarchy<S, D, Q, K, T> = Point<Standard, HierarchicalMixture<S, D, Q, K>, T>;

impl<F: Tying> TiedMixture<F> {
    /// The mixture of these components, whose shared parameters must be equal.
    pub fn with<T: Real>(
        weights: impl AsRef<[f64]>,
        components: &[Point<Standard, F, T>],
    ) -> Result<Point<Standard, Self, T>> {
        let untied = Mixture::with(weights, components)?;
        Point::new(Self(untied.manifold().clone()), untied.coords())
    }
}

impl<S: Axial, D: Dim, Q: Dim, T: Real> Point<Standard, FactorModel<S, D, Q>, T> {
    /// The hierarchical mixture with these loadings and noise, whose factors follow `clusters`.
    pub fn with_clusters<K: Dim>(
        &self,
        clusters: &Point<Standard, Mixture<MultivariateNormal<Q>, K>, T>,
    ) -> Result<Hierarchy<S, D, Q, K, T>> {
        let (model, mixture) = (self.manifold(), clusters.manifold());
        require_same(model.latent(), mixture.observable())?;
        let (priors, log_weights) = mixture.split(clusters.coords());
        let components = priors.flat_map(|prior| self.coords()[model.shared()].iter().chain(prior));
        let family = TiedMixture(Mixture::coupled(*model, *mixture.latent()));
        Point::new(family, components.chain(log_weights).copied().collect::<Vec<_>>())
    }
}

impl<F: Tying, K: Dim, T: Real> Point<Standard, TiedMixture<F, K>, T> {
    /// The same distribution as an ordinary mixture, whose `refit` would not keep the parameters tied.
    pub fn untied(&self) -> Point<Standard, Mixture<F, K>, T> {
        Point::new_unchecked(self.manifold().0.clone(), Buffer::from(self.coords()))
    }

    /// The weight of each component.
    pub fn weights(&self) -> Vec<T> {
        self.untied().weights()
    }

    /// The components. After a fit from scratch they are in order of their first column's mean.
    pub fn components(&self) -> Vec<Point<Standard, F, T>> {
        self.untied().components()
    }

    /// The probability of each component (in columns) for each observation (in rows).
    pub fn posteriors(&self, data: &(impl Observations + ?Sized)) -> Result<DMatrix<T>> {
        self.untied().posteriors(data)
    }

    /// The most probable component of each observation.
    pub fn classify(&self, data: &(impl Observations + ?Sized)) -> Result<Vec<usize>> {
        self.untied().classify(data)
    }
}

impl<S: Axial, D: Dim, Q: Dim, K: Dim, T: Real> Hierarchy<S, D, Q, K, T> {
    /// The loadings: a row for each column, and a column for each factor.
    pub fn loadings(&self) -> DMatrix<T> {
        self.components()[0].loadings()
    }

    /// Each column's noise variance.
    pub fn uniquenesses(&self) -> DVector<T> {
        self.components()[0].uniquenesses()
    }

    /// The distribution of the factors. A fit gives it mean 0 and covariance `I` overall.
    pub fn prior(&self) -> Point<Standard, Mixture<MultivariateNormal<Q>, K>, T> {
        let (mixture, start) = (&self.manifold().0, self.manifold().family().shared().end);
        let (components, log_weights) = mixture.split(self.coords());
        let coords = components.flat_map(|p| &p[start..]).chain(log_weights).copied().collect();
        Point::new_unchecked(
            Mixture::coupled(*mixture.observable().latent(), *mixture.latent()),
            coords,
        )
    }

    /// The posterior of the factors given each row, marginalized over the clusters.
    pub fn scores(&self, data: &(impl Observations + ?Sized)) -> Result<FactorScores<T>> {
        let (posteriors, components) = (self.posteriors(data)?, self.components());
        let (mut out, mut cumulative_mass) =
            (components[0].scores(data)?, posteriors.column(0).into_owned());
        for (component, responsibilities) in components.iter().zip(posteriors.column_iter()).skip(1)
        {
            let component_scores = component.scores(data)?;
            cumulative_mass += responsibilities;
            for index in (0..out.mean.len())
                .filter(|index| responsibilities[index % cumulative_mass.len()] > T::of(0.0))
            {
                let (fraction, difference) = (
                    responsibilities[index % cumulative_mass.len()]
                        / cumulative_mass[index % cumulative_mass.len()],
                    component_scores.mean[index] - out.mean[index],
                );
                out.mean[index] += fraction * difference;
                out.variance[index] = (T::of(1.0) - fraction)
                    * (out.variance[index] + fraction * difference * difference)
                    + fraction * component_scores.variance[index];
            }
        }
        Ok(out)
    }
}
