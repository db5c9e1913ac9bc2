//! Codes that are made from other codes.

use nalgebra::DMatrix;

use super::Neuron;
use super::PopulationCode;
use crate::Result;
use crate::distributions::Poisson;
use crate::error::{require_count, require_positive};
use crate::family::ExponentialFamily;
use crate::geometry::{Manifold, Pair};
use crate::numeric::require_size;

impl<S: ExponentialFamily, N: Neuron> PopulationCode<S, N> {
    /// The union of the two populations, each tuned to its own part of the stimulus.
    pub fn beside<R: ExponentialFamily>(
        &self,
        other: &PopulationCode<R, N>,
    ) -> Result<PopulationCode<Pair<S, R>, N>> {
        let (self_count, other_count) = (self.neurons(), other.neurons());
        self.combine(
            other,
            (0..self_count)
                .map(|i| [Some(i), None])
                .chain((0..other_count).map(|j| [None, Some(j)])),
        )
    }

    /// A code with a neuron for each of `pairs`, which holds optional neuron indices into `self` and `other`.
    /// Its coefficients are the sum of theirs.
    fn combine<R: ExponentialFamily>(
        &self,
        other: &PopulationCode<R, N>,
        pairs: impl Iterator<Item = [Option<usize>; 2]> + Clone,
    ) -> Result<PopulationCode<Pair<S, R>, N>> {
        crate::geometry::require_same(&self.neuron(), &other.neuron())?;
        let family = Pair(self.stimulus().clone(), other.stimulus().clone());
        let (coefficient_pair, dims) =
            ([self.coefficients(), other.coefficients()], [family.0.dim(), family.1.dim()]);
        let mut joint = DMatrix::zeros(pairs.clone().count(), family.dim() + self.neuron().dim());
        for (neuron, pair) in pairs.enumerate() {
            for (side, i) in (0..2).filter_map(|side| Some((side, pair[side]?))) {
                for (j, &coefficient) in coefficient_pair[side].row(i).iter().enumerate() {
                    let index = match j {
                        0 => 0,
                        _ if j > dims[side] => family.dim() + 1,
                        _ => j + side * dims[0],
                    };
                    joint[(neuron, index)] += coefficient;
                }
            }
        }
        PopulationCode::new(family, self.neuron(), &joint)
    }
}

impl<S: ExponentialFamily> PopulationCode<S> {
    /// A neuron for each pair of one of these and one of `other`, whose tuning curve is the product
    /// of theirs. This code's index runs fastest.
    pub fn times<R: ExponentialFamily>(
        &self,
        other: &PopulationCode<R>,
    ) -> Result<PopulationCode<Pair<S, R>>> {
        let (self_count, pair_count) =
            (self.neurons(), self.neurons().saturating_mul(other.neurons()));
        let term_count = self.stimulus().dim() + other.stimulus().dim() + 1;
        require_size("the number of coefficients", pair_count.saturating_mul(term_count))?;
        self.combine(
            other,
            (0..pair_count).map(|index| [Some(index % self_count), Some(index / self_count)]),
        )
    }

    /// The same code with each tuning curve multiplied by its gain.
    pub fn with_gains(&self, gains: &[f64]) -> Result<Self> {
        require_count("gains", self.neurons(), gains.len())?;
        crate::error::require_each("gain", gains, |name, gain| require_positive(name, gain))?;
        let (mut coefficients, mut centred) = (self.coefficients(), self.centred.clone());
        for matrix in
            centred.iter_mut().map(|centred| &mut centred.coefficients).chain([&mut coefficients])
        {
            gains.iter().enumerate().for_each(|(i, gain)| matrix[(i, 0)] += gain.ln());
        }
        Ok(Self::new(self.stimulus().clone(), Poisson, &coefficients)?.with_centred(centred))
    }
}
