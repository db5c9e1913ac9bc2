//! The starts of a multistate model: crude rates, and the emissions of a hidden Markov model's starts.

use rand::RngExt;
use rand::seq::SliceRandom;

use super::MultistateModel;
use super::structure::FIRST_LABEL;
use super::visits::Visits;
use crate::Result;
use crate::data::Dataset;
use crate::family::{Estimable, Narrow, SearchStrategy, StartGenerator, StartPolicy};
use crate::fitting::LatentModel;
use crate::mixture::{DynMixture, Mixture};
use crate::numeric::substream;

pub(super) struct MultistateSearch<'a, 'd, F> {
    model: &'a MultistateModel<F>,
    visits: &'a Visits<'d>,
    hidden: Option<Box<dyn SearchStrategy<f64> + 'a>>,
    /// The mixture of the hidden states' distributions, unless the caller gave those and so their order.
    mixture: Option<Box<DynMixture<f64>>>,
}

impl<'a, 'd, F: Estimable> MultistateSearch<'a, 'd, F> {
    pub fn new(model: &'a MultistateModel<F>, visits: &'a Visits<'d>) -> Self {
        let template = model.hidden.as_ref().filter(|hidden| hidden.constraints.fit.is_template);
        Self {
            model,
            visits,
            hidden: model.hidden.as_ref().and_then(|hidden| hidden.search_strategy(&visits.series)),
            mixture: template.map(|hidden| {
                Box::new(Mixture::of(hidden.emission.family.clone(), hidden.emission.states())) as _
            }),
        }
    }

    /// Each transition's count over the time in its source state, as if every jump occurred at a visit. Each state
    /// adds one median interval with half a jump, which is all that hidden states have.
    fn estimate_crude_rates(&self) -> Vec<f64> {
        let (structure, layout) = (&self.model.structure, &self.visits.series.sequence_layout);
        let (k, inputs) = (structure.states.len(), layout.inputs.chunks_exact(layout.input_width));
        let mut intervals =
            Vec::from_iter(inputs.clone().map(|input| input[0]).filter(|&interval| interval > 0.0));
        let middle = intervals.len() / 2;
        let median = if intervals.is_empty() {
            1.0
        } else {
            *intervals.select_nth_unstable_by(middle, f64::total_cmp).1
        };
        let (mut counts, mut durations) = (vec![0.0; k * k], vec![median; k]);
        let get_state =
            |input: &[f64]| (input[2] as usize).checked_sub(FIRST_LABEL).filter(|&state| state < k);
        for (previous, input) in inputs.clone().zip(inputs.skip(1)).filter(|pair| pair.1[0] > 0.0) {
            if let Some((from, to)) = get_state(previous).zip(get_state(input)) {
                counts[from * k + to] += 1.0;
                durations[from] += input[0];
            }
        }
        let estimate = |&[from, to]: &[usize; 2]| {
            let target_count = structure.find_successors(1 << from).count_ones();
            (counts[from * k + to] + 0.5 / f64::from(target_count)) / durations[from]
        };
        structure.transitions.iter().map(estimate).collect()
    }

    /// For each transition, the index of the one that it is when new state `i` is old `order[i]`. `None` if that
    /// order changes the model.
    fn map_transitions(&self, order: &[usize]) -> Option<Vec<usize>> {
        let (structure, is_known) = (&self.model.structure, |code: usize| code >= FIRST_LABEL);
        let (layout, masks) = (&self.visits.series.sequence_layout, structure.list_masks());
        let is_symmetric = |code: usize| {
            order
                .iter()
                .enumerate()
                .all(|(new, old)| masks[code] >> new & 1 == masks[code] >> old & 1)
        };
        let mut codes =
            layout.inputs.chunks_exact(layout.input_width).map(|input| input[2] as usize);
        codes.all(|code| !is_known(code) || is_symmetric(code)).then_some(())?;
        let find_index = |transition: &[usize; 2]| {
            let old = transition.map(|state| order.get(state).copied().unwrap_or(state));
            structure.transitions.iter().position(|other| *other == old)
        };
        structure.transitions.iter().map(find_index).collect()
    }
}

