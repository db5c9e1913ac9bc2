//! Saving decoders and trackers.

use super::hyperparameters::{Smoothing, TuningHyperparameters};
use super::tempering::Tempering;
use super::tracker::model;
use super::{Decoder, Tracker, Tracking};
use crate::data::SUM_TOLERANCE;
use crate::error::{require_count, require_non_negative, require_probability};
use crate::filtering::MarkovChain;
use crate::population::Grid;
use crate::population::codes::Readout;
use crate::saving::{Source, Storable, leaf, saved};
use crate::{Error, Result, storable};

saved!([] Decoder, [] Tracker, [] Tracking);

/// One of the models that a fit pooled. It is kept only to be displayed.
struct StoredHyperparameters(f64, TuningHyperparameters);

impl TuningHyperparameters {
    /// Its name, its smoothing, and its number of harmonics or factors.
    fn parts(self) -> (String, Option<Smoothing>, Option<usize>) {
        let (name, smoothing, count) = match self {
            Self::Maps(smoothing) => ("maps", Some(smoothing), None),
            Self::Gaussian => ("gaussian", None, None),
            Self::Harmonics(count) => ("harmonics", None, Some(count.into())),
            Self::Factors(smoothing, count) => ("factors", Some(smoothing), Some(count)),
        };
        (name.to_owned(), smoothing, count)
    }
}

storable! {
    [] Smoothing = "Smoothing";
    |smoothing| { bandwidth = smoothing.bandwidth, leak = smoothing.leak }
    {
        require_non_negative("the bandwidth", bandwidth)?;
        require_non_negative("the leak", leak).map(|()| Self { bandwidth, leak })
    }
}

storable! {
    [] StoredHyperparameters = "Choice";
    |StoredHyperparameters(weight, hyperparameters)| {
        weight = weight,
        tuning: String = hyperparameters.parts().0,
        smoothing = hyperparameters.parts().1,
        count: Option<u16> = hyperparameters.parts().2,
    }
    {
        require_non_negative("the weight", weight)?;
        let hyperparameters = match (tuning.as_str(), smoothing, count) {
            ("maps", Some(smoothing), None) => TuningHyperparameters::Maps(smoothing),
            ("gaussian", None, None) => TuningHyperparameters::Gaussian,
            ("harmonics", None, Some(count)) => TuningHyperparameters::Harmonics(count),
            ("factors", Some(smoothing), Some(count)) => TuningHyperparameters::Factors(smoothing, count.into()),
            _ => return Err(Error::bad_file("no model of tuning has these fields")),
        };
        Ok(Self(weight, hyperparameters))
    }
}

/// A decoder whose readout may score several states for each cell, as a tracker's does.
struct StoredDecoder(Decoder);

storable! {
    [] StoredDecoder = "Scorer";
    |StoredDecoder(decoder)| {
        grid: Grid = decoder.grid,
        readout: Readout = decoder.readout,
        weight = decoder.weight,
        prior_share = decoder.prior_fraction,
        prior: Vec<f64> = decoder.prior,
        models: Vec<StoredHyperparameters> =
            decoder.models.iter().map(|item| StoredHyperparameters(item.0, item.1)).collect::<Vec<_>>(),
    }
    {
        // A score is below 1e300, and must stay finite when it is weighted.
        Error::require(weight > 0.0 && weight <= 1e8, "the weight", weight, "above 0, up to 1e8")?;
        require_probability("the prior's share", prior_share)?;
        let (sum, mut decoder) = (prior.iter().sum::<f64>(), Decoder::of(&grid, readout));
        decoder.with_prior(&prior)?;
        Error::require((sum - 1.0).abs() <= SUM_TOLERANCE, "the sum of the prior", sum, 1)?;
        decoder.models = models.into_iter().map(|item| (item.0, item.1)).collect();
        Ok(Self(Decoder { weight, prior_fraction: prior_share, prior, ..decoder }))
    }
}

fn restore_decoder(source: &Source<'_>) -> Result<Decoder> {
    let StoredDecoder(decoder) = StoredDecoder::restore(source)?;
    require_count("cells in the readout", decoder.grid.cells(), decoder.readout.cells)?;
    Ok(decoder)
}

leaf!([] Decoder = "Decoder", |item| StoredDecoder(item.clone()).store(), |source| restore_decoder(source));

fn tracker(StoredDecoder(decoder): StoredDecoder, chain: MarkovChain) -> Result<Tracker> {
    let (states, cells) = (chain.states(), decoder.grid.cells());
    require_count("cells in the readout, one for each state", states, decoder.readout.cells)?;
    let multiple = format_args!("a multiple of the {cells} cells");
    Error::require(states.is_multiple_of(cells), "the number of states", states, multiple)?;
    let is_positive = decoder.prior.iter().all(|&p| p > 0.0);
    Error::require(is_positive, "a tracker's prior", "zero in some cell", "positive")?;
    Ok(Tracker { decoder, chain, filter_tempering: None, smoother_tempering: None })
}

storable! {
    [] Tempering = "Tempering";
    |tempering| { wide_share = tempering.wide_share, prior_share = tempering.prior_share }
    {
        require_probability("the wide posterior's share", wide_share)?;
        require_probability("the prior's share", prior_share).map(|()| Self { wide_share, prior_share })
    }
}

storable! {
    [] Tracker = "Tracker";
    |item| {
        decoder = StoredDecoder(item.decoder.clone()),
        chain = item.chain,
        filter_tempering = item.filter_tempering,
        smoother_tempering = item.smoother_tempering,
    }
    Ok(Self { filter_tempering, smoother_tempering, ..tracker(decoder, chain)? })
}

storable! {
    [] Tracking = "Tracking";
    |item| {
        decoder = StoredDecoder(item.decoder.clone()),
        chain = item.filter.model.dynamics(),
        state = item.filter.state(),
        tempering = item.tempering,
    }
    {
        let Tracker { decoder, chain, .. } = tracker(decoder, chain)?;
        let filter = model(&chain, decoder.weight, &decoder.prior)?.resume(state)?;
        Ok(Self { filter, decoder, tempering })
    }
}
