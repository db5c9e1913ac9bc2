//! The Boltzmann machine as an exponential family.

use std::fmt::Debug;

use nalgebra::DMatrix;

use super::Graph;
use crate::data::{Observations, Support, reject_row_weights};
use crate::error::{require_all_finite, require_count};
use crate::family::{ExponentialFamily, Natural};
use crate::geometry::{Manifold, Point};
use crate::gibbs::Rows;
use crate::numeric::{Real, Scalar};
use crate::{Error, ErrorKind, Result};

/// The values that a unit can take. They are indexed from 0 in ascending order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum UnitValues {
    Binary,
    Spins,
    Labels(usize),
}

impl UnitValues {
    #[inline]
    pub fn count(self) -> usize {
        if let Self::Labels(count) = self { count } else { 2 }
    }

    #[inline]
    pub fn value(self, value_index: usize) -> f64 {
        if self == Self::Spins { 2.0 * value_index as f64 - 1.0 } else { value_index as f64 }
    }

    /// The index of `value`. The cast saturates, so the spin -1 has index 0.
    #[inline]
    pub fn number(self, value: f64) -> usize {
        value as usize
    }

    /// The statistic of an edge whose units have the value indices `a` and `b`.
    #[inline]
    pub fn pair(self, a: usize, b: usize) -> f64 {
        if let Self::Labels(_) = self { f64::from(a == b) } else { self.value(a) * self.value(b) }
    }

    /// The only statistic of a unit that can be nonzero at `value_index`: its index and its value.
    #[inline]
    pub fn feature(self, value_index: usize) -> (usize, f64) {
        match self {
            Self::Labels(count) => (value_index.min(count - 2), f64::from(value_index < count - 1)),
            _ => (0, self.value(value_index)),
        }
    }

    /// The term of the log-density from a unit's `biases` at `value_index`.
    #[inline]
    pub fn score<S: Scalar>(self, biases: &[S], value_index: usize) -> S {
        let (index, statistic) = self.feature(value_index);
        biases[index] * statistic
    }

    /// Changes a unit's `biases` so that its score at each value index `k` increases by `increment(k) - c`,
    /// and returns the constant `c`.
    pub fn tilt(self, biases: &mut [f64], increment: impl Fn(usize) -> f64) -> f64 {
        let Self::Labels(count) = self else {
            let slope = (increment(1) - increment(0)) / (self.value(1) - self.value(0));
            biases[0] += slope;
            return increment(1) - slope;
        };
        biases
            .iter_mut()
            .enumerate()
            .for_each(|(value_index, bias)| *bias += increment(value_index) - increment(count - 1));
        increment(count - 1)
    }
}

/// Marks a [`Boltzmann`] family that is only sampled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SampledInference;

/// The type-state marker of a [`Boltzmann`] family: exact or sampled inference.
pub trait InferenceMode: Clone + PartialEq + Debug + Send + Sync + 'static {}

impl<K: Clone + PartialEq + Debug + Send + Sync + 'static> InferenceMode for K {}

/// The Boltzmann machines on a graph.
///
/// The statistic is each unit's value and then each edge's product, so the natural parameters are the
/// biases and then the couplings. In a Potts model each unit has the statistic of a
/// [`Categorical`](crate::distributions::Categorical), and an edge's is 1 if its units agree.
#[derive(Clone, Debug, PartialEq)]
#[doc(alias = "Ising", alias = "Hopfield", alias = "Potts")]
pub struct Boltzmann<K = SampledInference> {
    pub(super) graph: Graph,
    pub(super) alphabet: UnitValues,
    pub(super) mark: K,
}

impl Boltzmann {
    /// The machines whose units are 0 or 1.
    pub fn binary(graph: Graph) -> Self {
        Self { graph, alphabet: UnitValues::Binary, mark: SampledInference }
    }

    /// The machines whose units are -1 or 1.
    pub fn spins(graph: Graph) -> Self {
        Self { alphabet: UnitValues::Spins, ..Self::binary(graph) }
    }

    /// The Potts models, whose units take the values from 0 to `labels - 1`.
    pub fn potts(graph: Graph, labels: usize) -> Self {
        Self { alphabet: UnitValues::Labels(labels), ..Self::binary(graph) }
    }

    /// The Hopfield network that stores the rows of `patterns`, whose entries are -1 or 1. Each coupling is
    /// the sum of their products, over the number of units.
    pub fn hebbian(patterns: &(impl Observations + ?Sized)) -> Result<Point<Natural, Self>> {
        reject_row_weights(patterns, "memories take no weights")?;
        let units = patterns.table_shape()?.1;
        let family = Self::spins(Graph::complete(units)?);
        let rows = Rows::<f64>::read(patterns, units, |_| Support::SIGNS, None)?;
        let patterns = DMatrix::from_fn(units, rows.len(), |j, i| rows.row(i)[j]);
        let products = &patterns * patterns.transpose() / units as f64;
        family.with(
            vec![0.0; units],
            family.graph.edges().map(|edge| products[edge]).collect::<Vec<_>>(),
        )
    }
}

impl<K: InferenceMode> Boltzmann<K> {
    /// The graph.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// The number of biases per unit.
    #[inline]
    pub(super) fn features(&self) -> usize {
        self.alphabet.count().saturating_sub(1)
    }

