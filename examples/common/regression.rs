//! From flags to formulas, and from regression models to words.

use goal::prelude::*;
use goal::regression::{Component, Latent, RegressionModel, quote_name};
use serde_json::{Map, Value, json};

use super::fitted::FittedResult;

/// The sum of the columns with these `names` in a formula, or the intercept alone if there are none.
pub fn join_terms(names: &[String]) -> String {
    let terms: Vec<String> = names.iter().map(|name| quote_name(name)).collect();
    if terms.is_empty() { "1".into() } else { terms.join(" + ") }
}

/// `values` by name, with `coefficient[name]` shortened to `name`.
pub fn create_named_object(values: impl IntoIterator<Item = (String, Value)>) -> Value {
    let shorten = |name: String| {
        let inner = name.strip_prefix("coefficient[").and_then(|rest| rest.strip_suffix(']'));
        inner.map_or(name.clone(), str::to_owned)
    };
    Map::from_iter(values.into_iter().map(|(name, value)| (shorten(name), value))).into()
}

/// Adds the parameters of a fitted model to its JSON, and to its text unless that `has_table`.
pub fn report_parameters<C: Component, L: Latent>(
    fitted: &mut FittedResult<RegressionModel<C, L>>,
    has_table: bool,
) {
    let parameters = fitted.model.parameters();
    let entries = parameters
        .iter()
        .map(|parameter: &Quantity| (parameter.full_name(), json!(parameter.value())));
    fitted.json["coefficients"] = create_named_object(entries);
    fitted.json["aliased"] = json!(fitted.model.aliased());
    if !has_table {
        fitted.text += &format!("\n\n{}", fitted.model);
    }
}
