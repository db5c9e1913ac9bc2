//! The search strategy of a factor model: initial points, boundary proposals and degeneracy checks.

use std::ops::ControlFlow;

use nalgebra::{DMatrix, Dim};
use rand::{Rng, RngExt};

use super::inference::Inference;
use super::regression::create_subspace_error;
use super::{FactorModel, get_min_uniqueness};
use crate::data::Dataset;
use crate::distributions::Axial;
use crate::family::batch::Passes;
use crate::family::{Estimable, Parametrized, SufficientStatistics, VarianceFloor};
use crate::family::{
    FeatureWriter, MoveEffort, MoveProposals, Narrow, SearchStrategy, StartGenerator, StartPolicy,
};
use crate::geometry::Manifold;
use crate::numeric::linalg::sorted_symmetric_eigen;
use crate::numeric::linalg::{cholesky, diagonal, invert_factored};
use crate::numeric::{Real, substream};
use crate::{Error, Result};

/// The sample covariance `S`, or rows `X` with `S = XᵀX` if they are smaller or have missing values.
struct SampleCovariance {
    mean: Vec<f64>,
    variances: Vec<f64>,
    matrix: DMatrix<f64>,
    holds_rows: bool,
    /// The variance of each column given the others, which bounds its noise, if that is cheap to find.
    conditional_variances: Option<Vec<f64>>,
}

