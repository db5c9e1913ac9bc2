//! Means and covariances over time.

use nalgebra::{DMatrix, DMatrixView, DVectorView};

/// The mean and covariance of the state at each step of a series.
#[derive(Clone, Debug)]
pub struct NormalTrack {
    width: usize,
    values: Vec<f64>,
    /// The log-density of the observations.
    pub log_likelihood: f64,
}

impl NormalTrack {
    pub(crate) fn new(width: usize, values: Vec<f64>, log_likelihood: f64) -> Self {
        Self { width, values, log_likelihood }
    }

    /// The mean and covariance at each step in turn.
    pub fn steps(
        &self,
    ) -> impl ExactSizeIterator<Item = (DVectorView<'_, f64>, DMatrixView<'_, f64>)> {
        let n = self.width;
        let views = move |step| {
            (DVectorView::from_slice(step, n), DMatrixView::from_slice(&step[n..], n, n))
        };
        self.values.chunks_exact(n * (n + 1)).map(views)
    }

    /// The mean and covariance at one step, if the series has it.
    pub fn at(&self, step: usize) -> Option<(DVectorView<'_, f64>, DMatrixView<'_, f64>)> {
        let n = self.width;
        let values = self.values.chunks_exact(n * (n + 1)).nth(step)?;
        Some((DVectorView::from_slice(values, n), DMatrixView::from_slice(&values[n..], n, n)))
    }

    /// The means, with one step in each row.
    pub fn means(&self) -> DMatrix<f64> {
        self.tabulate(|j| j)
    }

    /// The variances, with one step in each row.
    pub fn variances(&self) -> DMatrix<f64> {
        self.tabulate(|j| self.width + j * (self.width + 1))
    }

    /// The matrix whose entry `(step, j)` is the value at `index(j)` in that step's summary.
    fn tabulate(&self, index: impl Fn(usize) -> usize) -> DMatrix<f64> {
        let len = self.width * (self.width + 1);
        DMatrix::from_fn(self.values.len() / len, self.width, |step, j| {
            self.values[step * len + index(j)]
        })
    }
}
