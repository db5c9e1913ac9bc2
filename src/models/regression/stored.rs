//! Saving regression models. A file has the formulas, and what the designs took from the data.

use super::design::{Basis, BasisColumn, PlanRequest, TableSummary};
use super::system::{ModelPart, Structure};
use super::{
    Component, Glm, GlmFamily, Hurdle, Latent, LinkFunction, Penalty, RegressionModel,
    ResponseFamily, ZeroInflated,
};
use crate::saving::{Storable, kind, saved};
use crate::{Error, Result, storable};

saved!([C: Component, L: Latent] RegressionModel<C, L>);

storable!(BasisColumn { source, shift, scale, indices, weights, extent, spread });
storable!(Basis { columns });
storable!(Penalty { strength, lasso_fraction });
storable!(TableSummary { names, has_names, levels, unscored_level_counts, knots });
storable!(Structure { summary, min_dispersions });
storable!(PlanRequest {
    component_count,
    is_series,
    is_stationary,
    weight_inputs,
    transition_inputs,
    groups,
    labels,
    ignored_columns
});

storable! {
    [] LinkFunction = "LinkFunction";
    |link| { name: String = link.to_string() }
    name.parse()
}

storable! {
    [] ResponseFamily = "ResponseFamily";
    |family| { name: String = family.to_string() }
    name.parse()
}

storable! {
    [F: Storable] ZeroInflated<F> = kind!("ZeroInflated", F);
    |wrapper| { family = wrapper.0 }
    Ok(Self(family))
}

storable! {
    [F: Storable] Hurdle<F> = kind!("Hurdle", F);
    |wrapper| { family = wrapper.0 }
    Ok(Self(family))
}

storable! {
    [F: GlmFamily + Storable] Glm<F> = kind!("Glm", F);
    |glm| {
        family = glm.family,
        formula = glm.formula,
        link = glm.link,
        penalty = glm.penalty,
        shared_terms = glm.shared_terms,
        shares_dispersion = glm.shares_dispersion,
    }
    Ok(Self { family, formula, link, penalty, shared_terms, shares_dispersion })
}

storable! {
    [C: Component + Storable, L: Latent] RegressionModel<C, L> = format!("{}<{}>", L::KIND, C::kind());
    |model| {
        component = model.component,
        latent = model.request,
        structure = model.system.structure,
        bases = Vec::from_iter(model.system.encoding.designs.iter().map(|design| design.basis.clone())),
        coordinates = model.p,
    }
    restore_model(component, latent, (structure, bases), coordinates)
}

fn restore_model<C: Component, L: Latent>(
    component: C,
    request: PlanRequest,
    (structure, bases): (Structure, Vec<Basis>),
    p: Vec<f64>,
) -> Result<RegressionModel<C, L>> {
    let is_consistent = request.is_series == L::IS_SERIES
        && (request.is_series || !request.is_stationary && request.transition_inputs.is_none())
        && !(request.is_series && request.groups.is_some())
        && (!L::IS_SINGLE || request == request.to_single());
    if !is_consistent {
        return Err(Error::bad_file(format!("the latent structure is not that of a {}", L::KIND)));
    }
    let system = component.specify()?.restore((&request, L::IS_SINGLE), structure, bases)?;
    crate::error::require_count("coordinates", system.coordinate_count(), p.len())?;
    let mut projected = p.clone();
    let is_valid = system.project(&mut projected)
        && projected
            .iter()
            .zip(&p)
            .all(|(a, b)| a == b || (a - b).abs() <= 1e-6 * b.abs().max(1.0));
    if !is_valid {
        return Err(Error::bad_file("the coordinates are not those of a valid model"));
    }
    Ok(RegressionModel::from_parts(component, request, system, p))
}

storable! {
    [F: GlmFamily + Storable] super::LinearPredictor<F> = kind!("LinearPredictor", F);
    |predictor| { regression = predictor.0 }
    Self::from_model(regression)
}
