//! The E step, and the posterior of each row's component.

use std::ops::ControlFlow;

use super::gate::GateKernel;
use super::{Components, ModelPart, System};
use crate::data::{Batch, Dataset};
use crate::family::batch::{Block, Kernel};
use crate::fitting::{EStepRequest, EStepResult};
use crate::numeric::linalg::add_scaled;
use crate::numeric::parallel::lock;
use crate::numeric::special::{normalize_logs, times};
use crate::numeric::with_scratch;
use crate::regression::design::{FixedColumn, RegressionData};
use crate::regression::linear::{RegressionKernel, Regressions};
use crate::simd::elementwise::{add_times, all_equal, multiply, weighted_sum, write_product};
use crate::simd::softmax::{exponentiate, rescale};
use crate::{Error, Result};

/// The joint log-density of a row and its component: those of the component and of the weights, and any label.
pub(super) struct JointKernel {
    components: Box<dyn Kernel<f64>>,
    gate: GateKernel,
    gate_offset: usize,
    has_labels: bool,
    /// What a chain's uniform first state takes from the log-density, which the gate then restores.
    log_initial_scale: f64,
    targets: Block<f64>,
    /// Whether the gate applies to some row of the block, as it does to few blocks of a long series.
    has_gate: bool,
}

impl Kernel<f64> for JointKernel {
    fn load(&mut self, x: &Block<f64>) {
        self.components.load(x);
        let weights = &FixedColumn::GateWeight.get(x)[..x.rows()];
        self.has_gate = weights[0] != 0.0 || !all_equal(weights);
        if self.has_gate {
            self.gate.load(x, 1);
        }
    }

    fn score(&mut self, x: &Block<f64>, out: &mut Block<f64>) {
        self.components.score(x, out);
        if self.has_gate && out.width() > 1 {
            self.gate.add_log_probabilities(0, FixedColumn::GateWeight.get(x), out);
        }
        for component in (0..out.width()).filter(|_| self.has_labels) {
            let rows = out.column_mut(component).iter_mut().zip(FixedColumn::Label.get(x));
            rows.filter(|(_, label)| **label != component as f64 && !label.is_nan())
                .for_each(|(out, _)| *out = f64::NEG_INFINITY);
        }
    }

    fn accumulate(&mut self, x: &Block<f64>, weights: &Block<f64>, sums: &mut [f64]) {
        let (component_sums, gate_sums) = sums.split_at_mut(self.gate_offset);
        self.components.accumulate(x, weights, component_sums);
        if !self.has_gate {
            return;
        }
        self.targets.reshape(x.rows(), weights.width());
        for component in 0..weights.width() {
            write_product(
                weights.column(component),
                FixedColumn::GateWeight.get(x),
                self.targets.column_mut(component),
            );
        }
        self.gate.accumulate(x, (&self.targets, weights.width()), gate_sums);
    }

    fn add_deferred(&mut self, x: &Block<f64>, out: &mut [f64]) {
        self.components.add_deferred(x, out);
        add_times(self.log_initial_scale, FixedColumn::GateWeight.get(x), out);
    }
}

/// The probability of each component in each row, and in a chain with inputs, of each transition out of it.
pub struct Posterior {
    /// Row-major, with `stride` values for each row.
    pub values: Vec<f64>,
    pub stride: usize,
    pub log_likelihood: f64,
}

impl Posterior {
    /// Writes to the columns of `out` the `width` values from `offset` on of the rows from `first`, times `weights`.
    fn write_block(
        &self,
        first: isize,
        (offset, width): (usize, usize),
        weights: &Block<f64>,
        out: &mut Block<f64>,
    ) {
        out.reshape(weights.rows(), width);
        out.fill(0.0);
        let skipped_count = usize::from(first < 0);
        let rows = self.values[first.max(0) as usize * self.stride..].chunks_exact(self.stride);
        for j in 0..width {
            let values = rows
                .clone()
                .map(|row| row[offset + j])
                .zip(&weights.column(0)[skipped_count..weights.rows()]);
            out.column_mut(j)[skipped_count..]
                .iter_mut()
                .zip(values)
                .for_each(|(out, (value, weight))| *out = value * weight);
        }
    }
}

/// Writes the joint log-densities of `x` to `scores`, and those that all components share to `shared`.
fn score_block(
    kernel: &mut dyn Kernel<f64>,
    x: &Block<f64>,
    count: usize,
    [scores, shared]: [&mut Block<f64>; 2],
) {
    for (block, width) in [(&mut *scores, count), (&mut *shared, 1)] {
        block.reshape(x.rows(), width);
        block.fill(0.0);
    }
    kernel.load(x);
    kernel.score(x, scores);
    kernel.add_deferred(x, shared.column_mut(0));
}

