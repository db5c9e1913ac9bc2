//! The observed information, by differences of the likelihood's gradient.

use nalgebra::DMatrix;

use super::{LikelihoodFunction, Surrogate};
use crate::family::Standing;
use crate::numeric::parallel;
use crate::{Error, Result};

/// The target second difference of the log-likelihood in the step search: a step of about 1/30 of a standard
/// error. A coordinate in which the log-likelihood is not quadratic over that step is on the boundary.
const PROBE_SECOND_DIFFERENCE: f64 = 1e-3;

/// An interior, identified coordinate, with its finite-difference steps.
#[derive(Clone, Copy)]
pub(super) struct InformationAxis {
    pub index: usize,
    /// The step for a difference of the surrogate.
    pub step: f64,
    /// The step for a difference of gradients. It is longer where most of the information is latent.
    gradient_step: f64,
    /// The second derivative of minus the objective, with the step as the unit.
    pub curvature: f64,
}

/// The finite-difference Hessian of the objective at its maximum `p`.
pub(super) struct ObservedInformation<'a> {
    pub likelihood: &'a dyn LikelihoodFunction,
    pub p: &'a [f64],
    surrogate: Surrogate<'a>,
    /// Whether `surrogate` is the objective itself, and not EM's expected log-likelihood.
    pub is_direct: bool,
    /// `PROBE_SECOND_DIFFERENCE` per row, the scale of the mean objective.
    target_difference: f64,
    /// The information of all the coordinates, if the model has a formula for it.
    exact: Option<DMatrix<f64>>,
}

impl<'a> ObservedInformation<'a> {
    pub fn new(likelihood: &'a dyn LikelihoodFunction, p: &'a [f64]) -> Result<Self> {
        let sample_size = likelihood.compute_effective_size()?.max(likelihood.row_count() as f64);
        let target_difference = PROBE_SECOND_DIFFERENCE / sample_size.min(1e8);
        let surrogate = likelihood.build_surrogate(p).transpose()?;
        // A model's own formula may give NaN on the boundary, as `0 · log 0` does.
        let surrogate = surrogate.filter(|surrogate| !surrogate(p).is_nan());
        let is_direct = surrogate.is_none();
        let surrogate = surrogate.unwrap_or_else(|| Self::wrap_objective(likelihood));
        let exact = likelihood.compute_information(p)?;
        Ok(Self { likelihood, p, surrogate, is_direct, target_difference, exact })
    }

    fn wrap_objective(likelihood: &'a dyn LikelihoodFunction) -> Surrogate<'a> {
        Box::new(|q| likelihood.mean_objective(q).unwrap_or(f64::NAN))
    }

    fn build_surrogate(&self, p: &[f64]) -> Result<Surrogate<'a>> {
        let surrogate = (!self.is_direct).then(|| self.likelihood.build_surrogate(p)).flatten();
        surrogate.unwrap_or_else(|| Ok(Self::wrap_objective(self.likelihood)))
    }

    /// The values of `surrogate` at `p` with coordinate `index` changed by `-step` and by `+step`. `None` if
    /// either point is outside the domain or has no finite value.
    fn evaluate_both_sides(
        &self,
        surrogate: &Surrogate<'_>,
        p: &[f64],
        index: usize,
        step: f64,
    ) -> Option<[f64; 2]> {
        let evaluate_at = |change| {
            self.likelihood
                .displace_checked(p, index, change)
                .map(|q| surrogate(&q))
                .filter(|x| x.is_finite())
        };
        Some([evaluate_at(-step)?, evaluate_at(step)?])
    }