impl SampleCovariance {
    fn new<T: Real>(data: &Dataset<'_, T>, mean: &[f64]) -> Result<Self> {
        let (d, mean) = (data.width(), mean.to_vec());
        if let Some(sample) = &data.covariance {
            let matrix = DMatrix::from_fn(d, d, |i, j| sample.matrix.column(j)[i]);
            let mut lower = matrix.clone();
            let is_regular = d <= 256 && cholesky(lower.as_mut_slice(), d, 1e-6).is_ok();
            let conditional_variances = is_regular.then(|| {
                diagonal(&invert_factored(lower.as_slice(), d), d).map(f64::recip).collect()
            });
            return Ok(Self {
                mean,
                variances: sample.variances.clone(),
                matrix,
                holds_rows: false,
                conditional_variances,
            });
        }
        let mut matrix = DMatrix::zeros(data.rows(), d);
        data.scan_rows(|row, x, weight| {
            let scale = (weight / data.rows() as f64).sqrt();
            (0..d)
                .filter(|&j| !x[j].is_nan())
                .for_each(|j| matrix[(row, j)] = scale * (x[j] - mean[j]));
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(Self {
            mean,
            variances: matrix.column_iter().map(|column| column.norm_squared()).collect(),
            matrix,
            holds_rows: true,
            conditional_variances: None,
        })
    }

    /// The `count` leading eigenvalues and eigenvectors of `S`, with column `j` of the data divided by
    /// `scales[j]`, by subspace iteration.
    fn compute_leading_eigenpairs(
        &self,
        scales: &[f64],
        count: usize,
        iterations: usize,
        rng: &mut impl Rng,
    ) -> (Vec<f64>, DMatrix<f64>) {
        let rescaled = |matrix: &DMatrix<f64>| matrix.map_with_location(|j, _, x| x / scales[j]);
        let apply = |basis: &DMatrix<f64>| {
            let image = &self.matrix * rescaled(basis);
            rescaled(&if self.holds_rows {
                (image.transpose() * &self.matrix).transpose()
            } else {
                image
            })
        };
        let (d, basis_size) = (scales.len(), scales.len().min(count + 8));
        let mut basis = DMatrix::from_fn(d, basis_size, |_, _| rng.random::<f64>() - 0.5);
        for _ in 0..if basis_size == d { 1 } else { iterations } {
            basis = apply(&basis).qr().q();
        }
        let (values, vectors) = sorted_symmetric_eigen(basis.tr_mul(&apply(&basis)));
        (values[..count].to_vec(), basis * vectors.columns(0, count))
    }
}

impl<S: Axial, D: Dim, Q: Dim> FactorModel<S, D, Q> {
    /// The fit of the columns with no factors, which rejects columns that do not vary.
    fn fit_without_factors<T: Real>(&self, data: &Dataset<'_, T>) -> Result<Vec<f64>> {
        let (d, q) = self.sizes();
        let is_identified =
            |q: &usize| *q < d && (S::IS_VARIANCE_SHARED || (d - q) * (d - q) >= d + q);
        let maximum = (0..d).take_while(is_identified).last().unwrap_or(0);
        Error::require(
            q <= maximum,
            "the number of factors",
            q,
            format_args!("at most {maximum}, all that {d} columns can identify"),
        )?;
        if data.rows() < q + 2 {
            let reason =
                format!("{q} factors need {} rows, but the data have {}", q + 2, data.rows());
            return Err(Error::degenerate(reason));
        }
        let Some(sample) = &data.covariance else {
            return Passes::new(self.observable(), data).estimate_initial();
        };
        let (sums, mut p) = (
            [&vec![0.0; d], &sample.variances[..]].concat(),
            vec![0.0; self.observable().standard_count()],
        );
        let template = SufficientStatistics {
            floor: data.variance_floor(),
            ..SufficientStatistics::with_total_weight::<T>(1.0, false)
        };
        self.observable().estimate(&sample.mean, template.part(&sums), &mut p).map(|_| p)
    }

    /// The initial point of restart `index`: noise variances, and the optimal loadings for them. Restart 0
    /// uses Jöreskog's (1967) variances if it can, and later restarts use mostly random ones.
    fn create_initial_point(
        &self,
        sample: &SampleCovariance,
        floor: VarianceFloor<'_>,
        index: usize,
        seed: u64,
    ) -> Result<Vec<f64>> {
        let ((d, q), rng) = (self.sizes(), &mut substream(seed, index));
        let mean_variance = sample.variances.iter().sum::<f64>() / d as f64;
        let bounds = sample.conditional_variances.as_ref().filter(|_| index % 4 != 1);
        let noise = |column: usize| match (index, bounds) {
            _ if S::IS_VARIANCE_SHARED => mean_variance,
            (0, Some(bounds)) => (1.0 - 0.5 * q as f64 / d as f64) * bounds[column],
            (_, Some(bounds)) => (0.3 + 0.7 * rng.random::<f64>()) * bounds[column],
            (0 | 1, None) => 0.5 * sample.variances[column],
            (_, None) => sample.variances[column] * (0.02 + 0.96 * rng.random::<f64>().powi(2)),
        };
        let mut noise: Vec<f64> = (0..d).map(noise).collect();
        for column in (0..d).filter(|&column| !S::IS_VARIANCE_SHARED && floor.is_constant(column)) {
            noise[column] = floor.min_variance(column, sample.mean[column]);
        }
        if let Some(column) = noise.iter().position(|noise| !noise.is_normal()) {
            return Err(Error::no_maximum().at_column(column));
        }
        let noise_deviations: Vec<f64> = noise.iter().map(|noise| noise.sqrt()).collect();
        let (eigenvalues, eigenvectors) = sample.compute_leading_eigenpairs(
            &noise_deviations,
            q,
            if S::IS_VARIANCE_SHARED { 24 } else { 4 },
            rng,
        );
        let noise_ratio = if S::IS_VARIANCE_SHARED {
            (d as f64 - eigenvalues.iter().sum::<f64>()) / (d - q) as f64
        } else {
            1.0
        };
        let noise_ratio = noise_ratio.max(
            self.compute_min_noise_variance(floor, &sample.mean, 0, f64::INFINITY) / mean_variance
                * f64::from(S::IS_VARIANCE_SHARED),
        );
        if noise_ratio < 64.0 * f64::EPSILON {
            return Err(create_subspace_error(q));
        }
        noise.truncate(if S::IS_VARIANCE_SHARED { 1 } else { d });
        noise[0] *= noise_ratio;
        let loadings = eigenvectors.map_with_location(|j, k, x| {
            x * noise_deviations[j] * (eigenvalues[k] - noise_ratio).max(1e-3 * noise_ratio).sqrt()
        });
        Ok(self.assemble(&sample.mean, &noise, loadings.as_slice()))
    }

    /// Each column's noise as a fraction of its variance, with its index, smallest first.
    fn sort_noise_fractions(&self, p: &[f64]) -> Vec<(f64, usize)> {
        let view = self.view(p);
        let mut fractions: Vec<_> = view
            .variances()
            .iter()
            .enumerate()
            .map(|(j, variance)| (view.noise(j) / variance, j))
            .collect();
        fractions.sort_by(|a, b| a.0.total_cmp(&b.0));
        fractions
    }

    /// A copy of `p` in which the noise fraction of `columns` is `fraction`. `columns` holds pairs from
    /// `sort_noise_fractions`.
    fn set_noise_fraction(&self, p: &[f64], columns: &[(f64, usize)], fraction: f64) -> Vec<f64> {
        let mut p = p.to_vec();
        columns
            .iter()
            .for_each(|&(noise_fraction, j)| p[self.sizes().0 + j] *= fraction / noise_fraction);
        p
    }

    /// The columns, ascending, whose noise variance is at its lower bound (Heywood cases).
    pub(super) fn find_heywood_columns(&self, p: &[f64], precision: f64) -> Vec<usize> {
        let at_floor = |&(noise_fraction, _): &(f64, usize)| {
            !S::IS_VARIANCE_SHARED && noise_fraction < 2.0 * get_min_uniqueness(precision)
        };
        let mut columns: Vec<usize> =
            self.sort_noise_fractions(p).into_iter().take_while(at_floor).map(|(_, j)| j).collect();
        columns.sort_unstable();
        columns
    }

    /// Writes the posterior mean of the factors of each row, less their prior mean.
    pub(crate) fn create_factor_scorer(&self, p: &[f64]) -> FeatureWriter {
        let mut inference = Inference::new(&self.view(p));
        Box::new(move |x, out| {
            let posterior = inference.get_pattern_posterior(x);
            out.extend(&inference.infer(&posterior, x).0);
        })
    }
}

impl<S: Axial, D: Dim, Q: Dim, T: Real> SearchStrategy<T> for FactorModel<S, D, Q> {
    fn state_count(&self) -> usize {
        self.sizes().1
    }

    /// With one noise variance, the likelihood has one maximum.
    fn start_policy(&self, _: &Dataset<'_, T>) -> StartPolicy {
        if S::IS_VARIANCE_SHARED { StartPolicy::Single } else { StartPolicy::Adaptive(8) }
    }

    fn get_subsample_size(&self, data: &Dataset<'_, T>) -> Option<usize> {
        data.get_subsample_size(self.dim(), self.sizes().1)
    }

    /// One collapsed restart shows that the likelihood is unbounded on these columns.
    fn survives_collapse(&self) -> bool {
        false
    }

    fn validate_data(&self, data: &Dataset<'_, T>) -> Result<()> {
        self.fit_without_factors(data).map(drop)
    }

    fn prepare_starts<'a>(
        &'a self,
        data: &'a Dataset<'_, T>,
        seed: u64,
    ) -> Result<StartGenerator<'a>> {
        let sample =
            SampleCovariance::new(data, &self.fit_without_factors(data)?[..self.sizes().0])?;
        Ok(Box::new(move |index| {
            self.create_initial_point(&sample, data.variance_floor(), index, seed)
        }))
    }