/// The weighted sum of the `log_densities` of `batch`. A row of probability zero is an error.
fn sum_log_densities(batch: &Batch<f64>, log_densities: &[f64]) -> Result<f64> {
    let weights = batch.weights.column(0);
    let total = weighted_sum(log_densities, weights);
    if total.is_finite() {
        return Ok(total);
    }
    let row = (0..weights.len()).find(|&i| weights[i] > 0.0 && !log_densities[i].is_finite());
    Err(Error::impossible().at_row(batch.first + row.unwrap_or(0)))
}

impl System {
    pub(super) fn create_component_kernel(
        &self,
        p: &[f64],
        centre: &[f64],
        has_missing: bool,
    ) -> Box<dyn Kernel<f64>> {
        match &self.components {
            Components::Regressed(regressions) => Box::new(RegressionKernel::new(regressions, p)),
            Components::Plain(plain) => plain.create_kernel(p, centre, has_missing),
        }
    }

    /// `p` must have passed through `resolve_initial`.
    pub(super) fn create_joint_kernel(
        &self,
        p: &[f64],
        centre: &[f64],
        has_missing: bool,
    ) -> JointKernel {
        JointKernel {
            components: self.create_component_kernel(p, centre, has_missing),
            gate: self.weights.create_kernel(self.split(p)[1]),
            gate_offset: self.get_component_part().sum_count(),
            has_labels: self.encoding.label.is_some(),
            log_initial_scale: if self.encoding.is_series {
                (self.component_count as f64).ln()
            } else {
                0.0
            },
            targets: Block::default(),
            has_gate: true,
        }
    }

    /// The approximate number of operations that a pass takes for each row.
    pub fn get_row_cost(&self) -> usize {
        let chain_cost = self
            .transitions
            .as_ref()
            .map_or(0, |_| 40 + self.component_count * (self.component_count + 20));
        self.sum_count() / 2
            + 2 * self.encoding.width()
            + self.component_count
                * (12 + 24 * self.get_regressions().map_or(0, Regressions::response_count))
            + chain_cost
    }

    /// One pass over independent `rows`. Returns the sums, followed by the log-likelihood, if `needs_sums`, and
    /// otherwise that alone. Any `outputs` receive the posterior probabilities of each component.
    pub(super) fn pass_rows(
        &self,
        rows: &Dataset<'_>,
        request: PassRequest<'_>,
        outputs: Vec<&mut [f64]>,
    ) -> Result<Vec<f64>> {
        let (count, sum_count) =
            (self.component_count, if request.needs_sums { self.sum_count() } else { 0 });
        rows.sweep(self.get_row_cost(), sum_count + 1, outputs, &|| {
            let mut kernel =
                self.create_joint_kernel(request.p, request.centre, request.has_missing);
            let [mut scores, mut log_densities] = [(); 2].map(|()| Block::default());
            Ok(Box::new(move |batch, sums, outputs| {
                score_block(&mut kernel, &batch.x, count, [&mut scores, &mut log_densities]);
                if count == 1 {
                    add_times(1.0, scores.column(0), log_densities.column_mut(0));
                    scores.fill(1.0);
                } else {
                    with_scratch([scores.padded_rows(), count], |[scales, totals]| {
                        exponentiate(&mut scores, -300.0, log_densities.column_mut(0), scales);
                        rescale(&mut scores, scales, totals);
                    });
                }
                sums[sum_count] += sum_log_densities(batch, log_densities.column(0))?;
                for (component, out) in outputs.iter_mut().enumerate() {
                    out[..batch.x.rows()]
                        .copy_from_slice(&scores.column(component)[..batch.x.rows()]);
                }
                if request.needs_sums {
                    (0..count).for_each(|component| {
                        multiply(batch.weights.column(0), scores.column_mut(component))
                    });
                    kernel.accumulate(&batch.x, &scores, sums);
                }
                Ok(())
            }))
        })
    }

