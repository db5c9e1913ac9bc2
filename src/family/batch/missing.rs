//! The kernel of any family whose columns are missing all together or not at all.

use super::{Block, IndicatorKernel, Kernel, Layout, Site};
use crate::family::{Estimable, observed_width};
use crate::numeric::{Real, linalg::add_scaled};
use crate::simd::elementwise::{add_where, count_missing_values, replace_missing, split_weights};

/// The default kernel of `family` for blocks in which NaN marks a missing value.
pub(crate) fn create_missing_data_kernel<T: Real>(
    family: &impl Estimable,
    layout: &Layout<'_>,
) -> Box<dyn Kernel<T>> {
    match IndicatorKernel::for_count_family(family, layout) {
        Some(kernel) => Box::new(kernel),
        None => Box::new(MissingDataKernel::new(family, layout)),
    }
}

/// One site, scored and summed by the family's own kernel with placeholders in the missing values.
struct MaskedSite<T: Real> {
    site: Site,
    kernel: Box<dyn Kernel<T>>,
    /// The site's columns, with placeholders for the missing values.
    with_placeholders: Block<T>,
    /// Each row's number of missing values.
    missing_counts: Vec<T>,
    /// What a missing row adds to each component's sums.
    expected: Vec<f64>,
}

/// Scores a site's missing rows as zero, and adds their expected statistics to the sums.
pub(crate) struct MissingDataKernel<T: Real> {
    sites: Vec<MaskedSite<T>>,
    placeholders: Vec<T>,
    sum_stride: usize,
    scratch: Block<T>,
    base_measure: Block<T>,
}

impl<T: Real> MissingDataKernel<T> {
    pub fn new(family: &impl Estimable, layout: &Layout<'_>) -> Self {
        let create_masked_site = |&site: &Site| {
            let mut expected = vec![0.0; layout.components() * family.sum_count()];
            for (c, out) in expected.chunks_exact_mut(family.sum_count().max(1)).enumerate() {
                let coordinate_count = family.standard_count();
                family.expected_sums(
                    &layout.coordinates(c, site)[..coordinate_count],
                    &layout.centre(c, site)[..coordinate_count],
                    out,
                );
            }
            let kernel = family.kernel(&layout.restrict_to_site(Site { column: 0, ..site }));
            MaskedSite {
                site,
                kernel,
                with_placeholders: Block::default(),
                missing_counts: Vec::new(),
                expected,
            }
        };
        Self {
            sites: layout.sites().iter().map(create_masked_site).collect(),
            placeholders: (0..observed_width(family))
                .map(|j| T::of(family.support(j).get_placeholder()))
                .collect(),
            sum_stride: layout.sum_stride(),
            scratch: Block::default(),
            base_measure: Block::default(),
        }
    }
}

impl<T: Real> Kernel<T> for MissingDataKernel<T> {
    fn load(&mut self, x: &Block<T>) {
        for MaskedSite { site, kernel, with_placeholders, missing_counts, .. } in &mut self.sites {
            with_placeholders.reshape(x.rows(), self.placeholders.len());
            for (j, &placeholder) in self.placeholders.iter().enumerate() {
                replace_missing(
                    x.column(site.column + j),
                    T::of(0.0),
                    placeholder,
                    with_placeholders.column_mut(j),
                );
            }
            count_missing_values(
                x,
                site.column..site.column + with_placeholders.width(),
                missing_counts,
            );
            kernel.load(with_placeholders);
        }
    }

    fn score(&mut self, x: &Block<T>, out: &mut Block<T>) {
        self.scratch.reshape(x.rows(), out.width());
        self.base_measure.reshape(x.rows(), 1);
        for MaskedSite { kernel, with_placeholders, missing_counts, .. } in &mut self.sites {
            self.scratch.fill(0.0);
            self.base_measure.fill(0.0);
            kernel.score(with_placeholders, &mut self.scratch);
            kernel.add_deferred(with_placeholders, self.base_measure.column_mut(0));
            for c in 0..out.width() {
                add_where(
                    missing_counts,
                    [self.scratch.column(c), self.base_measure.column(0)],
                    out.column_mut(c),
                );
            }
        }
    }

    fn accumulate(&mut self, x: &Block<T>, weights: &Block<T>, sums: &mut [f64]) {
        self.scratch.reshape(x.rows(), weights.width());
        for MaskedSite { site, kernel, with_placeholders, missing_counts, expected } in
            &mut self.sites
        {
            let sum_count = expected.len() / weights.width();
            for c in 0..weights.width() {
                let missing_weight =
                    split_weights(missing_counts, weights.column(c), self.scratch.column_mut(c));
                add_scaled(
                    &mut sums[c * self.sum_stride + site.sum..],
                    missing_weight,
                    &expected[c * sum_count..][..sum_count],
                );
            }
            kernel.accumulate(with_placeholders, &self.scratch, sums);
        }
    }
}
