//! The responses' part of an E step: their expected log-densities, the next sites, and the sums of the M step.

use nalgebra::DMatrix;

use super::data::{BLOCK_LENGTH, Batch};
use super::parameters::{Parameters, Structure, count_triangle, iter_triangle};
use super::smoother::StateRecords;
use crate::emission::{ExpectedTerms, compute_damping, guess_predictor};
use crate::linalg::{MatrixView, add_product, multiply};
use crate::numeric::{parallel, with_scratch};
use crate::regression::TermsRequest;
use crate::simd::elementwise::{add_product_of, add_times, write_product};

/// One parallel task takes this many blocks.
const BLOCKS_PER_TASK: usize = 8;

/// Sums over the steps, with a column for each response.
#[derive(Clone)]
pub(super) struct ResponseSums {
    /// The score times the mean of the regressors.
    pub scores: DMatrix<f64>,
    /// The information times the packed covariance of the state, and then times the packed outer product of that mean.
    pub information: DMatrix<f64>,
    /// The score and the information of each shape.
    pub shapes: DMatrix<f64>,
}

impl ResponseSums {
    pub fn new(structure: &Structure) -> Self {
        let create = |row_count: usize| DMatrix::zeros(row_count, structure.column_count);
        Self {
            scores: create(structure.regressor_count()),
            information: create(
                count_triangle(structure.size) + count_triangle(structure.regressor_count()),
            ),
            shapes: create(2 * structure.shape_count()),
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.scores += &other.scores;
        self.information += &other.information;
        self.shapes += &other.shapes;
    }
}

/// The emission's parameters, arranged for products with blocks of steps.
pub(super) struct ResponseKernel<'a> {
    structure: &'a Structure,
    parameters: &'a Parameters,
    /// With a row for each response: the packed outer product of its loadings, and the loadings.
    squares: DMatrix<f64>,
    loadings: DMatrix<f64>,
    /// With a column for each response, the weights of a packed covariance in the variance of its predictor.
    variance_weights: DMatrix<f64>,
}

impl<'a> ResponseKernel<'a> {
    pub fn new(structure: &'a Structure, parameters: &'a Parameters) -> Self {
        let (loadings, entries) =
            (parameters.get_loadings(), Vec::from_iter(iter_triangle(structure.size)));
        let squares = DMatrix::from_fn(structure.column_count, entries.len(), |j, e| {
            loadings[(j, entries[e].0)] * loadings[(j, entries[e].1)]
        });
        let variance_weights = squares
            .transpose()
            .map_with_location(|e, _, x| if entries[e].0 == entries[e].1 { x } else { 2.0 * x });
        Self { structure, parameters, squares, loadings, variance_weights }
    }

    /// Writes the columns of the mean regressors and of the packed covariance, for the block from `first_step`. With no
    /// `records` the state is zero.
    fn write_features(
        &self,
        (batch, first_step): (&Batch, usize),
        records: Option<&StateRecords>,
        length: usize,
        features: &mut [f64],
    ) {
        let (n, regressor_count) = (self.structure.size, self.structure.regressor_count());
        let offsets =
            Vec::from_iter(iter_triangle(n).map(|(i, j)| j * crate::simd::rows::pad_row(n) + i));
        features[..length * (regressor_count + offsets.len())].fill(0.0);
        for (i, step) in (first_step..batch.step_count().min(first_step + length)).enumerate() {
            batch
                .iter_known(step)
                .enumerate()
                .for_each(|(j, x)| features[(n + j) * length + i] = x);
            if let Some(records) = records {
                records
                    .get_mean(step)
                    .iter()
                    .enumerate()
                    .for_each(|(j, &x)| features[j * length + i] = x);
                let record = records.get_record(step);
                (regressor_count..)
                    .zip(&offsets)
                    .for_each(|(j, &offset)| features[j * length + i] = record[offset]);
            }
        }
    }

