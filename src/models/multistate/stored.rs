//! Saving multistate models and models of spike times.

use std::sync::Arc;

use nalgebra::DMatrix;

use super::model::create_emission_model;
use super::structure::Structure;
use super::{MultistateModel, SpikeModel};
use crate::family::Estimable;
use crate::filtering::{DiscreteBelief, Table};
use crate::saving::{Storable, kind, saved};
use crate::{Error, storable};

saved!([F] MultistateModel<F>, [] SpikeModel);

storable!(Structure {
    time_column,
    state_column,
    measurement_columns,
    states,
    exact_states,
    censored_labels,
    transitions,
    predictor
});

storable! {
    [F: Estimable + Storable] MultistateModel<F> = kind!("MultistateModel", F);
    |model| {
        structure: Structure = model.structure,
        hidden: Option<(DiscreteBelief, Table<F>)> =
            model.hidden.as_ref().map(|hidden| (hidden.initial.clone(), hidden.emission.clone())),
        coefficients = model.coefficients,
    }
    {
        let is_consistent = match &hidden {
            Some((_, emission)) => structure.exact_states.iter().copied().eq(emission.states()..structure.states.len())
                && emission.states() <= structure.states.len(),
            None => structure.state_column.is_some(),
        };
        if !is_consistent || structure.predictor.as_ref().is_some_and(|predictor| predictor.find_intercept().is_none()) {
            return Err(Error::bad_file("the structure does not match the hidden states, or its design has no intercept"));
        }
        let hidden = hidden.map(|(initial, emission)| create_emission_model(initial, emission)).transpose()?;
        Self::from_parts(Arc::new(structure), hidden, coefficients)
    }
}

storable! {
    [] SpikeModel = "SpikeModel";
    |model| { initial = model.initial(), chain = model.chain(), rates: DMatrix<f64> = model.rates() }
    Self::new(initial, chain, &rates)
}
