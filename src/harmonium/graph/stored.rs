//! Saving a [`GraphHarmonium`]. A clique is saved as the positions of its variables in the list of families.

use super::{GraphHarmonium, VariableId};
use crate::error::require_count;
use crate::harmonium::AnyFamily;
use crate::saving::saved;
use crate::{Error, Result, storable};

struct SavedTerm {
    clique: Vec<usize>,
    tensor: Vec<f64>,
}

storable!(SavedTerm { clique, tensor });

storable! {
    [] GraphHarmonium = "GraphHarmonium";
    |graph| {
        families: Vec<AnyFamily> = Vec::from_iter(graph.nodes.values().cloned()),
        terms: Vec<SavedTerm> = list_terms(graph),
        connected: Vec<Vec<usize>> = list_positions(graph, &graph.connected_cliques),
    }
    restore_graph(families, &terms, &connected)
}

saved!([] GraphHarmonium);

fn list_positions<'a>(
    graph: &GraphHarmonium,
    cliques: impl IntoIterator<Item = &'a Vec<VariableId>>,
) -> Vec<Vec<usize>> {
    let ids = graph.variables();
    let find_position = |id: &VariableId| ids.partition_point(|other| other < id);
    cliques.into_iter().map(|clique| clique.iter().map(find_position).collect()).collect()
}

fn list_terms(graph: &GraphHarmonium) -> Vec<SavedTerm> {
    let terms = list_positions(graph, graph.terms.keys()).into_iter().zip(graph.terms.values());
    terms.map(|(clique, tensor)| SavedTerm { clique, tensor: tensor.clone() }).collect()
}

fn restore_graph(
    families: Vec<AnyFamily>,
    terms: &[SavedTerm],
    connected: &[Vec<usize>],
) -> Result<GraphHarmonium> {
    let biases = terms.iter().filter(|term| term.clique.len() == 1);
    let bias_count = families.iter().map(|f| f.statistic_count()).fold(0, usize::saturating_add);
    require_count("biases", bias_count, biases.map(|term| term.tensor.len()).sum())?;
    let mut graph = GraphHarmonium::new();
    let ids = Vec::from_iter(families.into_iter().map(|family| {
        let bias = vec![0.0; family.statistic_count()];
        graph.insert_variable(family, &bias)
    }));
    let find_ids = |clique: &[usize]| {
        let find_id = |&position: &usize| {
            let limit = format_args!("below {}, the number of families", ids.len());
            Error::require(position < ids.len(), "a variable", position, limit)
                .map(|()| ids[position])
        };
        clique.iter().map(find_id).collect::<Result<Vec<_>>>()
    };
    terms.iter().try_for_each(|term| graph.couple(&find_ids(&term.clique)?, &term.tensor))?;
    connected.iter().try_for_each(|clique| graph.connect(&find_ids(clique)?))?;
    Ok(graph)
}
