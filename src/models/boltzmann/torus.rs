//! Sweeps of a uniform Ising model on a torus, with one bit for each unit.
//!
//! The units have a checkerboard colouring, and those of one colour are resampled together. Each has one of
//! only five probabilities, determined by how many of its neighbours are on.

use rand::Rng;

use super::Boltzmann;
use super::family::{InferenceMode, UnitValues};
use crate::Result;
use crate::boltzmann::kernels::resample_bits;
use crate::gibbs::Sweeper;
use crate::numeric::special::logistic;
use crate::numeric::{Real, SeededRng, parallel, substream};
use crate::simd::elementwise::all_equal;
use crate::simd::noise::{Seeds, seeds};

/// For each colour, its half of each row, in whole words.
type Planes = [Vec<u64>; 2];

struct TorusChain {
    planes: Planes,
    /// Each unit's horizontal neighbour that has a different bit index in the other plane.
    side_neighbours: Vec<u64>,
    seeds: Seeds,
}

pub(super) struct Torus {
    shape: TorusShape,
    alphabet: UnitValues,
    bias: f64,
    coupling: f64,
    /// The mask of the units that are not clamped.
    free: Planes,
    chains: Vec<TorusChain>,
}

#[derive(Clone, Copy)]
struct TorusShape {
    rows: usize,
    /// The number of units of one colour in a row.
    half_width: usize,
    row_word_count: usize,
}

impl TorusShape {
    /// The number of words in a plane, which has a copy of its last row before its first, and the reverse.
    fn len(self) -> usize {
        (self.rows * self.row_word_count).next_multiple_of(8) + 2 * self.row_word_count
    }

    /// Packs one bit per unit from the row-major `values` into the two colours' planes.
    fn pack<X>(self, values: &[X], is_on: impl Fn(&X) -> bool) -> Planes {
        let mut planes = [vec![0; self.len()], vec![0; self.len()]];
        for (row, values) in values.chunks_exact(2 * self.half_width).enumerate() {
            for (word, values) in values.chunks(128).enumerate() {
                let add = |[even, odd]: [u64; 2], [a, b]: &[X; 2]| {
                    [even << 1 | u64::from(is_on(a)), odd << 1 | u64::from(is_on(b))]
                };
                let bits = values.as_chunks::<2>().0.iter().rev().fold([0; 2], add);
                (0..2).for_each(|side| {
                    planes[(row + side) % 2][(row + 1) * self.row_word_count + word] = bits[side]
                });
            }
        }
        planes
    }

    /// Updates the wrap-around rows of `plane`, and writes its rows, rotated by one bit, to
    /// `side_neighbours`: the horizontal neighbours of the units of `colour`, which is the other plane's.
    fn write_neighbours(self, plane: &mut [u64], colour: usize, side_neighbours: &mut [u64]) {
        let Self { rows, half_width, row_word_count } = self;
        plane.copy_within(rows * row_word_count..(rows + 1) * row_word_count, 0);
        plane.copy_within(row_word_count..2 * row_word_count, (rows + 1) * row_word_count);
        let (last_word, last_bit) = (row_word_count - 1, (half_width - 1) % 64);
        for (row, (plane_bits, out)) in plane[row_word_count..]
            .chunks_exact(row_word_count)
            .zip(side_neighbours.chunks_exact_mut(row_word_count))
            .take(rows)
            .enumerate()
        {
            if (row + colour).is_multiple_of(2) {
                let mut carry = plane_bits[last_word] >> last_bit & 1;
                out.iter_mut().zip(plane_bits).for_each(|(out, &word)| {
                    *out = word << 1 | std::mem::replace(&mut carry, word >> 63)
                });
            } else {
                let mut carry = (plane_bits[0] & 1) << last_bit;
                out.iter_mut().zip(plane_bits).rev().for_each(|(out, &word)| {
                    *out = word >> 1 | std::mem::replace(&mut carry, word << 63)
                });
            }
        }
    }
}