    /// EM converges slowly to a noise variance of zero, and cannot leave it. So the proposals set the
    /// smallest variances to the floor, singly and together, and raise those that are at the floor.
    fn propose_moves(
        &self,
        p: &[f64],
        _: &Dataset<'_, T>,
        _: u64,
        effort: MoveEffort,
    ) -> Result<MoveProposals> {
        if effort == MoveEffort::Minimal {
            return Ok(MoveProposals::default());
        }
        let (q, floor) = (self.sizes().1, get_min_uniqueness(T::PRECISION));
        let fractions =
            if S::IS_VARIANCE_SHARED { Vec::new() } else { self.sort_noise_fractions(p) };
        let create_proposal =
            |columns: &[(f64, usize)], fraction: f64| self.set_noise_fraction(p, columns, fraction);
        let count_below =
            |bound: f64| fractions.partition_point(|&(noise_fraction, _)| noise_fraction < bound);
        let (floored_count, near_floor_count) =
            (count_below(2.0 * floor), count_below(0.01).min(q));
        let raised =
            fractions[..floored_count].chunks(1).map(|column| create_proposal(column, 0.05));
        let lowered = fractions[floored_count..count_below(0.2)]
            .chunks(1)
            .take(3)
            .map(|column| create_proposal(column, floor));
        let jointly_lowered = (near_floor_count > floored_count + 1)
            .then(|| create_proposal(&fractions[..near_floor_count], floor));
        Ok(MoveProposals {
            significant: raised.chain(lowered).chain(jointly_lowered).collect(),
            ..MoveProposals::default()
        })
    }