    /// The biases and the couplings.
    #[inline]
    pub(super) fn split<'a, X>(&self, theta: &'a [X]) -> (&'a [X], &'a [X]) {
        theta.split_at(self.graph.units() * self.features())
    }

    /// The machine with these biases, and a coupling for each edge.
    pub fn with(
        &self,
        biases: impl AsRef<[f64]>,
        couplings: impl AsRef<[f64]>,
    ) -> Result<Point<Natural, Self>> {
        let (biases, couplings) = (biases.as_ref(), couplings.as_ref());
        self.validate()?;
        require_count("biases", self.graph.units() * self.features(), biases.len())?;
        require_count("couplings, one for each edge", self.graph.edges().len(), couplings.len())?;
        require_all_finite("bias", biases)?;
        require_all_finite("coupling", couplings)?;
        self.natural([biases, couplings].concat())
    }

    /// The machine in which all the biases are the same, and all the couplings.
    pub fn uniform(&self, bias: f64, coupling: f64) -> Result<Point<Natural, Self>> {
        let (count, edges) =
            (Point::<Natural, _>::count_validated_coordinates(self)?, self.graph.edges().len());
        self.with(vec![bias; count - edges], vec![coupling; edges])
    }

    /// The machine with these biases, and a symmetric matrix of couplings that is zero off the edges.
    pub fn with_matrix(
        &self,
        biases: impl AsRef<[f64]>,
        couplings: &DMatrix<f64>,
    ) -> Result<Point<Natural, Self>> {
        let units = self.graph.units();
        require_count("rows in the couplings", units, couplings.nrows())?;
        require_count("columns in the couplings", units, couplings.ncols())?;
        let mut joined_to = vec![usize::MAX; units];
        for j in 0..units {
            self.graph.links(j).for_each(|(i, _)| joined_to[i] = j);
            for (i, &weight) in couplings.column(j).iter().enumerate() {
                let transposed = couplings[(j, i)];
                let violation = match () {
                    _ if !weight.is_finite() => "but must be finite".to_owned(),
                    _ if (weight - transposed).abs() > 1e-12 * weight.abs() => {
                        format!("but must be symmetric, and that at ({j}, {i}) is {transposed}")
                    }
                    _ if weight != 0.0 && joined_to[i] != j => {
                        "but no edge joins those units".to_owned()
                    }
                    _ => continue,
                };
                return Err(Error::new(
                    ErrorKind::InvalidParameter,
                    format!("the coupling at ({i}, {j}) is {weight}, {violation}"),
                ));
            }
        }
        self.with(biases, self.graph.edges().map(|edge| couplings[edge]).collect::<Vec<_>>())
    }

    /// `θ·s(x)`.
    pub(super) fn log_weight(&self, theta: &[f64], x: &[f64]) -> f64 {
        let ((biases, couplings), alphabet) = (self.split(theta), self.alphabet);
        let unit_terms = biases
            .chunks_exact(self.features())
            .zip(x)
            .map(|(biases, &x)| alphabet.score(biases, alphabet.number(x)));
        let pairs = self
            .graph
            .edges()
            .zip(couplings)
            .map(|((i, j), w)| w * self.edge_statistic(x[i], x[j]));
        unit_terms.sum::<f64>() + pairs.sum::<f64>()
    }

    /// The statistic of an edge whose units have the values `a` and `b`.
    #[inline]
    fn edge_statistic(&self, a: f64, b: f64) -> f64 {
        if let UnitValues::Labels(_) = self.alphabet { f64::from(a == b) } else { a * b }
    }

    /// Adds `weight` times the statistic of `x` to `out`.
    pub(super) fn add_statistic(&self, x: &[f64], weight: f64, out: &mut [f64]) {
        let (unit_terms, pairs) = out.split_at_mut(x.len() * self.features());
        for (out, &x) in unit_terms.chunks_exact_mut(self.features()).zip(x) {
            let (index, size) = self.alphabet.feature(self.alphabet.number(x));
            out[index] += weight * size;
        }
        pairs
            .iter_mut()
            .zip(self.graph.edges())
            .for_each(|(out, (i, j))| *out += weight * self.edge_statistic(x[i], x[j]));
    }
}

impl<K: InferenceMode> Manifold for Boltzmann<K> {
    fn dim(&self) -> usize {
        self.graph.units().saturating_mul(self.features()).saturating_add(self.graph.edges().len())
    }

    fn validate(&self) -> Result<()> {
        let labels = self.alphabet.count();
        Error::require(
            (2..=1 << 16).contains(&labels),
            "the number of labels",
            labels,
            "from 2 to 65536",
        )
    }
}

impl<K: InferenceMode> ExponentialFamily for Boltzmann<K> {
    fn width(&self) -> usize {
        self.graph.units()
    }

    fn support(&self, _: usize) -> Support {
        if self.alphabet == UnitValues::Spins {
            Support::SIGNS
        } else {
            Support::up_to(self.features() as u64)
        }
    }

    fn statistic(&self, x: &[f64], out: &mut [f64]) {
        out.fill(0.0);
        self.add_statistic(x, 1.0, out);
    }

    fn log_base_measure(&self, _: &[f64]) -> f64 {
        0.0
    }

    fn is_unconstrained(&self) -> bool {
        true
    }
}

impl<K: InferenceMode, T: Real> Point<Natural, Boltzmann<K>, T> {
    /// The biases, unit by unit.
    pub fn biases(&self) -> &[T] {
        self.manifold().split(self.coords()).0
    }

    /// The couplings, in the order of the graph's edges.
    pub fn couplings(&self) -> &[T] {
        self.manifold().split(self.coords()).1
    }
}
