//! The Gibbs sampler of a texture.
//!
//! Each chain keeps the responses of every filter. A pixel changes one response for each tap, and a table gives the
//! potential of that response at all the pixel's levels in one vector load.

use fearless_simd::f32x8;

use super::Texture;
use super::filter::{Image, MAX_LEVEL_COUNT};
use crate::Result;
use crate::gibbs::Sweeper;
use crate::numeric::{SeededRng, parallel, substream};
use crate::simd::dispatch::*;
use crate::simd::noise::fill_uniform;

/// One weight of one filter.
struct Tap {
    filter: usize,
    offset: [usize; 2],
    weight: i32,
    /// The index in the tables for a response of zero without this tap's pixel.
    table_origin: i32,
}

/// The potentials of a filter's responses for one weight, as `length` consecutive rows of the tables.
struct TableLayout {
    filter: usize,
    weight: i32,
    length: usize,
}

struct Chain {
    image: Image,
    /// The responses of one filter after another.
    responses: Vec<i32>,
}

pub(super) struct ImageChains<'a> {
    family: &'a Texture,
    /// In ascending order of their columns.
    taps: Vec<Tap>,
    layouts: Vec<TableLayout>,
    /// For each group of 8 levels: the potential at each of those levels, for each response without the pixel.
    tables: Vec<Vec<[f32; 8]>>,
    chains: Vec<Chain>,
    /// Whether each pixel is clamped.
    clamped: Vec<bool>,
}

impl<'a> ImageChains<'a> {
    /// Chains of white noise.
    pub fn start(
        family: &'a Texture,
        theta: &[f64],
        chain_count: usize,
        rng: &mut SeededRng,
    ) -> Self {
        let (mut taps, mut layouts, mut row_count) = (Vec::new(), Vec::new(), 0);
        for (filter, (kernel, _)) in family.features.iter().enumerate() {
            let [lowest, highest] = kernel.get_response_range(family.level_count);
            let mut origins = std::collections::BTreeMap::new();
            for (top, left, weight) in kernel.list_taps() {
                let table_origin = *origins.entry(weight).or_insert_with(|| {
                    layouts.push(TableLayout {
                        filter,
                        weight,
                        length: (highest - lowest + 1) as usize,
                    });
                    row_count += highest - lowest + 1;
                    row_count - 1 - highest
                });
                taps.push(Tap { filter, offset: [top, left], weight, table_origin });
            }
        }
        taps.sort_by_key(|tap| tap.offset[1]);
        let tables = vec![vec![[0.0; 8]; row_count as usize]; family.level_count.div_ceil(8)];
        let clamped = vec![false; family.shape[0] * family.shape[1]];
        let mut sampler = Self { family, taps, layouts, tables, chains: Vec::new(), clamped };
        sampler.chains = (0..chain_count).map(|_| sampler.draw_noise(rng)).collect();
        sampler.set_parameters(theta);
        sampler
    }

    fn create_chain(&self, pixels: Vec<u8>) -> Chain {
        let image = Image { shape: self.family.shape, pixels };
        let features = self.family.features.iter();
        Chain {
            responses: features
                .flat_map(|(filter, _)| filter.compute_responses(&image, true))
                .collect(),
            image,
        }
    }

    fn draw_noise(&self, rng: &mut SeededRng) -> Chain {
        let mut uniforms = vec![0.0; self.clamped.len()];
        fill_uniform(rng, &mut uniforms);
        self.create_chain(
            uniforms.iter().map(|u| (u * self.family.level_count as f64) as u8).collect(),
        )
    }

    /// Replaces `chain` by white noise.
    pub fn restart(&mut self, chain: usize, rng: &mut SeededRng) {
        self.chains[chain] = self.draw_noise(rng);
    }

    pub fn get_image(&self, chain: usize) -> &Image {
        &self.chains[chain].image
    }

    pub fn set_image(&mut self, chain: usize, image: &Image) {
        self.chains[chain] = self.create_chain(image.pixels.clone());
    }

    pub fn set_parameters(&mut self, theta: &[f64]) {
        let family = self.family;
        // The potential at each response from the lowest up. Subtracting a constant keeps it accurate in `f32`.
        let tabulate =
            |((filter, bins), potential): (&(super::Filter, super::filter::Bins), &[f64])| {
                let [lowest, highest] = filter.get_response_range(family.level_count);
                let maximum = potential.iter().copied().fold(f64::NEG_INFINITY, f64::max);
                Vec::from_iter(
                    (lowest..=highest)
                        .map(|response| (potential[bins.find_bin(response)] - maximum) as f32),
                )
            };
        let potentials =
            Vec::from_iter(family.features.iter().zip(family.split(theta)).map(tabulate));
        for (table, first_level) in self.tables.iter_mut().zip((0..).step_by(8)) {
            let mut rows = table.iter_mut();
            for &TableLayout { filter, weight, length } in &self.layouts {
                for (row, index) in rows.by_ref().take(length).zip(0..) {
                    let get_index =
                        |lane: usize| (index + weight * (first_level + lane as i32)) as usize;
                    *row = std::array::from_fn(|lane| {
                        potentials[filter].get(get_index(lane)).copied().unwrap_or(0.0)
                    });
                }
            }
        }
    }

