//! Harmoniums of any order, shaped by the cliques of a graph.

#[cfg(feature = "serde")]
mod stored;
mod summing;
pub(crate) mod term;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use term::contract;

use super::{AnyFamily, ErasedFamily};
use crate::data::Row;
use crate::error::{in_range, require_all_finite, require_count};
use crate::family::{Generative, Natural, read_supported};
use crate::geometry::{Point, Transition};
use crate::numeric::linalg::add_scaled;
use crate::{Error, ErrorKind, Result};

/// A joint density over variables of any families, with one term for each clique of a graph:
///
/// `log f(x) = Σ_C Θ_C · ⊗_{i ∈ C} s_i(x_i) + Σ_i log h_i(x_i)`.
///
/// Each variable's conditional given its neighbours is in its own family. With a term for every
/// subset of `n` variables this is the harmonium of order `n`. The density need not be normalized.
///
/// ```
/// use goal::prelude::*;
///
/// // Two switches together raise a rate from 2 to 6.
/// let mut graph = GraphHarmonium::new();
/// let count = graph.variable(&Poisson::with(2.0)?)?;
/// let [a, b] = [(); 2].map(|()| graph.variable(&Bernoulli::with(0.5).unwrap()).unwrap());
/// graph.couple(&[count.id(), a.id(), b.id()], &[3_f64.ln()])?;
///
/// let rate = graph.given(&a, true)?.given(&b, true)?.conditional(&count)?;
/// assert_relative_eq!(rate.to::<Standard>()?.rate(), 6.0, epsilon = 1e-12);
///
/// let switch = graph.sum_out(count.id())?.sum_out(b.id())?.conditional(&a)?;
/// assert_relative_eq!(switch.coords()[0], (0.5 + 0.5 * 4_f64.exp()).ln(), epsilon = 1e-9);
/// # Ok::<(), goal::Error>(())
/// ```
#[derive(Clone, Default)]
#[doc(alias = "higher-order", alias = "Markov random field")]
pub struct GraphHarmonium {
    pub(crate) nodes: BTreeMap<VariableId, AnyFamily>,
    /// For each clique in ascending order, its tensor with the first variable's index fastest.
    /// The empty clique holds the constant.
    pub(crate) terms: BTreeMap<Vec<VariableId>, Vec<f64>>,
    /// The cliques whose zero entries are also fitted.
    pub(crate) connected_cliques: BTreeSet<Vec<VariableId>>,
}

/// A variable of a [`GraphHarmonium`], with its family.
#[derive(Clone, Debug)]
pub struct Variable<F> {
    id: VariableId,
    family: F,
}

/// A variable without its family, so that a clique can list those of several.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct VariableId {
    /// Unique in the program, so that a variable of another graph is never taken for one of this.
    serial: u64,
    index: usize,
}

impl<F> Variable<F> {
    /// Its name in cliques.
    pub fn id(&self) -> VariableId {
        self.id
    }
}

impl fmt::Display for VariableId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "variable {}", self.index)
    }
}

impl fmt::Debug for GraphHarmonium {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let indices = |clique: &[VariableId]| clique.iter().map(|id| id.index).collect::<Vec<_>>();
        f.debug_map()
            .entries(self.terms.iter().map(|(clique, tensor)| (indices(clique), tensor)))
            .finish()
    }
}

impl GraphHarmonium {
    /// The harmonium with no variables.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a variable whose bias is the natural parameters of `bias`. Error messages number variables from 0.
    pub fn variable<C, F: Generative + Transition<C, Natural>>(
        &mut self,
        bias: &Point<C, F>,
    ) -> Result<Variable<F>> {
        let (theta, family) = (bias.to::<Natural>()?, bias.manifold().clone());
        let id = self.insert_variable(AnyFamily::new(family.clone()), theta.coords());
        Ok(Variable { id, family })
    }

    fn insert_variable(&mut self, family: AnyFamily, bias: &[f64]) -> VariableId {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let index = self.nodes.last_key_value().map_or(0, |(last, _)| last.index + 1);
        let id = VariableId { serial: NEXT_ID.fetch_add(1, Ordering::Relaxed), index };
        self.nodes.insert(id, family);
        self.add_term(vec![id], bias);
        id
    }

