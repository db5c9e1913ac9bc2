//! Exact sums by variable (bucket) elimination, one unit at a time.
//!
//! Summing a unit out couples its remaining neighbours, so its table has a value for each of their joint
//! values. On a tree no table has more than two units, and in general the largest has one more than the width
//! of the order.

use std::any::Any;
use std::cmp::Reverse;

use super::Graph;
use super::family::UnitValues;
use super::ordering::EliminationOrder;
use crate::numeric::Scalar;
use crate::numeric::special::{log_sum_exp, sample_index};
use crate::simd::dispatch::*;
use crate::simd::math::{exp_above, ln_normal, min_exponent};

/// The maximum total number of table entries: enough for a complete graph of 24 binary units.
pub(super) const MAX_TABLE_ENTRY_COUNT: usize = 1 << 25;

/// The table of one unit. The values of `separator` vary fastest, in order, and its own value slowest.
struct Bucket {
    unit: usize,
    /// The unit's neighbours when it is eliminated, from the last eliminated to the first. Each has the index of
    /// the graph's edge to it, if any.
    separator: Vec<(usize, Option<usize>)>,
    /// The earlier buckets whose messages this one receives.
    children: Vec<usize>,
}

pub(super) struct Elimination {
    buckets: Vec<Bucket>,
    alphabet: UnitValues,
    /// The total number of entries in all the tables.
    pub entry_count: usize,
}

/// A table for each bucket.
pub(super) type Tables<S> = Vec<Vec<S>>;

impl Elimination {
    /// `None` if the tables exceed `MAX_TABLE_ENTRY_COUNT` entries.
    pub fn new(graph: &Graph, alphabet: UnitValues) -> Option<Self> {
        let EliminationOrder { steps, entry_count } =
            EliminationOrder::find(graph, alphabet.count(), MAX_TABLE_ENTRY_COUNT)?;
        let (mut bucket_indices, mut children) =
            (vec![0; steps.len()], vec![Vec::new(); steps.len()]);
        steps.iter().enumerate().for_each(|(index, step)| bucket_indices[step.0] = index);
        let create_bucket = |(unit, neighbours): (usize, std::collections::BTreeSet<usize>)| {
            let find_edge = |other: usize| {
                // Searching from the end of lower degree keeps a star linear.
                let is_lower = graph.links(unit).len() <= graph.links(other).len();
                let (from, to) = if is_lower { (unit, other) } else { (other, unit) };
                (other, graph.links(from).find(|link| link.0 == to).map(|link| link.1))
            };
            let mut separator = Vec::from_iter(neighbours.into_iter().map(find_edge));
            separator.sort_by_key(|other| Reverse(bucket_indices[other.0]));
            if let Some(&(parent, _)) = separator.last() {
                children[parent].push(bucket_indices[unit]);
            }
            Bucket { unit, separator, children: std::mem::take(&mut children[unit]) }
        };
        Some(Self {
            buckets: steps.into_iter().map(create_bucket).collect(),
            alphabet,
            entry_count,
        })
    }

    /// For each entry of `bucket`'s table, the index of the matching entry in the message from bucket `child`.
    /// `None` if the two have the same units, so that the indices are equal.
    fn map_to_child_indices(&self, bucket: &Bucket, child: usize) -> Option<Vec<u32>> {
        let child_separator = &self.buckets[child].separator;
        if child_separator.len() > bucket.separator.len() {
            return None;
        }
        let (value_count, mut indices) = (self.alphabet.count() as u32, vec![0]);
        indices.reserve(value_count.pow(bucket.separator.len() as u32 + 1) as usize);
        for unit in bucket.separator.iter().map(|other| other.0).chain([bucket.unit]) {
            let position = child_separator.iter().position(|other| other.0 == unit);
            let stride = position.map_or(0, |position| value_count.pow(position as u32));
            let length = indices.len();
            for value in 1..value_count {
                indices.extend_from_within(..length);
                let offset = value * stride;
                indices[value as usize * length..].iter_mut().for_each(|index| *index += offset);
            }
        }
        Some(indices)
    }

    /// The pass towards the roots. Each bucket's table is its own terms of `θ·s` plus its children's messages,
    /// and `reduce(bucket_index, table)` returns its message.
    fn collect_messages<S: Scalar>(
        &self,
        (biases, couplings): (&[S], &[S]),
        mut reduce: impl FnMut(usize, Vec<S>) -> Vec<S>,
    ) {
        let (alphabet, value_count) = (self.alphabet, self.alphabet.count());
        let mut messages = Tables::<S>::with_capacity(self.buckets.len());
        for (bucket_index, bucket) in self.buckets.iter().enumerate() {
            let mut table = Vec::with_capacity(value_count.pow(bucket.separator.len() as u32 + 1));
            for value in 0..value_count {
                let start = table.len();
                table.push(alphabet.score(&biases[bucket.unit * (value_count - 1)..], value));
                for &(_, edge) in &bucket.separator {
                    let length = table.len() - start;
                    (1..value_count).for_each(|_| table.extend_from_within(start..start + length));
                    let Some(edge) = edge else { continue };
                    for (other_value, part) in table[start..].chunks_mut(length).enumerate() {
                        let term = couplings[edge] * alphabet.pair(value, other_value);
                        part.iter_mut().for_each(|entry| *entry += term);
                    }
                }
            }
            for &child in &bucket.children {
                let (message, entries) = (std::mem::take(&mut messages[child]), table.iter_mut());
                match self.map_to_child_indices(bucket, child) {
                    None => entries.zip(message).for_each(|(entry, term)| *entry += term),
                    Some(indices) => {
                        entries.zip(indices).for_each(|(entry, i)| *entry += message[i as usize])
                    }
                }
            }
            messages.push(reduce(bucket_index, table));
        }
    }

