//! A cache of work that rows with the same pattern of missing values share.

use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;

/// The number of cached values above which a cache is cleared.
const MAX_CACHED_VALUE_COUNT: usize = 1 << 20;

/// One value for each distinct set of missing columns.
pub(crate) struct MissingPatternCache<V> {
    /// The key has a bit for each column.
    entries: HashMap<SmallVec<u64, 2>, Arc<V>>,
    cached_value_count: usize,
}

impl<V> Default for MissingPatternCache<V> {
    fn default() -> Self {
        Self { entries: HashMap::default(), cached_value_count: 0 }
    }
}

impl<V> MissingPatternCache<V> {
    /// The cached value for the pattern of NaNs in `row`. On a miss, `make` takes the indices of the missing
    /// columns, and returns the value and its size in numbers.
    pub fn of(&mut self, row: &[f64], create_value: impl FnOnce(&[usize]) -> (V, usize)) -> Arc<V> {
        let pack_bits =
            |values: &[f64]| values.iter().fold(0, |word, x| word << 1 | u64::from(x.is_nan()));
        let key: SmallVec<_, _> = row.chunks(64).map(pack_bits).collect();
        if let Some(value) = self.entries.get(&key) {
            return value.clone();
        }
        if self.cached_value_count > MAX_CACHED_VALUE_COUNT {
            self.entries.clear();
            self.cached_value_count = 0;
        }
        let missing: Vec<usize> = (0..row.len()).filter(|&j| row[j].is_nan()).collect();
        let (value, size) = create_value(&missing);
        self.cached_value_count += size + missing.len() + 16;
        self.entries.entry(key).or_insert(Arc::new(value)).clone()
    }
}
