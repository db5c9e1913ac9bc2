//! A data set bound to a family's columns, and read one checked block at a time.

mod blocks;
mod derived;
mod precision;
mod repeats;
mod sparse;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use super::missing::MissingSummary;
use super::{
    Covariance, Observations, Recoded, Resolution, Schema, SequenceLayout, Support, locate_in_table,
};
use crate::error::{require_count, require_non_negative};
use crate::numeric::Real;
use crate::simd::{Block, sparse::SparseRows};
use crate::{Error, Result};

/// Data sets of up to this many values may be cached as blocks between passes.
const MAX_CACHED_VALUE_COUNT: usize = 1 << 19;

/// How a row outside the support is handled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OutsideRows {
    /// An error, as in fitting.
    Reject,
    /// Listed in `Batch::outside`, so that scoring can give it probability zero.
    List,
}

/// One block of rows.
pub(crate) struct Batch<T: Real> {
    /// The index of the first row in the data set.
    pub first: usize,
    pub x: Block<T>,
    /// One column of weights that average 1 over the data set.
    pub weights: Block<T>,
    /// The index in this block and the values of each row outside the support or on its boundary.
    /// `x` holds placeholders for those rows.
    pub outside: Vec<(usize, Vec<f64>)>,
    scratch: Vec<T>,
    /// The buffer of the block that this one is derived from.
    source: Option<Box<Batch<T>>>,
}

impl<T: Real> Default for Batch<T> {
    fn default() -> Self {
        Self {
            first: 0,
            x: Block::default(),
            weights: Block::default(),
            outside: Vec::new(),
            scratch: Vec::new(),
            source: None,
        }
    }
}

/// Fills a block from the given first row on. The last argument is a scratch buffer.
type BlockReader<'a, T> = Arc<dyn Fn(usize, &mut Block<T>, &mut Vec<T>) + Send + Sync + 'a>;

/// Applies `locate_in_table` for the table and the schema that a data set was bound with.
type ErrorLocator<'a> = Arc<dyn Fn(Error) -> Error + Send + Sync + 'a>;

/// The total log base measure of a data set, for each set of columns that a kernel has deferred.
pub(crate) type BaseMeasureCache = Arc<Mutex<Vec<(Vec<usize>, f64)>>>;

/// A type-erased table, so that the code that reads it is not monomorphized for each table type.
struct TableSource<'a, T> {
    read: BlockReader<'a, T>,
    shape: (usize, usize),
    weights: Option<&'a [f64]>,
}

/// Observations whose shape and weights have been checked, read as `T`s.
pub struct Dataset<'a, T: Real = f64> {
    read: BlockReader<'a, T>,
    /// Set if the model has a schema.
    error_locator: Option<ErrorLocator<'a>>,
    rows: usize,
    pub(super) supports: Vec<Support>,
    pub(super) weights: Option<&'a [f64]>,
    pub(crate) sequence_layout: Option<&'a SequenceLayout>,
    total_weight: f64,
    outside: OutsideRows,
    block_rows: usize,
    /// Set once a whole pass has found every value in its support.
    checked: AtomicBool,
    /// Set once a row outside the support has been replaced by placeholders.
    has_placeholders: AtomicBool,
    cached_blocks: Vec<Batch<T>>,
    pub(super) missing: Option<MissingSummary>,
    /// Whether `read` replaces missing values with placeholders.
    pub(super) fills_missing: bool,
    /// Set by `summarize`.
    pub(crate) covariance: Option<Covariance>,
    /// Set by `estimate_resolution`, and shared with the subsets of these rows.
    pub(crate) resolution: Option<Arc<Resolution>>,
    pub(crate) base_measures: BaseMeasureCache,
    /// Set by `get_single_precision`.
    single_precision: OnceLock<Option<Box<Dataset<'static, f32>>>>,
    /// The same rows in `f64`, if these are in `f32` and that is too coarse.
    pub(crate) double_precision: Option<Box<Dataset<'a, f64>>>,
    /// The same rows in sparse blocks, if the family has a kernel for them.
    compressed: Option<Box<Dataset<'a, T>>>,
    /// The rows of that compressed data set, which reads them in place of `read`.
    sparse_rows: Option<SparseRows>,
    /// Set by `collapse_repeated_rows`.
    pub(crate) distinct_rows: Option<Box<Dataset<'static, T>>>,
    /// Set by `derive`. It loads the blocks in place of `read`.
    derivation: Option<derived::Derivation<'a, T>>,
    /// Set by `exclude_rows`, and otherwise empty.
    pub(super) is_excluded: Arc<[bool]>,
}

