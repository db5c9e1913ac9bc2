//! The exponential family of the graph harmoniums that have the same cliques.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::{Deref, Range};
use std::sync::Arc;

use super::summation::Summation;
use crate::data::{Observations, Support, reject_degrees};
use crate::family::ExponentialFamily;
use crate::geometry::Manifold;
use crate::gibbs::Rows;
use crate::harmonium::{AnyFamily, GraphHarmonium, VariableId, list_tensor_indices};
use crate::numeric::require_size;
use crate::{Error, ErrorKind, Result};

/// The maximum number of parameters.
const MAX_PARAMETER_COUNT: usize = 1 << 22;

/// One variable. Its statistics have the same indices as their biases.
pub(super) struct Site {
    pub id: VariableId,
    pub family: AnyFamily,
    pub columns: Range<usize>,
    pub statistics: Range<usize>,
    /// The interaction parameters that involve it, each with the position of its factor in their monomial.
    pub interactions: Vec<(usize, usize)>,
    /// The indices of the terms that involve it and other sites.
    pub terms: Vec<usize>,
    /// The number of its values, which may be infinite.
    pub state_count: f64,
}

/// The parameters of one clique.
pub(super) struct Term {
    pub sites: Vec<usize>,
    pub parameters: Range<usize>,
}

pub(super) struct Structure {
    pub sites: Vec<Site>,
    /// The bias of each site, and then the interactions in ascending order of their number of sites.
    pub terms: Vec<Term>,
    /// For each parameter, the statistics whose product it multiplies: one for each site of its term.
    pub monomials: Vec<smallvec::SmallVec<usize, 3>>,
    /// The total number of statistics in the sites, and so of biases.
    pub bias_count: usize,
    pub column_count: usize,
}

/// The biases of a graph's variables, and those entries of its tensors that are connected or not zero.
#[derive(Clone)]
pub(super) struct CliqueFamily(Arc<Structure>);

impl Deref for CliqueFamily {
    type Target = Structure;

    fn deref(&self) -> &Structure {
        &self.0
    }
}

impl PartialEq for CliqueFamily {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Debug for CliqueFamily {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GraphHarmonium({} variables)", self.sites.len())
    }
}

impl Structure {
    /// Appends the term of the sorted `clique` of `graph`, and its parameters to `theta`.
    fn push_interaction(
        &mut self,
        graph: &GraphHarmonium,
        clique: &Vec<VariableId>,
        theta: &mut Vec<f64>,
    ) -> Result<()> {
        let sites = Vec::from_iter(clique.iter().map(|&id| self.find_site(id)));
        let (sizes, start) = (graph.list_sizes(clique), theta.len());
        let families = || clique.iter().map(|id| &graph.nodes[id]);
        let is_first_order = families().filter(|family| !family.is_bounded()).count() > 1;
        let limits =
            Vec::from_iter(families().map(|f| f.normal_width().filter(|_| is_first_order)));
        let (is_connected, tensor) =
            (graph.connected_cliques.contains(clique), graph.terms.get(clique));
        for entry in 0..sizes.iter().product() {
            let (value, indices) =
                (tensor.map_or(0.0, |x| x[entry]), || list_tensor_indices(entry, &sizes));
            let is_allowed =
                || indices().zip(&limits).all(|(i, limit)| limit.is_none_or(|limit| i < limit));
            if value != 0.0 || is_connected && is_allowed() {
                let factors =
                    indices().zip(&sites).map(|(i, &site)| self.sites[site].statistics.start + i);
                self.monomials.push(factors.collect());
                sites
                    .iter()
                    .zip(0..)
                    .for_each(|(&site, k)| self.sites[site].interactions.push((theta.len(), k)));
                theta.push(value);
            }
        }
        sites.iter().for_each(|&site| self.sites[site].terms.push(self.terms.len()));
        self.terms.push(Term { sites, parameters: start..theta.len() });
        let limit = format_args!("at most {MAX_PARAMETER_COUNT}");
        Error::require(
            theta.len() <= MAX_PARAMETER_COUNT,
            "the number of parameters",
            theta.len(),
            limit,
        )
    }

    /// The index of the site of `id`, which must be in the graph.
    pub fn find_site(&self, id: VariableId) -> usize {
        self.sites.partition_point(|site| site.id < id)
    }

    /// Whether no term couples two unbounded sites, so that the normalizer is finite.
    pub fn is_bounded(&self) -> bool {
        let is_unbounded = |site: &&usize| !self.sites[**site].family.is_bounded();
        self.terms.iter().all(|term| term.sites.iter().filter(is_unbounded).count() < 2)
    }

