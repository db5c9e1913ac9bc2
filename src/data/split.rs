//! The assignment of rows to the folds of a cross-validation.

/// A rule that assigns consecutive positions to folds.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Split {
    /// One block for each fold, as for a time series.
    Blocks,
    /// Each fold in turn. Shuffle the rows first for random folds, or sort them for stratified ones.
    Cyclic,
    /// Runs of this length to each fold in turn, with a pseudo-random rotation to avoid aliasing.
    Runs(usize),
}

impl Split {
    /// The fold of `position`, among `row_count` rows in `fold_count` folds.
    pub fn get_fold(self, position: usize, row_count: usize, fold_count: usize) -> usize {
        match self {
            Self::Blocks => ((position + 1) * fold_count - 1) / row_count,
            Self::Cyclic => position % fold_count,
            Self::Runs(length) => {
                let run = position / length;
                let rotation = (run / fold_count).wrapping_mul(0x9E37_79B9) >> 13;
                (run + rotation) % fold_count
            }
        }
    }

    /// The `rows` of each fold, in their given order.
    pub fn list_folds(self, rows: &[usize], fold_count: usize) -> Vec<Vec<usize>> {
        let mut folds = vec![Vec::new(); fold_count];
        for (position, &row) in rows.iter().enumerate() {
            folds[self.get_fold(position, rows.len(), fold_count)].push(row);
        }
        folds
    }
}