impl<'a, T: Real> Dataset<'a, T> {
    /// Binds `data` to `width` columns, whose supports `support` gives. Only whole rows may be missing.
    #[inline]
    pub(crate) fn new<D: Observations + ?Sized>(
        data: &'a D,
        width: usize,
        support: impl Fn(usize) -> Support,
        outside: OutsideRows,
    ) -> Result<Self> {
        Self::with_missing_groups(
            data,
            width,
            support,
            outside,
            data.declares_missing().then(|| vec![width]),
        )
    }

    /// Like `new`. `groups` lists the sizes of the runs of columns that can only be missing together,
    /// and is `None` if no value may be missing.
    pub(crate) fn with_missing_groups<D: Observations + ?Sized>(
        data: &'a D,
        width: usize,
        support: impl Fn(usize) -> Support,
        outside: OutsideRows,
        groups: Option<Vec<usize>>,
    ) -> Result<Self> {
        Self::with_schema(data, None, width, support, outside, groups)
    }

    /// Like `with_missing_groups`, for a model whose columns have the names and levels of `schema`, if any.
    pub(crate) fn with_schema<D: Observations + ?Sized>(
        data: &'a D,
        schema: Option<&Schema>,
        width: usize,
        support: impl Fn(usize) -> Support,
        outside: OutsideRows,
        groups: Option<Vec<usize>>,
    ) -> Result<Self> {
        let table = Recoded::new(data, schema)?;
        let shape = table.table_shape()?;
        let read = Arc::new(move |first, block: &mut _, scratch: &mut _| {
            table.read_rows(first, block, scratch);
        });
        let source = TableSource { read, shape, weights: data.row_weights() };
        let dataset = Self::from_source(source, width, &support, outside, groups)
            .map_err(|error| locate_in_table(data, schema, error))?;
        let error_locator = schema.cloned().map(|schema| -> ErrorLocator<'a> {
            Arc::new(move |error| locate_in_table(data, Some(&schema), error))
        });
        Ok(Self { sequence_layout: data.sequence_layout(), error_locator, ..dataset })
    }

    /// Adds the line and the column's name to an `error` in these rows, if the model has a schema.
    pub(crate) fn locate_error(&self, error: Error) -> Error {
        match &self.error_locator {
            Some(locate) => locate(error),
            None => error,
        }
    }

    /// Validates the shape and weights of a table, selects the block size, and scans for missing values.
    fn from_source(
        TableSource { read, shape: (row_count, column_count), weights }: TableSource<'a, T>,
        width: usize,
        support: &dyn Fn(usize) -> Support,
        outside: OutsideRows,
        groups: Option<Vec<usize>>,
    ) -> Result<Self> {
        if row_count == 0 {
            return Err(Error::degenerate("the data have no rows"));
        }
        require_count("columns", width, column_count)?;
        // Enough rows to amortize the reduction across SIMD lanes, and few enough to fit in the CPU cache.
        let default_row_count = 8 / size_of::<T>()
            * match width {
                0..=12 => 512,
                13..=256 => 256,
                _ => 128,
            };
        let mut dataset = Self {
            read,
            error_locator: None,
            rows: row_count,
            supports: (0..width).map(support).collect(),
            weights,
            sequence_layout: None,
            total_weight: weights
                .map_or(Ok(row_count as f64), |weights| total_weight(weights, row_count))?,
            outside,
            block_rows: if 2 * row_count <= 3 * default_row_count {
                row_count
            } else {
                default_row_count
            },
            checked: AtomicBool::new(false),
            has_placeholders: AtomicBool::new(false),
            cached_blocks: Vec::new(),
            missing: None,
            fills_missing: false,
            covariance: None,
            resolution: None,
            base_measures: BaseMeasureCache::default(),
            single_precision: OnceLock::new(),
            double_precision: None,
            compressed: None,
            sparse_rows: None,
            distinct_rows: None,
            derivation: None,
            is_excluded: Arc::default(),
        };
        if let Some(groups) = groups {
            dataset.missing = MissingSummary::scan_missing(&dataset, groups)?;
        }
        if let Some(missing) =
            dataset.missing.as_ref().filter(|missing| missing.has_fully_missing_rows)
        {
            dataset.total_weight *= missing.weight / row_count as f64;
        }
        Ok(dataset)
    }

    /// The same rows, without the cached blocks and the results of earlier passes.
    pub(crate) fn clone_without_cache(&self) -> Self {
        Self {
            read: self.read.clone(),
            error_locator: self.error_locator.clone(),
            supports: self.supports.clone(),
            checked: AtomicBool::new(false),
            has_placeholders: AtomicBool::new(false),
            cached_blocks: Vec::new(),
            missing: self.missing.clone(),
            covariance: None,
            resolution: self.resolution.clone(),
            base_measures: BaseMeasureCache::default(),
            single_precision: OnceLock::new(),
            double_precision: None,
            compressed: None,
            sparse_rows: None,
            distinct_rows: None,
            derivation: self.derivation.clone(),
            is_excluded: self.is_excluded.clone(),
            ..*self
        }
    }

    /// The same rows, with placeholders instead of missing values.
    pub(crate) fn filled(&self) -> Self {
        Self { fills_missing: true, ..self.clone_without_cache() }
    }

    /// Other rows with the same columns, which may have missing values if these do.
    pub(crate) fn with_rows<'b>(&self, data: &'b impl Observations) -> Result<Dataset<'b, T>> {
        let groups = self.missing.as_ref().map(|missing| missing.groups.clone());
        let subset = Dataset::with_missing_groups(
            data,
            self.width(),
            |j| self.supports[j],
            self.outside,
            groups,
        )?;
        Ok(Dataset { resolution: self.resolution.clone(), ..subset })
    }

    /// The indices of the columns whose support is a finite set, as that of a categorical family is.
    pub(crate) fn list_finite_columns(&self) -> Vec<usize> {
        let is_finite = |support: Support| {
            support.is_discrete() && support.bounds().1 < Support::COUNTS.bounds().1
        };
        (0..self.width()).filter(|&column| is_finite(self.supports[column])).collect()
    }

    pub(crate) fn has_discrete_column(&self) -> bool {
        self.supports.iter().any(|support| support.is_discrete())
    }

    /// A cached data set in `f32` with these columns, of the rows that `read` gives.
    pub(super) fn create_cached<'b>(
        &self,
        read: BlockReader<'b, f32>,
        row_count: usize,
        weights: Option<&'b [f64]>,
    ) -> Result<Dataset<'b, f32>> {
        let source = TableSource { read, shape: (row_count, self.width()), weights };
        let groups = self.missing.as_ref().map(|missing| missing.groups.clone());
        let mut copy = Dataset::from_source(
            source,
            self.width(),
            &|j| self.supports[j],
            self.outside,
            groups,
        )?;
        copy.fills_missing = self.fills_missing;
        copy.resolution = self.resolution.clone();
        copy.cache_blocks().map(|()| copy)
    }

    /// Whether every column holds integers.
    pub(crate) fn is_discrete(&self) -> bool {
        self.supports.iter().all(|support| support.is_discrete())
    }

    /// Prepares for many passes, by caching the blocks of a small data set.
    pub(crate) fn with_cache(mut self) -> Result<Self> {
        self.cache_if_small().map(|()| self)
    }

    pub(crate) fn cache_if_small(&mut self) -> Result<()> {
        let is_small = self.rows.saturating_mul(self.width() + 1) <= MAX_CACHED_VALUE_COUNT;
        if is_small && self.compressed.is_none() { self.cache_blocks() } else { Ok(()) }
    }

    pub(crate) fn cache_blocks(&mut self) -> Result<()> {
        self.cached_blocks = self.load_blocks((0..self.blocks()).map(|index| self.block(index)))?;
        Ok(())
    }

    fn load_blocks(
        &self,
        blocks: impl IntoIterator<Item = std::ops::Range<usize>>,
    ) -> Result<Vec<Batch<T>>> {
        let mut source = None;
        let load_block = |rows| {
            let mut batch = Batch { source: source.take(), ..Batch::default() };
            self.load(rows, &mut batch)?;
            source = batch.source.take();
            Ok(batch)
        };
        blocks.into_iter().map(load_block).collect()
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The number of columns.
    pub fn width(&self) -> usize {
        self.supports.len()
    }

    /// The sum of the weights of the rows that are not wholly missing.
    pub fn total_weight(&self) -> f64 {
        self.total_weight
    }

    pub(super) fn block_rows(&self) -> usize {
        self.block_rows
    }

    /// The number of blocks.
    pub(super) fn blocks(&self) -> usize {
        self.rows.div_ceil(self.block_rows)
    }

    /// Call after a complete pass. Later passes skip the support check if no row needed a placeholder.
    pub(super) fn finish_pass(&self) {
        let is_valid = !self.has_placeholders.load(Ordering::Relaxed);
        self.checked.store(is_valid, Ordering::Relaxed);
        self.derivation.iter().for_each(|derivation| derivation.source.finish_pass());
    }
}

/// Validates that `weights` has one non-negative weight for each of `rows` rows, and returns their sum.
pub(crate) fn total_weight(weights: &[f64], rows: usize) -> Result<f64> {
    require_count("row weights", rows, weights.len())?;
    for (row, &weight) in weights.iter().enumerate() {
        require_non_negative("a row's weight", weight).map_err(|error| error.at_row(row))?;
    }
    match weights.iter().sum::<f64>() {
        0.0 => Err(Error::degenerate("every row has weight zero")),
        sum if (sum / rows as f64).is_normal() => Ok(sum),
        _ => Err(Error::overflow("the average row weight")),
    }
}
