//! Every regression model, with no type parameters: components, the weights of a mixture or of a first state, and
//! any transitions. A single regression is a mixture of one.

mod chain;
mod gate;
mod part;
mod passes;
mod plain;
mod search;
mod starts;
mod template;

use std::ops::Range;
use std::sync::Arc;

pub(super) use chain::Transitions;
use gate::Gate;
pub(super) use part::ModelPart;
pub(super) use passes::Posterior;
pub(super) use plain::{PlainComponents, PlainFamily};
pub(super) use search::RegressionSearch;
pub(super) use template::{Specification, Structure};

use super::design::Encoding;
use super::linear::{Regressions, SeparatedMember};
use crate::Result;
use crate::data::VarianceFloor;
use crate::family::{EstimateStatus, FlooredVariance, Quantity, SufficientStatistics};
use crate::fitting::{Diagnostics, ExpectedStatistics, FitContext};

#[derive(Clone, Debug)]
pub(super) enum Components {
    Regressed(Regressions),
    Plain(Arc<dyn PlainComponents>),
}

/// The coordinates and the sums are those of the parts, in order.
#[derive(Clone, Debug)]
pub(super) struct System {
    pub encoding: Arc<Encoding>,
    pub structure: Arc<Structure>,
    pub components: Components,
    pub component_count: usize,
    weights: Gate,
    transitions: Option<Gate>,
    is_stationary: bool,
}

/// A part, with its ranges among the coordinates and the sums.
struct PartView<'a> {
    part: &'a dyn ModelPart,
    coordinates: Range<usize>,
    sums: Range<usize>,
}

impl PartView<'_> {
    fn restrict<'s>(&self, statistics: ExpectedStatistics<'s>) -> ExpectedStatistics<'s> {
        ExpectedStatistics {
            p: &statistics.p[self.coordinates.clone()],
            centre: &statistics.centre[self.coordinates.clone()],
            sums: statistics.sums.part(&statistics.sums.values[self.sums.clone()]),
        }
    }
}

impl System {
    fn get_component_part(&self) -> &dyn ModelPart {
        match &self.components {
            Components::Regressed(regressions) => regressions,
            Components::Plain(plain) => plain.as_ref(),
        }
    }

    fn iter_parts(&self) -> impl Iterator<Item = PartView<'_>> {
        let gates = std::iter::once(&self.weights).chain(&self.transitions).map(Gate::as_part);
        std::iter::once(self.get_component_part()).chain(gates).scan([0, 0], |starts, part| {
            let ends = [starts[0] + part.coordinate_count(), starts[1] + part.sum_count()];
            let [coordinate, sum] = std::mem::replace(starts, ends);
            Some(PartView { part, coordinates: coordinate..ends[0], sums: sum..ends[1] })
        })
    }

    /// The coordinates of the components, of the weights and of the transitions.
    pub fn split<'p>(&self, p: &'p [f64]) -> [&'p [f64]; 3] {
        let (components, gates) = p.split_at(self.get_component_part().coordinate_count());
        let (weights, transitions) = gates.split_at(self.weights.as_part().coordinate_count());
        [components, weights, transitions]
    }

    pub fn get_regressions(&self) -> Option<&Regressions> {
        match &self.components {
            Components::Regressed(regressions) => Some(regressions),
            Components::Plain(_) => None,
        }
    }

    /// The regressions among the parts, each with its view.
    fn iter_regressions(&self) -> impl Iterator<Item = (&Regressions, PartView<'_>)> {
        let gates =
            std::iter::once(&self.weights).chain(&self.transitions).map(Gate::get_regressions);
        let regressions = std::iter::once(self.get_regressions()).chain(gates);
        regressions
            .zip(self.iter_parts())
            .filter_map(|(regressions, view)| Some((regressions?, view)))
    }

    pub fn configure(&self, context: FitContext) -> Self {
        let (mut system, size) = (self.clone(), context.data_size);
        if let Components::Regressed(regressions) = &mut system.components {
            regressions.configure(size.total_weight, size.total_weight / size.row_count);
        }
        std::iter::once(&mut system.weights)
            .chain(&mut system.transitions)
            .for_each(|gate| gate.configure(size));
        if let Gate::Constant(initial) = &mut system.weights
            && self.transitions.is_some()
        {
            initial.pseudo_count = f64::from(context.has_default_prior && initial.is_free);
            // One sequence cannot identify the distribution of its first state.
            initial.is_identified = initial.is_free && size.sequence_count > 1.0;
        }
        system
    }

    /// The members of each of `iter_regressions` that have no finite estimate at the maximum `p`, which has these
    /// `sums`. `compute_sums` gives those at another point.
    pub fn find_separated(
        &self,
        p: &[f64],
        sums: &[f64],
        compute_sums: &dyn Fn(&[f64]) -> Result<Vec<f64>>,
    ) -> Vec<Vec<SeparatedMember>> {
        let (before, mut next) = (create_statistics(p, sums), p.to_vec());
        let suspects: Vec<Vec<usize>> = (self.iter_regressions())
            .map(|(regressions, view)| {
                regressions
                    .find_suspect_blocks(view.restrict(before), &mut next[view.coordinates.clone()])
            })
            .collect();
        let is_needed = suspects.iter().any(|blocks| !blocks.is_empty()) && self.project(&mut next);
        let next_sums = is_needed.then(|| compute_sums(&next).ok()).flatten();
        let after = next_sums.as_ref().map_or(before, |sums| create_statistics(&next, sums));
        let parts = self.iter_regressions().zip(suspects);
        parts
            .map(|((regressions, view), blocks)| {
                regressions
                    .confirm_separation(&blocks, [view.restrict(before), view.restrict(after)])
            })
            .collect()
    }

    /// The diagnostics of separation at the maximum `p`.
    pub fn diagnose(
        &self,
        p: &[f64],
        compute_sums: &dyn Fn(&[f64]) -> Result<Vec<f64>>,
    ) -> Result<Diagnostics> {
        let (sums, mut diagnostics) = (compute_sums(p)?, Diagnostics::default());
        for ((regressions, view), members) in
            self.iter_regressions().zip(self.find_separated(p, &sums, compute_sums))
        {
            let statistics = view.restrict(create_statistics(p, &sums));
            diagnostics.separated.extend(regressions.list_separated_names(statistics.p, &members));
            let indices = regressions.list_uninformed_indices(statistics, &members);
            diagnostics
                .uninformed_indices
                .extend(indices.into_iter().map(|index| view.coordinates.start + index));
        }
        Ok(diagnostics)
    }

    /// Numbers by which to order the components, and to match them between models.
    pub fn compute_sort_key(&self, p: &[f64], component: usize) -> Vec<f64> {
        match &self.components {
            Components::Regressed(regressions) => regressions.extract_component(p, component),
            Components::Plain(plain) => plain.compute_sort_key(self.split(p)[0], component),
        }
    }
}

