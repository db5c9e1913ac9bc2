//! The differenced form of an ARIMA model, which has the same likelihood on complete data and a smaller state.

use super::ArimaOrder;
use super::data::SequenceSummary;
use super::structure::Structure;
use super::terms::Term;
use crate::Result;
use crate::numeric::linalg::add_scaled;
use crate::regression::PredictorRows;

/// A model without differences, with the coordinates of the original, and the differenced data.
pub(super) struct DifferencedProblem {
    pub structure: Structure,
    pub rows: PredictorRows,
    pub sequences: Vec<SequenceSummary>,
}

impl DifferencedProblem {
    /// `None` unless the model is only an ARIMA with differences, and no response is missing.
    pub fn new(
        structure: &Structure,
        p: &[f64],
        rows: &PredictorRows,
        sequences: &[SequenceSummary],
    ) -> Result<Option<Self>> {
        let [Term::Arima(order)] = structure.terms[..] else { return Ok(None) };
        let coefficients = order.expand_differences();
        if coefficients.is_empty()
            || !structure.is_normal()
            || rows.responses.iter().any(|y| y.is_nan())
        {
            return Ok(None);
        }
        let ranges = sequences
            .iter()
            .map(|sequence| sequence.rows.start + coefficients.len()..sequence.rows.end);
        let ranges = Vec::from_iter(ranges.filter(|range| !range.is_empty()));
        let take_differences = |values: &[f64], width: usize| {
            let mut differences = Vec::new();
            for range in &ranges {
                let (start, get_lagged) = (differences.len(), |lag: usize| {
                    &values[(range.start - lag) * width..(range.end - lag) * width]
                });
                differences.extend(get_lagged(0));
                for (lag, coefficient) in (1..).zip(&coefficients).filter(|entry| *entry.1 != 0.0) {
                    add_scaled(&mut differences[start..], -coefficient, get_lagged(lag));
                }
            }
            differences
        };
        let responses = take_differences(&rows.responses, 1);
        let rows = PredictorRows {
            offsets: take_differences(&rows.offsets, 1),
            design: take_differences(&rows.design, rows.width),
            trials: vec![1.0; responses.len()],
            base_measures: vec![0.0; responses.len()],
            responses,
            width: rows.width,
        };
        let terms =
            vec![Term::Arima(ArimaOrder { differences: 0, seasonal_differences: 0, ..order })];
        let structure = Structure { terms, ..structure.clone() };
        let (system, mut end) = (structure.create_system(p)?, 0);
        let summarize = |range: &std::ops::Range<usize>| {
            end += range.len();
            SequenceSummary::new(&system, &structure.kind, &rows, end - range.len()..end)
        };
        let sequences = ranges.iter().map(summarize).collect::<Result<_>>()?;
        Ok(Some(Self { structure, rows, sequences }))
    }
}
