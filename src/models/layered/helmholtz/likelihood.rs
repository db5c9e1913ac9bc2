//! The likelihood of a Helmholtz machine: summed one layer at a time, or importance-sampled.

use std::ops::Range;

use super::{HelmholtzMachine, Networks};
use crate::Result;
use crate::data::Observations;
use crate::gibbs::{Ais, Estimate, Rows};
use crate::layered::batch::LayerBatch;
use crate::layered::layer::read_visible;
use crate::layered::normalizer::{BATCH_SIZE, log_partition};
use crate::layered::stack::Stack;
use crate::numeric::special::softplus;
use crate::numeric::{Real, parallel};
use crate::simd::products::blend;
use crate::simd::softmax::exponentiate_from_maximum;

/// The maximum number of units in a layer whose states are tabulated.
const MAX_TABULATED_UNIT_COUNT: usize = 24;

/// The states of a layer whose log-probabilities are required.
#[derive(Clone, Copy)]
enum States<'a> {
    /// All those of this many units, in binary order.
    All(usize),
    Data(&'a Rows<f64>),
}

impl States<'_> {
    /// Concatenates `score(batch, out)` over the batches of the states, where `out` starts as zeros.
    fn map_batches(
        self,
        score: impl Fn(LayerBatch<f64>, &mut [f64]) -> Result<()> + Sync,
    ) -> Result<Vec<f64>> {
        let load_batch = |indices: Range<usize>| {
            let mut batch = LayerBatch::empty();
            match self {
                Self::Data(rows) => batch.load(rows.width, indices.map(|index| rows.row(index))),
                Self::All(unit_count) => {
                    let list_bits =
                        |state: usize| (0..unit_count).map(move |j| (state >> j & 1) as f64);
                    batch.load(
                        unit_count,
                        Vec::from_iter(indices.flat_map(list_bits)).chunks(unit_count),
                    );
                }
            }
            batch
        };
        let mut scores = match self {
            Self::All(unit_count) => vec![0.0; 1 << unit_count],
            Self::Data(rows) => vec![0.0; rows.len()],
        };
        let batches = scores.chunks_mut(BATCH_SIZE).zip((0..).step_by(BATCH_SIZE));
        let results =
            parallel::map(batches, |(out, first)| score(load_batch(first..first + out.len()), out));
        results.into_iter().collect::<Result<()>>().map(|()| scores)
    }
}

/// The log-probabilities of `states` of layer `k` of the generative `stack`, less the normalizer of the top.
fn sum_layers_above(
    stack: &Stack<'_, f64>,
    [k, top_index]: [usize; 2],
    states: States<'_>,
) -> Result<Vec<f64>> {
    if k == top_index {
        let top = stack.slice_layers(k..stack.depth());
        return states.map_batches(|batch, out| {
            let mut layers = top.create_batches();
            layers[0] = batch;
            top.add_log_weights(1, &mut layers, 1.0, out)
        });
    }
    // `log p(x | h) = b·x + (Wᵀx)·h - ψ(b + W h)`, whose last term is added to the prior of each parent state `h`.
    let parent_bias = stack.layer_list[k + 1].bias;
    let parent_states = States::All(parent_bias.len());
    let mut parent_terms = parent_states.map_batches(|batch, out| {
        let mut parameters = LayerBatch::empty();
        stack.write_input(k, [None, Some(&batch)], out.len(), &mut parameters);
        parameters.add_log_normalizers(stack.layer(k), -1.0, out)
    })?;
    blend(
        &mut parent_terms,
        1.0,
        1.0,
        &sum_layers_above(stack, [k + 1, top_index], parent_states)?,
    );
    states.map_batches(|batch, out| {
        let (mut fields, mut table) = (LayerBatch::empty(), Vec::with_capacity(parent_terms.len()));
        stack.write_input(k + 1, [Some(&batch), None], out.len(), &mut fields);
        batch.add_products(stack.layer_list[k].bias, 1.0, out);
        for (chain, out) in out.iter_mut().enumerate() {
            table.splice(.., [0.0]);
            for (field, bias) in fields.chain(chain).iter().zip(parent_bias) {
                let length = table.len();
                table.extend_from_within(..);
                table[length..].iter_mut().for_each(|term| *term += field - bias);
            }
            blend(&mut table, 1.0, 1.0, &parent_terms);
            let [maximum, sum] = exponentiate_from_maximum(&mut table);
            *out += maximum + sum.ln();
        }
        Ok(())
    })
}

