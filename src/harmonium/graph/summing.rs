//! Summing out a rectified variable.
//!
//! The result is the variable's `ψ`, as a function of its neighbours. Any function of a
//! categorical neighbour is affine in its statistic, so `ψ` is tabulated there. A normal variable's
//! `ψ` is quadratic in its mean, so over normal neighbours it is its own Taylor series.

use std::collections::BTreeMap;

use nalgebra::DMatrix;

use super::term::indices;
use super::{GraphHarmonium, VariableId};
use crate::harmonium::ErasedFamily;
use crate::numeric::linalg::{add_scaled, dot};
use crate::{Error, ErrorKind, Result};

/// The maximum total number of entries in the terms that summing out creates.
const MAX_ENTRY_COUNT: usize = 1 << 20;
/// The maximum length of one neighbour's statistic, including the constant 1.
const MAX_STATISTIC_COUNT: usize = 512;

/// For a family on the integers `0..=dim`: the square matrix whose column `x` is `[1, s(x)]`.
fn tabulate_statistic(family: &dyn ErasedFamily) -> Option<DMatrix<f64>> {
    let (dim, support) = (family.statistic_count(), family.range(0));
    let is_finite = support.is_discrete() && support.bounds() == (0.0, dim as f64);
    (family.column_count() == 1 && is_finite).then(|| {
        let mut table = DMatrix::repeat(dim + 1, dim + 1, 1.0);
        let columns = table.as_mut_slice().chunks_exact_mut(dim + 1).zip(0..);
        columns.for_each(|(column, x)| family.describe(&[f64::from(x)], &mut column[1..]));
        table
    })
}

/// `ψ`, or its derivative along one or two `directions`. `None` outside the domain.
fn differentiate_log_partition(
    family: &dyn ErasedFamily,
    theta: &[f64],
    directions: &[Vec<f64>],
) -> Option<f64> {
    let mut out = family.admits(theta).then(|| vec![0.0; theta.len()])?;
    match directions {
        [] => return Some(family.log_normalizer(theta)),
        [_] => family.expect(theta, &mut out),
        [_, second, ..] => family.multiply_by_metric(theta, second, &mut out),
    }
    Some(dot(&directions[0], &out))
}

/// How a neighbour enters `ψ`.
enum Neighbour {
    /// Its statistic table, and the inverse of that.
    Finite(DMatrix<f64>, DMatrix<f64>),
    /// Its width. The statistic is `x` and then every product of two values.
    Normal(usize),
}

impl Neighbour {
    /// `None` unless `node` has a finite support or is normal with a full covariance.
    fn of(node: &dyn ErasedFamily) -> Option<Self> {
        match tabulate_statistic(node) {
            Some(table) => table.clone().try_inverse().map(|inverse| Self::Finite(table, inverse)),
            None => node
                .normal_width()
                .filter(|w| node.statistic_count() == w * (w + 3) / 2)
                .map(Self::Normal),
        }
    }
}

impl GraphHarmonium {
    /// The density of the other variables, with this one summed or integrated out.
    ///
    /// Each neighbour must be categorical or Bernoulli, or else a normal with a full covariance in
    /// which this variable is normal with a linear mean. The neighbours become a clique.
    #[doc(alias = "marginalize")]
    pub fn sum_out(&self, id: VariableId) -> Result<Self> {
        let (family, ids) = (self.get_family(id)?, self.neighbours(id));
        let sizes: Vec<usize> =
            ids.iter().map(|other| self.nodes[other].statistic_count() + 1).collect();
        let entry_count = sizes.iter().fold(1, |count: usize, &size| count.saturating_mul(size));
        let limits = format_args!(
            "at most {MAX_STATISTIC_COUNT} each, with a product of at most {MAX_ENTRY_COUNT}"
        );
        let is_small =
            entry_count <= MAX_ENTRY_COUNT && sizes.iter().all(|&size| size <= MAX_STATISTIC_COUNT);
        Error::require(
            is_small,
            format_args!("the sizes of the neighbours of {id}"),
            &sizes,
            limits,
        )?;
        let error = |reason: &str| {
            Error::new(ErrorKind::Unsupported, format!("{id} cannot be summed out: {reason}"))
        };
        let neighbours =
            ids.iter().map(|&other| Some((other, Neighbour::of(&*self.nodes[&other])?)));
        let neighbours = (neighbours.collect::<Option<BTreeMap<_, _>>>())
            .filter(|neighbours| self.is_linear(id, neighbours))
            .ok_or_else(|| {
                error("it is not rectified, so its neighbours would leave their families")
            })?;

        let compute_entry = |flat_index: usize| {
            let multi_index: BTreeMap<_, _> =
                ids.iter().copied().zip(indices(flat_index, &sizes)).collect();
            let normal_columns = list_monomial_columns(&neighbours, &multi_index);
            if normal_columns.len() > 2 {
                return Some(0.0);
            }
            let directions: Vec<_> = normal_columns
                .iter()
                .map(|&normal_column| {
                    self.compute_natural_parameters(
                        id,
                        &neighbours,
                        &multi_index,
                        Some(normal_column),
                    )
                })
                .collect();
            let value = differentiate_log_partition(
                family,
                &self.compute_natural_parameters(id, &neighbours, &multi_index, None),
                &directions,
            )?;
            Some(if normal_columns.len() == 2 && normal_columns[0] == normal_columns[1] {
                0.5 * value
            } else {
                value
            })
            .filter(|x| x.is_finite())
        };
        let values = (0..entry_count).map(compute_entry).collect::<Option<Vec<_>>>();
        let values = values
            .ok_or_else(|| error("some values of its neighbours take it out of its family"))?;
        // Each step turns the first axis from values into coefficients, and moves it to the back.
        let coefficients =
            neighbours.values().zip(&sizes).fold(values, |values, (neighbour, &size)| {
                let values = DMatrix::from_vec(size, entry_count / size, values);
                match neighbour {
                    Neighbour::Finite(_, inverse) => values.tr_mul(inverse).data.into(),
                    Neighbour::Normal(_) => values.transpose().data.into(),
                }
            });
        let mut terms = BTreeMap::<Vec<VariableId>, Vec<f64>>::new();
        for (flat_index, &coefficient) in coefficients.iter().enumerate() {
            let clique = indices(flat_index, &sizes)
                .zip(&ids)
                .filter(|(i, _)| *i > 0)
                .map(|(_, &other)| other);
            terms.entry(clique.collect()).or_default().push(coefficient);
        }
        let mut reduced = self.without_variable(id);
        terms.into_iter().for_each(|(clique, tensor)| reduced.add_term(clique, &tensor));
        Ok(reduced)
    }

