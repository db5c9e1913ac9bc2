//! Saving latent dynamics.

use super::LatentDynamicsModel;
use super::parameters::Structure;
use crate::data::{ColumnKind, Schema};
use crate::emission::get_single_kind;
use crate::error::{require_all_finite, require_count};
use crate::fitting::LatentModel;
use crate::regression::GlmFamily;
use crate::saving::{Storable, kind, saved};
use crate::storable;

saved!([F] LatentDynamicsModel<F>);

storable! {
    [F: GlmFamily + Storable] LatentDynamicsModel<F> = kind!("LatentDynamicsModel", F);
    |model| {
        family: F = model.family,
        column_names: Option<Vec<String>> = model.schema.as_ref().map(|schema| schema.names().to_vec()),
        column_count: usize = model.structure.column_count,
        size: usize = model.structure.size,
        mean_inputs: Vec<f64> = model.structure.mean_inputs,
        regime_count: usize = model.structure.regime_count,
        is_static: bool = model.structure.is_static,
        coordinates: Vec<f64> = model.coordinates(),
    }
    {
        let kind = get_single_kind(&family)?;
        let structure = Structure { kind, column_count, size, input_count: mean_inputs.len(), mean_inputs, regime_count, is_static, is_initial_free: is_static };
        structure.validate()?;
        require_all_finite("mean_inputs", &structure.mean_inputs)?;
        let schema = column_names.map(|names| Schema::new(names.into_iter().map(|name| (name, ColumnKind::Numeric))));
        require_count("column names", column_count, schema.as_ref().map_or(column_count, Schema::column_count))?;
        Self { family, parameters: structure.create_default(), structure, schema }.with_coordinates(&coordinates)
    }
}
