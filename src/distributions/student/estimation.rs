//! The M step: that of a normal on reweighted rows, and a Newton step in the degrees of freedom and the scale.

use super::DynamicStudentT;
use super::kernel::{SCALE_SUM_COUNT, StudentKernel, term};
use crate::Result;
use crate::distributions::latent_scale::{LatentScale, ScaleStatistics};
use crate::distributions::normal::completion::Completed;
use crate::distributions::normal::{factor, triangle};
use crate::family::batch::{Kernel, Layout, combine_member_kernels};
use crate::family::*;
use crate::geometry::Manifold;
use crate::numeric::{Buffer, Real};

/// The Newton step is taken only if plain EM changes the logarithm of the scale matrix by less than this.
const MAX_NEWTON_LOG_CHANGE: f64 = 0.3;

impl DynamicStudentT {
    /// Plain EM for the location and the scale matrix. `mean_weight` is the average posterior mean of `w`.
    fn estimate_normal(
        &self,
        centre: &[f64],
        sums: SufficientStatistics<'_>,
        mean_weight: f64,
        normal: &mut [f64],
    ) -> Result<EstimateStatus> {
        // The location divides the sums by the total of `w`, and the scatter about it by that of the row weights.
        let (d, mut values) = (self.d(), Buffer::from(&sums.values[..self.normal().dim()]));
        let (first, second) = values.split_at_mut(d);
        first.iter_mut().for_each(|sum| *sum /= mean_weight);
        let pairs = (0..d).flat_map(|i| (0..=i).map(move |j| (i, j)));
        for (sum, (i, j)) in second.iter_mut().zip(pairs) {
            *sum += (1.0 - mean_weight) * first[i] * (first[j] / sums.weight);
        }
        normal.fill(0.0);
        self.normal().estimate(centre, SufficientStatistics { values: &values, ..sums }, normal)
    }

    /// Replaces the `normal` coordinates of plain EM by those of a Newton step, and returns its dispersion.
    /// `averages` are those of `term`.
    fn take_newton_step(
        &self,
        statistics: ScaleStatistics,
        averages: &[f64],
        floor: VarianceFloor<'_>,
        normal: &mut [f64],
    ) -> f64 {
        let (count, dispersion) = (0.5 * self.d() as f64, statistics.scale.dispersion);
        let solve_dispersion = |statistics: ScaleStatistics| match self.known_degrees {
            Some(_) => dispersion,
            None => statistics.estimate_by_newton(0.5 / (1.0 + count)),
        };
        // Multiplies the scale matrix by `e^log_factor`, and returns whether it is then at the floor.
        let rescale = |normal: &mut [f64], log_factor: f64| {
            let (mut floored, factor) = (Vec::new(), (0.5 * log_factor).exp());
            normal[self.d()..].iter_mut().for_each(|x| *x *= factor);
            self.normal().apply_floor(floor, normal, &mut floored);
            !floored.is_empty()
        };
        if rescale(normal, 0.0) {
            return solve_dispersion(statistics);
        }
        let [residual, information, cross] =
            [term::RESIDUAL, term::SCALE_INFORMATION, term::CROSS_CURVATURE].map(|j| averages[j]);
        let em_change = (-residual / count).ln_1p();
        if !(em_change.abs() < MAX_NEWTON_LOG_CHANGE && information > 0.0) {
            // Parameter expansion (Kent, Tyler and Vardi, 1994), which never lowers the likelihood.
            rescale(normal, -averages[term::WEIGHT].ln());
            return dispersion;
        }
        let joint_dispersion = solve_dispersion(ScaleStatistics {
            score: statistics.score - cross * residual / information,
            curvature: statistics.curvature + cross * cross / information,
            ..statistics
        });
        let change = (count * em_change + cross * (joint_dispersion - dispersion)) / information;
        // The derivative along the straight line to the new coordinates, on which a step is shortened.
        let derivative = statistics.score * (joint_dispersion - dispersion)
            - 2.0 * residual * (0.5 * change).exp_m1();
        let mut joint = Buffer::from(&*normal);
        if derivative >= 0.0 && change.abs() < 1.0 && !rescale(&mut joint, change - em_change) {
            normal.copy_from_slice(&joint);
            return joint_dispersion;
        }
        // Separate steps each raise the likelihood at first.
        rescale(normal, (count * em_change / information).clamp(-1.0, 1.0) - em_change);
        solve_dispersion(statistics)
    }
}

/// The sums are those of a normal with each row weighted by the posterior mean of `w`, and then those of `term`.
impl Estimable for DynamicStudentT {
    fn sum_count(&self) -> usize {
        self.normal().dim() + SCALE_SUM_COUNT
    }

    fn has_newton_step(&self) -> bool {
        true
    }

    fn centre_at(&self, x: &[f64], centre: &mut [f64]) {
        centre[..x.len()].copy_from_slice(x);
    }

