//! A fit from scratch in one pass.

use std::borrow::Borrow;

use super::sample::{StreamSample, get_sample_size, is_significant};
use super::search::remove_zero_probabilities;
use super::source::measure_chunk;
use super::{Chunk, OnlineEm};
use crate::data::{DataView, Observations, RowSample};
use crate::error::require_count;
use crate::fitting::{
    Fit, FitOptions, Initializer, LatentModel, Origin, StartSource, Starts, fit_in_memory,
    locate_error,
};
use crate::numeric::Real;
use crate::selection::score;
use crate::{Error, Result};

/// The state of `fit_stream`, created at the first chunk that has rows.
struct StreamFit<'a, M> {
    template: M,
    starts: &'a dyn StartSource<M>,
    column_count: usize,
    sample: StreamSample,
    /// `None` until the sample is first full. If it is an error, the fit to the sample is the result.
    online: Option<Result<OnlineEm<M>>>,
}

impl<M: LatentModel> StreamFit<'_, M> {
    fn fit_sample(&self, sample: &RowSample, options: &FitOptions<'_>) -> Result<Fit<M>> {
        let origin = Origin::Scratch(self.starts, None);
        fit_in_memory(&self.template, origin, &sample.view(), options.duplicate().into())
    }

    /// Starts online EM from a fit to the current sample, and updates it with the rows of that sample.
    fn start_online_em(&self, options: &FitOptions<'_>) -> Result<OnlineEm<M>> {
        let sample = self.sample.to_rows()?;
        let table = sample.view();
        let data = self.template.bind(&table)?;
        let start = match self.fit_sample(&sample, options) {
            Err(error) if !self.template.has_latent_variables() => {
                self.starts.create_fallback_start(&data).ok_or(error)?
            }
            fit => {
                remove_zero_probabilities(&self.template, data.borrow(), fit?.model.coordinates())
            }
        };
        let mut online = OnlineEm::new(&self.template.with_coordinates(&start)?, false);
        online.update(&table).map(|()| online)
    }

    /// Validates `chunk`, and adds its rows to the sample and, once that has been full, to online EM.
    fn update(&mut self, chunk: &impl Observations, options: &FitOptions<'_>) -> Result<()> {
        let chunk = &crate::data::Recoded::new(chunk, self.template.column_schema())?;
        let size = measure_chunk(chunk)?;
        if size.has_weight {
            let data = self.template.bind(chunk)?;
            data.borrow().check().map_err(|error| locate_error(&self.template, chunk, error))?;
        }
        require_count("columns", self.column_count, size.column_count)?;
        let mut next_row = 0;
        while next_row < size.row_count {
            let rows = self.sample.add_rows(chunk, next_row..size.row_count)?;
            next_row = rows.end;
            let is_starting = self.online.is_none() && self.sample.is_full();
            if is_starting {
                self.online = Some(self.start_online_em(options));
            }
            // The sample holds all the rows of a table so far, but only the beginning of a long sequence.
            if let Some(Ok(online)) = self.online.as_mut().filter(|_| M::IS_SERIES || !is_starting)
                && let Err(error) = online.update(&DataView::from_row_range(chunk, rows)?)
            {
                self.online = Some(Err(error));
            }
        }
        Ok(())
    }

    /// The result of online EM, unless a fit to the sample scores significantly higher on the sample.
    fn finish(self, options: &FitOptions<'_>) -> Result<M> {
        let sample = self.sample.to_rows()?;
        let sample_fit =
            self.fit_sample(&sample, options).map_err(|error| sample.add_location(error));
        let Some(online_model) = self.online.and_then(|online| online.ok()?.model().ok()) else {
            return Ok(sample_fit?.model);
        };
        let Ok(sample_fit) = sample_fit else { return Ok(online_model) };
        let gain = sample_fit.log_likelihood - score(&online_model, &sample.view())?.log_likelihood;
        let is_better = is_significant(gain / sample.get_weight_unit(), sample_fit.parameters());
        Ok(if is_better { sample_fit.model } else { online_model })
    }
}

/// Fits a model from scratch, reading each chunk of `stream` once.
pub(crate) fn fit_stream<I: Initializer, T: Real, C: Chunk>(
    initializer: &I,
    stream: impl IntoIterator<Item = C>,
    options: &FitOptions<'_>,
) -> Result<I::Model<T>> {
    options.check_for(initializer.create_template::<T>(0)?.coordinates().len())?;
    let starts = Starts::<I, T>::new(initializer);
    let mut fit = None;
    let mut first_row = 0;
    for (index, chunk) in stream.into_iter().enumerate() {
        let table = chunk.open().map_err(|error| error.within(format_args!("chunk {index}")))?;
        options.monitor.poll();
        let add_location = |error: Error| error.in_chunk(index, first_row);
        let size = measure_chunk(&table).map_err(add_location)?;
        if size.row_count == 0 {
            continue;
        }
        let fit = match &mut fit {
            Some(fit) => fit,
            None => {
                let template = initializer.create_template::<T>(size.input_count)?;
                let capacity = get_sample_size(&template, size.column_count)?;
                let is_series = <I::Model<T>>::IS_SERIES;
                let sample = StreamSample::new(is_series, capacity, options.seed);
                let column_count = template
                    .column_schema()
                    .map_or(size.column_count, |schema| schema.column_count());
                fit.insert(StreamFit {
                    template,
                    starts: &starts,
                    column_count,
                    sample,
                    online: None,
                })
            }
        };
        fit.update(&table, options).map_err(add_location)?;
        first_row += size.row_count;
    }
    fit.ok_or_else(|| Error::degenerate("the data have no rows"))?.finish(options)
}
