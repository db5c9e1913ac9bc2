//! Saving population codes, encodings and readouts.

use nalgebra::{DMatrix, DVector};

use super::encoding::compute_right_inverse;
use super::{
    Encoding, FactorCode, MixtureCode, Neuron, PopulationCode, Readout, RectifiedCode, Residual,
    SharedNoise,
};
use crate::data::Support;
use crate::error::{
    require_all_finite, require_count, require_each, require_non_negative, require_positive,
};
use crate::family::ExponentialFamily;
use crate::numeric::require_size;
use crate::population::origin::CentredCoefficients;
use crate::saving::{Storable, kind, require_shape, saved};
use crate::{Error, storable};

saved!(
    [S, N] PopulationCode<S, N>,
    [S, N] MixtureCode<S, N>,
    [S, N] RectifiedCode<S, N>,
    [S] FactorCode<S>,
    [S] Encoding<S>,
);

storable! {
    [S: ExponentialFamily + Storable, N: Neuron + Storable]
    PopulationCode<S, N> = kind!("PopulationCode", S, N);
    |code| {
        stimulus = code.stimulus(),
        neuron = code.neuron(),
        coefficients = code.coefficients(),
        centred = code.centred,
    }
    {
        let code = Self::new(stimulus, neuron, &coefficients)?;
        check_centred(&centred, code.stimulus(), code.neurons())?;
        Ok(code.with_centred(centred))
    }
}

storable!(CentredCoefficients { origin, coefficients });

fn check_centred(
    centred: &Option<CentredCoefficients>,
    stimulus: &impl ExponentialFamily,
    neuron_count: usize,
) -> crate::Result<()> {
    let Some(CentredCoefficients { origin, coefficients }) = centred else { return Ok(()) };
    require_count("coordinates of the origin", stimulus.width(), origin.len())?;
    require_all_finite("origin", origin)?;
    require_shape("centred coefficients", coefficients, [neuron_count, stimulus.dim() + 1])
}

storable! {
    [S: ExponentialFamily + Storable, N: Neuron + Storable]
    MixtureCode<S, N> = kind!("MixtureCode", S, N);
    |code| { weights: Vec<f64> = code.weights, components: Vec<_> = code.components }
    // The constructor normalizes the weights again, which moves their last digits.
    Self::new(&weights, &components).map(|_| Self { weights, components })
}

storable! {
    [S: ExponentialFamily + Storable, N: Neuron + Storable]
    RectifiedCode<S, N> = kind!("RectifiedCode", S, N);
    |code| {
        likelihood = code.likelihood,
        rms_residual = code.residual.rms,
        largest_residual = code.residual.largest,
    }
    {
        require_non_negative("the root mean square of the residual", rms_residual)?;
        require_non_negative("the largest residual", largest_residual)?;
        Ok(Self { likelihood, residual: Residual { rms: rms_residual, largest: largest_residual } })
    }
}

storable! {
    [S: ExponentialFamily + Storable] FactorCode<S> = kind!("FactorCode", S);
    |code| {
        stimulus: S = code.stimulus,
        coefficients = code.coefficients,
        centred = code.centred,
        loadings: DMatrix<f64> = code.noise.loadings,
        variances: DVector<f64> = code.noise.variances,
    }
    {
        let neurons = variances.len();
        stimulus.validate()?;
        require_size("the number of neurons", neurons)?;
        require_size("the number of factors", loadings.ncols())?;
        require_shape("coefficients", &coefficients, [neurons, stimulus.dim().saturating_add(1)])?;
        require_shape("loadings", &loadings, [neurons, loadings.ncols()])?;
        require_each("variance", variances.as_slice(), |name, x| require_positive(name, x))?;
        check_centred(&centred, &stimulus, neurons)?;
        Ok(Self { stimulus, coefficients, centred, noise: SharedNoise { loadings, variances } })
    }
}

storable! {
    [S: ExponentialFamily + Storable] Encoding<S> = kind!("Encoding", S);
    |encoding| {
        family: S = encoding.family,
        decoder = encoding.decoder,
        recoder: DMatrix<f64> = encoding.recoder,
        bias: DVector<f64> = encoding.bias,
    }
    {
        family.validate()?;
        require_coding(family.dim(), (&decoder, &recoder, &bias))?;
        Ok(Self { encoder: compute_right_inverse(&decoder)?, family, decoder, recoder, bias })
    }
}

/// Rejects a decoder, a recoder and a bias that cannot hold `dim` natural parameters in rates.
pub(crate) fn require_coding(
    dim: usize,
    (decoder, recoder, bias): (&DMatrix<f64>, &DMatrix<f64>, &DVector<f64>),
) -> crate::Result<()> {
    let (neurons, minimum) = (bias.len(), dim.max(1));
    let enough = format_args!("at least {minimum}");
    Error::require(neurons >= minimum, "the number of neurons", neurons, enough)?;
    require_shape("decoder", decoder, [dim, neurons])?;
    require_shape("recoder", recoder, [neurons, recoder.ncols().max(1)])?;
    require_all_finite("bias", bias.as_slice())
}

// The weights have a row for each output: a cell, or in a mixture, a cell of a component.
storable! {
    [] Readout = "Readout";
    |readout| {
        cells: usize = readout.cells,
        on_counts: Option<DMatrix<f64>> = readout.on_counts,
        on_roots: Option<DMatrix<f64>> = readout.on_roots,
        per_time: Vec<f64> = readout.per_time,
        constants: Vec<f64> = readout.constants,
        // Nothing is stored for any other support, so that saving fails.
        largest_count: u64 = Some(readout.support.bounds().1 as u64)
            .filter(|&largest| Support::up_to(largest) == readout.support),
        takes_exposure = readout.takes_exposure,
        needs_exposure: bool = readout.needs_exposure,
    }
    {
        let (outputs, tables) = (per_time.len(), || on_counts.iter().chain(&on_roots));
        let neurons = tables().next().map_or(0, DMatrix::ncols);
        require_size("the number of neurons", neurons)?;
        tables().try_for_each(|weights| require_shape("weights", weights, [outputs, neurons]))?;
        let divides = format_args!("a divisor of the {outputs} outputs");
        Error::require(outputs.is_multiple_of(cells), "the number of cells", cells, divides)?;
        require_count("constants, one for each output", outputs, constants.len())?;
        require_all_finite("per_time", &per_time)?;
        require_all_finite("constants", &constants)?;
        let is_count = (1..=1 << 53).contains(&largest_count);
        Error::require(is_count, "the largest count", largest_count, "from 1 to 2^53")?;
        let is_usable = takes_exposure || !needs_exposure;
        Error::require(is_usable, "`needs_exposure`", true, "false unless it takes one")?;
        let support = Support::up_to(largest_count);
        Ok(Self {
            neurons, cells, on_counts, on_roots, per_time, constants, support, takes_exposure,
            needs_exposure,
        })
    }
}