    fn propose_boundary_points(&self, p: &[f64]) -> Vec<Vec<f64>> {
        let floor = get_min_uniqueness(T::PRECISION);
        let is_near = |(noise_fraction, _): &(f64, usize)| {
            !S::IS_VARIANCE_SHARED && (2.0 * floor..0.02).contains(noise_fraction)
        };
        let columns = self.sort_noise_fractions(p).into_iter().filter(is_near).take(3);
        columns.map(|column| self.set_noise_fraction(p, &[column], floor)).collect()
    }

    /// Noiseless columns are an optimum only if none is a function of the others.
    fn find_degenerate_components(&self, p: &[f64], data: &Dataset<'_, T>) -> Result<Vec<Narrow>> {
        if data.variance_floor().bounds_noise() {
            return Ok(Vec::new());
        }
        let columns = self.find_heywood_columns(p, T::PRECISION);
        let rows = self
            .standardize_loadings(p)
            .select_rows(&columns[..columns.len().min(self.sizes().1 + 1)]);
        let mut gram = &rows * rows.transpose();
        cholesky(gram.as_mut_slice(), rows.nrows(), get_min_uniqueness(T::PRECISION)).map_err(
            |pivot_index| {
                let reason = format!(
                    "the values are a linear function of other columns, to within {:e} of their \
                 variance, so the likelihood has no maximum that can be resolved",
                    get_min_uniqueness(T::PRECISION)
                );
                Error::degenerate(reason).at_column(columns[pivot_index])
            },
        )?;
        Ok(Vec::new())
    }

    fn sort_components(&self, p: &mut [f64]) {
        self.rotate(p, &self.compute_principal_axes(p));
    }

    fn visit_relabellings(&self, p: &[f64], visit: &mut dyn FnMut(Vec<f64>)) {
        let (_, factor_count) = self.sizes();
        for (i, j) in (0..factor_count).flat_map(|j| (0..=j).map(move |i| (i, j))) {
            let mut rotation = DMatrix::identity(factor_count, factor_count);
            if i == j {
                rotation[(i, i)] = -1.0;
            }
            rotation.swap_columns(i, j);
            let mut rotated = p.to_vec();
            self.rotate(&mut rotated, &rotation);
            visit(rotated);
        }
    }

    fn find_heywood_columns(&self, p: &[f64]) -> Vec<usize> {
        self.find_heywood_columns(p, T::PRECISION)
    }
}