/// Reorders the first `order.len()` runs of `length` values: new run `i` is old run `order[i]`.
fn permute(values: &mut [f64], length: usize, order: &[usize]) {
    let permuted =
        Vec::from_iter(order.iter().flat_map(|index| &values[index * length..][..length]).copied());
    values[..permuted.len()].copy_from_slice(&permuted);
}

impl<F: Estimable> SearchStrategy<f64> for MultistateSearch<'_, '_, F> {
    fn state_count(&self) -> usize {
        self.model.states().len()
    }

    /// If the transitions distinguish the hidden states, each assignment of emissions to them has its own optimum.
    fn start_policy(&self, _: &Dataset<'_>) -> StartPolicy {
        let Some(mixture) = &self.mixture else { return StartPolicy::Adaptive(1) };
        let k = mixture.component_count();
        let is_swappable = |i: usize| {
            let mut order = Vec::from_iter(0..k);
            order.swap(0, i);
            self.map_transitions(&order).is_some()
        };
        if (1..k).all(is_swappable) { StartPolicy::Adaptive(5) } else { StartPolicy::Independent }
    }

    fn validate_data(&self, data: &Dataset<'_>) -> Result<()> {
        self.hidden.as_ref().map_or(Ok(()), |hidden| hidden.validate_data(data))
    }

    fn prepare_starts<'a>(
        &'a self,
        data: &'a Dataset<'_>,
        seed: u64,
    ) -> Result<StartGenerator<'a>> {
        let (rates, structure) = (self.estimate_crude_rates(), &self.model.structure);
        let hidden = self.hidden.as_ref().filter(|_| self.mixture.is_some());
        let create_emissions =
            hidden.map(|hidden| hidden.prepare_starts(data, seed)).transpose()?;
        Ok(Box::new(move |index| {
            let (mut p, mut rng) = (self.model.coordinates(), substream(!seed, index));
            let start = self.model.get_rate_start(&p);
            if let Some((create_emissions, mixture)) =
                create_emissions.as_ref().zip(self.mixture.as_ref())
            {
                p[..start].copy_from_slice(&create_emissions(index)?);
                let (k, length) = (mixture.component_count(), mixture.component().standard_count());
                mixture.sort_nested_components(&mut p[..k * (length + 1)]);
                let mut order = Vec::from_iter(0..k);
                match index % 4 {
                    0 => {}
                    1 => order.reverse(),
                    _ => order.shuffle(&mut rng),
                }
                permute(&mut p, length, &order);
                permute(&mut p[k * length..], 1, &order);
            }
            let mut draw_change = || if index == 0 { 0.0 } else { rng.random_range(-1.0..1.0) };
            // Hidden states that persist are separated sooner than those that switch at every visit.
            let shared_change = draw_change() - f64::from(self.hidden.is_some());
            for (coefficients, rate) in p[start..].chunks_exact_mut(structure.width()).zip(&rates) {
                coefficients.fill(0.0);
                coefficients[structure.get_intercept_index()] =
                    rate.ln() + shared_change + draw_change();
            }
            Ok(p)
        }))
    }

    fn find_degenerate_components(&self, p: &[f64], data: &Dataset<'_>) -> Result<Vec<Narrow>> {
        let hidden_p = &p[..self.model.get_rate_start(p)];
        self.hidden
            .as_ref()
            .map_or(Ok(Vec::new()), |hidden| hidden.find_degenerate_components(hidden_p, data))
    }

    fn sort_components(&self, p: &mut [f64]) {
        let Some(mixture) = &self.mixture else { return };
        let (mut sorted, start) = (p.to_vec(), self.model.get_rate_start(p));
        let initial_start = mixture.component_count() * (mixture.component().standard_count() + 1);
        let order = mixture.sort_nested_components(&mut sorted[..initial_start]);
        if let Some(transitions) = self.map_transitions(&order) {
            permute(&mut sorted[initial_start..], 1, &order);
            permute(&mut sorted[start..], self.model.structure.width(), &transitions);
            p.copy_from_slice(&sorted);
        }
    }
}
