//! The normalizer of a stack, with every other layer summed out in closed form. The rest are enumerated
//! or annealed.

use super::batch::LayerBatch;
use super::stack::Stack;
use crate::Result;
use crate::gibbs::{Ais, Estimate, Rows};
use crate::numeric::special::normalize_logs;
use crate::numeric::{Real, SeededRng, parallel};

/// The number of chains, states or rows in one parallel task.
pub(super) const BATCH_SIZE: usize = 128;

/// The number of joint values of every other layer from `first`.
fn count_states<T: Real>(stack: &Stack<'_, T>, first: usize) -> f64 {
    stack.alternate_layers(first).flat_map(|k| stack.layer(k).list_value_counts()).product()
}

/// Chooses the even (0) or the odd (1) layers, whichever are cheaper to enumerate. Also returns the cost.
fn select_enumerated_layers<T: Real>(stack: &Stack<'_, T>) -> (usize, f64) {
    let width: usize = (0..stack.depth())
        .map(|k| stack.layer(k).statistic_count() * if stack.layer(k).is_bits() { 1 } else { 16 })
        .sum();
    let [even, odd] = [0, 1].map(|first| count_states(stack, first) * (width + 32) as f64);
    if even < odd { (0, even) } else { (1, odd) }
}

/// The exact log-partition function: enumerates layers `first`, `first + 2`, ..., and sums out the others.
fn enumerate_log_partition(stack: &Stack<'_, f64>, first: usize) -> Result<f64> {
    let state_count = count_states(stack, first) as usize;
    let sum_batch = |layers: &mut Vec<LayerBatch<f64>>, batch_index: usize| {
        let states = batch_index * BATCH_SIZE..state_count.min((batch_index + 1) * BATCH_SIZE);
        let (mut log_weights, mut x) = (vec![0.0; states.len()], Vec::new());
        (0..stack.depth())
            .for_each(|k| layers[k].reshape(stack.layer(k).statistic_count(), log_weights.len()));
        for (chain, mut state_index) in states.enumerate() {
            for (k, layer) in stack.alternate_layers(first).map(|k| (k, stack.layer(k))) {
                let is_supported = layer.write_enumerated(&mut state_index, &mut x);
                if layer.is_bits() {
                    layers[k].chain_mut(chain).copy_from_slice(&x);
                } else if !is_supported {
                    log_weights[chain] = f64::NEG_INFINITY;
                    layers[k].chain_mut(chain).fill(0.0);
                } else {
                    log_weights[chain] += layer.log_base(&x);
                    layers[k].set_values(layer, chain, &x);
                }
            }
        }
        stack.alternate_layers(first).for_each(|k| layers[k].update_bitmask());
        stack
            .add_log_weights(1 - first, layers, 1.0, &mut log_weights)
            .map(|()| normalize_logs(&mut log_weights))
    };
    let batch_sums = parallel::map_with(
        0..state_count.div_ceil(BATCH_SIZE),
        || stack.create_batches(),
        sum_batch,
    )
    .into_iter();
    Ok(normalize_logs(&mut batch_sums.collect::<Result<Vec<f64>>>()?))
}

/// Annealed importance sampling: the log-weights of `chains` chains that start from independent layers with
/// the natural parameters `bases`.
fn run_ais<T: Real>(
    stack: &Stack<'_, T>,
    bases: &[Vec<T>],
    chains: usize,
    ais: &Ais,
    rng: &mut SeededRng,
) -> Result<Vec<f64>> {
    let (mut layers, mut log_weights, mut scratch_batch) =
        (stack.create_batches(), vec![0.0; chains], LayerBatch::empty());
    for (k, base) in bases.iter().enumerate() {
        layers[k].load(base.len(), std::iter::repeat_n(&base[..], chains));
        layers[k].add_log_normalizers(stack.layer(k), 1.0, &mut log_weights)?;
        layers[k].draw(stack.layer(k), rng)?;
    }
    let compute_bias_difference = |k: usize| {
        bases[k].iter().zip(stack.layer_list[k].bias).map(|(&base, &bias)| bias - base).collect()
    };
    let bias_differences: Vec<Vec<T>> = (0..stack.depth()).map(compute_bias_difference).collect();
    for [from, to] in ais.path() {
        stack.alternate_layers(0).for_each(|k| {
            layers[k].add_products(&bias_differences[k], to - from, &mut log_weights)
        });
        for k in stack.alternate_layers(1) {
            let (layer_input, layer) = (stack.compute_input(k, &mut layers), stack.layer(k));
            scratch_batch.assign(layer_input);
            for (batch, inverse_temperature, sign) in
                [(&mut scratch_batch, from, -1.0), (&mut *layer_input, to, 1.0)]
            {
                batch.temper(&bases[k], inverse_temperature);
                batch.add_log_normalizers(layer, sign, &mut log_weights)?;
            }
            layer_input.draw(layer, rng)?;
        }
        for k in stack.alternate_layers(0) {
            let layer_input = stack.compute_input(k, &mut layers);
            layer_input.temper(&bases[k], to);
            layer_input.draw(stack.layer(k), rng)?;
        }
    }
    Ok(log_weights)
}

