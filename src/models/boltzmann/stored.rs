//! Saving graphs and Boltzmann families.

use super::family::UnitValues;
use super::{Boltzmann, ExactInference, Graph, SampledInference};
use crate::family::Natural;
use crate::saving::{LoadPoint, SerializedValue, Source, Storable, checked, leaf, saved};
use crate::{Result, storable};

saved!([] Graph);

/// A torus is saved by its shape, which its sampler needs, and any other graph by its edges.
impl Storable for Graph {
    fn kind() -> String {
        "Graph".to_owned()
    }

    fn store(&self) -> SerializedValue {
        if let Some(shape) = self.torus_shape() {
            return SerializedValue::fields([("torus", shape.store())]);
        }
        let edges: Vec<[usize; 2]> = self.edges().map(Into::into).collect();
        SerializedValue::fields([("units", self.units().store()), ("edges", edges.store())])
    }

    fn restore(source: &Source<'_>) -> Result<Self> {
        if let Ok([shape]) = source.fields(["torus"]) {
            let [rows, columns]: [usize; 2] = shape.read()?;
            source.claim("units and edges", rows.saturating_mul(columns).saturating_mul(3))?;
            return Self::torus(rows, columns);
        }
        let [units, edges] = source.fields(["units", "edges"])?;
        let (units, edges): (usize, Vec<[usize; 2]>) = (units.read()?, edges.read()?);
        source.claim("units", units)?;
        Self::new(units, edges.into_iter().map(Into::into))
    }
}

leaf!(
    [] UnitValues = "Alphabet",
    |alphabet| match alphabet {
        UnitValues::Binary => "binary".to_owned().store(),
        UnitValues::Spins => "spins".to_owned().store(),
        UnitValues::Labels(count) => count.store(),
    },
    |source| match (String::restore(source).as_deref(), usize::restore(source)) {
        (Ok("binary"), _) => Ok(Self::Binary),
        (Ok("spins"), _) => Ok(Self::Spins),
        (_, Ok(count)) => Ok(Self::Labels(count)),
        _ => Err(source.expected("\"binary\", \"spins\" or a number of labels")),
    }
);

storable! {
    [] Boltzmann = "Boltzmann";
    |family| { graph = family.graph, values = family.alphabet }
    checked(Self { graph, alphabet: values, mark: SampledInference })
}

impl LoadPoint for Boltzmann {
    type Chart = Natural;
}

leaf!(
    [] Boltzmann<ExactInference> = "Boltzmann<Summable>",
    |family| {
        Boltzmann { graph: family.graph.clone(), alphabet: family.alphabet, mark: SampledInference }.store()
    },
    |source| Boltzmann::<SampledInference>::restore(source)?.exact()
);
