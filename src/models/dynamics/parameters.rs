//! The sizes and the parameters of latent dynamics, and their layout as coordinates.

use nalgebra::{DMatrix, DVector};

use crate::numeric::linalg::{cholesky, diagonal, invert_factored};
use crate::numeric::special::{HALF_LN_TAU, normalize_logs};
use crate::regression::ResponseKind;
use crate::{Error, Result};

/// See `Structure::is_initial_free`.
pub(super) const INITIAL_NOISE_RATIO: f64 = 16.0;

/// The row and the column of each entry of a lower triangle, by columns.
pub(super) fn iter_triangle(size: usize) -> impl Iterator<Item = (usize, usize)> + Clone {
    (0..size).flat_map(move |j| (j..size).map(move |i| (i, j)))
}

pub(super) fn count_triangle(size: usize) -> usize {
    size * (size + 1) / 2
}

/// The symmetric matrix whose lower triangle is `packed`.
pub(super) fn unpack_symmetric(size: usize, packed: &[f64]) -> DMatrix<f64> {
    let mut matrix = DMatrix::zeros(size, size);
    iter_triangle(size)
        .zip(packed)
        .for_each(|((i, j), &x)| (matrix[(i, j)], matrix[(j, i)]) = (x, x));
    matrix
}

/// `z = coefficients x + noise`, for regressors `x`.
#[derive(Clone)]
pub(super) struct GaussianMap {
    pub coefficients: DMatrix<f64>,
    pub covariance: DMatrix<f64>,
}

impl GaussianMap {
    /// The map from `(x, z)` to the noise.
    pub fn get_residual_map(&self) -> DMatrix<f64> {
        let (size, count) = self.coefficients.shape();
        DMatrix::from_fn(size, count + size, |i, j| {
            if j < count { -self.coefficients[(i, j)] } else { f64::from(j == count + i) }
        })
    }

    /// The inverse of the covariance, and the log-density of the noise at zero. It fails if the covariance is singular.
    pub fn invert_covariance(&self) -> Result<(DMatrix<f64>, f64)> {
        let (size, mut lower) = (self.covariance.nrows(), self.covariance.as_slice().to_vec());
        cholesky(&mut lower, size, 1e-11).map_err(|_| Error::impossible())?;
        let log_normalizer: f64 = diagonal(&lower, size).map(|root| root.ln() + HALF_LN_TAU).sum();
        Ok((
            DMatrix::from_column_slice(size, size, &invert_factored(&lower, size)),
            -log_normalizer,
        ))
    }

    pub fn to_potential(&self) -> Result<Potential> {
        let ((precision, constant), residual_map) =
            (self.invert_covariance()?, self.get_residual_map());
        Ok(Potential { form: residual_map.tr_mul(&(precision * &residual_map)), constant })
    }
}

/// The log-density `constant - vᵀ form v / 2` of a [`GaussianMap`], where `v = (x, z)`.
pub(super) struct Potential {
    pub form: DMatrix<f64>,
    pub constant: f64,
}

impl Potential {
    /// Its sum over `count` steps, whose expected `v vᵀ` sum to `moments`.
    pub fn compute_expectation(&self, moments: &DMatrix<f64>, count: f64) -> f64 {
        count * self.constant - 0.5 * self.form.dot(moments)
    }
}

#[derive(Clone)]
pub(super) struct Parameters {
    /// For each response, a column of its coefficients on the state, on 1 and on the inputs.
    pub coefficients: DMatrix<f64>,
    /// For each response, a column of the coordinates of its shapes.
    pub shapes: DMatrix<f64>,
    /// The first state, whose regressor is 1.
    pub initial: GaussianMap,
    /// For each regime, the map from the previous state, 1 and the inputs.
    pub regimes: Vec<GaussianMap>,
    /// Log-probabilities of the regimes: a column for the first step, and then one for each previous regime.
    pub chain: DMatrix<f64>,
    /// The index of the start that a fit reached these from. It selects the cached sites, and is not a parameter.
    pub start_index: f64,
}

impl Parameters {
    pub fn pack(&self) -> Vec<f64> {
        let mut p = [self.coefficients.as_slice(), self.shapes.as_slice()].concat();
        for map in [&self.initial].into_iter().chain(&self.regimes) {
            p.extend(&map.coefficients);
            p.extend(iter_triangle(map.covariance.nrows()).map(|entry| map.covariance[entry]));
        }
        p.extend(self.chain.iter().chain([&self.start_index]));
        p
    }

    /// Normalizes the chain, and returns whether the parameters are then valid.
    pub fn normalize_chain(&mut self) -> bool {
        let mut columns = self.chain.as_mut_slice().chunks_exact_mut(self.regimes.len());
        columns.all(|column| normalize_logs(column).is_finite())
            && self.coefficients.iter().chain(&self.shapes).all(|x| x.is_finite())
            && [&self.initial].into_iter().chain(&self.regimes).all(|map| {
                map.coefficients.iter().all(|x| x.is_finite()) && map.invert_covariance().is_ok()
            })
    }

