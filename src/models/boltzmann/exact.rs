//! Boltzmann machines with exact inference, which implement all the traits of a family.

use std::any::TypeId;
use std::fmt;
use std::sync::Arc;

use nalgebra::Dyn;
use rand::{Rng, RngExt};

use super::elimination::{Elimination, MAX_TABLE_ENTRY_COUNT};
use super::enumeration::{MAX_UNIT_COUNT, ProductMoments};
use super::family::{Boltzmann, UnitValues};
use crate::distributions::{MultivariateNormal, NormalFamily};
use crate::family::*;
use crate::geometry::Point;
use crate::harmonium::{Ancestral, Causes, Rectifies};
use crate::linalg::factor_cholesky;
use crate::numeric::linalg::{dot, solve_factored};
use crate::numeric::{Real, Scalar};
use crate::{Error, ErrorKind, Result};

/// Marks a [`Boltzmann`] family that can be summed exactly.
#[derive(Clone)]
pub struct ExactInference {
    pub(super) elimination: Arc<Elimination>,
    /// Whether the graph is so dense that a table of all the states gives the moments faster.
    is_enumerated: bool,
}

/// Always equal: the elimination depends only on the graph and the alphabet, which `Boltzmann` compares.
impl PartialEq for ExactInference {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl fmt::Debug for ExactInference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ExactInference")
    }
}

impl Boltzmann {
    /// The same family with a log-partition function, moments, a metric, exact samples and an exact `fit`.
    ///
    /// That is possible for up to 24 binary units, and for any graph of small treewidth, such as a tree or a
    /// narrow lattice. Anything that would take over 2²⁵ terms is rejected at once.
    pub fn exact(&self) -> Result<Boltzmann<ExactInference>> {
        crate::geometry::Manifold::validate(self)?;
        let Self { graph, alphabet, .. } = self.clone();
        let Some(elimination) = Elimination::new(&graph, alphabet) else {
            let reason = format!(
                "an exact sum over {graph:?} would take over {MAX_TABLE_ENTRY_COUNT} terms"
            );
            return Err(Error::new(ErrorKind::InvalidParameter, reason));
        };
        let is_enumerated = !matches!(alphabet, UnitValues::Labels(_))
            && graph.units() <= MAX_UNIT_COUNT
            && 1 << graph.units() <= 16 * elimination.entry_count;
        let mark = ExactInference { elimination: Arc::new(elimination), is_enumerated };
        Ok(Boltzmann { graph, alphabet, mark })
    }
}

impl<T: Real> Point<Natural, Boltzmann, T> {
    /// The same machine in its family's [`exact`](Boltzmann::exact) form.
    pub fn exact(&self) -> Result<Point<Natural, Boltzmann<ExactInference>, T>> {
        Point::new(self.manifold().exact()?, self.coords())
    }
}

impl Legendre for Boltzmann<ExactInference> {
    fn log_partition<S: Scalar>(&self, theta: &[S]) -> S {
        if self.mark.is_enumerated && TypeId::of::<S>() == TypeId::of::<f64>() {
            let theta = Vec::from_iter(theta.iter().map(|x| x.value()));
            return S::from(ProductMoments::new(self, &theta, 0).log_partition);
        }
        self.mark.elimination.sum(self.split(theta), None)
    }

    fn forward(&self, theta: &[f64], eta: &mut [f64]) {
        match self.mark.is_enumerated {
            true => eta.copy_from_slice(&ProductMoments::new(self, theta, 2).compute_means()),
            false => self.mark.elimination.expect(self.split(theta), eta),
        }
    }

    fn fisher_mul(&self, theta: &[f64], v: &[f64], out: &mut [f64]) {
        if !self.mark.is_enumerated {
            return self.mark.elimination.linearize(self.split(theta), out)(v, out);
        }
        let metric = ProductMoments::new(self, theta, 4).compute_metric();
        out.iter_mut().zip(metric.chunks(v.len())).for_each(|(out, row)| *out = dot(row, v));
    }

    fn fisher_solve(&self, theta: &[f64], w: &[f64], out: &mut [f64]) -> Result<()> {
        if !self.mark.is_enumerated {
            return self.solve_iteratively(theta, w, out);
        }
        let mut metric = ProductMoments::new(self, theta, 4).compute_metric();
        factor_cholesky(&mut metric, w.len()).map_err(|_| Error::singular_metric())?;
        out.copy_from_slice(w);
        solve_factored(&metric, out);
        Ok(())
    }
}