    /// `graph`, from which this was built, with the parameters `theta`.
    pub fn write_graph(&self, graph: &GraphHarmonium, theta: &[f64]) -> GraphHarmonium {
        let mut graph = graph.clone();
        for term in &self.terms {
            let sites = Vec::from_iter(term.sites.iter().map(|&site| &self.sites[site]));
            let mut tensor = vec![0.0; sites.iter().map(|site| site.statistics.len()).product()];
            for parameter in term.parameters.clone() {
                let axes = self.monomials[parameter].iter().zip(&sites).rev();
                let entry = axes.fold(0, |entry, (statistic, site)| {
                    entry * site.statistics.len() + statistic - site.statistics.start
                });
                tensor[entry] = theta[parameter];
            }
            graph.terms.insert(sites.iter().map(|site| site.id).collect(), tensor);
        }
        graph
    }
}

impl CliqueFamily {
    /// The family of `graph`, and its parameters.
    pub fn from_graph(graph: &GraphHarmonium) -> Result<(Self, Vec<f64>)> {
        require_size("the number of variables", graph.nodes.len())?;
        let (mut sites, mut terms, mut theta, mut column_count) =
            (Vec::new(), Vec::new(), Vec::new(), 0);
        for (&id, family) in &graph.nodes {
            let statistics = theta.len()..theta.len() + family.statistic_count();
            theta.extend(&graph.terms[&[id][..]]);
            column_count += family.column_count();
            terms.push(Term { sites: vec![sites.len()], parameters: statistics.clone() });
            sites.push(Site {
                id,
                family: family.clone(),
                columns: column_count - family.column_count()..column_count,
                statistics,
                interactions: Vec::new(),
                terms: Vec::new(),
                state_count: family.list_value_counts().product(),
            });
        }
        let monomials =
            (0..theta.len()).map(|statistic| [statistic].into_iter().collect()).collect();
        let mut structure =
            Structure { sites, terms, monomials, bias_count: theta.len(), column_count };
        let cliques =
            graph.terms.keys().chain(&graph.connected_cliques).filter(|clique| clique.len() > 1);
        for (_, clique) in BTreeSet::from_iter(cliques.map(|clique| (clique.len(), clique))) {
            structure.push_interaction(graph, clique, &mut theta)?;
        }
        crate::gibbs::require_summable(&theta)?;
        Ok((Self(Arc::new(structure)), theta))
    }

    /// The sites of the variables `observed`, and a checked copy of `data`, which has their columns in that order.
    pub fn read_data(
        &self,
        graph: &GraphHarmonium,
        observed: &[VariableId],
        data: &(impl Observations + ?Sized),
    ) -> Result<(Vec<usize>, Rows<f64>)> {
        require_size("the number of observed variables", graph.sort_variables(observed)?.len())?;
        let sites = Vec::from_iter(observed.iter().map(|&id| self.find_site(id)));
        let columns = sites.iter().flat_map(|&site| self.sites[site].columns.clone());
        let supports = Vec::from_iter(columns.map(|column| self.support(column)));
        reject_degrees(data, &supports)?;
        let rows = Rows::<f64>::read(data, supports.len(), |column| supports[column], None)?;
        // The whitening multiplies the squares of several values.
        let Some(index) = rows.values.iter().position(|x| x.abs() > 1e30) else {
            return Ok((sites, rows));
        };
        let reason =
            format!("the value {:e} is beyond 1e30, so rescale its column", rows.values[index]);
        Err(Error::new(ErrorKind::Overflow, reason).at_column(index % rows.width))
    }
}

impl Manifold for CliqueFamily {
    fn dim(&self) -> usize {
        self.monomials.len()
    }
}

impl ExponentialFamily for CliqueFamily {
    fn width(&self) -> usize {
        self.column_count
    }

    fn support(&self, column: usize) -> Support {
        let site = &self.sites[self.sites.partition_point(|site| site.columns.end <= column)];
        site.family.range(column - site.columns.start)
    }

    fn statistic(&self, x: &[f64], out: &mut [f64]) {
        for site in &self.sites {
            site.family.describe(&x[site.columns.clone()], &mut out[site.statistics.clone()]);
        }
        for (parameter, monomial) in self.monomials.iter().enumerate().skip(self.bias_count) {
            out[parameter] = monomial.iter().map(|&statistic| out[statistic]).product();
        }
    }

    fn log_base_measure(&self, x: &[f64]) -> f64 {
        self.sites.iter().map(|site| site.family.log_base(&x[site.columns.clone()])).sum()
    }

    /// The biases must be valid. So must every conditional, if there are few enough to check.
    fn is_natural(&self, theta: &[f64]) -> bool {
        let has_valid_conditionals = || {
            let summation = Summation::new(self, &[]);
            !summation.is_cheap(1)
                || summation.weigh(theta, &[&[]], 0..summation.state_count as usize).is_ok()
        };
        self.sites.iter().all(|site| site.family.admits(&theta[site.statistics.clone()]))
            && (self.is_unconstrained() || has_valid_conditionals())
    }

    fn is_unconstrained(&self) -> bool {
        self.sites.iter().all(|site| site.family.admits_all())
    }
}
