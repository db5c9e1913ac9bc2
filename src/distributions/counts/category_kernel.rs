//! The kernel of many categorical columns with few levels each, as in a latent class model.

use crate::family::batch::{Block, Kernel, Layout, Site};
use crate::numeric::{Real, special};

/// The most levels in a column of a [`CategoryKernel`], whose time for each block grows with their number.
pub(crate) const MAX_KERNEL_LEVEL_COUNT: usize = 256;

/// The number of components that one lookup serves.
const GROUP_SIZE: usize = 4;

/// One value for each component of a group.
type GroupValues = [f64; GROUP_SIZE];

/// Converts each value to an index into tables that have an entry for each level of each site, and one more for
/// a missing value. An entry holds a group of components, so a row costs one vector addition for each column.
pub(crate) struct CategoryKernel {
    /// Each site, and its number of levels.
    sites: Vec<(Site, usize)>,
    /// Whether the sites are Bernoulli: their coordinate is a logit, and only level 1 has a sum.
    is_bernoulli: bool,
    sum_stride: usize,
    /// The table of each group of components, one after another. A missing value has the log-probability 0.
    log_probabilities: Vec<GroupValues>,
    /// Scratch: the table of one group's total weights.
    totals: Vec<GroupValues>,
    /// The table index of each value of the block, in row-major order.
    indices: Vec<u32>,
    /// Scratch: one group's log-densities or weights in each row.
    rows: Vec<GroupValues>,
}

impl CategoryKernel {
    /// The kernel of categorical `sites`, each with its number of levels.
    pub fn new(layout: &Layout<'_>, sites: Vec<(Site, usize)>) -> Self {
        Self::from_sites(layout, sites, false)
    }

    /// The kernel of the Bernoulli sites of `layout`.
    pub fn for_bernoulli(layout: &Layout<'_>) -> Self {
        Self::from_sites(layout, layout.sites().iter().map(|&site| (site, 2)).collect(), true)
    }

    fn from_sites(layout: &Layout<'_>, sites: Vec<(Site, usize)>, is_bernoulli: bool) -> Self {
        let table_length: usize = sites.iter().map(|(_, level_count)| level_count + 1).sum();
        let group_count = layout.components().div_ceil(GROUP_SIZE);
        let mut log_probabilities = vec![[0.0; GROUP_SIZE]; group_count * table_length];
        for component in 0..layout.components() {
            let mut start = component / GROUP_SIZE * table_length;
            for &(site, level_count) in &sites {
                let coordinates = layout.coordinates(component, site);
                let coordinates = match is_bernoulli {
                    true => &special::log_probabilities(coordinates[0])[..],
                    false => &coordinates[..level_count],
                };
                for (entry, &log) in log_probabilities[start..].iter_mut().zip(coordinates) {
                    entry[component % GROUP_SIZE] = log;
                }
                start += level_count + 1;
            }
        }
        let (totals, sum_stride) = (vec![[0.0; GROUP_SIZE]; table_length], layout.sum_stride());
        Self {
            sites,
            is_bernoulli,
            sum_stride,
            log_probabilities,
            totals,
            indices: Vec::new(),
            rows: Vec::new(),
        }
    }

    /// Sets `rows` to the log-densities under the components of `group`.
    fn score_group(&mut self, group: usize) {
        let table = &self.log_probabilities[group * self.totals.len()..];
        for (row, indices) in self.rows.iter_mut().zip(self.indices.chunks_exact(self.sites.len()))
        {
            *row = indices
                .iter()
                .fold([0.0; GROUP_SIZE], |sum, &index| add(sum, table[index as usize]));
        }
    }

    /// Adds the statistics of the `component_count` components of `group`, whose weights are in `rows`.
    fn accumulate_group(&mut self, group: usize, component_count: usize, sums: &mut [f64]) {
        let totals = &mut self.totals[..];
        totals.fill([0.0; GROUP_SIZE]);
        for (&row, indices) in self.rows.iter().zip(self.indices.chunks_exact(self.sites.len())) {
            for &index in indices {
                totals[index as usize] = add(totals[index as usize], row);
            }
        }
        let (table, mut start) = (&self.log_probabilities[group * totals.len()..], 0);
        for &(site, level_count) in &self.sites {
            for lane in 0..component_count {
                let sums = &mut sums[(group * GROUP_SIZE + lane) * self.sum_stride + site.sum..];
                let missing_weight = totals[start + level_count][lane];
                for (sum, index) in
                    sums.iter_mut().zip(start + usize::from(self.is_bernoulli)..start + level_count)
                {
                    *sum += totals[index][lane];
                    if missing_weight > 0.0 {
                        *sum += missing_weight * table[index][lane].exp();
                    }
                }
            }
            start += level_count + 1;
        }
    }
}

#[inline(always)]
fn add(a: GroupValues, b: GroupValues) -> GroupValues {
    std::array::from_fn(|lane| a[lane] + b[lane])
}

impl<T: Real> Kernel<T> for CategoryKernel {
    fn load(&mut self, x: &Block<T>) {
        /// Adding this to a small integer leaves that integer in the low bits.
        const MANTISSA_SHIFT: f64 = (1_u64 << 52) as f64;
        self.indices.resize(x.padded_rows() * self.sites.len(), 0);
        self.rows.resize(x.padded_rows(), [0.0; GROUP_SIZE]);
        let mut start = 0;
        for (position, &(site, level_count)) in self.sites.iter().enumerate() {
            let (missing_code, shift) = (level_count as f64, MANTISSA_SHIFT + start as f64);
            for (indices, code) in
                self.indices.chunks_exact_mut(self.sites.len()).zip(x.column(site.column))
            {
                let code = if code.f64() < missing_code { code.f64() } else { missing_code };
                indices[position] = (code + shift).to_bits() as u32;
            }
            start += level_count + 1;
        }
    }

    fn score(&mut self, _: &Block<T>, out: &mut Block<T>) {
        for component in 0..out.width() {
            if component % GROUP_SIZE == 0 {
                self.score_group(component / GROUP_SIZE);
            }
            for (out, row) in out.column_mut(component).iter_mut().zip(&self.rows) {
                *out += T::of(row[component % GROUP_SIZE]);
            }
        }
    }

    fn accumulate(&mut self, _: &Block<T>, weights: &Block<T>, sums: &mut [f64]) {
        for group in 0..weights.width().div_ceil(GROUP_SIZE) {
            let component_count = GROUP_SIZE.min(weights.width() - group * GROUP_SIZE);
            for lane in 0..component_count {
                let column = weights.column(group * GROUP_SIZE + lane);
                self.rows.iter_mut().zip(column).for_each(|(row, weight)| row[lane] = weight.f64());
            }
            self.accumulate_group(group, component_count, sums);
        }
    }
}