    /// Adds a clique whose tensor is to be fitted. It is zero until then.
    ///
    /// All its entries are fitted, except that if two of the variables are unbounded, a normal one enters only by
    /// its values and not by their squares. Of a term that was only [`couple`](Self::couple)d, the entries that
    /// are zero stay zero.
    pub fn connect(&mut self, clique: &[VariableId]) -> Result<()> {
        let sorted = self.sort_variables(clique)?;
        Error::require(clique.len() > 1, "the number of variables", clique.len(), "at least 2")?;
        self.count_entries(clique)?;
        self.connected_cliques.insert(sorted);
        Ok(())
    }

    /// Adds a term: a tensor with one index for each variable's statistic, the first one fastest.
    pub fn couple(&mut self, clique: &[VariableId], tensor: &[f64]) -> Result<()> {
        let (sorted, sizes) = (self.sort_variables(clique)?, self.list_sizes(clique));
        let what = format!("entries for a clique whose statistics have the lengths {sizes:?}");
        require_count(
            &what,
            sizes.iter().fold(1, |count, &size| size.saturating_mul(count)),
            tensor.len(),
        )?;
        require_all_finite("tensor", tensor)?;
        self.add_term(sorted, &term::sorted(tensor, &sizes, clique));
        Ok(())
    }

    /// The density of the other variables with this one fixed at `value`.
    #[doc(alias = "condition")]
    pub fn given<F: Generative>(&self, variable: &Variable<F>, value: impl Row) -> Result<Self> {
        self.get_family(variable.id)?;
        let (x, mut statistic) =
            (read_supported(&variable.family, value)?, vec![0.0; variable.family.dim()]);
        variable.family.statistic(&x, &mut statistic);
        let mut reduced = self.without_variable(variable.id);
        for (clique, tensor) in self.terms_of(variable.id) {
            let (others, tensor) = self.contract_term(clique, tensor, variable.id, &statistic);
            reduced.add_term(others, &tensor);
        }
        reduced.add_term(Vec::new(), &[variable.family.log_base_measure(&x)]);
        Ok(reduced)
    }

    /// The distribution of a variable whose neighbours have all been fixed or summed out.
    pub fn conditional<F: Generative>(&self, variable: &Variable<F>) -> Result<Point<Natural, F>> {
        self.get_family(variable.id)?;
        if let Some(neighbour) = self.neighbours(variable.id).first() {
            let reason = format!(
                "{} still depends on {neighbour}: fix that with `given`, or sum it out",
                variable.id
            );
            return Err(Error::new(ErrorKind::Unsupported, reason));
        }
        variable.family.natural(&self.terms[&[variable.id][..]])
    }

    /// `log f` once every variable has been fixed or summed out. With all summed out it is the
    /// log-partition function, and with some fixed, that plus their marginal log-density.
    pub fn log_value(&self) -> Result<f64> {
        match self.nodes.first_key_value() {
            Some((id, _)) => Err(Error::new(
                ErrorKind::Unsupported,
                format!("{id} is still free: fix it with `given`, or sum it out"),
            )),
            None => in_range(
                "the log-density",
                self.terms.get(&[][..]).map_or(0.0, |constant| constant[0]),
            ),
        }
    }

    /// The variables, in the order in which they were added. A loaded graph has new ones.
    pub fn variables(&self) -> Vec<VariableId> {
        self.nodes.keys().copied().collect()
    }

    /// The variable `id` with its family, which must be an `F`.
    pub fn get_variable<F: Generative>(&self, id: VariableId) -> Result<Variable<F>> {
        let actual = self.get_family(id)?;
        self.nodes[&id].downcast().map(|family| Variable { id, family }).ok_or_else(|| {
            let expected = std::any::type_name::<F>();
            Error::new(ErrorKind::ShapeMismatch, format!("{id} is a {actual:?}, not a {expected}"))
        })
    }

    /// The columns of a variable in a state of the sampler, which has the variables in order.
    pub fn columns(&self, id: VariableId) -> Result<Range<usize>> {
        let width = self.get_family(id)?.column_count();
        let start = self.nodes.range(..id).map(|(_, family)| family.column_count()).sum();
        Ok(start..start + width)
    }

    /// The tensor of a clique, laid out as for [`couple`](Self::couple). That of one variable is its bias.
    pub fn get_term(&self, clique: &[VariableId]) -> Result<Vec<f64>> {
        let sorted = self.sort_variables(clique)?;
        let Some(tensor) = self.terms.get(&sorted) else {
            return Ok(vec![0.0; self.count_entries(clique)?]);
        };
        let axes = sorted.iter().map(|id| clique.iter().position(|other| other == id));
        Ok(term::sorted(tensor, &self.list_sizes(&sorted), &Vec::from_iter(axes)))
    }

