//! The kernel trait, and the list of distributions that one serves.

use smallvec::SmallVec;

use crate::data::Dataset;
use crate::family::{Estimable, observed_width};
use crate::numeric::Real;
use crate::simd::Block;

/// Scores and sums blocks for the distributions in a [`Layout`]. Each thread has its own.
///
/// For each block the order is `load`, `score`, `accumulate`. The caller may skip `score`, except for a
/// family with latent variables.
pub trait Kernel<T: Real>: Send {
    /// Does the work on `x` that scoring and summing share.
    fn load(&mut self, _x: &Block<T>) {}

    /// Adds each component's log-density, less the deferred terms, to its column of `out`.
    fn score(&mut self, x: &Block<T>, out: &mut Block<T>);

    /// Adds each component's statistics, weighted by its column of `weights`, to its sums.
    fn accumulate(&mut self, x: &Block<T>, weights: &Block<T>, sums: &mut [f64]);

    /// Appends the columns whose base measure `score` leaves out. It is the same for every
    /// component and every iteration, so a fit adds it up once.
    fn collect_deferred_columns(&self, _columns: &mut Vec<usize>) {}

    /// Adds those base measures to `out`.
    fn add_deferred(&mut self, _x: &Block<T>, _out: &mut [T]) {}
}

/// Where one factor of a model begins: in the row, in a component's coordinates and in its sums.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Site {
    /// The first of its observed columns.
    pub column: usize,
    /// The first of its standard coordinates.
    pub coordinate: usize,
    /// The first of its sums.
    pub sum: usize,
}

impl Site {
    /// The distance from a factor of this family to the next factor.
    pub(crate) fn extent(family: &impl Estimable) -> Self {
        Self {
            column: observed_width(family),
            coordinate: family.standard_count(),
            sum: family.sum_count(),
        }
    }

    /// This site, advanced by `step_count` times `step`.
    pub(crate) fn advance_by(self, step_count: usize, step: Self) -> Self {
        Self {
            column: self.column + step_count * step.column,
            coordinate: self.coordinate + step_count * step.coordinate,
            sum: self.sum + step_count * step.sum,
        }
    }
}

/// The distributions that a [`Kernel`] serves: one for each component at each site.
#[derive(Clone, Debug)]
pub struct Layout<'a> {
    coordinates: &'a [f64],
    centres: &'a [f64],
    components: usize,
    stride: Site,
    sites: SmallVec<Site, 1>,
    has_missing: bool,
    is_tied: bool,
    is_sparse: bool,
}

impl<'a> Layout<'a> {
    /// `components` distributions of `family`, stored contiguously, whose columns begin at `column`.
    pub(crate) fn new(
        family: &impl Estimable,
        components: usize,
        column: usize,
        coordinates: &'a [f64],
        centres: &'a [f64],
    ) -> Self {
        let sites = SmallVec::from([Site { column, ..Site::default() }]);
        Self { sites, ..Self::with_stride(Site::extent(family), components, coordinates, centres) }
    }

    /// The same for any component, from the first column.
    pub(crate) fn for_components<T: Real>(
        component: &(impl super::component::Component<T> + ?Sized),
        component_count: usize,
        coordinates: &'a [f64],
        centres: &'a [f64],
    ) -> Self {
        let stride = Site {
            column: component.column_count(),
            coordinate: component.standard_count(),
            sum: component.sum_count(),
        };
        Self::with_stride(stride, component_count, coordinates, centres)
    }

    fn with_stride(
        stride: Site,
        components: usize,
        coordinates: &'a [f64],
        centres: &'a [f64],
    ) -> Self {
        let sites = SmallVec::from([Site::default()]);
        Self {
            coordinates,
            centres,
            components,
            stride,
            sites,
            has_missing: false,
            is_tied: false,
            is_sparse: false,
        }
    }

    /// The same, for blocks that may hold NaNs if `has_missing`.
    pub(crate) fn with_missing_values(self, has_missing: bool) -> Self {
        Self { has_missing, ..self }
    }

    /// The same, for the blocks of `data`, which may hold NaNs or be sparse.
    pub(crate) fn with_blocks_of<T: Real>(self, data: &Dataset<'_, T>) -> Self {
        Self { has_missing: data.has_missing(), is_sparse: data.has_sparse_blocks(), ..self }
    }

    /// The same, for sparse blocks if `is_sparse`.
    pub(crate) fn with_sparse_blocks(self, is_sparse: bool) -> Self {
        Self { is_sparse, ..self }
    }

    /// Whether the blocks hold only their non-zero values.
    pub(crate) fn is_sparse(&self) -> bool {
        self.is_sparse
    }

    /// The same, for components that share their covariance if `is_tied`.
    pub(crate) fn with_tied_covariance(self, is_tied: bool) -> Self {
        Self { is_tied, ..self }
    }

    /// Whether the components share their covariance, so that only the total of their second moments is needed.
    pub(crate) fn is_tied(&self) -> bool {
        self.is_tied
    }

    /// The layout restricted to `site`, for blocks with no missing values.
    pub(crate) fn restrict_to_site(&self, site: Site) -> Self {
        Self { sites: SmallVec::from([site]), has_missing: false, ..*self }
    }

    /// The layout of the sites that satisfy `predicate`, and that of the others.
    pub(crate) fn partition_sites(&self, predicate: impl Fn(&Site) -> bool) -> (Self, Self) {
        let (selected, others) = self.sites.iter().copied().partition(predicate);
        (Self { sites: selected, ..*self }, Self { sites: others, ..*self })
    }

    /// Whether the blocks may hold NaNs.
    pub fn has_missing(&self) -> bool {
        self.has_missing
    }

    /// The family's kernel for these distributions, with or without missing values.
    pub fn kernel<T: Real>(&self, family: &impl Estimable) -> Box<dyn Kernel<T>> {
        if self.has_missing { family.missing_data_kernel(self) } else { family.kernel(self) }
    }

    /// Each component's distribution at each site, as (component, site).
    pub fn members(&self) -> impl Iterator<Item = (usize, Site)> {
        (0..self.components).flat_map(|c| self.sites.iter().map(move |&site| (c, site)))
    }

    /// The layout in which each site is replaced by `site + i * step` for each `i` in `steps`.
    pub(crate) fn offset_sites(&self, steps: std::ops::Range<usize>, step: Site) -> Self {
        let sites =
            (self.sites.iter()).flat_map(|site| steps.clone().map(|i| site.advance_by(i, step)));
        Self { sites: sites.collect(), ..*self }
    }

    /// The layout in which each site is replaced by `site + offset` for each of `offsets`.
    pub(crate) fn offset_sites_by(&self, offsets: &[Site]) -> Self {
        let sites = (self.sites.iter())
            .flat_map(|site| offsets.iter().map(|&offset| site.advance_by(1, offset)));
        Self { sites: sites.collect(), ..*self }
    }

    /// The number of components.
    pub fn components(&self) -> usize {
        self.components
    }

    /// The sites.
    pub fn sites(&self) -> &[Site] {
        &self.sites
    }

    /// The standard coordinates to score by. Those of later sites follow them.
    pub fn coordinates(&self, component: usize, site: Site) -> &'a [f64] {
        &self.coordinates[component * self.stride.coordinate + site.coordinate..]
    }

    /// The standard coordinates to take sums about. Those of later sites follow them.
    pub fn centre(&self, component: usize, site: Site) -> &'a [f64] {
        &self.centres[component * self.stride.coordinate + site.coordinate..]
    }

    /// The distance from one component's sums to the next one's.
    pub fn sum_stride(&self) -> usize {
        self.stride.sum
    }
}
