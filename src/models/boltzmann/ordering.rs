//! The order in which variable elimination visits the units.

use std::collections::BTreeSet;

use super::Graph;

/// Each unit in order of elimination, with its neighbours at that time.
pub(super) struct EliminationOrder {
    pub steps: Vec<(usize, BTreeSet<usize>)>,
    /// The total number of entries in the tables.
    pub entry_count: usize,
}

impl EliminationOrder {
    /// The cheapest of three orders for units with `value_count` values, unless all exceed `max_entry_count`.
    ///
    /// Minimum degree suits trees and chordal graphs. On a lattice it leaves long fronts, where a sweep in
    /// breadth-first order or by index keeps to the shorter side.
    pub fn find(graph: &Graph, value_count: usize, max_entry_count: usize) -> Option<Self> {
        // Some unit has at least `edges / units` neighbours when it is eliminated.
        let (unit_count, edge_count) = (graph.units(), graph.edges().len());
        let min_table_size = value_count.checked_pow((edge_count / unit_count) as u32 + 1)?;
        if min_table_size.max(unit_count) > max_entry_count {
            return None;
        }
        let mut best = Self::simulate(graph, value_count, max_entry_count, &|_, degree| degree);
        if best.as_ref().is_some_and(|best| best.steps.iter().all(|step| step.1.len() <= 3)) {
            return best;
        }
        for ranks in [rank_by_distance(graph), (0..unit_count).collect()] {
            // Eliminating a unit with up to two neighbours never raises the treewidth above that.
            let priority = |unit: usize, degree| if degree <= 2 { 0 } else { 1 + ranks[unit] };
            let limit = best.as_ref().map_or(max_entry_count, |best| best.entry_count - 1);
            best = Self::simulate(graph, value_count, limit, &priority).or(best);
        }
        best
    }

    /// Always eliminates the unit with the lowest `priority(unit, degree)`.
    fn simulate(
        graph: &Graph,
        value_count: usize,
        max_entry_count: usize,
        priority: &dyn Fn(usize, usize) -> usize,
    ) -> Option<Self> {
        let mut neighbours: Vec<BTreeSet<usize>> =
            (0..graph.units()).map(|i| graph.links(i).map(|link| link.0).collect()).collect();
        let get_key = |unit: usize, set: &BTreeSet<usize>| (priority(unit, set.len()), unit);
        let mut queue = BTreeSet::from_iter(neighbours.iter().zip(0..).map(|(s, i)| get_key(i, s)));
        let (mut steps, mut entry_count) = (Vec::new(), 0_usize);
        while let Some((_, unit)) = queue.pop_first() {
            let separator = std::mem::take(&mut neighbours[unit]);
            entry_count = entry_count
                .checked_add(value_count.checked_pow(separator.len() as u32 + 1)?)
                .filter(|&entry_count| entry_count <= max_entry_count)?;
            for &other in &separator {
                queue.remove(&get_key(other, &neighbours[other]));
                neighbours[other].remove(&unit);
                neighbours[other].extend(separator.iter().filter(|&&third| third != other));
                queue.insert(get_key(other, &neighbours[other]));
            }
            steps.push((unit, separator));
        }
        Some(Self { steps, entry_count })
    }
}

/// The rank of each unit in reverse Cuthill-McKee order: by descending distance from a peripheral unit.
fn rank_by_distance(graph: &Graph) -> Vec<usize> {
    let list_breadth_first = |roots: Vec<usize>| {
        let (mut order, mut is_listed) = (Vec::new(), vec![false; graph.units()]);
        for root in roots {
            let mut cursor = order.len();
            let mut list_once = |unit: &usize| !std::mem::replace(&mut is_listed[*unit], true);
            order.extend(Some(root).filter(&mut list_once));
            while let Some(&unit) = order.get(cursor) {
                order.extend(graph.links(unit).map(|link| link.0).filter(&mut list_once));
                cursor += 1;
            }
        }
        order.reverse();
        order
    };
    // The last unit that a search reaches is peripheral, and is the root of the next search.
    let order = list_breadth_first(list_breadth_first((0..graph.units()).collect()));
    let mut ranks = vec![0; order.len()];
    order.into_iter().enumerate().for_each(|(rank, unit)| ranks[unit] = rank);
    ranks
}