    /// Searches for the step at which coordinate `index` has the target second difference, and returns a
    /// shorter one for derivatives. The error says whether the coordinate is on the boundary or not identified.
    fn select_step_size(&self, index: usize) -> Result<f64, Standing> {
        let (x, centre_value) = (self.p[index], (self.surrogate)(self.p));
        if !x.is_finite() {
            return Err(Standing::Boundary);
        }
        let distant_points = [-1e3, -0.5, 0.5, 1e3].map(|factor| {
            self.likelihood.displace_checked(self.p, index, factor * (1.0 + x.abs()))
        });
        let second_difference = |step| {
            self.evaluate_both_sides(&self.surrogate, self.p, index, step)
                .map(|[a, b]| ((a - centre_value) + (b - centre_value)).abs())
        };
        if distant_points.iter().any(Option::is_some)
            && distant_points.iter().flatten().all(|q| (self.surrogate)(q) == centre_value)
        {
            return Err(Standing::NotIdentified);
        }
        let (mut lower_bound, mut upper_bound, mut step) =
            (0.0, f64::INFINITY, if x == 0.0 { 1e-3 } else { 1e-3 * x.abs() });
        while upper_bound > 1.1 * lower_bound && (1e-300..1e300).contains(&step) {
            let ratio = second_difference(step)
                .map_or(1e12, |second_difference| second_difference / self.target_difference);
            if (0.3..3.0).contains(&ratio) {
                let is_quadratic = |quarter_step_difference: f64| {
                    (0.7..1.4).contains(
                        &(16.0 * quarter_step_difference / (ratio * self.target_difference)),
                    )
                };
                // Shrink the step as far as rounding error allows. A sum over the rows has more of that error.
                let (min_ratio, min_difference) =
                    if self.is_direct { (0.1, 1e-8) } else { (1e-4, 1e-10) };
                let derivative_step =
                    step * (min_difference / self.target_difference).clamp(min_ratio, 1.0).sqrt();
                return (second_difference(0.25 * step).is_some_and(is_quadratic))
                    .then_some(derivative_step.max(1e-11 * x.abs()).min(step))
                    .ok_or(Standing::Boundary);
            }
            *if ratio < 1.0 { &mut lower_bound } else { &mut upper_bound } = step;
            step /= ratio.clamp(1e-24, 1e12).sqrt();
            if lower_bound > 0.0 && upper_bound.is_finite() {
                step = lower_bound.sqrt() * upper_bound.sqrt();
            }
        }
        Err(if upper_bound.is_finite() { Standing::Boundary } else { Standing::NotIdentified })
    }

    /// The second derivatives of minus the objective, in `axis` and each of `others`. `None` at the boundary.
    fn compute_column(
        &self,
        axis: &InformationAxis,
        others: &[InformationAxis],
    ) -> Result<Option<Vec<f64>>> {
        if let Some(exact) = &self.exact {
            let get_entry =
                |other: &InformationAxis| exact[(other.index, axis.index)] * axis.step * other.step;
            return Ok(Some(others.iter().map(get_entry).collect()));
        }
        let compute_gradient = |displacement: f64| {
            let Some(p) = self.likelihood.displace_checked(self.p, axis.index, displacement) else {
                return Ok(None);
            };
            let surrogate = self.build_surrogate(&p)?;
            Ok::<_, Error>(
                others
                    .iter()
                    .map(|other| self.compute_derivative(&surrogate, &p, other))
                    .collect::<Option<Vec<_>>>(),
            )
        };
        let central_difference =
            |(below, above): (&f64, f64)| 0.5 * (below - above) * (axis.step / axis.gradient_step);
        let sides =
            compute_gradient(-axis.gradient_step)?.zip(compute_gradient(axis.gradient_step)?);
        Ok(sides.map(|(below, above)| below.iter().zip(above).map(central_difference).collect()))
    }

    /// The central difference of `surrogate` at `p` along `axis`, with `axis.step` as the unit.
    fn compute_derivative(
        &self,
        surrogate: &Surrogate<'_>,
        p: &[f64],
        axis: &InformationAxis,
    ) -> Option<f64> {
        self.evaluate_both_sides(surrogate, p, axis.index, axis.step)
            .map(|[below, above]| 0.5 * (above - below))
    }

