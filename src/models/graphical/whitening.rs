//! Coordinates in which the statistics of a graph harmonium are nearly uncorrelated, with variance 1.
//!
//! Steps in them do not depend on the units or the origin of any variable.

use std::collections::{BTreeSet, HashMap};

use super::chains::Chains;
use super::family::CliqueFamily;
use crate::linalg::factor_cholesky;
use crate::numeric::linalg::invert_lower;
use crate::simd::products::inner;

/// The maximum number of statistics that are whitened together.
const MAX_BLOCK_SIZE: usize = 96;

/// The variance that is added to the residual of a product of finite variables, which bounds the steps of rare ones.
const MIN_FINITE_VARIANCE: f64 = 0.01;

/// Some parameters in ascending order. Each from `first_whitened` on is regressed on those before it.
struct Block {
    parameters: Vec<usize>,
    first_whitened: usize,
}

/// A sparse triangular approximation to the inverse Cholesky factor of the covariance of the statistic.
pub(super) struct Whitening {
    blocks: Vec<Block>,
    /// For each parameter, whether all its sites have finitely many values.
    is_finite: Vec<bool>,
    /// The `(row, column, value)` entries of the factor.
    entries: Vec<(usize, usize, f64)>,
}

impl Whitening {
    /// A small family is one block. Otherwise a term's block has the terms within its clique, or if those are too
    /// many, each parameter's has the monomials that divide its own.
    pub fn new(family: &CliqueFamily) -> Self {
        let (monomials, mut blocks, mut is_finite) = (&family.monomials, Vec::new(), Vec::new());
        let term_indices =
            HashMap::<_, _>::from_iter(family.terms.iter().map(|term| &term.sites[..]).zip(0..));
        let parameter_indices =
            HashMap::<_, _>::from_iter(monomials.iter().map(|x| &x[..]).zip(0..));
        for term in &family.terms {
            let is_term_finite =
                term.sites.iter().all(|&site| family.sites[site].state_count.is_finite());
            is_finite.resize(term.parameters.end, is_term_finite);
            let terms = find_subsets(&term.sites, &term_indices).into_iter();
            let ranges = terms.flat_map(|index| family.terms[index].parameters.clone());
            let parameters = Vec::from_iter(ranges.take(MAX_BLOCK_SIZE + 1));
            if parameters.len() <= MAX_BLOCK_SIZE {
                blocks.push(Block {
                    first_whitened: parameters.len() - term.parameters.len(),
                    parameters,
                });
                continue;
            }
            blocks.extend(term.parameters.clone().map(|parameter| {
                let parameters =
                    Vec::from_iter(find_subsets(&monomials[parameter], &parameter_indices));
                Block { first_whitened: parameters.len() - 1, parameters }
            }));
        }
        if monomials.len() <= MAX_BLOCK_SIZE {
            blocks = vec![Block { parameters: (0..monomials.len()).collect(), first_whitened: 0 }];
        }
        Self { blocks, is_finite, entries: Vec::new() }
    }

    /// Estimates the factor from the average of the covariances in the two `samples`.
    pub fn update(&mut self, family: &CliqueFamily, samples: [&Chains; 2]) {
        let (count, mut buffer, mut rows) =
            (samples[0].count + samples[1].count, Vec::new(), Vec::new());
        self.entries.clear();
        for Block { parameters, first_whitened } in &self.blocks {
            rows.clear();
            for (&parameter, chains) in
                parameters.iter().flat_map(|index| samples.map(|chains| (index, chains)))
            {
                let row =
                    chains.multiply_rows(family.monomials[parameter].iter().copied(), &mut buffer);
                let mean = row[0] + row.iter().map(|x| x - row[0]).sum::<f64>() / row.len() as f64;
                rows.extend(row.iter().map(|x| x - mean));
            }
            let (size, get_row) = (parameters.len(), |i: usize| &rows[i * count..][..count]);
            let mut covariance = vec![0.0; size * size];
            for (j, column) in covariance.chunks_mut(size.max(1)).enumerate() {
                (j..size).for_each(|i| column[i] = inner(get_row(i), get_row(j)) / count as f64);
                // A constant statistic gets the longest steps if it is finite, and otherwise none.
                if column[j] == 0.0 {
                    column[j] = if self.is_finite[parameters[j]] { f64::EPSILON } else { 1e200 };
                }
            }
            let Some((inverse, ridge)) = invert_regularized(&covariance, size) else { continue };
            for i in *first_whitened..size {
                let residual_variance = inverse[i * (size + 1)].powi(-2);
                // Any other statistic takes no steps if the earlier ones determine it.
                let scale = match self.is_finite[parameters[i]] {
                    true => (residual_variance / (residual_variance + MIN_FINITE_VARIANCE)).sqrt(),
                    false => {
                        f64::from(residual_variance > 10.0 * ridge * covariance[i * (size + 1)])
                    }
                };
                let row =
                    (0..=i).map(|j| (parameters[i], parameters[j], scale * inverse[j * size + i]));
                self.entries.extend(row);
            }
        }
    }

    /// Converts a differential to the whitened coordinates.
    pub fn whiten(&self, df: &[f64]) -> Vec<f64> {
        let mut whitened = vec![0.0; df.len()];
        self.entries.iter().for_each(|&(row, column, value)| whitened[row] += value * df[column]);
        whitened
    }

    /// Converts `step` from the whitened coordinates to natural ones.
    pub fn undo(&self, step: &mut [f64]) {
        let mut natural = vec![0.0; step.len()];
        self.entries.iter().for_each(|&(row, column, value)| natural[column] += value * step[row]);
        step.copy_from_slice(&natural);
    }
}

/// The `indices` of `set` and of its subsets. Of a set of over 6, only those with one element are considered.
fn find_subsets(set: &[usize], indices: &HashMap<&[usize], usize>) -> BTreeSet<usize> {
    let select =
        |mask: usize| Vec::from_iter((0..set.len()).filter(|k| mask >> k & 1 == 1).map(|k| set[k]));
    let subsets: Vec<Vec<usize>> = match set.len() {
        ..=6 => (1..1 << set.len()).map(select).collect(),
        _ => set.iter().map(|&element| vec![element]).chain([set.to_vec()]).collect(),
    };
    subsets.iter().filter_map(|subset| indices.get(&subset[..]).copied()).collect()
}

/// The inverse Cholesky factor of the lower triangle `covariance`, and the least relative ridge that allows one.
/// `None` if the covariance has overflowed.
fn invert_regularized(covariance: &[f64], size: usize) -> Option<(Vec<f64>, f64)> {
    [1e-13, 1e-9, 1e-5].into_iter().find_map(|ridge| {
        let (mut lower, mut inverse) = (covariance.to_vec(), vec![0.0; size * size]);
        lower.iter_mut().step_by(size + 1).for_each(|x| *x *= 1.0 + ridge);
        factor_cholesky(&mut lower, size).ok()?;
        invert_lower(&lower, size, &mut inverse);
        Some((inverse, ridge))
    })
}
