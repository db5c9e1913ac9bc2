//! The coordinates that each named parameter of a family depends on.

use crate::family::{Estimable, Quantity};
use crate::numeric::zeros;
use crate::{Error, ErrorKind, Result};

/// The methods of a component's family that holds need, so that their code is compiled once.
pub(super) trait HeldFamily {
    fn get_coordinate_count(&self) -> usize;
    fn get_column_count(&self) -> usize;
    fn count_parameters(&self) -> usize;
    fn is_normal_family(&self) -> bool;
    /// Whether some of its named parameters are not identified, as the loadings of factors are not.
    fn has_unidentified_parameters(&self) -> bool;
    /// Whether the components of a mixture are estimated jointly.
    fn is_coupled(&self) -> bool;
    fn create_reference_point(&self) -> Vec<f64>;
    fn list_quantities(&self, p: &[f64]) -> Vec<Quantity>;
    fn project(&self, p: &mut [f64]) -> bool;
    fn compute_divergence(&self, p: &[f64], q: &[f64]) -> f64;
    /// Writes the distribution whose mean parameters are the average of those of `p` and `q`.
    fn average_moments(&self, p: &[f64], q: &[f64], out: &mut [f64]) -> Result<()>;
}

impl<F: Estimable> HeldFamily for F {
    fn get_coordinate_count(&self) -> usize {
        self.standard_count()
    }

    fn get_column_count(&self) -> usize {
        crate::family::observed_width(self)
    }

    fn count_parameters(&self) -> usize {
        self.dim() - self.count_redundant_dimensions()
    }

    fn is_normal_family(&self) -> bool {
        self.is_normal() && self.latent_width() == 0
    }

    fn has_unidentified_parameters(&self) -> bool {
        self.count_redundant_dimensions() > 0 && self.needs_start()
    }

    fn is_coupled(&self) -> bool {
        !crate::family::collect_couplings(self).is_empty()
    }

    fn create_reference_point(&self) -> Vec<f64> {
        let (mut theta, mut p) = (zeros(self.dim()), vec![0.0; self.standard_count()]);
        self.reference(&mut theta);
        self.standard_from_natural(&theta, &mut p);
        p
    }

    fn list_quantities(&self, p: &[f64]) -> Vec<Quantity> {
        let mut quantities = Vec::new();
        self.describe(p, &mut quantities);
        quantities
    }

    fn project(&self, p: &mut [f64]) -> bool {
        self.project_to_constraints(p)
    }

    fn compute_divergence(&self, p: &[f64], q: &[f64]) -> f64 {
        self.relative_entropy(p, q)
    }

    fn average_moments(&self, p: &[f64], q: &[f64], out: &mut [f64]) -> Result<()> {
        self.interpolate_mean(p, q, 0.5, out)
    }
}

/// The dependence of a family's named parameters on its coordinates, from finite differences.
pub(super) struct ParameterMap {
    pub quantities: Vec<Quantity>,
    /// For each of `quantities`, the coordinates that it depends on.
    pub dependencies: Vec<Vec<usize>>,
    /// For each coordinate, its fraction of a dimension: 1 if it is unconstrained, 0 if it is a structural zero, and
    /// `(n - 1) / n` if it is one of `n` that are normalized together.
    pub dimensions: Vec<f64>,
}

impl ParameterMap {
    /// `component` has valid coordinates. They replace those of the reference point that are NaN, as they are
    /// for a family with no natural chart.
    pub fn new(family: &dyn HeldFamily, component: &[f64]) -> Result<Self> {
        let displace = |p: &[f64], index: usize, fraction: f64| {
            [fraction, -fraction].into_iter().find_map(|fraction| {
                let mut q = p.to_vec();
                q[index] += fraction * (0.1 + p[index].abs());
                family.project(&mut q).then_some(q)
            })
        };
        let differ = |a: f64, b: f64| (a - b).abs() > 1e-12 * (1.0 + a.abs());
        let mut p = family.create_reference_point();
        p.iter_mut().zip(component).filter(|(x, _)| x.is_nan()).for_each(|(x, value)| *x = *value);
        if !family.project(&mut p) {
            let reason = "this family has no valid reference point, so only whole components and weights can be held";
            return Err(Error::new(ErrorKind::Unsupported, reason));
        }
        // A zero among the coordinates could hide a dependence, so every coordinate is displaced first.
        for index in 0..p.len() {
            p = displace(&p, index, 0.1 + 0.01 * (index % 7) as f64).unwrap_or(p);
        }
        let quantities = family.list_quantities(&p);
        let (mut dependencies, mut dimensions) =
            (vec![Vec::new(); quantities.len()], vec![0.0; p.len()]);
        for (index, dimension) in dimensions.iter_mut().enumerate() {
            let Some(q) = displace(&p, index, 0.25) else { continue };
            *dimension = match p.iter().zip(&q).filter(|&(&a, &b)| differ(a, b)).count() {
                count @ 0..=1 => count as f64,
                count => (count - 1) as f64 / count as f64,
            };
            let pairs = quantities.iter().zip(family.list_quantities(&q));
            for (indices, (before, after)) in dependencies.iter_mut().zip(pairs) {
                indices.extend(differ(before.value, after.value).then_some(index));
            }
        }
        Ok(Self { quantities, dependencies, dimensions })
    }
}
