//! Sweeps that visit the units in order.

use rand::{Rng, RngExt};

use super::Boltzmann;
use super::family::{InferenceMode, UnitValues};
use crate::Result;
use crate::boltzmann::kernels::{
    CHUNK_SIZE, FixedPointChunk, FixedPointCouplings, fill_gumbel, fill_logistic,
    round_to_fixed_point, sweep_dense,
};
use crate::gibbs::Sweeper;
use crate::numeric::special::arg_max;
use crate::numeric::{Real, SeededRng, parallel, substream};
use crate::simd::noise::{Seeds, seeds};

struct SiteChain<T> {
    /// Each unit's value. `values` and `noise` are padded to whole vectors.
    values: Vec<T>,
    noise: Vec<T>,
    /// With dense couplings, each unit's bias plus its input from the neighbours. Empty if out of date.
    fields: Vec<FixedPointChunk>,
    seeds: Seeds,
}

/// The parameters as a sweep reads them.
struct SweepParameters<'a, K, T> {
    family: &'a Boltzmann<K>,
    biases: Vec<T>,
    couplings: Vec<T>,
    /// For a dense graph, the couplings in fixed point, and the fields when every unit is off.
    dense: Option<(FixedPointCouplings, Vec<FixedPointChunk>)>,
    clamped: Vec<usize>,
}

pub(super) struct Sites<'a, K, T> {
    sweep_parameters: SweepParameters<'a, K, T>,
    chains: Vec<SiteChain<T>>,
}

impl<'a, K: InferenceMode, T: Real> Sites<'a, K, T> {
    pub fn start(
        family: &'a Boltzmann<K>,
        theta: &[T],
        chains: usize,
        rng: &mut SeededRng,
    ) -> Self {
        let (units, alphabet, seed) = (family.graph.units(), family.alphabet, rng.next_u64());
        let is_dense = !matches!(alphabet, UnitValues::Labels(_))
            && units >= 16
            && 32 * family.graph.edges().len() >= units * units;
        let chain = |index: usize| {
            let (mut rng, padded_length) =
                (substream(seed, index), units.next_multiple_of(CHUNK_SIZE));
            SiteChain {
                values: (0..padded_length)
                    .map(|_| T::of(alphabet.value(rng.random_range(0..alphabet.count()))))
                    .collect(),
                noise: vec![T::of(0.0); padded_length.max(alphabet.count().next_multiple_of(16))],
                fields: Vec::new(),
                seeds: seeds(&mut rng),
            }
        };
        let sweep_parameters = SweepParameters {
            family,
            biases: Vec::new(),
            couplings: Vec::new(),
            dense: is_dense.then(Default::default),
            clamped: Vec::new(),
        };
        let mut sites = Self { sweep_parameters, chains: (0..chains).map(chain).collect() };
        sites.set_parameters(theta);
        sites
    }

    /// Replaces the parameters by `theta`, and keeps the chains' states.
    pub fn set_parameters(&mut self, theta: &[T]) {
        let SweepParameters { family, biases, couplings, dense, .. } = &mut self.sweep_parameters;
        let (graph, (unit_biases, weights)) = (&family.graph, family.split(theta));
        unit_biases.clone_into(biases);
        weights.clone_into(couplings);
        self.chains.iter_mut().for_each(|chain| chain.fields.clear());
        let Some((FixedPointCouplings { rows, scale }, all_off_fields)) = dense else { return };
        let (units, chunk_count, off) =
            (graph.units(), graph.units().div_ceil(CHUNK_SIZE), family.alphabet.value(0));
        let list_couplings = |i: usize| graph.links(i).map(|(j, edge)| (j, weights[edge].f64()));
        let field_bound = |i: usize| {
            unit_biases[i].f64().abs()
                + list_couplings(i).map(|(_, weight)| weight.abs()).sum::<f64>()
        };
        *scale = f64::from(1 << 28) / (0..units).map(field_bound).fold(1e-290, f64::max);
        rows.resize(units * chunk_count, FixedPointChunk::default());
        all_off_fields.resize(chunk_count, FixedPointChunk::default());
        for (i, row) in rows.chunks_exact_mut(chunk_count).enumerate() {
            list_couplings(i).for_each(|(j, weight)| {
                row[j / CHUNK_SIZE].0[j % CHUNK_SIZE] =
                    round_to_fixed_point(weight * (1.0 - off) * *scale)
            });
            let field = unit_biases[i].f64()
                + off * list_couplings(i).map(|(_, weight)| weight).sum::<f64>();
            all_off_fields[i / CHUNK_SIZE].0[i % CHUNK_SIZE] = round_to_fixed_point(field * *scale);
        }
    }
}