    /// The coefficients on the state, with a row for each response.
    pub fn get_loadings(&self) -> DMatrix<f64> {
        self.coefficients.rows(0, self.initial.covariance.nrows()).transpose()
    }

    pub fn get_initial_mean(&self) -> DVector<f64> {
        self.initial.coefficients.column(0).into()
    }
}

/// The sizes of a model.
#[derive(Clone)]
pub(super) struct Structure {
    pub kind: ResponseKind,
    pub column_count: usize,
    pub size: usize,
    pub input_count: usize,
    /// The mean of each input in the data of the first fit.
    pub mean_inputs: Vec<f64>,
    pub regime_count: usize,
    /// Whether each row is a sequence of its own, as in factor analysis.
    pub is_static: bool,
    /// Whether a fit estimates the covariance of the first state, which takes many sequences. If not, it is
    /// `INITIAL_NOISE_RATIO` times the noise of regime 0, so that the likelihood does not depend on the state's basis.
    pub is_initial_free: bool,
}

impl Structure {
    pub fn validate(&self) -> Result<()> {
        const MAX_STATE_SIZE: usize = 128;
        const MAX_REGIME_COUNT: usize = 64;
        const MAX_COLUMN_COUNT: usize = 1 << 14;
        let limits = [
            ("the size of the state", self.size, MAX_STATE_SIZE),
            (
                "the number of regimes",
                self.regime_count,
                if self.is_static { 1 } else { MAX_REGIME_COUNT },
            ),
            ("the number of columns", self.column_count, MAX_COLUMN_COUNT),
            ("the number of inputs plus 1", self.input_count.saturating_add(1), MAX_STATE_SIZE),
        ];
        limits.into_iter().try_for_each(|(name, count, max)| {
            Error::require((1..=max).contains(&count), name, count, format_args!("from 1 to {max}"))
        })
    }

    /// The length of `(state, 1, inputs)`.
    pub fn regressor_count(&self) -> usize {
        self.size + 1 + self.input_count
    }

    pub fn shape_count(&self) -> usize {
        self.kind.density.list_shapes().len()
    }

    /// The number of values in a step's site: its precision, its linear term, and the probability of each regime.
    pub fn site_length(&self) -> usize {
        count_triangle(self.size) + self.size + self.regime_count
    }

    /// A standard normal state that no response depends on.
    pub fn create_default(&self) -> Parameters {
        let create_map = |count: usize| GaussianMap {
            coefficients: DMatrix::zeros(self.size, count),
            covariance: DMatrix::identity(self.size, self.size),
        };
        Parameters {
            coefficients: DMatrix::zeros(self.regressor_count(), self.column_count),
            shapes: DMatrix::zeros(self.shape_count(), self.column_count),
            initial: create_map(1),
            regimes: vec![create_map(self.regressor_count()); self.regime_count],
            chain: DMatrix::from_element(
                self.regime_count,
                1 + self.regime_count,
                -(self.regime_count as f64).ln(),
            ),
            start_index: 0.0,
        }
    }

    /// Ties the first state to the dynamics as the structure requires, and normalizes the chain. Returns whether the
    /// parameters are then valid.
    pub fn project_to_constraints(&self, parameters: &mut Parameters) -> bool {
        if !self.is_initial_free {
            parameters.initial.covariance = &parameters.regimes[0].covariance * INITIAL_NOISE_RATIO;
        } else if self.is_static {
            parameters.regimes[0].covariance.copy_from(&parameters.initial.covariance);
            parameters.regimes[0]
                .coefficients
                .set_column(self.size, &parameters.initial.coefficients.column(0));
        }
        parameters.normalize_chain()
    }

    /// The inverse of `Parameters::pack`.
    pub fn unpack(&self, mut p: &[f64]) -> Parameters {
        let mut parameters = self.create_default();
        let mut take = |count: usize| p.split_off(..count).unwrap_or_default();
        for matrix in [&mut parameters.coefficients, &mut parameters.shapes] {
            matrix.copy_from_slice(take(matrix.len()));
        }
        for map in [&mut parameters.initial].into_iter().chain(&mut parameters.regimes) {
            map.coefficients.copy_from_slice(take(map.coefficients.len()));
            map.covariance = unpack_symmetric(self.size, take(count_triangle(self.size)));
        }
        parameters.chain.copy_from_slice(take(parameters.chain.len()));
        Parameters { start_index: take(1)[0], ..parameters }
    }

    /// The number of parameters, less the changes of the state's basis and origin.
    pub fn count_parameters(&self) -> usize {
        let (n, k) = (self.size, self.regime_count);
        let emission = self.column_count * (self.regressor_count() + self.shape_count());
        let dynamics = k * (n * self.regressor_count() + count_triangle(n)) + k * (k - 1);
        let initial = n + count_triangle(n) + k - 1;
        (emission
            + dynamics * usize::from(!self.is_static)
            + initial * usize::from(self.is_initial_free))
        .saturating_sub(n * (n + 1))
    }
}
