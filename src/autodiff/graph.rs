//! The expression graph that a loss function builds when it is called on `Var`s.

use std::cell::RefCell;
use std::panic::Location;
use std::sync::atomic::{AtomicU64, Ordering};

use super::Var;
use super::operation::{Operation, Shape};
use super::step::Step;
use crate::numeric::MAX_SIZE;
use crate::{Error, ErrorKind, Result};

/// The maximum number of operations in a loss. The graph then takes about 1 GiB.
const MAX_NODE_COUNT: usize = 1 << 22;

pub(super) enum NodeKind {
    /// The coordinates that the loss is a function of.
    Input,
    Constant(Vec<f64>),
    /// Consecutive values of another node, from an offset.
    View(Var, usize),
    Operation(Box<dyn Operation>, Var, Option<Var>),
}

pub(super) struct Node {
    pub kind: NodeKind,
    pub shape: Shape,
    /// The line of the caller's code that created it.
    pub location: &'static Location<'static>,
}

/// Nodes in order of creation. After the first `error`, no more are added.
struct Graph {
    id: u64,
    nodes: Vec<Node>,
    error: Option<Error>,
}

thread_local! {
    static CURRENT: RefCell<Option<Graph>> = const { RefCell::new(None) };
}

/// Restores the graph of an enclosing call of `record` when dropped, after a panic too.
struct EnclosingGraph(Option<Graph>);

impl Drop for EnclosingGraph {
    fn drop(&mut self) {
        CURRENT.set(self.0.take());
    }
}

/// Calls `function` on a vector of `input_length` values. Returns the nodes, up to its scalar result.
#[track_caller]
pub(super) fn record(
    input_length: usize,
    function: &mut dyn FnMut(Var) -> Var,
) -> Result<Vec<Node>> {
    static NEXT_ID: AtomicU64 = AtomicU64::new(1);
    let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
    let _enclosing =
        EnclosingGraph(CURRENT.replace(Some(Graph { id, nodes: Vec::new(), error: None })));
    let result = function(add_node(NodeKind::Input, Shape::SCALAR.resize(input_length, 1)));
    if result.shape != Shape::SCALAR {
        _ = fail_shape(format!(
            "the function must return one number, but returns {}",
            result.shape
        ));
    }
    let output = add_node(NodeKind::View(result, 0), Shape::SCALAR);
    let Graph { mut nodes, error, .. } = CURRENT.take().expect("the graph was set above");
    nodes.truncate(output.index + 1);
    error.map_or(Ok(nodes), Err)
}

/// Prefixes the reason of `error` with a line of the caller's code.
pub(super) fn locate(error: Error, location: &Location<'_>) -> Error {
    error.within(format_args!("the expression at {location}"))
}

/// Records `error` unless there is an earlier one, and returns a placeholder.
#[track_caller]
pub(super) fn fail(error: Error) -> Var {
    let error = locate(error, Location::caller());
    CURRENT.with_borrow_mut(|graph| {
        graph.as_mut().map(|graph| graph.error.get_or_insert(error)).is_some()
    });
    Var::INVALID
}

#[track_caller]
pub(super) fn fail_shape(reason: String) -> Var {
    fail(Error::new(ErrorKind::ShapeMismatch, reason))
}

/// Fails unless a node of this `shape` can be stored.
pub(super) fn check_size(shape: Shape) -> Result<()> {
    let is_valid = (1..=MAX_SIZE).contains(&shape.length());
    Error::require(
        is_valid,
        "the size",
        format_args!("{shape}"),
        format_args!("from 1 to {MAX_SIZE} elements"),
    )
}

/// Appends a node to the current graph. An operation on constants is evaluated at once.
#[track_caller]
pub(super) fn add_node(kind: NodeKind, shape: Shape) -> Var {
    let node = Node { kind, shape, location: Location::caller() };
    CURRENT
        .with_borrow_mut(|graph| {
            let graph = graph.as_mut().filter(|graph| graph.error.is_none())?;
            let location = node.location;
            graph.add(node).map_err(|error| graph.error = Some(locate(error, location))).ok()
        })
        .unwrap_or(Var::INVALID)
}

/// Calls `read` with the kind of the node of `var`, unless that is not in the current graph.
pub(super) fn read_node<R>(var: Var, read: impl FnOnce(&NodeKind) -> Option<R>) -> Option<R> {
    CURRENT.with_borrow(|graph| {
        read(&graph.as_ref().filter(|graph| graph.id == var.graph_id)?.nodes[var.index].kind)
    })
}

impl Graph {
    fn add(&mut self, mut node: Node) -> Result<Var> {
        let (count, shape) = (self.nodes.len(), node.shape);
        let limit = format_args!("at most {MAX_NODE_COUNT}");
        Error::require(count < MAX_NODE_COUNT, "the number of operations", count + 1, limit)?;
        if shape.length() == 0 {
            check_size(shape)?;
        }
        match node.kind {
            NodeKind::View(source, offset) => {
                if let Some(values) = self.get_constant(source)? {
                    node.kind = NodeKind::Constant(values[offset..][..shape.length()].to_vec());
                }
            }
            NodeKind::Operation(operation, first, second) => {
                let operands = (
                    self.get_constant(first)?,
                    second.map_or(Ok(Some(&[][..])), |var| self.get_constant(var))?,
                );
                node.kind = match operands {
                    (Some(a), Some(b)) => {
                        check_size(shape)?;
                        NodeKind::Constant(
                            Step::new(operation, first, second, shape).evaluate([a, b])?,
                        )
                    }
                    _ => NodeKind::Operation(operation, first, second),
                };
            }
            NodeKind::Input | NodeKind::Constant(_) => {}
        }
        self.nodes.push(node);
        Ok(Var::new(self.id, count, shape))
    }

    /// The values of `var`, if it is a constant. Fails if it is from another graph.
    fn get_constant(&self, var: Var) -> Result<Option<&[f64]>> {
        if var.graph_id != self.id {
            let reason = "a `Var` is valid only inside the function that created it";
            return Err(Error::new(ErrorKind::InvalidParameter, reason));
        }
        Ok(match &self.nodes[var.index].kind {
            NodeKind::Constant(values) => Some(values),
            _ => None,
        })
    }
}