impl<K: InferenceMode, T: Real> SweepParameters<'_, K, T> {
    #[inline]
    fn field(&self, unit: usize, values: &[T]) -> T {
        self.family
            .graph
            .links(unit)
            .fold(self.biases[unit], |field, (j, edge)| field + self.couplings[edge] * values[j])
    }

    /// A unit is on if its field is at least a logistic draw, on the scale of the temperature.
    fn sweep_two_valued(
        &self,
        SiteChain { values, noise, fields, seeds }: &mut SiteChain<T>,
        temperature: f64,
    ) {
        let (levels, units) = (
            [0, 1].map(|value_index| T::of(self.family.alphabet.value(value_index))),
            self.biases.len(),
        );
        let scale = (temperature / (levels[1] - levels[0]).f64()).min(1e30);
        fill_logistic(seeds, T::of(scale), &mut noise[..units.next_multiple_of(16)]);
        self.clamped
            .iter()
            .for_each(|&i| noise[i] = T::of((0.5 - values[i].f64()) * f64::INFINITY));
        let Some((fixed_couplings, all_off_fields)) = &self.dense else {
            return (0..units)
                .for_each(|i| values[i] = levels[usize::from(self.field(i, values) >= noise[i])]);
        };
        if fields.is_empty() {
            fields.extend(all_off_fields);
            for (row, _) in fixed_couplings
                .rows
                .chunks_exact(all_off_fields.len())
                .zip(&*values)
                .filter(|(_, x)| **x == levels[1])
            {
                for (fields, row) in fields.iter_mut().zip(row) {
                    fields
                        .0
                        .iter_mut()
                        .zip(row.0)
                        .for_each(|(field, increment)| *field += increment);
                }
            }
        }
        sweep_dense(fixed_couplings, levels, noise, fields, values, &|unit, values| {
            self.field(unit, values)
        });
    }

    /// A unit takes the label whose score is highest after a Gumbel draw is added.
    fn sweep_labels(
        &self,
        SiteChain { values, noise, seeds, .. }: &mut SiteChain<T>,
        temperature: f64,
    ) {
        let (graph, label_count) = (&self.family.graph, self.family.alphabet.count());
        let mut clamped = self.clamped.iter().peekable();
        let (noise_length, scale) = (
            noise.len().min(1024.max(label_count.next_multiple_of(16))),
            T::of(temperature.min(1e30)),
        );
        let mut noise_offset = noise_length;
        for (i, biases) in self.biases.chunks_exact(label_count - 1).enumerate() {
            if noise_offset + label_count > noise_length {
                fill_gumbel(seeds, scale, &mut noise[..noise_length]);
                noise_offset = 0;
            }
            let scores = &mut noise[noise_offset..noise_offset + label_count];
            noise_offset += label_count;
            scores.iter_mut().zip(biases).for_each(|(score, &bias)| *score += bias);
            graph
                .links(i)
                .for_each(|(j, edge)| scores[values[j].f64() as usize] += self.couplings[edge]);
            if clamped.next_if_eq(&&i).is_none() {
                values[i] = T::of(arg_max(scores.iter().map(|score| score.f64())) as f64);
            }
        }
    }
}

impl<K: InferenceMode, T: Real> Sweeper for Sites<'_, K, T> {
    fn sweep(&mut self, temperature: f64, _: &mut SeededRng) -> Result<()> {
        let (sweep_parameters, graph) =
            (&self.sweep_parameters, &self.sweep_parameters.family.graph);
        let sweep = |chain: &mut SiteChain<T>| match sweep_parameters.family.alphabet {
            UnitValues::Labels(_) => sweep_parameters.sweep_labels(chain, temperature),
            _ => sweep_parameters.sweep_two_valued(chain, temperature),
        };
        match self.chains.len() > 1
            && self.chains.len() * (graph.units() + graph.edges().len() / 4) > 1 << 14
        {
            true => parallel::for_each(&mut self.chains, sweep),
            false => self.chains.iter_mut().for_each(sweep),
        }
        Ok(())
    }

    fn write_state(&self, chain: usize, out: &mut [f64]) {
        out.iter_mut().zip(&self.chains[chain].values).for_each(|(out, x)| *out = x.f64());
    }

    fn set_state(&mut self, chain: usize, x: &[f64]) {
        self.chains[chain].values.iter_mut().zip(x).for_each(|(value, &x)| *value = T::of(x));
        self.chains[chain].fields.clear();
    }

    fn set_clamped(&mut self, clamped: &[bool]) -> Result<()> {
        self.sweep_parameters.clamped = (0..clamped.len()).filter(|&i| clamped[i]).collect();
        Ok(())
    }
}
