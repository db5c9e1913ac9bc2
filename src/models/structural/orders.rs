//! The choice of an ARIMA model's order.

use super::{Arima, ArimaOrder, StructuralModel};
use crate::data::Observations;
use crate::fitting::LatentModel;
use crate::numeric::linalg::dot;
use crate::selection::{Criterion, Selection, select_by};
use crate::{Fittable, Result};

/// The 5% critical value of the KPSS test of a constant level (Kwiatkowski, Phillips, Schmidt and Shin, 1992).
const KPSS_CRITICAL_VALUE: f64 = 0.463;

/// The KPSS statistic of `values`, with Bartlett weights on `3 √n / 13` lags.
fn compute_kpss_statistic(values: &[f64]) -> f64 {
    let count = values.len() as f64;
    let mean = values.iter().sum::<f64>() / count;
    let deviations: Vec<f64> = values.iter().map(|x| x - mean).collect();
    let lag_count = (3.0 * count.sqrt() / 13.0) as usize;
    let compute_term = |lag: usize| {
        let weight = if lag == 0 { 1.0 } else { 2.0 * (1.0 - lag as f64 / (lag_count + 1) as f64) };
        weight * dot(&deviations[lag..], &deviations[..deviations.len() - lag])
    };
    let partial_sums = deviations.iter().scan(0.0, |sum, x| {
        *sum += x;
        Some(*sum * *sum)
    });
    partial_sums.sum::<f64>() / count / (0..=lag_count).map(compute_term).sum::<f64>()
}

impl Arima {
    /// Chooses among the orders up to this one by BIC, and returns the table of all of them.
    ///
    /// Likelihoods with other differences are not comparable. So the seasonal differences are as given, and `d` is the
    /// least number of differences, up to the given one, after which the KPSS test accepts a constant level.
    #[doc(alias = "auto_arima", alias = "auto.arima")]
    pub fn select_order(
        &self,
        data: &(impl Observations + ?Sized),
    ) -> Result<Selection<StructuralModel, ArimaOrder>> {
        self.select_order_by(Criterion::Bic, data)
    }

    /// [`select_order`](Self::select_order) by another `criterion`.
    pub fn select_order_by(
        &self,
        criterion: Criterion,
        data: &(impl Observations + ?Sized),
    ) -> Result<Selection<StructuralModel, ArimaOrder>> {
        let (counts, differences) = (self.order.list_counts(), self.count_differences(data)?);
        let orders = (0..=counts[0]).flat_map(|autoregressive| {
            (0..=counts[1]).flat_map(move |moving_average| {
                (0..=counts[2]).flat_map(move |seasonal_autoregressive| {
                    (0..=counts[3]).map(move |seasonal_moving_average| ArimaOrder {
                        autoregressive,
                        differences,
                        moving_average,
                        seasonal_autoregressive,
                        seasonal_moving_average,
                        ..self.order
                    })
                })
            })
        });
        select_by(criterion, orders, |order| Self { order, ..self.clone() }.fit(data))
    }

    /// The number of differences that the residuals of the regression need in the longest sequence.
    fn count_differences(&self, data: &(impl Observations + ?Sized)) -> Result<usize> {
        let model = Self { order: ArimaOrder::default(), ..self.clone() }.create_model(data)?;
        let (structure, mut p, bound) = (&model.structure, model.p.clone(), model.bind(data)?);
        structure.update_coefficients(&structure.compute_sums(&p, &bound)?.1, &mut p);
        let rows = bound
            .sequences
            .iter()
            .map(|sequence| sequence.rows.clone())
            .max_by_key(|rows| rows.len())
            .unwrap_or_default();
        let known_terms = structure.compute_known_terms(&p, &bound.rows, rows.clone());
        let mut values: Vec<f64> = bound.rows.responses[rows]
            .iter()
            .zip(known_terms)
            .map(|(y, known)| y - known)
            .collect();
        let difference = |values: &[f64], lag: usize| -> Vec<f64> {
            values.iter().skip(lag).zip(values).map(|(a, b)| a - b).collect()
        };
        for _ in 0..self.order.seasonal_differences.min(values.len()) {
            values = difference(&values, self.order.period);
        }
        let mut count = 0;
        while count < self.order.differences {
            let observed: Vec<f64> = values.iter().copied().filter(|x| !x.is_nan()).collect();
            match compute_kpss_statistic(&observed) > KPSS_CRITICAL_VALUE {
                true => (values, count) = (difference(&values, 1), count + 1),
                false => break,
            }
        }
        Ok(count)
    }
}