    /// `ids` in ascending order. Each must be a different variable of this graph.
    pub(crate) fn sort_variables(&self, ids: &[VariableId]) -> Result<Vec<VariableId>> {
        ids.iter().try_for_each(|&id| self.get_family(id).map(drop))?;
        let mut sorted = ids.to_vec();
        sorted.sort_unstable();
        match sorted.array_windows().find(|[a, b]| a == b) {
            Some([id, _]) => {
                Err(Error::new(ErrorKind::InvalidParameter, format!("the list has {id} twice")))
            }
            None => Ok(sorted),
        }
    }

    /// The length of the statistic of each variable of `clique`, which must be in this graph.
    pub(crate) fn list_sizes(&self, clique: &[VariableId]) -> Vec<usize> {
        clique.iter().map(|id| self.nodes[id].statistic_count()).collect()
    }

    /// The number of entries in a tensor for `clique`, unless that is over the limit.
    fn count_entries(&self, clique: &[VariableId]) -> Result<usize> {
        const MAX_ENTRY_COUNT: usize = 1 << 22;
        let count = self.list_sizes(clique).into_iter().fold(1, usize::saturating_mul);
        let (name, limit) = ("the number of entries", format_args!("at most {MAX_ENTRY_COUNT}"));
        Error::require(count <= MAX_ENTRY_COUNT, name, count, limit).map(|()| count)
    }

    /// The variables that share a term with this one.
    pub fn neighbours(&self, id: VariableId) -> Vec<VariableId> {
        let mut neighbour_ids: Vec<_> = self
            .terms_of(id)
            .flat_map(|(clique, _)| clique)
            .copied()
            .filter(|&other| other != id)
            .collect();
        neighbour_ids.sort_unstable();
        neighbour_ids.dedup();
        neighbour_ids
    }

    /// The family of variable `id`, or an error if it is not in this graph.
    pub(crate) fn get_family(&self, id: VariableId) -> Result<&dyn ErasedFamily> {
        let create_error = || {
            Error::new(
                ErrorKind::InvalidParameter,
                format!("{id} is of another graph, or was fixed or summed out"),
            )
        };
        self.nodes.get(&id).map(|family| &**family).ok_or_else(create_error)
    }

    /// The (clique, tensor) pairs whose clique contains `id`.
    fn terms_of(&self, id: VariableId) -> impl Iterator<Item = (&Vec<VariableId>, &Vec<f64>)> {
        self.terms.iter().filter(move |(clique, _)| clique.contains(&id))
    }

    /// A copy without variable `id` and without the terms that contain it.
    fn without_variable(&self, id: VariableId) -> Self {
        let mut reduced = self.clone();
        reduced.nodes.remove(&id);
        reduced.terms.retain(|clique, _| !clique.contains(&id));
        reduced.connected_cliques.retain(|clique| !clique.contains(&id));
        reduced
    }

    /// Adds `tensor` to the term of the sorted `clique`. A zero tensor between several variables is skipped,
    /// so that it does not make them neighbours.
    fn add_term(&mut self, clique: Vec<VariableId>, tensor: &[f64]) {
        if clique.len() < 2 || tensor.iter().any(|&x| x != 0.0) {
            add_scaled(
                self.terms.entry(clique).or_insert_with(|| vec![0.0; tensor.len()]),
                1.0,
                tensor,
            );
        }
    }

    /// Contracts the axis of `id` in the term (`clique`, `tensor`) with `statistic`. Returns the remaining
    /// variables and their tensor.
    fn contract_term(
        &self,
        clique: &[VariableId],
        tensor: &[f64],
        id: VariableId,
        statistic: &[f64],
    ) -> (Vec<VariableId>, Vec<f64>) {
        let stride = clique
            .iter()
            .take_while(|&&other| other != id)
            .map(|other| self.nodes[other].statistic_count())
            .product();
        let others: Vec<_> = clique.iter().copied().filter(|&other| other != id).collect();
        let mut contracted =
            vec![0.0; others.iter().map(|other| self.nodes[other].statistic_count()).product()];
        contract(tensor, stride, statistic, &mut contracted);
        (others, contracted)
    }
}
