//! Zero-inflated and hurdle families.

use super::terms::write_binomial_terms;
use super::{Density, GlmFamily, ResponseKind, RowParameters, Terms, TermsRequest, Zeros};
use crate::numeric::with_scratch;
use crate::{Error, ErrorKind, Result};

/// A zero with some probability, and otherwise a draw from the family `F`, which may be zero too.
///
/// The probability is logistic in the terms after `|` in the formula, and by default is constant.
#[derive(Clone, Copy, Debug, PartialEq)]
#[doc(alias = "zeroinfl", alias = "ZIP")]
pub struct ZeroInflated<F>(pub F);

/// A zero with some probability, and otherwise a draw from the family `F` given that it is not zero.
///
/// The probability is logistic in the terms after `|` in the formula, and by default is constant.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Hurdle<F>(pub F);

/// The prediction of a [`ZeroInflated`] or [`Hurdle`] family.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ZeroModified<P> {
    /// The probability of the zero that does not come from `distribution`.
    pub zero_probability: f64,
    /// The prediction of the inner family, before a hurdle's truncation.
    pub distribution: P,
}

macro_rules! impl_zero_modified {
    ($($family:ident => $zeros:expr),*) => {$(
        impl<F: GlmFamily> GlmFamily for $family<F> {
            type Prediction = ZeroModified<F::Prediction>;

            fn list_kinds(&self) -> Result<Vec<ResponseKind>> {
                let modify = |kind: ResponseKind| match kind.zeros {
                    Zeros::Plain => Ok(ResponseKind { zeros: $zeros, ..kind }),
                    _ => Err(Error::new(ErrorKind::InvalidParameter, "a family can have only one model of zeros")),
                };
                self.0.list_kinds()?.into_iter().map(modify).collect()
            }

            fn create_prediction(&self, row: &RowParameters) -> Result<Self::Prediction> {
                let distribution = self.0.create_prediction(row)?;
                Ok(ZeroModified { zero_probability: row.zero_probability, distribution })
            }
        }
    )*};
}

impl_zero_modified!(ZeroInflated => Zeros::Inflated, Hurdle => Zeros::Hurdle);

impl ResponseKind {
    /// [`Density::write_terms`], with the model of the zeros. Its information is that of EM's complete data.
    pub(super) fn write_base_terms(&self, request: TermsRequest<'_>, terms: &mut Terms) {
        self.density.write_terms(request, terms);
        if self.zeros == Zeros::Plain {
            return;
        }
        let (row_count, zero_predictor) = (request.y.len(), 1 + request.shapes.len());
        let [mut indicator_terms, mut other_terms] = [1, zero_predictor].map(|predictor_count| {
            let mut terms = Terms::default();
            terms.reshape(row_count, predictor_count);
            terms
        });
        with_scratch([row_count; 3], |[is_zero, ones, values]| {
            ones.fill(1.0);
            is_zero.iter_mut().zip(request.y).for_each(|(out, &y)| *out = f64::from(y == 0.0));
            let indicator =
                TermsRequest { y: is_zero, trials: ones, eta: request.zero_logits, ..request };
            write_binomial_terms(indicator, &mut indicator_terms);
            let is_discrete = self.density.get_support().is_discrete();
            if self.zeros == Zeros::Inflated && is_discrete {
                // The posterior log-odds that a zero is an extra one.
                (0..row_count)
                    .for_each(|i| values[i] = request.zero_logits[i] - terms.log_density()[i]);
                write_binomial_terms(
                    TermsRequest { y: ones, eta: values, ..indicator },
                    &mut other_terms,
                );
                return inflate_zeros(is_zero, &other_terms, (terms, &mut indicator_terms));
            }
            if is_discrete {
                values.fill(0.0);
                self.density.write_terms(TermsRequest { y: values, ..request }, &mut other_terms);
                truncate_zeros(&self.density, &other_terms, terms);
            }
            (0..row_count).filter(|&i| is_zero[i] == 1.0).for_each(|i| terms.clear_row(i, 0.0));
        });
        crate::simd::elementwise::add_times(
            1.0,
            indicator_terms.log_density(),
            terms.0.column_mut(0),
        );
        for (out, values) in terms
            .iter_columns_mut()
            .skip(1 + 2 * zero_predictor)
            .zip(indicator_terms.iter_columns_mut().skip(1))
        {
            out.copy_from_slice(values);
        }
    }
}

/// At each zero, weights the family's `terms` by the posterior probability that it drew that zero. `posterior` has
/// the terms of the opposite event.
fn inflate_zeros(
    is_zero: &[f64],
    posterior: &Terms,
    (terms, indicator_terms): (&mut Terms, &mut Terms),
) {
    let select = |i: usize, at_zero: f64, otherwise: f64| {
        if is_zero[i] == 1.0 { at_zero } else { otherwise }
    };
    let (log_extra, drawn) = (posterior.log_density(), posterior.score(0));
    for (column, values) in terms.iter_columns_mut().enumerate() {
        let update = |(i, x): (usize, &mut f64)| {
            *x = select(i, if column == 0 { -log_extra[i] } else { *x * drawn[i] }, *x)
        };
        values.iter_mut().enumerate().for_each(update);
    }
    indicator_terms
        .0
        .column_mut(1)
        .iter_mut()
        .enumerate()
        .for_each(|(i, score)| *score -= select(i, drawn[i], 0.0));
}

/// Conditions `terms` on a positive response, given the terms `at_zero`.
fn truncate_zeros(density: &Density, at_zero: &Terms, terms: &mut Terms) {
    for (i, log_zero) in at_zero.log_density().iter().enumerate() {
        let positive = (-log_zero.exp_m1()).max(f64::MIN_POSITIVE);
        let odds = (1.0 - positive) / positive;
        terms.0.column_mut(0)[i] -= positive.ln();
        for predictor in 0..at_zero.0.width() / 2 {
            let (zero_score, information) =
                (at_zero.score(predictor)[i], terms.information(predictor)[i]);
            let score = terms.score(predictor)[i] + odds * zero_score;
            terms.0.column_mut(1 + 2 * predictor)[i] = score;
            terms.0.column_mut(2 + 2 * predictor)[i] = match density {
                Density::Custom(_) => information,
                _ if predictor > 0 => score * score,
                _ => ((information - odds * zero_score * zero_score) / positive).max(0.0),
            };
        }
    }
}
