//! Saving structural models.

use std::sync::Arc;

use super::structure::Structure;
use super::terms::{Term, validate_terms};
use super::{ArimaOrder, StructuralModel};
use crate::error::require_count;
use crate::fitting::LatentModel;
use crate::regression::{GlmFamily, LinearPredictor};
use crate::saving::{Storable, kind, saved};
use crate::{Error, Result, storable};

saved!([F] StructuralModel<F>);

impl Term {
    /// Its name, its whole numbers and its periods in a file.
    fn to_fields(&self) -> (&'static str, Vec<usize>, Vec<f64>) {
        match *self {
            Self::Noise => ("noise", vec![], vec![]),
            Self::Trend { has_slope } => {
                (if has_slope { "slope" } else { "level" }, vec![], vec![])
            }
            Self::Dummies { period } => ("seasonal", vec![period], vec![]),
            Self::Harmonics { period, count } => ("harmonics", vec![count], vec![period]),
            Self::Cycle { periods } => ("cycle", vec![], periods.to_vec()),
            Self::Arima(order) => {
                let [p, q, seasonal_p, seasonal_q] = order.list_counts();
                (
                    "arima",
                    vec![
                        p,
                        order.differences,
                        q,
                        seasonal_p,
                        order.seasonal_differences,
                        seasonal_q,
                        order.period,
                    ],
                    vec![],
                )
            }
        }
    }

    fn from_fields(name: &str, counts: &[usize], periods: &[f64]) -> Result<Self> {
        Ok(match (name, counts, periods) {
            ("noise", [], []) => Self::Noise,
            ("level" | "slope", [], []) => Self::Trend { has_slope: name == "slope" },
            ("seasonal", &[period], []) => Self::Dummies { period },
            ("harmonics", &[count], &[period]) => Self::Harmonics { period, count },
            ("cycle", [], &[shortest, longest]) => Self::Cycle { periods: [shortest, longest] },
            (
                "arima",
                &[
                    autoregressive,
                    differences,
                    moving_average,
                    seasonal_autoregressive,
                    seasonal_differences,
                    seasonal_moving_average,
                    period,
                ],
                [],
            ) => Self::Arima(ArimaOrder {
                autoregressive,
                differences,
                moving_average,
                seasonal_autoregressive,
                seasonal_differences,
                seasonal_moving_average,
                period,
            }),
            _ => {
                return Err(Error::bad_file(format!(
                    "{name:?} with these numbers is not a part of a structural model"
                )));
            }
        })
    }
}

storable! {
    [] Term = "StructuralPart";
    |term| {
        name: String = term.to_fields().0.to_owned(),
        counts: Vec<usize> = term.to_fields().1,
        periods: Vec<f64> = term.to_fields().2,
    }
    Self::from_fields(&name, &counts, &periods)
}

storable! {
    [F: GlmFamily + Storable] StructuralModel<F> = kind!("StructuralModel", F);
    |model| {
        predictor: LinearPredictor<F> = model.predictor,
        parts: Vec<Term> = model.structure.terms,
        coordinates: Vec<f64> = model.p,
        free: Vec<bool> = model.structure.is_free,
    }
    {
        validate_terms(&parts)?;
        let structure = Structure::new(parts, predictor.kind().clone(), predictor.width());
        require_count("flags of free coordinates", structure.coordinate_count(), free.len())?;
        let (p, structure) = (vec![0.0; free.len()], Arc::new(Structure { is_free: free, ..structure }));
        Self { predictor, structure, p }.with_coordinates(&coordinates)
    }
}