impl ModelPart for System {
    fn coordinate_count(&self) -> usize {
        self.iter_parts().map(|view| view.coordinates.len()).sum()
    }

    fn sum_count(&self) -> usize {
        self.iter_parts().map(|view| view.sums.len()).sum()
    }

    fn parameter_count(&self) -> usize {
        self.iter_parts().map(|view| view.part.parameter_count()).sum()
    }

    fn maximize(
        &self,
        statistics: ExpectedStatistics<'_>,
        next: &mut [f64],
    ) -> Result<EstimateStatus> {
        next.copy_from_slice(statistics.p);
        self.iter_parts().try_fold(EstimateStatus::Done, |status, view| {
            Ok(status.max(
                view.part
                    .maximize(view.restrict(statistics), &mut next[view.coordinates.clone()])?,
            ))
        })
    }

    fn compute_expected_objective(
        &self,
        statistics: ExpectedStatistics<'_>,
        maximum: &[f64],
        q: &[f64],
    ) -> f64 {
        let compute_term = |view: PartView<'_>| {
            view.part.compute_expected_objective(
                view.restrict(statistics),
                &maximum[view.coordinates.clone()],
                &q[view.coordinates.clone()],
            )
        };
        self.iter_parts().map(compute_term).sum()
    }

    fn write_gradient(
        &self,
        statistics: ExpectedStatistics<'_>,
        next: &[f64],
        gradient: &mut [f64],
    ) -> bool {
        self.iter_parts().all(|view| {
            view.part.write_gradient(
                view.restrict(statistics),
                &next[view.coordinates.clone()],
                &mut gradient[view.coordinates.clone()],
            )
        })
    }

    fn compute_log_prior(&self, p: &[f64]) -> f64 {
        self.iter_parts().map(|view| view.part.compute_log_prior(&p[view.coordinates])).sum()
    }

    fn compute_divergence(&self, p: &[f64], q: &[f64]) -> f64 {
        self.iter_parts()
            .map(|view| {
                view.part.compute_divergence(&p[view.coordinates.clone()], &q[view.coordinates])
            })
            .sum()
    }

    fn project(&self, p: &mut [f64]) -> bool {
        self.iter_parts().all(|view| view.part.project(&mut p[view.coordinates]))
    }

    fn apply_floor(&self, floor: VarianceFloor<'_>, p: &mut [f64]) -> Vec<FlooredVariance> {
        let part = self.get_component_part();
        part.apply_floor(floor, &mut p[..part.coordinate_count()])
    }

    fn list_free_indices(&self, p: &[f64]) -> Vec<usize> {
        let list_indices = |view: PartView<'_>| {
            view.part
                .list_free_indices(&p[view.coordinates.clone()])
                .into_iter()
                .map(move |index| view.coordinates.start + index)
        };
        self.iter_parts().flat_map(list_indices).collect()
    }

    fn describe(&self, p: &[f64], out: &mut Vec<Quantity>) {
        self.iter_parts().for_each(|view| view.part.describe(&p[view.coordinates], out));
    }

    fn permute(&self, p: &mut [f64], order: &[usize]) {
        self.iter_parts().for_each(|view| view.part.permute(&mut p[view.coordinates], order));
    }
}

/// The statistics of `sums` in units of observations, centred at `p`.
pub(super) fn create_statistics<'a>(p: &'a [f64], sums: &'a [f64]) -> ExpectedStatistics<'a> {
    ExpectedStatistics {
        p,
        centre: p,
        sums: SufficientStatistics::with_total_weight::<f64>(1.0, false).part(sums),
    }
}
