//! A borrowed matrix, and rearrangements of its elements.

/// A borrowed `rows × columns` matrix.
#[derive(Clone, Copy)]
pub(crate) struct MatrixView<'a> {
    pub values: &'a [f64],
    pub rows: usize,
    pub columns: usize,
    /// Whether `values` is row-major.
    pub is_transposed: bool,
}

impl<'a> MatrixView<'a> {
    /// The column-major matrix with `rows` rows, which must be at least 1.
    #[inline]
    pub fn new(values: &'a [f64], rows: usize) -> Self {
        Self { values, rows, columns: values.len() / rows, is_transposed: false }
    }

    /// The transpose, on the same values.
    #[inline]
    pub fn transpose(self) -> Self {
        Self { rows: self.columns, columns: self.rows, is_transposed: !self.is_transposed, ..self }
    }

    /// The distances in `values` from one row to the next, and from one column to the next.
    #[inline]
    pub fn strides(self) -> [usize; 2] {
        if self.is_transposed { [self.columns, 1] } else { [1, self.rows] }
    }
}

/// Writes the transpose of `matrix`, which has `rows` rows.
pub(crate) fn transpose(matrix: &[f64], rows: usize, out: &mut [f64]) {
    const TILE: usize = 8;
    let columns = matrix.len() / rows;
    for (tile_index, tile) in matrix.chunks(TILE * rows).enumerate() {
        let out_columns = out.chunks_exact_mut(columns).enumerate();
        if tile.len() == TILE * rows {
            let sources: [&[f64]; TILE] = std::array::from_fn(|j| &tile[j * rows..][..rows]);
            for (i, out) in out_columns {
                out[tile_index * TILE..][..TILE].copy_from_slice(&sources.map(|source| source[i]));
            }
        } else {
            for (i, out) in out_columns {
                (out[tile_index * TILE..].iter_mut().enumerate())
                    .for_each(|(j, out)| *out = tile[j * rows + i]);
            }
        }
    }
}

/// Replaces the `size × size` matrix `A` by `(A + Aᵀ) / 2`.
pub(crate) fn symmetrize(matrix: &mut [f64], size: usize) {
    for j in 0..size {
        for i in j + 1..size {
            let mean = 0.5 * matrix[j * size + i] + 0.5 * matrix[i * size + j];
            (matrix[j * size + i], matrix[i * size + j]) = (mean, mean);
        }
    }
}

/// Writes the `size × size` identity matrix.
pub(crate) fn set_identity(matrix: &mut [f64], size: usize) {
    matrix.fill(0.0);
    matrix.iter_mut().step_by(size + 1).for_each(|x| *x = 1.0);
}