    /// Returns the log-partition function at `theta`, which is `(biases, couplings)`. If `conditionals` is given,
    /// appends each bucket's probabilities of its unit's value given the values of its separator.
    pub fn sum<S: Scalar>(
        &self,
        theta: (&[S], &[S]),
        mut conditionals: Option<&mut Tables<S>>,
    ) -> S {
        let mut total = S::from(0.0);
        self.collect_messages(theta, |_, mut table| {
            let mut message =
                marginalize(&mut table, self.alphabet.count(), conditionals.is_some());
            // Subtracting the maximum keeps the messages near zero, and so accurate along a long chain.
            let select_larger = |a: S, &b: &S| if b.value() > a.value() { b } else { a };
            let log_offset = message.iter().fold(message[0], select_larger);
            message.iter_mut().for_each(|sum| *sum -= log_offset);
            total += log_offset;
            if let Some(conditionals) = &mut conditionals {
                conditionals.push(table);
            }
            message
        });
        total
    }

    /// The pass from the roots, whose mass is `root_mass`. Each bucket's joint table is its conditional one times
    /// the marginal of its separator, and then whatever `visit(bucket_index, joint)` makes of it. Writes the sum of
    /// the statistic under those tables to `out`.
    fn distribute_marginals(
        &self,
        conditionals: &Tables<f64>,
        root_mass: f64,
        mut visit: impl FnMut(usize, &mut [f64]),
        out: &mut [f64],
    ) {
        let (alphabet, value_count) = (self.alphabet, self.alphabet.count());
        out.fill(0.0);
        let (unit_part, edge_part) = out.split_at_mut(self.buckets.len() * (value_count - 1));
        let (mut marginals, mut joint) = (vec![Vec::new(); self.buckets.len()], Vec::new());
        for (bucket_index, bucket) in self.buckets.iter().enumerate().rev() {
            let mut marginal = std::mem::take(&mut marginals[bucket_index]);
            marginal.extend(bucket.separator.is_empty().then_some(root_mass));
            joint.clear();
            for part in conditionals[bucket_index].chunks(marginal.len()) {
                joint.extend(part.iter().zip(&marginal).map(|(p, q)| p * q));
            }
            visit(bucket_index, &mut joint);
            for &child in &bucket.children {
                let Some(indices) = self.map_to_child_indices(bucket, child) else {
                    marginals[child].clone_from(&joint);
                    continue;
                };
                let sums = &mut marginals[child];
                sums.resize(conditionals[child].len() / value_count, 0.0);
                joint.iter().zip(indices).for_each(|(p, index)| sums[index as usize] += p);
            }
            for (value, mut table) in joint.chunks_mut(marginal.len()).enumerate() {
                // Each iteration marginalizes out the slowest-varying unit of the separator.
                for &(_, edge) in bucket.separator.iter().rev() {
                    let length = table.len() / value_count;
                    for (other_value, part) in table.chunks(length).enumerate() {
                        let statistic = alphabet.pair(value, other_value);
                        if let Some(edge) = edge.filter(|_| statistic != 0.0) {
                            edge_part[edge] += statistic * sum_entries(part);
                        }
                    }
                    let (head, tail) = table.split_at_mut(length);
                    for part in tail.chunks(length) {
                        head.iter_mut().zip(part).for_each(|(sum, p)| *sum += p);
                    }
                    table = head;
                }
                let (index, statistic) = alphabet.feature(value);
                unit_part[bucket.unit * (value_count - 1) + index] += table[0] * statistic;
            }
        }
    }

    /// The conditional tables at `theta`.
    pub fn compute_conditionals(&self, theta: (&[f64], &[f64])) -> Tables<f64> {
        let mut conditionals = Vec::new();
        self.sum(theta, Some(&mut conditionals));
        conditionals
    }

    /// Writes the expected statistic under `theta` to `eta`.
    pub fn expect(&self, theta: (&[f64], &[f64]), eta: &mut [f64]) {
        self.distribute_marginals(&self.compute_conditionals(theta), 1.0, |_, _| {}, eta);
    }

