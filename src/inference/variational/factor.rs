//! The independent factors of an approximation, and the manifold of their parameters.

use std::fmt::Debug;
use std::ops::Range;
use std::sync::Arc;

use crate::geometry::{Cartesian, Charted, Manifold, Smooth};
use crate::simd::elementwise::is_within_magnitude;
use crate::{Error, Result};

/// A larger mean, variance or rate is the result of divergence.
pub(super) const MAX_MAGNITUDE: f64 = 1e150;

const MAX_LOG_SCALE_CHANGE: f64 = 3.0;

/// The sizes of a factor, or its offsets in a product.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sizes {
    /// The degrees of freedom.
    pub dimension: usize,
    pub parameters: usize,
    /// The standard coordinates of its family.
    pub standard: usize,
    /// The unconstrained values in a draw, each of which takes one normal noise value.
    pub inputs: usize,
    /// The exponential noise values in a draw.
    pub exponentials: usize,
}

/// The noise of one factor for some draws, one draw after another.
#[derive(Clone, Copy)]
pub struct FactorNoise<'a> {
    pub normals: &'a [f64],
    pub exponentials: &'a [f64],
}

/// Some draws of one factor, with the gradient of the log-joint at each.
#[derive(Clone, Copy)]
pub struct Draws<'a> {
    pub noise: FactorNoise<'a>,
    pub inputs: &'a [f64],
    pub gradients: &'a [f64],
}

/// A family whose draws are smooth functions of its parameters `at` and of noise.
///
/// Tangents and cotangents have their components in a frame that is orthonormal under the Fisher metric.
/// An `anchor` is an earlier estimate, whose log-density a factor may use as a control variate.
pub trait Factor: Debug + Send + Sync {
    fn get_sizes(&self) -> Sizes;

    /// For a factor that needs a pair of draws for each input, a simpler factor to start with.
    fn get_relaxation(&self) -> Option<Arc<dyn Factor>> {
        None
    }

    /// Converts the parameters of the relaxation.
    fn extend_relaxed(&self, relaxed: &[f64], out: &mut [f64]) {
        out.copy_from_slice(relaxed);
    }

    /// Writes a start whose draws vary by about `scale`, and whose location is perturbed by `noise`.
    fn write_start(&self, scale: f64, noise: &[f64], out: &mut [f64]);

    fn convert_to_standard(&self, at: &[f64], out: &mut [f64]);

    fn convert_from_standard(&self, standard: &[f64], out: &mut [f64]);

    /// Whether `at` is at the limit of the arithmetic, which only divergence reaches.
    fn is_degenerate(&self, _at: &[f64]) -> bool {
        false
    }

    /// Appends the logarithms of the scales or shapes, whose change in one step is limited.
    fn push_log_scales(&self, at: &[f64], out: &mut Vec<f64>);

    fn retract(&self, at: &[f64], tangent: &[f64], out: &mut [f64]);

    /// Updates the scale in `parameters` by a natural gradient step of rate 1 in the natural parameters, which
    /// is exact for a target in the family. Does nothing if there is no such step.
    fn update_scale(&self, _gradient: &[f64], _parameters: &mut [f64]) {}

    /// Inverts `retract`.
    fn write_displacement(&self, from: &[f64], to: &[f64], out: &mut [f64]);