    /// Adds the frequency of each bin among the responses of `chain`, times `weight`, to `out`.
    pub fn add_frequencies(&self, chain: usize, weight: f64, mut out: &mut [f64]) {
        let responses = self.chains[chain].responses.chunks(self.clamped.len());
        for ((_, bins), responses) in self.family.features.iter().zip(responses) {
            let counts = out.split_off_mut(..bins.len()).unwrap_or_default();
            bins.add_counts(responses, weight / responses.len() as f64, counts);
        }
    }
}

impl Sweeper for ImageChains<'_> {
    fn sweep(&mut self, temperature: f64, rng: &mut SeededRng) -> Result<()> {
        let (seed, mut chains) = (rand::Rng::next_u64(rng), std::mem::take(&mut self.chains));
        parallel::for_each(chains.iter_mut().zip(0..), |(chain, index)| {
            let mut uniforms = vec![0.0; self.clamped.len()];
            fill_uniform(&mut substream(seed, index), &mut uniforms);
            sweep_image(self, temperature, &uniforms, chain);
        });
        self.chains = chains;
        Ok(())
    }

    fn write_state(&self, chain: usize, out: &mut [f64]) {
        out.iter_mut()
            .zip(&self.chains[chain].image.pixels)
            .for_each(|(out, &level)| *out = level.into());
    }

    fn set_state(&mut self, chain: usize, x: &[f64]) {
        self.chains[chain] = self.create_chain(x.iter().map(|&level| level as u8).collect());
    }

    fn set_clamped(&mut self, clamped: &[bool]) -> Result<()> {
        self.clamped.copy_from_slice(clamped);
        Ok(())
    }
}

/// A tap on one row of the image.
#[derive(Clone, Copy)]
struct RowTap {
    /// The index of the response that the current column's pixel enters, less that column.
    response_origin: i32,
    weight: i32,
    table_origin: i32,
}

plain_kernel!(
    /// Resamples each pixel of `chain` in order, by inverting its conditional distribution at one of `uniforms`.
    fn sweep_image(
        simd: S,
        sampler: &ImageChains<'_>,
        temperature: f64,
        uniforms: &[f64],
        chain: &mut Chain,
    ) {
        let (Chain { image: Image { shape: [height, width], pixels }, responses }, taps) =
            (chain, &sampler.taps);
        let (height, width, level_count) = (*height, *width, sampler.family.level_count);
        let mut unwrapped_count = 0;
        let (mut row_taps, inverse_temperature) =
            (Vec::new(), temperature.recip().min(1e30) as f32);
        for (index, &uniform) in uniforms.iter().enumerate() {
            let (row, column) = (index / width, index % width);
            if column == 0 {
                unwrapped_count = 0;
                row_taps.clear();
                row_taps.extend(taps.iter().map(
                    |&Tap { filter, offset: [top, left], weight, table_origin }| {
                        let response_row = filter * height
                            + if row < top { row + height - top } else { row - top };
                        RowTap {
                            response_origin: ((response_row + 1) * width) as i32 - left as i32,
                            weight,
                            table_origin,
                        }
                    },
                ));
            }
            // A tap's patch wraps around the left edge until the pixel reaches that tap's column.
            while taps.get(unwrapped_count).is_some_and(|tap| tap.offset[1] == column) {
                row_taps[unwrapped_count].response_origin -= width as i32;
                unwrapped_count += 1;
            }
            if sampler.clamped[index] {
                continue;
            }
            let (level, mut weights) = (i32::from(pixels[index]), [0.0_f32; MAX_LEVEL_COUNT]);
            let get_response_index = |tap: &RowTap| (tap.response_origin + column as i32) as usize;
            for (table, out) in sampler.tables.iter().zip(weights.as_chunks_mut::<8>().0) {
                let get_potentials = |tap: &RowTap| {
                    let response = responses[get_response_index(tap)] - tap.weight * level;
                    &table[(tap.table_origin + response) as usize]
                };
                let (mut sums, (groups, remainder)) =
                    ([f32x8::splat(simd, 0.0); 4], row_taps.as_chunks::<4>());
                for group in groups {
                    for (sum, tap) in sums.iter_mut().zip(group) {
                        *sum += f32x8::from_slice(simd, get_potentials(tap));
                    }
                }
                for tap in remainder {
                    sums[0] += f32x8::from_slice(simd, get_potentials(tap));
                }
                (sums[0] + sums[1] + (sums[2] + sums[3])).store_slice(out);
            }
            let maximum = weights[..level_count].iter().copied().fold(f32::NEG_INFINITY, f32::max);
            for offset in vectors::<S, f32>(MAX_LEVEL_COUNT) {
                let differences = (load::<S, f32>(simd, &weights, offset) - maximum).min(0.0)
                    * inverse_temperature;
                store::<S, f32>(
                    crate::simd::math::exp_above::<S, f32>(differences, -60.0),
                    &mut weights,
                    offset,
                );
            }
            let mut total = 0.0;
            for weight in &mut weights[..level_count] {
                total += *weight;
                *weight = total;
            }
            let threshold = uniform * f64::from(total);
            let new_level = weights[..level_count - 1]
                .iter()
                .filter(|&&sum| f64::from(sum) <= threshold)
                .count();
            if new_level as i32 != level {
                pixels[index] = new_level as u8;
                for tap in &row_taps {
                    responses[get_response_index(tap)] += tap.weight * (new_level as i32 - level);
                }
            }
        }
    }
);