    fn estimate(
        &self,
        centre: &[f64],
        sums: SufficientStatistics<'_>,
        p: &mut [f64],
    ) -> Result<EstimateStatus> {
        let (d, totals) = (self.d(), &sums.values[self.normal().dim()..]);
        let averages: Buffer = totals.iter().map(|sum| sum / totals[term::COUNT]).collect();
        let dispersion = self.known_degrees.map_or(averages[term::COUNT + 2], |known| 2.0 / known);
        let statistics = ScaleStatistics {
            scale: LatentScale { mean: averages[term::COUNT + 1], dispersion },
            relative_mean: match dispersion * averages[term::RESIDUAL] {
                excess if excess > -0.5 => 1.0 + excess,
                _ => averages[term::WEIGHT],
            },
            score: averages[term::SCORE],
            curvature: averages[term::CURVATURE],
        };
        self.write_scale(statistics.scale, p);
        let normal = &mut p[..d * (d + 1)];
        let sums = SufficientStatistics { weight: totals[term::COUNT], ..sums };
        if self.estimate_normal(centre, sums, averages[term::WEIGHT], normal)?
            == EstimateStatus::Recentre
        {
            return Ok(EstimateStatus::Recentre);
        }
        let scale = if sums.keeps_latents {
            let factor = statistics.relative_mean.sqrt().recip();
            normal[d..].iter_mut().for_each(|x| *x *= factor);
            statistics.estimate_by_em()
        } else {
            let dispersion = self.take_newton_step(statistics, &averages, sums.floor, normal);
            LatentScale { mean: 1.0, dispersion }
        };
        self.write_scale(scale, p);
        Ok(EstimateStatus::Done)
    }

    fn apply_floor(
        &self,
        floor: VarianceFloor<'_>,
        p: &mut [f64],
        floored: &mut Vec<FlooredVariance>,
    ) {
        self.normal().apply_floor(floor, &mut p[..self.normal().standard_count()], floored);
    }

    fn write_gradient(&self, target: &[f64], p: &[f64], gradient: &mut [f64]) -> bool {
        let ([relative, origin], root) = self.to_relative_normals(target, p);
        factor::write_gradient(self.d(), &relative, &origin, &mut gradient[..origin.len()]);
        gradient[..self.d()].iter_mut().for_each(|x| *x *= root);
        let score = self.split(p).1.compute_score(self.split(target).1);
        self.write_scale(LatentScale { mean: 0.0, dispersion: score }, gradient);
        true
    }

    fn compute_narrowing_gain(&self, p: &[f64], reference: &[f64]) -> f64 {
        self.normal().compute_narrowing_gain(self.split(p).0, self.split(reference).0)
    }

    fn write_features(&self, x: &[f64], out: &mut Vec<f64>) {
        out.extend(x);
    }

    fn sort_key(&self, p: &[f64], out: &mut Vec<f64>) {
        out.extend(self.split(p).0);
    }

    fn describe(&self, p: &[f64], out: &mut Vec<Quantity>) {
        let d = self.d();
        let in_column = |j, quantity| self.normal().in_column(j, quantity);
        let scales: Buffer = (0..d).map(|j| self.compute_scale_entry(p, j, j).sqrt()).collect();
        out.extend((0..d).map(|j| in_column(j, Quantity::real("location", p[j]))));
        out.extend(
            (0..d).map(|j| {
                in_column(j, Quantity::positive("scale", scales[j]).with_floor_columns(1))
            }),
        );
        out.extend(triangle(d).filter(|(i, j)| i < j).map(|(i, j)| {
            let correlation = self.compute_scale_entry(p, i, j) / scales[i] / scales[j];
            Quantity::correlation("correlation", correlation).column(i).column(j)
        }));
        if self.known_degrees.is_none() {
            out.push(Quantity::positive("degrees", self.get_degrees(p)));
        }
    }

    /// The mean of the latent scale is redundant, so it is not changed.
    fn displace(&self, p: &mut [f64], index: usize, change: f64) {
        match index.checked_sub(self.normal().standard_count()) {
            None => self.normal().displace(p, index, change),
            Some(0) => {}
            Some(_) => p[index] += change,
        }
    }

    fn mismatch(&self, reference: &[f64], p: &[f64]) -> f64 {
        self.normal().mismatch(self.split(reference).0, self.split(p).0)
    }

    fn kernel<T: Real>(&self, layout: &Layout<'_>) -> Box<dyn Kernel<T>> {
        combine_member_kernels(layout, |column, p, centre| {
            Box::new(StudentKernel::new(*self, column, false, [p, centre]))
        })
    }

    fn missing_data_kernel<T: Real>(&self, layout: &Layout<'_>) -> Box<dyn Kernel<T>> {
        combine_member_kernels(layout, |column, p, centre| {
            let (location, lower) = self.split(p).0.split_at(self.d());
            let complete = Box::new(StudentKernel::new(*self, 0, true, [p, centre]));
            Box::new(Completed::new(column, location, lower, complete, true))
        })
    }

    fn list_missing_groups(&self, sizes: &mut Vec<usize>) {
        self.normal().list_missing_groups(sizes);
    }

    fn count_redundant_dimensions(&self) -> usize {
        1
    }
}
