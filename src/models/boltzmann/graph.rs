//! Which units are coupled.

use std::fmt;
use std::sync::Arc;

use crate::{Error, ErrorKind, Result};

/// The maximum number of units, and of edges.
const MAX_GRAPH_SIZE: usize = 1 << 26;

/// Units numbered from 0, and edges between them. It is cheap to clone.
#[derive(Clone, PartialEq, Eq)]
pub struct Graph(Arc<GraphData>);

#[derive(PartialEq, Eq)]
struct GraphData {
    edges: Vec<[u32; 2]>,
    /// The `[neighbour, edge index]` pairs of all units. Unit `i` has `links[starts[i]..starts[i + 1]]`.
    links: Vec<[u32; 2]>,
    starts: Vec<u32>,
    torus: Option<[usize; 2]>,
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Graph({} units, {} edges)", self.units(), self.edges().len())
    }
}

fn require_count_in_range(name: &str, count: usize, minimum: usize) -> Result<()> {
    Error::require(
        (minimum..=MAX_GRAPH_SIZE).contains(&count),
        name,
        count,
        format_args!("from {minimum} to {MAX_GRAPH_SIZE}"),
    )
}

impl Graph {
    /// The graph with these edges, in this order. None may repeat, or join a unit to itself.
    pub fn new(units: usize, edges: impl IntoIterator<Item = (usize, usize)>) -> Result<Self> {
        require_count_in_range("the number of units", units, 1)?;
        let mut edge_list = Vec::new();
        for (index, (i, j)) in edges.into_iter().enumerate() {
            let expected = format_args!("between two different units below {units}");
            Error::require(
                i != j && i.max(j) < units,
                format_args!("edge {index}"),
                (i, j),
                expected,
            )?;
            require_count_in_range("the number of edges", index + 1, 0)?;
            edge_list.push([i.min(j) as u32, i.max(j) as u32]);
        }
        let (graph, mut last_linked_unit) =
            (Self::of(units, edge_list, None), vec![usize::MAX; units]);
        for (i, (j, edge)) in (0..units).flat_map(|i| graph.links(i).map(move |link| (i, link))) {
            if std::mem::replace(&mut last_linked_unit[j], i) == i {
                return Err(Error::new(
                    ErrorKind::InvalidParameter,
                    format!("edge {edge} joins units {i} and {j} again"),
                ));
            }
        }
        Ok(graph)
    }

    /// Builds the adjacency lists of `edges`, without validation. `torus` is the shape, if they form one.
    pub(super) fn of(units: usize, edges: Vec<[u32; 2]>, torus: Option<[usize; 2]>) -> Self {
        let mut starts = vec![0_u32; units + 1];
        edges.as_flattened().iter().for_each(|&i| starts[i as usize + 1] += 1);
        (0..units).for_each(|i| starts[i + 1] += starts[i]);
        let (mut links, mut next) = (vec![[0; 2]; 2 * edges.len()], starts.clone());
        for (&[i, j], edge) in edges.iter().zip(0..) {
            for (from, to) in [(i as usize, j), (j as usize, i)] {
                links[next[from] as usize] = [to, edge];
                next[from] += 1;
            }
        }
        Self(Arc::new(GraphData { edges, links, starts, torus }))
    }

    /// Every pair of units, in the order (0, 1), (0, 2), ..., (1, 2), ...
    pub fn complete(units: usize) -> Result<Self> {
        require_count_in_range("the number of units", units, 1)?;
        require_count_in_range("the number of edges", units * (units - 1) / 2, 0)?;
        let pairs = (0..units as u32).flat_map(|i| (i + 1..units as u32).map(move |j| [i, j]));
        Ok(Self::of(units, pairs.collect(), None))
    }

    /// A grid whose unit `row * columns + column` is joined to its right and lower neighbours.
    pub fn lattice(rows: usize, columns: usize) -> Result<Self> {
        Self::grid(rows, columns, false)
    }

    /// A [`lattice`](Self::lattice) whose opposite sides are joined too. Each must be at least 3.
    pub fn torus(rows: usize, columns: usize) -> Result<Self> {
        Self::grid(rows, columns, true)
    }

    fn grid(rows: usize, columns: usize, wraps: bool) -> Result<Self> {
        require_count_in_range("the number of rows", rows, if wraps { 3 } else { 1 })?;
        require_count_in_range("the number of columns", columns, if wraps { 3 } else { 1 })?;
        require_count_in_range("twice the number of units", 2 * rows * columns, 2)?;
        let list_unit_edges = |i: usize| {
            let (row, column) = (i / columns, i % columns);
            let neighbours = [(row, column + 1), (row + 1, column)]
                .into_iter()
                .filter(move |&(r, c)| wraps || r < rows && c < columns);
            neighbours
                .map(move |(r, c)| r % rows * columns + c % columns)
                .map(move |j| [i.min(j) as u32, i.max(j) as u32])
        };
        Ok(Self::of(
            rows * columns,
            (0..rows * columns).flat_map(list_unit_edges).collect(),
            wraps.then_some([rows, columns]),
        ))
    }

    /// The number of units.
    pub fn units(&self) -> usize {
        self.0.starts.len() - 1
    }

    /// The edges, each with its lower unit first. Couplings are listed in this order.
    pub fn edges(&self) -> impl ExactSizeIterator<Item = (usize, usize)> + Clone {
        self.0.edges.iter().map(|&[i, j]| (i as usize, j as usize))
    }

    /// The `(neighbour, edge index)` pairs of `unit`.
    #[inline]
    pub(super) fn links(
        &self,
        unit: usize,
    ) -> impl ExactSizeIterator<Item = (usize, usize)> + Clone {
        let links = &self.0.links[self.0.starts[unit] as usize..self.0.starts[unit + 1] as usize];
        links.iter().map(|&[other, edge]| (other as usize, edge as usize))
    }

    pub(super) fn torus_shape(&self) -> Option<[usize; 2]> {
        self.0.torus
    }
}
