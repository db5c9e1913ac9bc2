//! Poisson populations with Gaussian, von Mises or categorical tuning curves.

use std::f64::consts::TAU;

use nalgebra::DMatrix;

use super::PopulationCode;
use crate::distributions::{Categorical, Normal, Poisson, VonMises};
use crate::error::{
    require_all_finite, require_count, require_each, require_non_negative, require_positive,
};
use crate::family::{ExponentialFamily, Legendre};
use crate::harmonium::Rectification;
use crate::numeric::require_size;
use crate::{Error, Result};

/// A code with one neuron for each `preferred` stimulus, all with the same `gain`. `coefficients` maps a
/// preferred stimulus to that neuron's bias and two weights.
fn build_homogeneous_code<S: ExponentialFamily>(
    family: S,
    (preferred, gain): (&[f64], f64),
    coefficients: impl Fn(f64) -> [f64; 3],
) -> Result<PopulationCode<S>> {
    require_all_finite("preferred", preferred)?;
    require_positive("the gain", gain)?;
    let rows = preferred.iter().flat_map(|&preferred| coefficients(preferred));
    let mut coefficients = DMatrix::from_row_iterator(preferred.len(), 3, rows);
    coefficients.column_mut(0).add_scalar_mut(gain.ln());
    PopulationCode::new(family, Poisson, &coefficients)
}

/// `code` with each tuning curve multiplied by `gain` of its `preferred` stimulus. `sum` is only validated.
fn apply_gain_function<S: ExponentialFamily>(
    code: &PopulationCode<S>,
    (preferred, sum): (&[f64], &Rectification),
    gain: impl Fn(f64) -> f64,
) -> Result<PopulationCode<S>> {
    require_count("rectification parameters", 2, sum.rho.len())?;
    let gains: Vec<f64> = preferred.iter().map(|&x| gain(x)).collect();
    code.with_gains(&gains).map_err(|error: Error| error.within("the gains that give this sum"))
}

impl PopulationCode<Normal> {
    /// Tuning curves `gain exp(-(x - preferred)² / (2 variance))`.
    pub fn gaussian(preferred: &[f64], variance: f64, gain: f64) -> Result<Self> {
        require_positive("the variance", variance)?;
        build_homogeneous_code(Normal, (preferred, gain), |x| {
            [-0.5 * x * x, x, -0.5].map(|c| c / variance)
        })
    }

    /// Gaussian curves with evenly spaced peaks from `low` to `high`, whose gains make their sum
    /// `ρ₀ + ρ₁ x + ρ₂ x²` well inside that range. It is an error if a gain would not be positive.
    ///
    /// The gain at `x` is `spacing (ρ₀ + ρ₁ x + ρ₂ (x² - variance)) / √(2π variance)`.
    pub fn gaussian_summing_to(
        sum: &Rectification,
        [low, high]: [f64; 2],
        neurons: usize,
        variance: f64,
    ) -> Result<Self> {
        require_size("the number of neurons less one", neurons.saturating_sub(1))?;
        let spacing = (high - low) / (neurons - 1) as f64;
        require_positive("the upper end less the lower", high - low)?;
        let preferred: Vec<f64> = (0..neurons).map(|i| low + spacing * i as f64).collect();
        apply_gain_function(&Self::gaussian(&preferred, variance, 1.0)?, (&preferred, sum), |x| {
            let height = sum.constant + sum.rho[0] * x + sum.rho[1] * (x * x - variance);
            spacing * height / (TAU * variance).sqrt()
        })
    }
}

impl PopulationCode<VonMises> {
    /// Tuning curves `gain exp(concentration cos(x - preferred))`.
    pub fn von_mises(preferred: &[f64], concentration: f64, gain: f64) -> Result<Self> {
        require_non_negative("the concentration", concentration)?;
        build_homogeneous_code(VonMises, (preferred, gain), |x| {
            [0.0, concentration * x.cos(), concentration * x.sin()]
        })
    }

    /// Von Mises curves with evenly spaced peaks from 0, whose gains make their sum
    /// `ρ₀ + ρ₁ cos x + ρ₂ sin x`. It is an error if a gain would not be positive.
    ///
    /// The gain at `x` is `(ρ₀ / I₀(κ) + (ρ₁ cos x + ρ₂ sin x) / I₁(κ)) / neurons`.
    pub fn von_mises_summing_to(
        sum: &Rectification,
        neurons: usize,
        concentration: f64,
    ) -> Result<Self> {
        require_size("the number of neurons", neurons)?;
        require_positive("the concentration", concentration)?;
        let preferred: Vec<f64> = (0..neurons).map(|i| TAU * i as f64 / neurons as f64).collect();
        let (theta, mut mean_parameters) = ([concentration, 0.0], [0.0; 2]);
        VonMises.forward(&theta, &mut mean_parameters);
        let scale = (-VonMises.log_partition(&theta)).exp() / neurons as f64;
        apply_gain_function(
            &Self::von_mises(&preferred, concentration, 1.0)?,
            (&preferred, sum),
            |x| {
                scale
                    * (sum.constant
                        + (sum.rho[0] * x.cos() + sum.rho[1] * x.sin()) / mean_parameters[0])
            },
        )
    }
}

impl PopulationCode<Categorical> {
    /// The code with these positive `rates`: a row for each neuron, and a column for each class.
    pub fn categorical(rates: &DMatrix<f64>) -> Result<Self> {
        require_each("rates", rates.as_slice(), |name, rate| require_positive(name, rate))?;
        let (neurons, classes) = rates.shape();
        let coefficients = DMatrix::from_fn(neurons, classes, |i, j| match j {
            0 => rates[(i, classes - 1)].ln(),
            _ => rates[(i, j - 1)].ln() - rates[(i, classes - 1)].ln(),
        });
        Self::new(Categorical::new(classes), Poisson, &coefficients)
    }
}