    /// The steps and the curvature of coordinate `index`. The inner error says why it has no standard error.
    pub fn find_axis(&self, index: usize) -> Result<Result<InformationAxis, Standing>> {
        const MIN_FRACTION: f64 = 1e-10;
        let step = match self.select_step_size(index) {
            Ok(step) => step,
            Err(standing) => return Ok(Err(standing)),
        };
        let mut axis = InformationAxis { index, step, gradient_step: step, curvature: 0.0 };
        let sides =
            self.evaluate_both_sides(&self.surrogate, self.p, index, step).unwrap_or_default();
        let complete_information = (2.0 * (self.surrogate)(self.p) - sides[0] - sides[1]).abs();
        // The observed information can be a tiny fraction of the complete-data information, and is then lost to
        // rounding unless `gradient_step` grows.
        for growth in [1.0, 30.0, 1e3, 1e4] {
            axis.gradient_step = growth * step;
            let Some(column) = self.compute_column(&axis, &[axis])? else { break };
            axis.curvature = column[0];
            if column[0].abs() > complete_information * (1e-3 / (growth * growth)).max(MIN_FRACTION)
            {
                let radius = step * (self.target_difference / column[0].abs()).sqrt();
                let is_interior = [-radius, radius].iter().all(|&change| {
                    self.likelihood.displace_checked(self.p, index, change).is_some()
                });
                return Ok(if is_interior { Ok(axis) } else { Err(Standing::Boundary) });
            }
        }
        Ok(Err(Standing::NotIdentified))
    }

    /// The curvature of `axis` as a multiple of that from a second difference of the objective itself. It is
    /// `None` where that difference is too small to be accurate.
    pub fn compute_curvature_ratio(&self, axis: &InformationAxis) -> Option<f64> {
        if axis.gradient_step != axis.step || self.exact.is_some() {
            return None;
        }
        let objective = Self::wrap_objective(self.likelihood);
        let multiple = (self.target_difference / axis.curvature.abs()).sqrt();
        let [below, above] =
            self.evaluate_both_sides(&objective, self.p, axis.index, multiple * axis.step)?;
        let centre = objective(self.p);
        let is_accurate = self.target_difference > 1e-12 * (1.0 + centre.abs());
        is_accurate.then(|| self.target_difference / (2.0 * centre - below - above).abs())
    }

    /// The information matrix of `axes`, scaled to a unit diagonal, and the norm of the gradient in those units.
    pub fn compute_correlations(&self, axes: &[InformationAxis]) -> Result<(DMatrix<f64>, f64)> {
        let column = |i: usize| {
            let create_boundary_error = || {
                Error::boundary("the model is too near the edge of its family for standard errors")
            };
            self.compute_column(&axes[i], &axes[i..])?.ok_or_else(create_boundary_error)
        };
        let columns: Vec<_> = parallel::map(0..axes.len(), column);
        let columns = columns.into_iter().collect::<Result<Vec<_>>>()?;
        let sqrt_curvature = |i: usize| axes[i].curvature.abs().sqrt();
        let entry = |i: usize, j: usize| {
            columns[i.min(j)][i.abs_diff(j)] / sqrt_curvature(i) / sqrt_curvature(j)
        };
        let derivative = |i: usize| {
            self.compute_derivative(&self.surrogate, self.p, &axes[i]).unwrap_or(0.0)
                / sqrt_curvature(i)
        };
        let gradient_norm = (0..axes.len()).map(|i| derivative(i).powi(2)).sum::<f64>().sqrt();
        Ok((DMatrix::from_fn(axes.len(), axes.len(), entry), gradient_norm))
    }
}

/// Sorts `axes` by decreasing `gradient_step / step`. Each Hessian column differences only the gradient
/// entries of its own and later axes, so the least accurate entries must come first.
pub(super) fn sort_axes(axes: &mut [InformationAxis]) {
    axes.sort_by(|a, b| (b.gradient_step / b.step).total_cmp(&(a.gradient_step / a.step)));
}
