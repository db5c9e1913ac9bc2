//! The M step, the kernel and the named parameters of a mixture.

use nalgebra::Dim;

use super::kernel::MixtureKernel;
use super::{Mixture, coupled};
use crate::Result;
use crate::family::batch::{Kernel, Layout};
use crate::family::*;
use crate::numeric::special::times;
use crate::numeric::{Real, assign};

impl<F: Estimable, K: Dim> Mixture<F, K> {
    /// Each component's centre and sums, and the sums of the label.
    pub(crate) fn split_sums<'a>(
        &self,
        centre: &'a [f64],
        sums: SufficientStatistics<'a>,
    ) -> (
        impl Iterator<Item = (&'a [f64], SufficientStatistics<'a>)> + use<'a, F, K>,
        SufficientStatistics<'a>,
    ) {
        let sum_count = self.observable().sum_count();
        let totals = &sums.values[sum_count * self.k()..];
        let get_component_sums = move |(k, centre): (usize, &'a [f64])| {
            (
                centre,
                SufficientStatistics {
                    weight: totals[k],
                    ..sums.part(&sums.values[k * sum_count..][..sum_count])
                },
            )
        };
        (self.split(centre).0.enumerate().map(get_component_sums), sums.part(totals))
    }

    /// Permutes the components of `p` to best match those of `reference`. Returns the original index of each.
    pub(crate) fn match_labels(&self, reference: &[f64], p: &mut [f64]) -> Vec<usize> {
        let (family, original_p) = (self.observable(), p.to_vec());
        let [references, originals] =
            [reference, &original_p].map(|p| self.split(p).0.collect::<Vec<_>>());
        let order = assign(self.k(), |i, j| family.mismatch(references[i], originals[j]));
        let (components, log_weights) = self.split_mut(p);
        for ((component, log_weight), &source) in components.zip(log_weights).zip(&order) {
            component.copy_from_slice(originals[source]);
            *log_weight = self.split(&original_p).1[source];
        }
        order
    }

    /// Extends the coordinates `p` of a `smaller` mixture to this family and number of components, by dividing the
    /// one of largest weight into equal copies. Also returns the index in `smaller` of each component.
    pub(crate) fn embed(&self, smaller: &Self, p: &[f64]) -> Option<(Vec<f64>, Vec<usize>)> {
        let (family, (components, log_weights)) = (self.observable(), smaller.split(p));
        let convert = |component: &[f64]| match family == smaller.observable() {
            true => Some(component.to_vec()),
            false => family.embed_smaller(smaller.observable(), component),
        };
        let components = components.map(convert).collect::<Option<Vec<_>>>()?;
        let smaller_count = Some(smaller.k()).filter(|&count| count <= self.k())?;
        let heaviest = crate::numeric::special::arg_max(log_weights.iter().copied());
        let sources: Vec<usize> =
            (0..self.k()).map(|c| if c < smaller_count { c } else { heaviest }).collect();
        let log_copy_count = ((self.k() - smaller_count + 1) as f64).ln();
        let mut p: Vec<f64> = sources.iter().flat_map(|&c| &components[c]).copied().collect();
        p.extend(
            sources
                .iter()
                .map(|&c| log_weights[c] - if c == heaviest { log_copy_count } else { 0.0 }),
        );
        Some((p, sources))
    }

    /// Aligns each component of `p` with the component of `reference` at the same index.
    pub(crate) fn align_components(&self, reference: &[f64], p: &mut [f64]) {
        (self.split(reference).0.zip(self.split_mut(p).0))
            .for_each(|(reference, p)| self.observable().align(reference, p));
    }
}

/// Estimates each component. One that no row belongs to keeps its parameters.
pub(crate) fn estimate_each<'a>(
    component_sums: impl Iterator<Item = (&'a [f64], SufficientStatistics<'a>)>,
    components: std::slice::ChunksExactMut<'_, f64>,
    estimate: impl Estimator,
) -> Result<EstimateStatus> {
    let mut worst = EstimateStatus::Done;
    for (k, ((centre, sums), component)) in component_sums.zip(components).enumerate() {
        if sums.weight == 0.0 {
            component.copy_from_slice(centre);
        } else {
            worst = worst
                .max(estimate(centre, sums, component).map_err(|error| error.at_component(k))?);
        }
    }
    Ok(worst)
}

/// The sums are those of each component, and then each component's total responsibility.
impl<F: Estimable, K: Dim> Estimable for Mixture<F, K> {
    fn displace(&self, p: &mut [f64], index: usize, change: f64) {
        let coordinate_count = self.observable().standard_count();
        match index < coordinate_count * self.k() {
            true => self.observable().displace(
                &mut p[index / coordinate_count * coordinate_count..][..coordinate_count],
                index % coordinate_count,
                change,
            ),
            false => p[index] += change,
        }
    }

    fn sum_count(&self) -> usize {
        (self.observable().sum_count() + 1) * self.k()
    }

    fn estimate(
        &self,
        centre: &[f64],
        sums: SufficientStatistics<'_>,
        p: &mut [f64],
    ) -> Result<EstimateStatus> {
        let (component_sums, totals) = self.split_sums(centre, sums);
        let (components, log_weights) = self.split_mut(p);
        self.latent().estimate(&[], totals, log_weights)?;
        let status = estimate_each(component_sums, components, |centre, sums, p| {
            self.observable().estimate(
                centre,
                SufficientStatistics { skips_coupled: true, ..sums },
                p,
            )
        })?;
        let couplings = collect_couplings(self.observable());
        if couplings.is_empty() || totals.values[..self.k()].iter().all(|&total| total == 0.0) {
            return Ok(status);
        }
        let parts: Vec<_> = self.split_sums(centre, sums).0.collect();
        Ok(status.max(coupled::estimate_jointly(&couplings, &parts, self.split_mut(p).0)?))
    }