    /// Writes the mean and the variance of each predictor in a block of `length` steps, from its `features`.
    fn write_predictors(
        &self,
        features: &[f64],
        length: usize,
        [means, variances]: [&mut [f64]; 2],
    ) {
        let (regressors, covariances) =
            features.split_at(length * self.structure.regressor_count());
        multiply(means, MatrixView::new(regressors, length), view(&self.parameters.coefficients));
        multiply(
            variances,
            MatrixView::new(&covariances[..length * self.squares.ncols()], length),
            view(&self.variance_weights),
        );
    }

    /// Calls `visit` with each step of `batch`, each column, and the mean and the variance of that predictor.
    pub fn visit_predictors(
        &self,
        batch: &Batch,
        records: &StateRecords,
        mut visit: impl FnMut(usize, usize, [f64; 2]),
    ) {
        let mut features =
            vec![0.0; BLOCK_LENGTH * (self.structure.regressor_count() + self.squares.ncols())];
        let [mut means, mut variances] =
            [(); 2].map(|()| vec![0.0; BLOCK_LENGTH * self.structure.column_count]);
        for first_step in (0..batch.step_count()).step_by(BLOCK_LENGTH) {
            self.write_features((batch, first_step), Some(records), BLOCK_LENGTH, &mut features);
            self.write_predictors(&features, BLOCK_LENGTH, [&mut means, &mut variances]);
            for (index, (&mean, &variance)) in means.iter().zip(&variances).enumerate() {
                let step = first_step + index % BLOCK_LENGTH;
                if step < batch.step_count() {
                    visit(step, index / BLOCK_LENGTH, [mean, variance.max(0.0)]);
                }
            }
        }
    }

    /// Moves `sites` to their targets under the posterior `records`, and returns the expected log-density and the sums.
    /// With no `records`, the sites are those at predictors near the responses, which start the iteration.
    pub fn update_sites(
        &self,
        batch: &Batch,
        records: Option<&StateRecords>,
        sites: &mut [f64],
    ) -> (f64, ResponseSums) {
        let block_size = BLOCK_LENGTH * self.structure.site_length();
        let tasks = sites.chunks_mut(BLOCKS_PER_TASK * block_size).enumerate();
        let results = parallel::map(tasks, |(task, sites)| {
            let (mut workspace, mut sums, mut total) =
                (ExpectedTerms::default(), ResponseSums::new(self.structure), 0.0);
            for (block, sites) in (task * BLOCKS_PER_TASK..).zip(sites.chunks_mut(block_size)) {
                total +=
                    self.update_block((batch, block), records, &mut workspace, sites, &mut sums);
            }
            (total, sums)
        });
        let mut sums = ResponseSums::new(self.structure);
        results.iter().for_each(|result| sums.add(&result.1));
        (batch.base_measure + results.iter().map(|result| result.0).sum::<f64>(), sums)
    }

