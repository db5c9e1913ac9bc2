//! The kernel, the M step and the named parameters of a [`Product`].

use super::{ColumnFamily, Product, ProductColumn, dispatch};
use crate::Result;
use crate::distributions::counts::{CategoryKernel, MAX_KERNEL_LEVEL_COUNT};
use crate::distributions::pair::apply_floor_at;
use crate::family::batch::{Kernel, Layout, combine_kernels};
use crate::family::*;
use crate::numeric::Real;

impl Estimable for Product {
    verified_normalization!();

    fn sum_count(&self) -> usize {
        self.last_column().sums.end
    }

    fn centre_at(&self, x: &[f64], centre: &mut [f64]) {
        for (c, &x) in self.columns().zip(x) {
            dispatch!(c.factor, |f| f.centre_at(&[x], &mut centre[c.standard]));
        }
    }

    fn estimate(
        &self,
        centre: &[f64],
        sums: SufficientStatistics<'_>,
        p: &mut [f64],
    ) -> Result<EstimateStatus> {
        let mut status = EstimateStatus::Done;
        self.try_for_each_column(&mut |c| {
            let (centre, p) = (&centre[c.standard], &mut p[c.standard]);
            let sums = sums.at_column(c.index, &sums.values[c.sums]);
            status = status.max(dispatch!(c.factor, |f| f.estimate(centre, sums, p))?);
            Ok(())
        })?;
        Ok(status)
    }

    fn apply_floor(
        &self,
        floor: VarianceFloor<'_>,
        p: &mut [f64],
        floored: &mut Vec<FlooredVariance>,
    ) {
        for c in self.columns().filter(|_| floor.is_active()) {
            let p = &mut p[c.standard];
            dispatch!(c.factor, |f| apply_floor_at(f, c.index, floor, p, floored));
        }
    }

    fn write_gradient(&self, target: &[f64], p: &[f64], gradient: &mut [f64]) -> bool {
        self.columns().all(|c| {
            let (target, p, gradient) =
                (&target[c.standard], &p[c.standard], &mut gradient[c.standard]);
            dispatch!(c.factor, |f| f.write_gradient(target, p, gradient))
        })
    }

    fn compute_narrowing_gain(&self, p: &[f64], reference: &[f64]) -> f64 {
        let compute_gain = |c: &ProductColumn| {
            let (p, reference) = (&p[c.standard], &reference[c.standard]);
            dispatch!(c.factor, |f| f.compute_narrowing_gain(p, reference))
        };
        self.columns().map(compute_gain).sum()
    }

    fn write_features(&self, x: &[f64], out: &mut Vec<f64>) {
        self.columns()
            .zip(x)
            .for_each(|(c, &x)| dispatch!(c.factor, |f| f.write_features(&[x], out)));
    }

    fn sort_key(&self, p: &[f64], out: &mut Vec<f64>) {
        self.columns().for_each(|c| dispatch!(c.factor, |f| f.sort_key(&p[c.standard], out)));
    }

    fn describe(&self, p: &[f64], out: &mut Vec<Quantity>) {
        for c in self.columns() {
            let (start, p) = (out.len(), &p[c.standard]);
            Quantity::describe_with_offset(out, c.index, |out| {
                dispatch!(c.factor, |f| f.describe(p, out))
            });
            out[start..]
                .iter_mut()
                .for_each(|quantity| quantity.set_labels(self.schema(), c.index));
        }
    }

    fn displace(&self, p: &mut [f64], index: usize, change: f64) {
        let c = &self.0.columns[self.0.columns.partition_point(|c| c.standard.end <= index)];
        let (p, index) = (&mut p[c.standard], index - c.standard.start);
        dispatch!(c.factor, |f| f.displace(p, index, change));
    }

    fn mismatch(&self, reference: &[f64], p: &[f64]) -> f64 {
        let compute_term = |c: &ProductColumn| {
            let (reference, p) = (&reference[c.standard], &p[c.standard]);
            dispatch!(c.factor, |f| f.mismatch(reference, p))
        };
        self.columns().map(compute_term).sum()
    }

    fn has_newton_step(&self) -> bool {
        self.0.groups.iter().any(|(factor, _)| dispatch!(factor, |f| f.has_newton_step()))
    }

    fn needs_start(&self) -> bool {
        self.0.groups.iter().any(|(factor, _)| dispatch!(factor, |f| f.needs_start()))
    }

    /// One kernel for all the columns of each family, whether or not they are adjacent.
    fn kernel<T: Real>(&self, layout: &Layout<'_>) -> Box<dyn Kernel<T>> {
        let (mut kernels, mut categorical_sites) = (Vec::new(), Vec::new());
        for (factor, offsets) in &self.0.groups {
            let layout = layout.offset_sites_by(offsets);
            match factor.level_count {
                1..=MAX_KERNEL_LEVEL_COUNT => {
                    categorical_sites
                        .extend(layout.sites().iter().map(|&site| (site, factor.level_count)));
                }
                _ => kernels.push(dispatch!(factor, |f| layout.kernel(f))),
            }
        }
        if !categorical_sites.is_empty() {
            kernels.push(Box::new(CategoryKernel::new(layout, categorical_sites)));
        }
        combine_kernels(kernels)
    }

    fn missing_data_kernel<T: Real>(&self, layout: &Layout<'_>) -> Box<dyn Kernel<T>> {
        self.kernel(layout)
    }

    fn list_missing_groups(&self, sizes: &mut Vec<usize>) {
        sizes.extend(self.columns().map(|_| 1));
    }

    fn expected_sums(&self, p: &[f64], centre: &[f64], out: &mut [f64]) {
        for c in self.columns() {
            let (p, centre, out) = (&p[c.standard], &centre[c.standard], &mut out[c.sums]);
            dispatch!(c.factor, |f| f.expected_sums(p, centre, out));
        }
    }

    fn count_redundant_dimensions(&self) -> usize {
        self.columns().map(|c| dispatch!(c.factor, |f| f.count_redundant_dimensions())).sum()
    }
}