    /// Whether normal neighbours affect only the mean of a normal `id`, and only linearly.
    fn is_linear(&self, id: VariableId, neighbours: &BTreeMap<VariableId, Neighbour>) -> bool {
        self.terms_of(id).all(|(clique, tensor)| {
            let is_normal =
                |other: &VariableId| matches!(neighbours.get(other), Some(Neighbour::Normal(_)));
            let sizes: Vec<usize> =
                clique.iter().map(|other| self.nodes[other].statistic_count()).collect();
            let is_first_order = |(index, other): (usize, &VariableId)| {
                (*other != id && !is_normal(other))
                    || self.nodes[other].normal_width().is_some_and(|width| index < width)
            };
            match clique.iter().filter(|other| is_normal(other)).count() {
                0 => true,
                1 => (0..tensor.len()).all(|flat_index| {
                    tensor[flat_index] == 0.0
                        || indices(flat_index, &sizes).zip(clique).all(is_first_order)
                }),
                _ => false,
            }
        })
    }

    /// The natural parameters of `id` with its finite neighbours at the values in `multi_index` and its normal
    /// ones at zero. With `derivative_column`, their derivative in that column of a normal neighbour.
    fn compute_natural_parameters(
        &self,
        id: VariableId,
        neighbours: &BTreeMap<VariableId, Neighbour>,
        multi_index: &BTreeMap<VariableId, usize>,
        derivative_column: Option<NormalColumn>,
    ) -> Vec<f64> {
        let statistic = |other: VariableId| -> Vec<f64> {
            let entries = 0..self.nodes[&other].statistic_count();
            match &neighbours[&other] {
                Neighbour::Finite(statistic_table, _) => {
                    entries.map(|i| statistic_table[(i + 1, multi_index[&other])]).collect()
                }
                Neighbour::Normal(_) => {
                    entries.map(|i| f64::from(derivative_column == Some((other, i)))).collect()
                }
            }
        };
        let mut theta = vec![0.0; self.nodes[&id].statistic_count()];
        for (clique, tensor) in self
            .terms_of(id)
            .filter(|(clique, _)| derivative_column.is_none_or(|column| clique.contains(&column.0)))
        {
            let contract = |term: (Vec<_>, Vec<_>), &other| {
                self.contract_term(&term.0, &term.1, other, &statistic(other))
            };
            let term = clique
                .iter()
                .filter(|&&other| other != id)
                .fold((clique.clone(), tensor.clone()), contract);
            add_scaled(&mut theta, 1.0, &term.1);
        }
        theta
    }
}

/// One column of a normal neighbour.
type NormalColumn = (VariableId, usize);

/// The columns whose product is the monomial that `multi_index` selects from the normal neighbours'
/// statistics. Index 0 is the constant 1, and index `i + 1` is entry `i` of a statistic.
fn list_monomial_columns(
    neighbours: &BTreeMap<VariableId, Neighbour>,
    multi_index: &BTreeMap<VariableId, usize>,
) -> Vec<NormalColumn> {
    let mut columns = Vec::new();
    for (&other, neighbour) in neighbours {
        match (neighbour, multi_index[&other].checked_sub(1)) {
            (&Neighbour::Normal(width), Some(i)) if i < width => columns.push((other, i)),
            (&Neighbour::Normal(width), Some(i)) => {
                let mut pairs =
                    (0..width).flat_map(|k| (k..width).map(move |l| [(other, k), (other, l)]));
                columns.extend(pairs.nth(i - width).into_iter().flatten());
            }
            _ => {}
        }
    }
    columns
}