    /// [`expect`](Self::expect), which also returns a function that writes the Fisher metric at `theta` times a
    /// vector. That differentiates both passes, and takes no exponentials.
    pub fn linearize(
        &self,
        theta: (&[f64], &[f64]),
        eta: &mut [f64],
    ) -> impl Fn(&[f64], &mut [f64]) + use<'_> {
        let (conditionals, bias_count) = (self.compute_conditionals(theta), theta.0.len());
        let mut joints = vec![Vec::new(); self.buckets.len()];
        let store_joint = |index: usize, joint: &mut [f64]| joints[index] = joint.to_vec();
        self.distribute_marginals(&conditionals, 1.0, store_joint, eta);
        move |vector, out| {
            // The derivative of the logarithm of each conditional table.
            let mut scores = Tables::with_capacity(self.buckets.len());
            self.collect_messages(vector.split_at(bias_count), |index, mut table| {
                let length = table.len() / self.alphabet.count();
                let mut means = vec![0.0; length];
                for (part, weights) in table.chunks(length).zip(conditionals[index].chunks(length))
                {
                    means.iter_mut().zip(part).zip(weights).for_each(|((m, x), p)| *m += p * x);
                }
                for part in table.chunks_mut(length) {
                    part.iter_mut().zip(&means).for_each(|(x, mean)| *x -= mean);
                }
                scores.push(table);
                means
            });
            let add_score = |index: usize, derivative: &mut [f64]| {
                let terms = joints[index].iter().zip(&scores[index]);
                derivative.iter_mut().zip(terms).for_each(|(out, (p, score))| *out += p * score);
            };
            self.distribute_marginals(&conditionals, 0.0, add_score, out);
        }
    }

    /// Draws one state from the `conditionals`, and writes each unit's value index to `value_indices`.
    pub fn draw(
        &self,
        conditionals: &Tables<f64>,
        mut uniform: impl FnMut() -> f64,
        value_indices: &mut [usize],
    ) {
        let value_count = self.alphabet.count();
        let mut probabilities = crate::numeric::zeros::<f64>(value_count);
        for (bucket, table) in self.buckets.iter().zip(conditionals).rev() {
            let (index, stride) = bucket.separator.iter().fold((0, 1), |(index, stride), other| {
                (index + stride * value_indices[other.0], stride * value_count)
            });
            probabilities.iter_mut().zip(0..).for_each(|(p, k)| *p = table[index + k * stride]);
            value_indices[bucket.unit] = sample_index(&probabilities, uniform());
        }
    }
}

/// The sum of `entries`, in several accumulators.
fn sum_entries(entries: &[f64]) -> f64 {
    let (chunks, remainder) = entries.as_chunks::<8>();
    if chunks.is_empty() {
        return remainder.iter().sum();
    }
    let add = |sums: [f64; 8], chunk: &[f64; 8]| std::array::from_fn(|i| sums[i] + chunk[i]);
    chunks.iter().fold([0.0; 8], add).iter().chain(remainder).sum()
}

/// Returns `log Σ exp` along the slowest axis of `table`, which has `value_count` values. If `normalizes`, also
/// replaces `table` by the probabilities along that axis.
#[expect(clippy::ptr_arg, reason = "a slice cannot be downcast")]
fn marginalize<S: Scalar>(table: &mut Vec<S>, value_count: usize, normalizes: bool) -> Vec<S> {
    let length = table.len() / value_count;
    let mut message = vec![S::from(0.0); length];
    if value_count == 2
        && length >= 8
        && let Some(table) = (table as &mut dyn Any).downcast_mut::<Vec<f64>>()
        && let Some(sums) = (&mut message as &mut dyn Any).downcast_mut::<Vec<f64>>()
    {
        marginalize_pairs(table, sums);
        return message;
    }
    for (index, sum) in message.iter_mut().enumerate() {
        let (largest, log_remainder) = log_sum_exp(table[index..].iter().step_by(length).copied());
        *sum = largest + log_remainder;
        for entry in table[index..].iter_mut().step_by(length).filter(|_| normalizes) {
            *entry = (*entry - largest - log_remainder).exp();
        }
    }
    message
}

plain_kernel!(
    /// [`marginalize`] for two values and a `message` of whole vectors.
    fn marginalize_pairs(simd: S, table: &mut [f64], message: &mut [f64]) {
        let (off, on) = table.split_at_mut(message.len());
        for offset in vectors::<S, f64>(message.len()) {
            let (a, b) = (load::<S, f64>(simd, off, offset), load::<S, f64>(simd, on, offset));
            let odds = exp_above::<S, f64>(-(a - b).abs(), min_exponent::<f64>());
            let (larger, is_on) = (splat(simd, 1.0) / (odds + 1.0), b.simd_gt(a));
            store::<S, f64>(a.max(b) + ln_normal::<S, f64>(odds + 1.0), message, offset);
            store::<S, f64>(is_on.select(larger * odds, larger), off, offset);
            store::<S, f64>(is_on.select(larger, larger * odds), on, offset);
        }
    }
);