impl Torus {
    /// Creates chains in random states. Returns `None` unless the graph is a torus with even sides, the
    /// units are two-valued, and the biases and the couplings are each uniform.
    pub fn start<K: InferenceMode, T: Real>(
        family: &Boltzmann<K>,
        theta: &[T],
        chains: usize,
        rng: &mut SeededRng,
    ) -> Option<Self> {
        let [rows, columns] =
            family.graph.torus_shape().filter(|sides| sides.iter().all(|side| side % 2 == 0))?;
        let (biases, couplings) = family.split(theta);
        if matches!(family.alphabet, UnitValues::Labels(_))
            || !all_equal(biases)
            || !all_equal(couplings)
        {
            return None;
        }
        let (shape, seed) = (
            TorusShape {
                rows,
                half_width: columns / 2,
                row_word_count: (columns / 2).div_ceil(64),
            },
            rng.next_u64(),
        );
        let free = shape.pack(&vec![(); rows * columns], |()| true);
        let chain = |index: usize| {
            let mut rng = substream(seed, index);
            let planes =
                free.each_ref().map(|free| free.iter().map(|free| free & rng.next_u64()).collect());
            TorusChain { planes, side_neighbours: vec![0; shape.len()], seeds: seeds(&mut rng) }
        };
        let (chains, alphabet) = ((0..chains).map(chain).collect(), family.alphabet);
        Some(Self {
            shape,
            alphabet,
            bias: biases[0].f64(),
            coupling: couplings[0].f64(),
            free,
            chains,
        })
    }
}

impl Sweeper for Torus {
    fn sweep(&mut self, temperature: f64, _: &mut SeededRng) -> Result<()> {
        let ([off, on], shape) =
            ([0, 1].map(|value_index| self.alphabet.value(value_index)), self.shape);
        let probabilities = [0.0, 1.0, 2.0, 3.0, 4.0].map(|on_count| {
            let difference =
                (on - off) * (self.bias + self.coupling * (on_count * on + (4.0 - on_count) * off));
            // At zero temperature, a tie sets the unit on.
            let log_odds = if difference == 0.0 && temperature == 0.0 {
                f64::INFINITY
            } else {
                difference / temperature
            };
            let minority_probability = (logistic(-log_odds.abs()) * 2_f64.powi(64)) as u64;
            if log_odds > 0.0 { !minority_probability } else { minority_probability }
        });
        let sweep = |TorusChain { planes, side_neighbours, seeds }: &mut TorusChain| {
            for (colour, free) in self.free.iter().enumerate() {
                let [even, odd] = planes.each_mut();
                let (plane_bits, other) = if colour == 0 { (even, odd) } else { (odd, even) };
                shape.write_neighbours(other, colour, side_neighbours);
                let (row_word_count, end) =
                    (shape.row_word_count, shape.len() - shape.row_word_count);
                let neighbours = [
                    &other[..],
                    &other[row_word_count..],
                    &other[2 * row_word_count..],
                    &side_neighbours[..],
                ];
                resample_bits(
                    neighbours,
                    probabilities,
                    &free[row_word_count..],
                    seeds,
                    &mut plane_bits[row_word_count..end],
                );
            }
        };
        match self.chains.len() > 1 && self.chains.len() * shape.len() > 1 << 12 {
            true => parallel::for_each(&mut self.chains, sweep),
            false => self.chains.iter_mut().for_each(sweep),
        }
        Ok(())
    }

    fn write_state(&self, chain: usize, out: &mut [f64]) {
        let (planes, levels) =
            (&self.chains[chain].planes, [0, 1].map(|number| self.alphabet.value(number)));
        let pairs = [0, 1, 2, 3].map(|bits| [levels[bits % 2], levels[bits / 2]]);
        for (row, out) in out.chunks_exact_mut(2 * self.shape.half_width).enumerate() {
            for (word, out) in out.chunks_mut(128).enumerate() {
                let [mut even, mut odd] = [0, 1].map(|side| {
                    planes[(row + side) % 2][(row + 1) * self.shape.row_word_count + word]
                });
                for out in out.as_chunks_mut::<2>().0 {
                    *out = pairs[(even & 1 | (odd & 1) << 1) as usize];
                    (even, odd) = (even >> 1, odd >> 1);
                }
            }
        }
    }

    fn set_state(&mut self, chain: usize, x: &[f64]) {
        self.chains[chain].planes = self.shape.pack(x, |&x| x > 0.0);
    }

    fn set_clamped(&mut self, clamped: &[bool]) -> Result<()> {
        self.free = self.shape.pack(clamped, |clamped| !clamped);
        Ok(())
    }
}