    fn project_to_constraints(&self, p: &mut [f64]) -> bool {
        let (family, (mut components, log_weights)) = (self.observable(), self.split_mut(p));
        let couplings = collect_couplings(family);
        self.latent().project_to_domain(log_weights)
            && components.all(|component| family.project_to_constraints(component))
            && coupled::project_jointly(&couplings, VarianceFloor::default(), self.split_mut(p).0)
    }

    fn compute_constraint_residual(
        &self,
        centre: &[f64],
        sums: SufficientStatistics<'_>,
        maximum: &[f64],
        q: &[f64],
    ) -> f64 {
        let (family, couplings) = (self.observable(), collect_couplings(self.observable()));
        let points = self.split(maximum).0.zip(self.split(q).0);
        let residuals = self.split_sums(centre, sums).0.zip(points).map(|(part, (maximum, q))| {
            coupled::compute_residual(&couplings, part, maximum, q)
                + family.compute_constraint_residual(part.0, part.1, maximum, q)
        });
        residuals.sum()
    }

    fn apply_floor(
        &self,
        floor: VarianceFloor<'_>,
        p: &mut [f64],
        floored: &mut Vec<FlooredVariance>,
    ) {
        coupled::project_jointly(&collect_couplings(self.observable()), floor, self.split_mut(p).0);
        for (index, component) in self.split_mut(p).0.enumerate().filter(|_| floor.is_active()) {
            let mut component_floors = Vec::new();
            self.observable().apply_floor(floor, component, &mut component_floors);
            component_floors.sort_unstable_by_key(|variance| variance.column);
            component_floors.dedup_by_key(|variance| variance.column);
            floored.extend(
                component_floors
                    .into_iter()
                    .map(|variance| FlooredVariance { component: Some(index), ..variance }),
            );
        }
    }

    fn write_gradient(&self, target: &[f64], p: &[f64], gradient: &mut [f64]) -> bool {
        // Under a coupling, the M step does not determine the gradient.
        if count_shared_parameters(self.observable()) > 0 {
            return false;
        }
        let ((targets, target_weights), (components, log_weights)) =
            (self.split(target), self.split(p));
        let (gradients, weight_gradient) = self.split_mut(gradient);
        self.latent().write_gradient(target_weights, log_weights, weight_gradient);
        targets.zip(components).zip(gradients).zip(target_weights).all(
            |(((target, p), gradient), log_weight)| {
                let has_gradient = self.observable().write_gradient(target, p, gradient);
                let weight = log_weight.exp();
                gradient.iter_mut().for_each(|x| *x = times(weight, *x));
                has_gradient
            },
        )
    }

    fn compute_narrowing_gain(&self, p: &[f64], reference: &[f64]) -> f64 {
        let pairs = self.split(p).0.zip(self.split(reference).0);
        pairs
            .map(|(p, reference)| self.observable().compute_narrowing_gain(p, reference))
            .fold(0.0, f64::max)
    }

    fn write_features(&self, x: &[f64], out: &mut Vec<f64>) {
        self.observable().write_features(x, out);
    }

    fn check_normalization(&self, p: &[f64]) -> Result<()> {
        self.split(p).0.take(4).try_for_each(|p| self.observable().check_normalization(p))
    }

    fn describe(&self, p: &[f64], out: &mut Vec<Quantity>) {
        let (components, log_weights) = self.split(p);
        for (k, (component, &log_weight)) in components.zip(log_weights).enumerate() {
            Quantity::describe_with_prefix(out, ("component", k), |out| {
                out.extend(
                    (self.k() > 1).then(|| Quantity::of_log_probability("weight", log_weight)),
                );
                self.observable().describe(component, out);
            });
        }
    }

    fn align(&self, reference: &[f64], p: &mut [f64]) {
        self.match_labels(reference, p);
        self.align_components(reference, p);
    }

    fn embed_smaller(&self, smaller: &Self, p: &[f64]) -> Option<Vec<f64>> {
        self.embed(smaller, p).map(|(p, _)| p)
    }

    fn search_strategy<T: Real>(&self) -> Option<Box<dyn SearchStrategy<T>>> {
        Some(super::DynMixture::into_strategy(Box::new(self.clone())))
    }

    fn kernel<T: Real>(&self, layout: &Layout<'_>) -> Box<dyn Kernel<T>> {
        Box::new(MixtureKernel::new(self, layout))
    }

    fn supports_sparse_input(&self) -> bool {
        self.observable().latent_width() == 0 && self.observable().supports_sparse_input()
    }

    fn missing_data_kernel<T: Real>(&self, layout: &Layout<'_>) -> Box<dyn Kernel<T>> {
        self.kernel(layout)
    }

    fn list_missing_groups(&self, sizes: &mut Vec<usize>) {
        self.observable().list_missing_groups(sizes);
    }

    fn has_newton_step(&self) -> bool {
        self.observable().has_newton_step()
    }

    fn needs_start(&self) -> bool {
        true
    }

    fn count_redundant_dimensions(&self) -> usize {
        self.observable().count_redundant_dimensions() * self.k()
            + count_shared_parameters(self.observable()) * (self.k() - 1)
    }
}
