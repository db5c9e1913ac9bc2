//! The results of bootstrap likelihood-ratio tests.

use std::fmt;

use crate::fitting::Fit;

/// The result of [`test_size`](super::test_size). Printing it gives a table of one row.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SizeTest<M> {
    /// The size under the null hypothesis, and the larger one.
    pub sizes: [usize; 2],
    /// Their fits to the observed data.
    pub fits: [Fit<M>; 2],
    /// Twice the difference of their log-likelihoods, without the gain of [`narrow`](Fit::narrow) components.
    /// It is negative only if the sizes are not nested, as 2 and 3 components with equal weights are not.
    pub statistic: f64,
    /// The fraction of the statistics, simulated and observed, that are at least the observed one.
    pub p_value: f64,
    /// The statistic of each replicate that could be fitted.
    pub simulated_statistics: Vec<f64>,
    /// The number of replicates that were left out, because a fit collapsed.
    pub failed_replicates: usize,
}

/// The result of [`test_sizes`](super::test_sizes). Printing it gives the table.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SizeTestSequence<M> {
    /// The first size that is not rejected, or else the largest.
    pub size: usize,
    /// Its fit.
    pub fit: Fit<M>,
    /// The tests that were run, in order of size.
    pub tests: Vec<SizeTest<M>>,
    /// The significance level.
    pub level: f64,
}

fn write_table<M>(tests: &[SizeTest<M>], f: &mut fmt::Formatter<'_>) -> fmt::Result {
    write!(
        f,
        "{:>8} {:>12} {:>9} {:>11} {:>7}",
        "sizes", "statistic", "p-value", "replicates", "failed"
    )?;
    tests.iter().try_for_each(|test| {
        write!(
            f,
            "\n{:>8} {:>12.3} {:>9.4} {:>11} {:>7}",
            format!("{} vs {}", test.sizes[0], test.sizes[1]),
            test.statistic,
            test.p_value,
            test.simulated_statistics.len(),
            test.failed_replicates
        )
    })
}

impl<M> fmt::Display for SizeTest<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_table(std::slice::from_ref(self), f)
    }
}

impl<M> fmt::Display for SizeTestSequence<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_table(&self.tests, f)?;
        let Self { size, level, .. } = self;
        match self.tests.last().is_some_and(|test| test.sizes[0] == *size) {
            true => write!(f, "\nsize {size} is the first that is not rejected at level {level}"),
            false => write!(
                f,
                "\nevery size below {size} is rejected at level {level}: try larger sizes"
            ),
        }
    }
}
