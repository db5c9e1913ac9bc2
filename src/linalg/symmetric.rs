//! A symmetric matrix that is packed for repeated products.

use crate::numeric::with_scratch;
use crate::simd::dispatch::*;
use crate::simd::tile::unrolled;

/// The number of rows and of columns in a tile.
const TILE: usize = 8;

/// The tiles on and below the diagonal, by columns of tiles, padded with zeros. A product reads half as
/// much memory as with the whole matrix, and reads it in order.
pub(crate) struct SymmetricMatrix {
    size: usize,
    /// Each tile is column-major. Those on the diagonal are halved, because a product uses each tile twice.
    tiles: Vec<Tile>,
}

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Tile([[f64; TILE]; TILE]);

impl SymmetricMatrix {
    /// `A + Aᵀ`, for the `size × size` matrix `A`.
    pub fn add_transpose(matrix: &[f64], size: usize) -> Self {
        let read_tile = |row: usize, column: usize| -> [[f64; TILE]; TILE] {
            if row.max(column) + TILE <= size {
                return unrolled!(TILE, |j| matrix[(column + j) * size + row..].as_chunks().0[0]);
            }
            let get = |i: usize, j: usize| if i.max(j) < size { matrix[j * size + i] } else { 0.0 };
            std::array::from_fn(|j| std::array::from_fn(|i| get(row + i, column + j)))
        };
        let tile_count = size.div_ceil(TILE);
        let mut tiles = Vec::with_capacity(tile_count * (tile_count + 1) / 2);
        for column in (0..size).step_by(TILE) {
            tiles.extend((column..size).step_by(TILE).map(|row| {
                let (lower, upper) = (read_tile(row, column), read_tile(column, row));
                let weight = if row == column { 0.5 } else { 1.0 };
                Tile(unrolled!(TILE, |j| unrolled!(TILE, |i| weight * (lower[j][i] + upper[i][j]))))
            }));
        }
        Self { size, tiles }
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// Writes the product with each of `columns`.
    pub fn multiply(&self, columns: &[f64], out: &mut [f64]) {
        let (size, padded_size) = (self.size, self.size.next_multiple_of(TILE));
        with_scratch([padded_size * (out.len() / size); 2], |[x, y]| {
            for (padded, column) in x.chunks_exact_mut(padded_size).zip(columns.chunks_exact(size))
            {
                padded[..size].copy_from_slice(column);
                padded[size..].fill(0.0);
            }
            y.fill(0.0);
            add_tile_products(&self.tiles, padded_size, x, y);
            (out.chunks_exact_mut(size).zip(y.chunks_exact(padded_size)))
                .for_each(|(out, padded)| out.copy_from_slice(&padded[..size]));
        });
    }
}

plain_kernel!(
    /// Adds the product with each column of `x`, of `size` values, to that column of `y`. A column of tiles
    /// stays in the cache for all of them.
    fn add_tile_products(simd: S, tiles: &[Tile], size: usize, x: &[f64], y: &mut [f64]) {
        let (mut remaining_tiles, lane_count) = (tiles, lanes::<S, f64>());
        for start in (0..size).step_by(TILE) {
            let panel;
            (panel, remaining_tiles) = remaining_tiles.split_at((size - start) / TILE);
            for (x, y) in x.chunks_exact(size).zip(y.chunks_exact_mut(size)) {
                let (x, y) =
                    (x[start..].as_chunks::<TILE>().0, y[start..].as_chunks_mut::<TILE>().0);
                let mut sums = [splat(simd, 0.0); TILE];
                let weights = unrolled!(TILE, |j| splat(simd, x[0][j]));
                for (Tile(tile), (x, y)) in panel.iter().zip(x.iter().zip(&mut *y)) {
                    for offset in (0..TILE).step_by(lane_count) {
                        let (x, mut total) =
                            (load::<S, f64>(simd, x, offset), load::<S, f64>(simd, y, offset));
                        for j in 0..TILE {
                            let column = load::<S, f64>(simd, &tile[j], offset);
                            (total, sums[j]) =
                                (column.mul_add(weights[j], total), column.mul_add(x, sums[j]));
                        }
                        store::<S, f64>(total, y, offset);
                    }
                }
                for j in 0..TILE {
                    y[0][j] += sums[j].reduce_sum();
                }
            }
        }
    }
);