impl DuallyFlat for Boltzmann<ExactInference> {
    /// Newton's method, from the independent units that have these means.
    fn backward(&self, eta: &[f64], theta: &mut [f64]) -> Result<()> {
        self.require_every_pair(eta).map_err(Error::boundary)?;
        theta.fill(0.0);
        let (off, unit_means) = (self.alphabet.value(0), self.split(eta).0.chunks(self.features()));
        for (biases, means) in theta.chunks_mut(self.features()).zip(unit_means) {
            let get_weight = |value_index: usize| match self.alphabet {
                UnitValues::Labels(_) if value_index < means.len() => means[value_index],
                UnitValues::Labels(_) => 1.0 - means.iter().sum::<f64>(),
                _ => [1.0 - means[0], means[0] - off][value_index],
            };
            self.alphabet.tilt(biases, |value_index| get_weight(value_index).max(1e-6).ln());
        }
        // A longer step can lower the loss and yet end where the metric is singular to working precision.
        crate::family::newton::solve_with_max_step(self, eta, theta, 2.0)
    }
}

impl Boltzmann<ExactInference> {
    /// Fails if two coupled units never take some pair of values, which would need an infinite parameter.
    fn require_every_pair(&self, eta: &[f64]) -> Result<(), String> {
        for ((i, j), probabilities) in self.list_pair_probabilities(eta) {
            if let Some(index) = probabilities.iter().rposition(|&p| p <= 1e-13) {
                let [a, b] = [index / 2, index % 2].map(|index| self.alphabet.value(index));
                return Err(format!(
                    "unit {i} is never {a} while unit {j} is {b}, so no finite parameters fit"
                ));
            }
        }
        Ok(())
    }
}

impl Parametrized for Boltzmann<ExactInference> {
    fn entropy(&self, p: &[f64]) -> Result<f64> {
        let mut eta = p.to_vec();
        self.forward(p, &mut eta);
        Ok((self.log_partition(p) - dot(p, &eta)).max(0.0))
    }
}

impl Estimable for Boltzmann<ExactInference> {
    crate::family::verified_normalization!();

    /// Where the likelihood has no finite maximum, as when two units are never on together, a total
    /// pseudo-count of 0.01 is added uniformly over the states. That costs at most 0.01 nats.
    fn estimate(
        &self,
        _: &[f64],
        sums: SufficientStatistics<'_>,
        p: &mut [f64],
    ) -> Result<EstimateStatus> {
        let mut eta: Vec<f64> =
            sums.values[..p.len()].iter().map(|sum| sum / sums.weight).collect();
        if self.backward(&eta, p).is_err() {
            let fraction = (0.01 / (sums.weight * sums.unit.max(1.0))).clamp(1e-9, 0.01);
            self.forward(&vec![0.0; p.len()], p);
            eta.iter_mut().zip(&*p).for_each(|(eta, uniform)| *eta += fraction * (uniform - *eta));
            self.backward(&eta, p).map_err(|_| Error::no_maximum())?;
        }
        Ok(EstimateStatus::Done)
    }
}

impl Generative for Boltzmann<ExactInference> {
    crate::family::one_of_many!();

    fn draw_many<R: Rng + ?Sized>(&self, p: &[f64], rng: &mut R, out: &mut [f64]) {
        let (mut value_indices, rows) = (vec![0; self.width()], out.len() / self.width());
        let tables = self.mark.elimination.compute_conditionals(self.split(p));
        for row in 0..rows {
            self.mark.elimination.draw(&tables, || rng.random(), &mut value_indices);
            value_indices.iter().enumerate().for_each(|(j, &value_index)| {
                out[j * rows + row] = self.alphabet.value(value_index)
            });
        }
    }
}

impl Ancestral for Boltzmann<ExactInference> {
    fn draw_chain<R: Rng + ?Sized>(&self, theta: &[f64], rng: &mut R, out: &mut [f64]) {
        self.draw_many(theta, rng, out);
    }
}

impl Causes for Boltzmann<ExactInference> {}

/// A normal whose mean is linear in the units adds a quadratic to their log-density, which a machine of
/// two-valued units on a complete graph absorbs.
impl<X: NormalFamily> Rectifies<X> for Boltzmann<ExactInference> {
    fn coupled(&self, observable: &X) -> (usize, usize) {
        (observable.width(), self.width())
    }

    fn rectify<S: Scalar>(
        &self,
        observable: &X,
        bias: &[S],
        interaction: &[S],
        rho: &mut [S],
    ) -> Option<S> {
        let n = self.width();
        if self.graph.edges().len() < n * (n - 1) / 2
            || matches!(self.alphabet, UnitValues::Labels(_))
        {
            return None;
        }
        let mut terms = vec![S::from(0.0); n * (n + 3) / 2];
        let mut constant =
            MultivariateNormal::new(Dyn(n)).rectify(observable, bias, interaction, &mut terms)?;
        let product = |i: usize, j: usize| terms[n + i * (2 * n + 1 - i) / 2 + j - i];
        rho[..n].copy_from_slice(&terms[..n]);
        for (i, rho) in rho[..n].iter_mut().enumerate() {
            // The square of a unit is itself, or for a spin, 1.
            *(if self.alphabet == UnitValues::Spins { &mut constant } else { rho }) +=
                product(i, i);
        }
        rho[n..].iter_mut().zip(self.graph.edges()).for_each(|(rho, (i, j))| *rho = product(i, j));
        Some(constant)
    }
}