    /// The posterior of rows whose groups share a component.
    fn compute_group_posterior(
        &self,
        data: &RegressionData<'_>,
        request: PassRequest<'_>,
    ) -> Result<Posterior> {
        let (count, groups) = (self.component_count, &data.rows.groups);
        let mut kernel = self.create_joint_kernel(request.p, request.centre, request.has_missing);
        let [mut scores, mut shared] = [(); 2].map(|()| Block::default());
        let (mut joint, mut log_likelihood) = (vec![0.0; data.rows.group_count * count], 0.0);
        data.encoded.scan(|batch| {
            score_block(&mut kernel, &batch.x, count, [&mut scores, &mut shared]);
            log_likelihood += sum_log_densities(batch, shared.column(0))?;
            for component in 0..count {
                let rows = scores
                    .column(component)
                    .iter()
                    .zip(batch.weights.column(0))
                    .zip(&groups[batch.first..][..batch.x.rows()]);
                rows.for_each(|((&score, &weight), group)| {
                    joint[group * count + component] += times(weight, score)
                });
            }
            Ok(ControlFlow::Continue(()))
        })?;
        for (group, logs) in joint.chunks_exact_mut(count).enumerate() {
            log_likelihood += normalize_logs(logs);
            if !log_likelihood.is_finite() {
                let error = Error::impossible()
                    .append_reason("; so does its group, or its labels conflict");
                return Err(
                    error.at_row(groups.iter().position(|&other| other == group).unwrap_or(0))
                );
            }
            logs.iter_mut().for_each(|log| *log = log.exp());
        }
        let values =
            groups.iter().flat_map(|group| &joint[group * count..][..count]).copied().collect();
        Ok(Posterior { values, stride: count, log_likelihood })
    }

    pub fn compute_posterior(&self, data: &RegressionData<'_>, p: &[f64]) -> Result<Posterior> {
        let (count, row_count) = (self.component_count, data.table.rows());
        crate::numeric::require_size(
            "the number of rows times that of components",
            row_count.saturating_mul(count),
        )?;
        let request = PassRequest {
            p,
            centre: p,
            has_missing: data.has_unscored_responses(),
            needs_sums: false,
        };
        if self.encoding.is_series {
            return self.smooth_chain(data, p);
        } else if self.encoding.group.is_some() {
            return self.compute_group_posterior(data, request);
        }
        let mut columns = vec![0.0; count * row_count];
        let log_likelihood =
            self.pass_rows(&data.encoded, request, columns.chunks_mut(row_count).collect())?[0];
        let values = (0..count * row_count)
            .map(|index| columns[index % count * row_count + index / count])
            .collect();
        Ok(Posterior { values, stride: count, log_likelihood })
    }

    /// The sums of `rows` under a given `posterior`, followed by the expected log-density of the components' rows.
    /// Unless it `includes_gates`, the sums of the other parts are zero.
    pub(super) fn sum_given_posterior(
        &self,
        rows: &Dataset<'_>,
        request: PassRequest<'_>,
        posterior: &Posterior,
        includes_gates: bool,
    ) -> Result<Vec<f64>> {
        let (count, sum_count) = (self.component_count, self.sum_count());
        let transitions = self.transitions.as_ref().filter(|_| includes_gates);
        let transition_offset =
            sum_count - transitions.map_or(0, |gate| gate.as_part().sum_count());
        rows.sweep::<f64>(self.get_row_cost(), sum_count + 1, Vec::new(), &|| {
            let PassRequest { p, centre, has_missing, .. } = request;
            let mut kernel = match includes_gates {
                true => Box::new(self.create_joint_kernel(p, centre, has_missing)),
                false => self.create_component_kernel(p, centre, has_missing),
            };
            let mut transitions = transitions.map(|gate| gate.create_kernel(self.split(p)[2]));
            let [mut scores, mut shared, mut weights] = [(); 3].map(|()| Block::default());
            Ok(Box::new(move |batch, sums, _| {
                score_block(kernel.as_mut(), &batch.x, count, [&mut scores, &mut shared]);
                posterior.write_block(
                    batch.first as isize,
                    (0, count),
                    &batch.weights,
                    &mut weights,
                );
                sums[sum_count] += (0..count)
                    .map(|c| weighted_sum(scores.column(c), weights.column(c)))
                    .sum::<f64>();
                kernel.accumulate(&batch.x, &weights, sums);
                if let Some(kernel) = &mut transitions {
                    posterior.write_block(
                        batch.first as isize - 1,
                        (count, count * count),
                        &batch.weights,
                        &mut weights,
                    );
                    kernel.load(&batch.x, count);
                    kernel.accumulate(&batch.x, (&weights, count), &mut sums[transition_offset..]);
                }
                Ok(())
            }))
        })
    }

    /// The finished sums of the components of `rows` under a given `posterior`, and their expected log-density.
    pub fn sum_components(
        &self,
        rows: &Dataset<'_>,
        p: &[f64],
        posterior: &Posterior,
    ) -> Result<(Vec<f64>, f64)> {
        let request = PassRequest { p, centre: p, has_missing: true, needs_sums: true };
        let mut sums = self.sum_given_posterior(rows, request, posterior, false)?;
        let total = sums.pop().unwrap_or(0.0);
        self.finish_sums(p, p, &mut sums);
        Ok((sums, total))
    }

