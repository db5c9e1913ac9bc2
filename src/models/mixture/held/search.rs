//! The search strategy of a mixture with holds: the mixture's own, with the held values in every start.

use super::holds::Holds;
use crate::data::Dataset;
use crate::family::{
    MoveEffort, MoveProposals, Narrow, SearchStrategy, StartGenerator, StartPolicy,
};
use crate::{Error, Result};

pub(super) struct HeldSearch<'a> {
    pub unconstrained: Box<dyn SearchStrategy<f64> + 'a>,
    pub holds: &'a Holds,
    pub reference: &'a [f64],
}

impl HeldSearch<'_> {
    fn restore(&self, mut p: Vec<f64>) -> Vec<f64> {
        self.holds.restore(self.reference, &mut p);
        p
    }
}

impl SearchStrategy<f64> for HeldSearch<'_> {
    fn state_count(&self) -> usize {
        self.unconstrained.state_count()
    }

    fn start_policy(&self, data: &Dataset<'_>) -> StartPolicy {
        self.unconstrained.start_policy(data)
    }

    fn has_close_optima(&self, data: &Dataset<'_>) -> bool {
        self.unconstrained.has_close_optima(data)
    }

    fn get_subsample_size(&self, data: &Dataset<'_>) -> Option<usize> {
        self.unconstrained.get_subsample_size(data)
    }

    fn validate_data(&self, data: &Dataset<'_>) -> Result<()> {
        self.unconstrained.validate_data(data)
    }

    fn prepare_starts<'a>(
        &'a self,
        data: &'a Dataset<'_>,
        seed: u64,
    ) -> Result<StartGenerator<'a>> {
        let generate_start = self.unconstrained.prepare_starts(data, seed)?;
        Ok(Box::new(move |index| Ok(self.restore(generate_start(index)?))))
    }

    fn refine_start(&self, p: Vec<f64>, data: &Dataset<'_>) -> Vec<f64> {
        self.restore(self.unconstrained.refine_start(p, data))
    }

    fn propose_moves(
        &self,
        p: &[f64],
        data: &Dataset<'_>,
        seed: u64,
        effort: MoveEffort,
    ) -> Result<MoveProposals> {
        let mut proposals = self.unconstrained.propose_moves(p, data, seed, effort)?;
        (proposals.significant.iter_mut().chain(&mut proposals.speculative))
            .for_each(|start| self.holds.restore(self.reference, start));
        Ok(proposals)
    }

    fn propose_boundary_points(&self, p: &[f64]) -> Vec<Vec<f64>> {
        self.unconstrained.propose_boundary_points(p)
    }

    /// A component whose variance is held gains nothing by chance from being narrow.
    fn find_degenerate_components(&self, p: &[f64], data: &Dataset<'_>) -> Result<Vec<Narrow>> {
        let mut narrow = self.unconstrained.find_degenerate_components(p, data)?;
        narrow.retain(|narrow| {
            !(0..data.width())
                .all(|column| self.holds.holds_variance(Some(narrow.component), column))
        });
        Ok(narrow)
    }

    fn add_error_row(&self, p: &[f64], data: &Dataset<'_>, error: Error) -> Error {
        self.unconstrained.add_error_row(p, data, error)
    }

    fn sort_components(&self, p: &mut [f64]) {
        self.unconstrained.sort_components(p);
    }

    fn visit_relabellings(&self, p: &[f64], visit: &mut dyn FnMut(Vec<f64>)) {
        self.unconstrained.visit_relabellings(p, visit);
    }

    fn compute_classification_loss(&self, p: &[f64], data: &Dataset<'_>) -> Option<Result<f64>> {
        self.unconstrained.compute_classification_loss(p, data)
    }

    fn find_heywood_columns(&self, p: &[f64]) -> Vec<usize> {
        self.unconstrained.find_heywood_columns(p)
    }
}