impl<T: Real> Networks<'_, T> {
    /// The number of exponentials in an exact sum for `row_count` rows.
    fn count_terms(&self, row_count: usize) -> f64 {
        let (mut state_count, mut total) = (row_count as f64, 0.0);
        for [below, layer] in self.generative.layer_list[..=self.top_index].array_windows() {
            if layer.bias.len() > MAX_TABULATED_UNIT_COUNT {
                return f64::INFINITY;
            }
            let parent_state_count = f64::from(1 << layer.bias.len());
            total += parent_state_count * (state_count + below.bias.len() as f64);
            state_count = parent_state_count;
        }
        total
    }

    /// The weighted sum of the log-densities of `rows`.
    pub(super) fn compute_log_likelihood(&self, rows: &Rows<T>, ais: &Ais) -> Result<Estimate> {
        let (is_summed, top) = (ais.sums(self.count_terms(rows.len()))?, self.get_top());
        let normalizer = match top.depth() {
            1 => Estimate::exact(top.layer_list[0].bias.iter().map(|x| softplus(x.f64())).sum()),
            _ => log_partition(&top, None, ais)?,
        };
        let estimate_row = |index: usize| {
            let (mut layers, mut rng) = (self.generative.create_batches(), ais.stream(!index));
            layers[0]
                .load(rows.width, std::iter::repeat_n(rows.row(index), ais.chains.min(BATCH_SIZE)));
            let (mut parameters, mut log_weights) = (LayerBatch::empty(), Vec::new());
            while log_weights.len() < ais.chains {
                log_weights.extend(self.propose(&mut layers, &mut parameters, &mut rng)?);
            }
            Ok(Estimate::from_log_weights(&mut log_weights))
        };
        let row_estimates: Vec<Estimate> = if is_summed {
            let rows = Rows::of(rows.values.iter().map(|x| x.f64()).collect(), rows.width);
            let sum = |stack: &Stack<'_, f64>| {
                sum_layers_above(stack, [0, self.top_index], States::Data(&rows))
            };
            self.generative.widened(sum)?.into_iter().map(Estimate::exact).collect()
        } else {
            parallel::map(0..rows.len(), estimate_row).into_iter().collect::<Result<_>>()?
        };
        (normalizer * -rows.total_weight())
            .add_weighted(row_estimates, &rows.weights)
            .finite("the log-likelihood")
    }
}

impl<T: Real> HelmholtzMachine<T> {
    /// The log-density of the rows of `data`, in total. It is exact if every two adjacent hidden layers can be
    /// enumerated in a few seconds: about 30 units between them.
    ///
    /// Otherwise each row's hidden units are importance-sampled from the recognition network, with a draw for each
    /// chain of the [`Ais`]. Too few draws bias the result downward.
    pub fn estimate_log_likelihood(&self, data: &(impl Observations + ?Sized)) -> Result<Estimate> {
        self.estimate_log_likelihood_with(data, &Ais::new())
    }

    /// [`estimate_log_likelihood`](Self::estimate_log_likelihood) with other settings.
    pub fn estimate_log_likelihood_with(
        &self,
        data: &(impl Observations + ?Sized),
        ais: &Ais,
    ) -> Result<Estimate> {
        ais.check()?;
        let networks = self.get_networks()?;
        networks.compute_log_likelihood(&read_visible(networks.generative.layer(0), data)?, ais)
    }
}