    /// The total log-likelihood.
    pub fn score(&self, data: &RegressionData<'_>, p: &[f64]) -> Result<f64> {
        let request = PassRequest {
            p,
            centre: p,
            has_missing: data.has_unscored_responses(),
            needs_sums: false,
        };
        match (self.encoding.is_series, self.encoding.group) {
            (true, _) => self.create_chain_model(p, request.has_missing)?.score(data.get_series()?),
            (_, Some(_)) => Ok(self.compute_group_posterior(data, request)?.log_likelihood),
            _ => Ok(self.pass_rows(&data.encoded, request, Vec::new())?[0]),
        }
    }

    pub fn run_e_step(
        &self,
        data: &RegressionData<'_>,
        request: EStepRequest<'_>,
    ) -> Result<EStepResult> {
        // The last step of a single regression is repeated for its diagnostics and its standard errors.
        let is_cached = self.component_count == 1 && request.p == request.centre;
        if let Some((_, result)) =
            lock(&data.last_pass).as_ref().filter(|last| is_cached && last.0 == request.p)
        {
            return Ok(result.clone());
        }
        let EStepRequest { p, centre, .. } = request;
        let request =
            PassRequest { p, centre, has_missing: data.has_unscored_responses(), needs_sums: true };
        let mut sums = match (self.encoding.is_series, self.encoding.group) {
            (true, _) => self.sum_chain(data, request)?,
            (_, Some(_)) => {
                let posterior = self.compute_group_posterior(data, request)?;
                let mut sums =
                    self.sum_given_posterior(&data.encoded, request, &posterior, true)?;
                sums[self.sum_count()] = posterior.log_likelihood;
                sums
            }
            _ => self.pass_rows(&data.encoded, request, Vec::new())?,
        };
        let (log_likelihood, total_weight) =
            (sums.pop().unwrap_or(0.0), data.table.total_weight().max(f64::MIN_POSITIVE));
        self.finish_sums(p, centre, &mut sums);
        let mut result = EStepResult {
            mean_log_likelihood: log_likelihood / total_weight,
            sums: vec![0.0; sums.len()],
        };
        add_scaled(&mut result.sums, data.table.rows() as f64 / total_weight, &sums);
        if is_cached {
            *lock(&data.last_pass) = Some((p.to_vec(), result.clone()));
        }
        Ok(result)
    }

    pub(super) fn finish_sums(&self, p: &[f64], centre: &[f64], sums: &mut [f64]) {
        for (regressions, view) in self.iter_regressions() {
            regressions.finish_sums(
                &p[view.coordinates.clone()],
                &centre[view.coordinates],
                &mut sums[view.sums],
            );
        }
    }

    /// The probabilities of the classes in each row of a gate, for each row of the data, row-major. The gate is
    /// the transitions' if `is_transition`, and otherwise the weights'.
    pub fn compute_gate_probabilities(
        &self,
        data: &RegressionData<'_>,
        p: &[f64],
        is_transition: bool,
    ) -> Result<Vec<f64>> {
        let (count, p) = (self.component_count, self.resolve_initial(p)?);
        let (mut kernel, gate_row_count) = match self.transitions.as_ref().filter(|_| is_transition)
        {
            Some(gate) => (gate.create_kernel(self.split(&p)[2]), count),
            None => (self.weights.create_kernel(self.split(&p)[1]), 1),
        };
        let stride = gate_row_count * count;
        crate::numeric::require_size(
            "the number of probabilities",
            data.table.rows().saturating_mul(stride),
        )?;
        let (mut values, mut logs) = (vec![0.0; data.table.rows() * stride], Block::default());
        data.encoded.scan(|batch| {
            kernel.load(&batch.x, gate_row_count);
            for row in 0..gate_row_count {
                logs.reshape(batch.x.rows(), count);
                logs.fill(0.0);
                kernel.add_log_probabilities(row, FixedColumn::Ones.get(&batch.x), &mut logs);
                (0..batch.x.rows()).for_each(|i| {
                    logs.read_row(
                        i,
                        0,
                        &mut values[(batch.first + i) * stride + row * count..][..count],
                    )
                });
            }
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(values.into_iter().map(f64::exp).collect())
    }
}

#[derive(Clone, Copy)]
pub(super) struct PassRequest<'a> {
    pub p: &'a [f64],
    pub centre: &'a [f64],
    /// Whether a response can be NaN.
    pub has_missing: bool,
    pub needs_sums: bool,
}