    fn update_block(
        &self,
        (batch, block): (&Batch, usize),
        records: Option<&StateRecords>,
        workspace: &mut ExpectedTerms,
        sites: &mut [f64],
        sums: &mut ResponseSums,
    ) -> f64 {
        let (Structure { kind, column_count, size, .. }, responses) =
            (self.structure, &batch.blocks[block]);
        let (length, regressor_count, entry_count) = (
            responses.len() / column_count,
            self.structure.regressor_count(),
            self.squares.ncols(),
        );
        let lengths = [
            regressor_count + sums.information.nrows(),
            *column_count,
            *column_count,
            entry_count + size,
            4,
        ]
        .map(|count| count * length);
        with_scratch(lengths, |[features, means, variances, targets, totals]| {
            self.write_features((batch, block * BLOCK_LENGTH), records, length, features);
            self.write_predictors(features, length, [means, variances]);
            totals.fill(0.0);
            let mut columns = totals.chunks_exact_mut(length);
            let [log_densities, weights, weighted_variances, products] =
                std::array::from_fn(|_| columns.next().unwrap_or_default());
            let trials = [kind.get_fixed_trials(); BLOCK_LENGTH];
            // The scores overwrite the means, and the information overwrites the variances.
            for (j, (mean, variance)) in
                means.chunks_exact_mut(length).zip(variances.chunks_exact_mut(length)).enumerate()
            {
                let (y, shapes) =
                    (&responses[j * length..][..length], self.parameters.shapes.column(j));
                let request = TermsRequest {
                    y,
                    trials: &trials[..length],
                    eta: mean,
                    zero_logits: &[],
                    shapes: shapes.as_slice(),
                };
                if records.is_none() {
                    let guess = |(&y, &mean): (&f64, &f64)| {
                        if y.is_nan() {
                            mean
                        } else {
                            guess_predictor(
                                kind,
                                y,
                                trials[0],
                                kind.link.invert(mean.clamp(-15.0, 15.0))[0],
                            )
                        }
                    };
                    products
                        .iter_mut()
                        .zip(y.iter().zip(&*mean).map(guess))
                        .for_each(|(out, eta)| *out = eta);
                    let terms = workspace
                        .compute_at_points(kind, TermsRequest { eta: products, ..request });
                    variance.copy_from_slice(terms.information(0));
                    (0..length).for_each(|i| {
                        mean[i] = terms.score(0)[i] + variance[i] * (products[i] - mean[i])
                    });
                    continue;
                }
                let terms = workspace.compute(kind, request, variance);
                add_times(1.0, terms.log_density(), log_densities);
                write_product(terms.information(0), variance, products);
                add_times(1.0, products, weights);
                add_product_of(products, variance, weighted_variances);
                for (row, sum) in sums.shapes.column_mut(j).iter_mut().enumerate() {
                    *sum += terms.0.column(3 + row).iter().sum::<f64>();
                }
                mean.copy_from_slice(terms.score(0));
                variance.copy_from_slice(terms.information(0));
            }
            let (scores, information) =
                (MatrixView::new(means, length), MatrixView::new(variances, length));
            let (precisions, linear_terms) = targets.split_at_mut(entry_count * length);
            multiply(precisions, information, view(&self.squares));
            multiply(linear_terms, scores, view(&self.loadings));
            let get_damping =
                |i: usize| compute_damping(kind, (weighted_variances[i] / weights[i]).max(0.0));
            self.move_sites(sites, length, [&*precisions, &*features], get_damping, linear_terms);

            let (regressors, others) = features.split_at_mut(regressor_count * length);
            let get_regressor = |j: usize| &regressors[j * length..][..length];
            for ((i, j), out) in iter_triangle(regressor_count)
                .zip(others.chunks_exact_mut(length).skip(entry_count))
            {
                write_product(get_regressor(i), get_regressor(j), out);
            }
            add_product(
                sums.scores.as_mut_slice(),
                1.0,
                MatrixView::new(regressors, length).transpose(),
                scores,
            );
            add_product(
                sums.information.as_mut_slice(),
                1.0,
                MatrixView::new(others, length).transpose(),
                information,
            );
            log_densities.iter().sum()
        })
    }

    /// Moves each site's precision toward its column of `precisions`. Its linear term is then the score in
    /// `linear_terms` plus that precision times the state's mean.
    fn move_sites(
        &self,
        sites: &mut [f64],
        length: usize,
        [precisions, means]: [&[f64]; 2],
        get_damping: impl Fn(usize) -> f64,
        linear_terms: &[f64],
    ) {
        let (n, entries) =
            (self.structure.size, Vec::from_iter(iter_triangle(self.structure.size)));
        for (step, site) in sites.chunks_exact_mut(self.structure.site_length()).enumerate() {
            let ((precision, linear_term), damping) =
                (site.split_at_mut(entries.len()), get_damping(step));
            (0..n).for_each(|i| linear_term[i] = linear_terms[i * length + step]);
            for (index, (&(i, j), entry)) in entries.iter().zip(precision).enumerate() {
                *entry += damping * (precisions[index * length + step] - *entry);
                linear_term[i] += *entry * means[j * length + step];
                if i != j {
                    linear_term[j] += *entry * means[i * length + step];
                }
            }
        }
    }
}

fn view(matrix: &DMatrix<f64>) -> MatrixView<'_> {
    MatrixView::new(matrix.as_slice(), matrix.nrows())
}
