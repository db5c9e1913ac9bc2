//! Saving learned filters and their beliefs.

use nalgebra::{DMatrix, DVector};

use super::bayes::BeliefRepresentation;
use super::continuous::SpikeCell;
use super::direct::Direct;
use super::means::Means;
use super::rates::Rates;
use super::{
    BayesCell, BeliefParameterization, CellBelief, ContinuousFilter, EmissionCell, EmissionColumn,
    LearnedFilter, RecurrentCell, TemporalRbm,
};
use crate::distributions::Bernoulli;
use crate::error::{require_all_finite, require_count, require_finite, require_positive};
use crate::family::{ExponentialFamily, Generative};
use crate::geometry::{Euclidean, Replicated};
use crate::harmonium::{Exact, Full, Likelihood, Rectifies};
use crate::layered::Rbm;
use crate::network::{Conditional, Spin};
use crate::numeric::require_size;
use crate::population::require_coding;
use crate::saving::{Storable, checked, kind, saved};
use crate::{Error, Result, storable};

saved!([C] LearnedFilter<C>);

storable! {
    [C: RecurrentCell + Storable] LearnedFilter<C> = kind!("LearnedFilter", C);
    |filter| {
        circuit = filter.cell,
        tanh_layers: Vec<Replicated<Spin>> = filter.hidden.0,
        logistic_layers: Vec<Replicated<Bernoulli>> = filter.hidden.1,
        parameters: Vec<f64> = filter.parameters.coords().to_vec(),
        initial_state = filter.initial,
        input_scales: Option<Vec<[f64; 2]>> = Some(filter.input_scales.clone()).filter(|scales| !scales.is_empty()),
    }
    {
        let parameters = Euclidean::new(parameters.len()).cartesian(parameters)?;
        let hidden = (tanh_layers, logistic_layers);
        let input_scales = input_scales.unwrap_or_default();
        require_scales("input_scales", &input_scales, input_scales.len())?;
        let mut filter = Self { cell: circuit, hidden, parameters, initial: initial_state, input_scales };
        let sizes = filter.cell.sizes();
        require_size("the size of the state", sizes.features)?;
        require_count("numbers in the initial state", sizes.state, filter.initial.len())?;
        require_all_finite("initial_state", &filter.initial)?;
        require_count("parameters", filter.parameter_count(), filter.parameters.coords().len())?;
        filter.update_cell();
        Ok(filter)
    }
}

impl<C: RecurrentCell> LearnedFilter<C> {
    fn parameter_count(&self) -> usize {
        let weights = self.shapes().map(|[inputs, outputs]| (inputs + 1).saturating_mul(outputs));
        weights.fold(self.cell.sizes().shared, usize::saturating_add)
    }
}

storable! {
    [] TemporalRbm = "TemporalRbm";
    |cell| {
        visible = cell.rbm.units()[0],
        hidden = cell.rbm.units()[1],
        memory: Option<usize> = cell.memory,
    }
    {
        require_size("the memory", memory.unwrap_or(1))?;
        Ok(Self { rbm: Conditional(checked(Rbm::of(visible, hidden))?), memory })
    }
}

/// Rejects anything but a centre and then positive spreads for each of `count` coordinates.
fn require_scales<const N: usize>(name: &str, scales: &[[f64; N]], count: usize) -> Result<()> {
    require_count(name, count, scales.len())?;
    scales.iter().enumerate().try_for_each(|(j, scale)| {
        require_finite(format_args!("the centre of {name}[{j}]"), scale[0])?;
        let name = format_args!("each spread of {name}[{j}]");
        scale[1..].iter().try_for_each(|&deviation| require_positive(name, deviation))
    })
}

impl Direct {
    fn list_scales(&self) -> Vec<[f64; 3]> {
        self.scales.iter().map(|scale| [scale.value[0], scale.value[1], scale.surprise]).collect()
    }

    fn from_scales(
        family: &impl BeliefParameterization,
        scales: &[[f64; 3]],
        time_scale: Option<f64>,
    ) -> Result<Self> {
        require_scales("direct", scales, family.free_count())?;
        require_positive("the time scale", time_scale.unwrap_or(1.0))?;
        let mut direct = Self::new(family, time_scale);
        for (scale, &[centre, deviation, surprise]) in direct.scales.iter_mut().zip(scales) {
            (scale.value, scale.surprise) = ([centre, deviation], surprise);
        }
        Ok(direct)
    }
}