    fn write_inputs(&self, at: &[f64], noise: FactorNoise<'_>, out: &mut [f64]);

    /// Subtracts the log-density of each draw from its element of `out`.
    fn subtract_log_densities(
        &self,
        at: &[f64],
        noise: FactorNoise<'_>,
        inputs: &[f64],
        out: &mut [f64],
    );

    /// Adds the statistics of `draws` that `finish_gradient` needs to `sums`. Returns the sum of the terms that
    /// the factor adds to the log-joint.
    fn accumulate(
        &self,
        at: &[f64],
        anchor: Option<&[f64]>,
        draws: Draws<'_>,
        sums: &mut [f64],
    ) -> f64;

    /// Replaces the `averages` of the statistics by the natural gradient of the ELBO. Returns the terms of the
    /// ELBO that have a closed form.
    fn finish_gradient(&self, at: &[f64], anchor: Option<&[f64]>, averages: &mut [f64]) -> f64;
}

/// A factor, with its ranges in a product.
#[derive(Debug)]
pub(super) struct Block {
    pub factor: Arc<dyn Factor>,
    pub parameters: Range<usize>,
    pub standard: Range<usize>,
    pub inputs: Range<usize>,
    pub exponentials: Range<usize>,
}

/// The manifold of the parameters of independent factors.
#[derive(Clone, Debug)]
pub(super) struct Factorization {
    pub blocks: Arc<[Block]>,
    pub sizes: Sizes,
}

impl Factorization {
    pub fn new(factors: impl IntoIterator<Item = Arc<dyn Factor>>) -> Self {
        let mut totals = Sizes::default();
        let advance =
            |total: &mut usize, count: usize| std::mem::replace(total, *total + count)..*total;
        let create_block = |factor: Arc<dyn Factor>| {
            let sizes = factor.get_sizes();
            totals.dimension += sizes.dimension;
            Block {
                factor,
                parameters: advance(&mut totals.parameters, sizes.parameters),
                standard: advance(&mut totals.standard, sizes.standard),
                inputs: advance(&mut totals.inputs, sizes.inputs),
                exponentials: advance(&mut totals.exponentials, sizes.exponentials),
            }
        };
        let blocks = factors.into_iter().map(create_block).collect();
        Self { blocks, sizes: totals }
    }

    /// The same, with each factor replaced by its relaxation.
    pub fn relax(&self) -> Self {
        Self::new(
            self.blocks
                .iter()
                .map(|block| block.factor.get_relaxation().unwrap_or_else(|| block.factor.clone())),
        )
    }

    /// The parameters that `write` gives for each block.
    pub fn collect_parameters(&self, mut write: impl FnMut(usize, &Block, &mut [f64])) -> Vec<f64> {
        let mut parameters = vec![0.0; self.sizes.parameters];
        for (index, block) in self.blocks.iter().enumerate() {
            write(index, block, &mut parameters[block.parameters.clone()]);
        }
        parameters
    }

    pub fn convert_to_standard(&self, at: &[f64]) -> Vec<f64> {
        let mut standard = vec![0.0; self.sizes.standard];
        for block in &*self.blocks {
            block.factor.convert_to_standard(
                &at[block.parameters.clone()],
                &mut standard[block.standard.clone()],
            );
        }
        standard
    }

    /// Whether the parameters `at` are the result of divergence.
    pub fn is_degenerate(&self, at: &[f64]) -> bool {
        !is_within_magnitude(&self.convert_to_standard(at), MAX_MAGNITUDE)
            || self
                .blocks
                .iter()
                .any(|block| block.factor.is_degenerate(&at[block.parameters.clone()]))
    }

    fn collect_log_scales(&self, at: &[f64]) -> Vec<f64> {
        let mut log_scales = Vec::with_capacity(self.sizes.inputs);
        self.blocks.iter().for_each(|block| {
            block.factor.push_log_scales(&at[block.parameters.clone()], &mut log_scales)
        });
        log_scales
    }
}

impl PartialEq for Factorization {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.blocks, &other.blocks)
    }
}

impl Manifold for Factorization {
    fn dim(&self) -> usize {
        self.sizes.parameters
    }
}

impl Charted<Cartesian> for Factorization {}

/// Transport keeps the components in the frame.
impl Smooth<Cartesian> for Factorization {
    fn retract(&self, at: &[f64], tangent: &[f64], out: &mut [f64]) -> Result<()> {
        for Block { factor, parameters, .. } in &*self.blocks {
            factor.retract(
                &at[parameters.clone()],
                &tangent[parameters.clone()],
                &mut out[parameters.clone()],
            );
        }
        // Far from the last point, a line search could accept a value that is all rounding error.
        let changes = self.collect_log_scales(at).into_iter().zip(self.collect_log_scales(out));
        let is_short =
            changes.map(|(old, new)| new - old).all(|change| change.abs() <= MAX_LOG_SCALE_CHANGE);
        is_short.then_some(()).ok_or_else(|| Error::boundary("the step changes a scale too much"))
    }

    fn displacement(&self, from: &[f64], to: &[f64], out: &mut [f64]) -> Result<()> {
        for Block { factor, parameters, .. } in &*self.blocks {
            factor.write_displacement(
                &from[parameters.clone()],
                &to[parameters.clone()],
                &mut out[parameters.clone()],
            );
        }
        Ok(())
    }
}