/// The log-partition function, exact if `ais` allows the enumeration and otherwise estimated. `log_odds`,
/// those of the data, give the annealing a better base distribution for a Bernoulli visible layer.
pub(super) fn log_partition<T: Real>(
    stack: &Stack<'_, T>,
    log_odds: Option<Vec<f64>>,
    ais: &Ais,
) -> Result<Estimate> {
    if !stack.is_bounded() {
        let reason = "where two unbounded layers are coupled, the normalizer may be infinite, and is not estimated";
        return Err(crate::Error::new(crate::ErrorKind::Unsupported, reason));
    }
    let (first, terms) = select_enumerated_layers(stack);
    if ais.sums(terms)? {
        return stack.widened(|stack| enumerate_log_partition(stack, first)).map(Estimate::exact);
    }
    let base = |k: usize| match (stack.layer(k).is_bits(), &log_odds) {
        (true, Some(log_odds)) if k == 0 => log_odds.iter().map(|&x| T::of(x)).collect(),
        (true, _) => vec![T::of(0.0); stack.layer_list[k].bias.len()],
        (false, _) => stack.layer_list[k].bias.to_vec(),
    };
    let bases: Vec<Vec<T>> = (0..stack.depth()).map(base).collect();
    let run_batch = |batch_index: usize| {
        run_ais(
            stack,
            &bases,
            BATCH_SIZE.min(ais.chains - batch_index * BATCH_SIZE),
            ais,
            &mut ais.stream(batch_index),
        )
    };
    let log_weights: Result<Vec<_>> =
        parallel::map(0..ais.chains.div_ceil(BATCH_SIZE), run_batch).into_iter().collect();
    Ok(Estimate::from_log_weights(&mut log_weights?.concat()))
}

/// The weighted sum of the log-densities of `rows`, without their base measures.
pub(super) fn log_likelihood<T: Real>(
    stack: &Stack<'_, T>,
    rows: &Rows<T>,
    ais: &Ais,
) -> Result<Estimate> {
    // Fail early if exact sums are required and their total cost over the rows is too high.
    ais.sums(if stack.depth() > 2 {
        select_enumerated_layers(&stack.slice_layers(1..stack.depth())).1 * rows.len() as f64
    } else {
        0.0
    })?;
    let normalizer = log_partition(stack, stack.layer(0).is_bits().then(|| rows.log_odds()), ais)?;
    let score_batch = |stack: &Stack<'_, f64>, batch_index: usize| {
        let (indices, mut layers) = (
            batch_index * BATCH_SIZE..rows.len().min((batch_index + 1) * BATCH_SIZE),
            stack.create_batches(),
        );
        let values: Vec<f64> =
            indices.clone().flat_map(|index| rows.row(index)).map(|x| x.f64()).collect();
        let (mut log_values, mut total) = (vec![0.0; indices.len()], Estimate::exact(0.0));
        layers[0].load(rows.width, values.chunks_exact(rows.width));
        layers[0].add_products(stack.layer_list[0].bias, 1.0, &mut log_values);
        let hidden_input = stack.compute_input(1, &mut layers[..2]);
        if stack.depth() == 2 {
            hidden_input.add_log_normalizers(stack.layer(1), 1.0, &mut log_values)?;
        }
        for (chain, index) in indices.enumerate() {
            let mut log = Estimate::exact(log_values[chain]);
            if stack.depth() > 2 {
                let mut above = stack.slice_layers(1..stack.depth());
                above.layer_list[0].bias = hidden_input.chain(chain);
                log = log + log_partition(&above, None, &ais.for_row(index))?;
            }
            total = total + log * rows.weights[index];
        }
        Ok(total)
    };
    let batch_totals: Result<Vec<_>> = stack.widened(|stack| {
        parallel::map(0..rows.len().div_ceil(BATCH_SIZE), |index| score_batch(stack, index))
            .into_iter()
            .collect()
    });
    Ok(batch_totals?
        .into_iter()
        .fold(normalizer * -rows.total_weight(), |total, batch| total + batch))
}