storable! {
    [N: EmissionColumn<S> + Storable, S: BeliefParameterization + Storable]
    EmissionCell<N, S> = kind!("EmissionCell", N, S);
    |cell| {
        observable: Replicated<N> = cell.observable,
        family: S = cell.family,
        column_scales: Vec<[f64; 2]> = cell.column_scales,
        direct: Vec<[f64; 3]> = cell.direct.list_scales(),
    }
    {
        require_scales("column_scales", &column_scales, observable.copies())?;
        let is_valid = !observable.support(0).is_discrete() || column_scales.iter().all(|&scale| scale == [0.0, 1.0]);
        Error::require(is_valid, "the scale of a discrete column", "another", "[0, 1]")?;
        let direct = Direct::from_scales(&family, &direct, None)?;
        Ok(Self { column_scales, direct, ..Self::new(observable, family)? })
    }
}

saved!([S] ContinuousFilter<S>);

storable! {
    [S: BeliefParameterization + Storable] ContinuousFilter<S> = kind!("ContinuousFilter", S);
    |filter| { network: LearnedFilter<SpikeCell<S>> = filter.network }
    Self::new(network)
}

storable! {
    [] Means = "Means";
    |means| { inputs = means.inputs, outputs = means.outputs }
    Ok(Self { inputs, outputs })
}

storable! {
    [] Rates = "Rates";
    |rates| {
        decoder: DMatrix<f64> = rates.decoder,
        recoder: DMatrix<f64> = rates.recoder,
        bias: DVector<f64> = rates.bias,
        quadratic = rates.is_quadratic,
    }
    Ok(Self { decoder, recoder, bias, is_quadratic: quadratic })
}

/// A coding as a file has it, in one of three fields.
type StoredRepresentation = (Option<Vec<[f64; 3]>>, Option<Means>, Option<Rates>);

impl BeliefRepresentation {
    fn fields(&self) -> StoredRepresentation {
        match self {
            Self::Direct(direct) => (Some(direct.list_scales()), None, None),
            Self::Means(means) => (None, Some(means.clone()), None),
            Self::Rates(rates) => (None, None, Some(rates.clone())),
        }
    }

    /// The coding of beliefs in `family`, under observations with so many `statistics`.
    fn of_fields(
        family: &impl BeliefParameterization,
        statistics: usize,
        fields: StoredRepresentation,
        time_scale: Option<f64>,
    ) -> Result<Self> {
        match fields {
            (Some(scales), None, None) => {
                Direct::from_scales(family, &scales, time_scale).map(Self::Direct)
            }
            (None, Some(means), None) => {
                require_scales("inputs", &means.inputs, family.dim())?;
                require_scales("outputs", &means.outputs, family.free_count())?;
                Ok(Self::Means(means))
            }
            (None, None, Some(rates)) => {
                require_coding(family.dim(), (&rates.decoder, &rates.recoder, &rates.bias))?;
                require_count("columns in the recoder", statistics, rates.recoder.ncols())?;
                Ok(Self::Rates(rates))
            }
            _ => {
                let reason = "expected just one of the fields \"direct\", \"means\" and \"rates\"";
                Err(Error::bad_file(reason))
            }
        }
    }
}

/// Each coupling has its own form of likelihood.
macro_rules! circuits {
    ($([$($generics:tt)*] $coupling:ident),*) => {$(
        storable! {
            [Obs: Generative + Storable, S: BeliefParameterization + Storable $($generics)*]
            BayesCell<Obs, S, $coupling> = kind!("BayesCircuit", Obs, S, $coupling);
            |cell| {
                emission: Likelihood<Obs, S, $coupling> = cell.emission,
                direct = cell.coding.fields().0,
                means = cell.coding.fields().1,
                rates = cell.coding.fields().2,
                time_scale = cell.coding.get_time_scale(),
            }
            {
                let (family, statistics) = (emission.latent(), emission.observable().dim());
                let coding = BeliefRepresentation::of_fields(family, statistics, (direct, means, rates), time_scale)?;
                Ok(Self { emission, coding })
            }
        }
    )*};
}

circuits!([] Full, [+ Rectifies<Obs>] Exact);

// The belief is saved between steps, when no evidence has been passed over.
storable! {
    [S: Generative + Storable] CellBelief<S> = kind!("CircuitBelief", S);
    |belief| {
        family: S = belief.family,
        state = belief.vectors[0],
        output = belief.vectors[1],
        drive = belief.vectors[2],
        natural_parameters: Vec<f64> = belief.vectors[3],
    }
    {
        require_count("natural parameters", family.dim(), natural_parameters.len())?;
        let vectors = [state, output, drive, natural_parameters];
        vectors.iter().try_for_each(|vector| require_all_finite("the belief", vector))?;
        Ok(Self::of(family, vectors, false))
    }
}
