//! The kernel of counts in sparse blocks: `LinearKernel`'s two products, over the non-zero values only.

use super::{Block, Kernel, Layout};
use crate::family::Estimable;
use crate::numeric::Real;
use crate::numeric::linalg::add_scaled;
use crate::simd::sparse::{
    GROUP_LENGTH, SparseRows, add_sparse_product, add_transposed_sparse_product,
};

/// A column with larger terms than this is scored by the family's own formula.
const MAX_LINEAR_TERM: f64 = 5e4;

/// A function of some standard coordinates and of some values.
type DensityTerm = Box<dyn Fn(&[f64], &[f64]) -> f64 + Send>;

/// [`Estimable::linear_form`], with the limit on its terms already chosen.
type LinearForm<'a> = &'a dyn Fn(&[f64], &mut [f64]) -> Option<f64>;

/// The sites of its layout cover the whole row, with one sum for each column.
pub(crate) struct SparseKernel {
    /// `θ`, in a row of `row_length` values for each column. Only the first `offsets.len()` are components.
    coefficients: Vec<f64>,
    row_length: usize,
    /// Each component's `-ψ`.
    offsets: Vec<f64>,
    /// The columns, ascending, in which some component has no accurate linear form, as for a Bernoulli of
    /// probability 1. Each has the coordinates of every component.
    exact_sites: Vec<(u32, Vec<Vec<f64>>)>,
    /// The log-density of one such column.
    log_density: DensityTerm,
    /// The base measure of a row's non-zero values, which ignores the coordinates.
    base_measure: DensityTerm,
    sum_stride: usize,
    /// Scratch: a row for each row of the block.
    row_values: Vec<f64>,
    /// Scratch, all zero between blocks: a row of sums for each column, and whether the block has that column.
    column_sums: Vec<f64>,
    has_column: Vec<bool>,
}

fn get_rows<T: Real>(x: &Block<T>) -> &SparseRows {
    x.sparse_rows.as_ref().expect("a sparse layout is for sparse blocks")
}

impl SparseKernel {
    /// The kernel of a `family` that [`supports_sparse_input`](Estimable::supports_sparse_input).
    pub fn new(family: &impl Estimable, layout: &Layout<'_>) -> Self {
        let (width, coordinate_count) = (family.width(), family.standard_count());
        let max_term = if width == 1 { MAX_LINEAR_TERM } else { f64::INFINITY };
        let (first_copy, second_copy) = (family.clone(), family.clone());
        Self::from_terms(
            layout,
            (width, coordinate_count),
            &|p, theta| family.linear_form(p, max_term, theta),
            Box::new(move |p, x| first_copy.log_density(p, x)),
            Box::new(move |_, x| x.chunks(width).map(|x| second_copy.log_base_measure(x)).sum()),
        )
    }

    fn from_terms(
        layout: &Layout<'_>,
        (width, coordinate_count): (usize, usize),
        linear_form: LinearForm<'_>,
        log_density: DensityTerm,
        base_measure: DensityTerm,
    ) -> Self {
        let (component_count, column_count) = (layout.components(), width * layout.sites().len());
        let row_length = component_count.next_multiple_of(GROUP_LENGTH);
        let mut kernel = Self {
            coefficients: vec![0.0; column_count * row_length],
            row_length,
            offsets: vec![0.0; component_count],
            exact_sites: Vec::new(),
            log_density,
            base_measure,
            sum_stride: layout.sum_stride(),
            row_values: Vec::new(),
            column_sums: Vec::new(),
            has_column: vec![false; column_count],
        };
        let (mut thetas, mut offsets) =
            (vec![0.0; width * component_count], kernel.offsets.clone());
        for &site in layout.sites() {
            let get_coordinates = |c: usize| &layout.coordinates(c, site)[..coordinate_count];
            let is_linear = thetas.chunks_exact_mut(width).enumerate().all(|(c, theta)| {
                linear_form(get_coordinates(c), theta).map(|offset| offsets[c] = offset).is_some()
            });
            if !is_linear {
                let coordinates = (0..component_count).map(|c| get_coordinates(c).to_vec());
                kernel.exact_sites.push((site.column as u32, coordinates.collect()));
                continue;
            }
            add_scaled(&mut kernel.offsets, 1.0, &offsets);
            let rows = kernel.coefficients[site.column * row_length..].chunks_exact_mut(row_length);
            for (j, row) in rows.take(width).enumerate() {
                (0..component_count).for_each(|c| row[c] = thetas[c * width + j]);
            }
        }
        kernel
    }

    /// Writes the log-densities, less the offsets and the base measure, to `row_values`.
    fn score_rows(&mut self, rows: &SparseRows) {
        self.row_values.clear();
        self.row_values.resize(rows.row_count() * self.row_length, 0.0);
        add_sparse_product(rows, &self.coefficients, self.row_length, &mut self.row_values);
        for (column, coordinates) in &self.exact_sites {
            let zero_terms: Vec<f64> =
                coordinates.iter().map(|p| (self.log_density)(p, &[0.0])).collect();
            let outputs = self.row_values.chunks_exact_mut(self.row_length);
            for ((columns, values), out) in rows.iter().zip(outputs) {
                match columns.binary_search(column) {
                    Ok(i) => (out.iter_mut().zip(coordinates))
                        .for_each(|(out, p)| *out += (self.log_density)(p, &values[i..=i])),
                    Err(_) => add_scaled(out, 1.0, &zero_terms),
                }
            }
        }
    }

    /// Adds the sums of `rows` with the weights in `row_values` to `sums`.
    fn accumulate_rows(&mut self, rows: &SparseRows, sums: &mut [f64]) {
        self.column_sums.resize(self.coefficients.len(), 0.0);
        add_transposed_sparse_product(
            rows,
            &self.row_values,
            self.row_length,
            &mut self.column_sums,
        );
        let columns = rows.iter().flat_map(|(columns, _)| columns);
        columns.for_each(|&column| self.has_column[column as usize] = true);
        for (column, has_column) in self.has_column.iter_mut().enumerate() {
            if std::mem::take(has_column) {
                let block_sums = &mut self.column_sums[column * self.row_length..];
                for (c, sum) in block_sums[..self.offsets.len()].iter_mut().enumerate() {
                    sums[c * self.sum_stride + column] += std::mem::take(sum);
                }
            }
        }
    }
}

impl<T: Real> Kernel<T> for SparseKernel {
    fn score(&mut self, x: &Block<T>, out: &mut Block<T>) {
        self.score_rows(get_rows(x));
        for (c, offset) in self.offsets.iter().enumerate() {
            let (outputs, padding) = out.column_mut(c).split_at_mut(x.rows());
            let scores = self.row_values.chunks_exact(self.row_length);
            outputs.iter_mut().zip(scores).for_each(|(out, row)| *out += T::of(row[c] + offset));
            // As in a dense block, the padding repeats the first row.
            padding.iter_mut().for_each(|out| *out += T::of(self.row_values[c] + offset));
        }
    }

    fn accumulate(&mut self, x: &Block<T>, weights: &Block<T>, sums: &mut [f64]) {
        self.row_values.clear();
        self.row_values.resize(x.rows() * self.row_length, 0.0);
        for c in 0..self.offsets.len() {
            let rows = self.row_values.chunks_exact_mut(self.row_length);
            rows.zip(weights.column(c)).for_each(|(row, weight)| row[c] = weight.f64());
        }
        self.accumulate_rows(get_rows(x), sums);
    }

    /// The list only identifies the deferred terms, so it holds a marker and the few columns that have none.
    fn collect_deferred_columns(&self, columns: &mut Vec<usize>) {
        columns.push(usize::MAX);
        columns.extend(self.exact_sites.iter().map(|site| site.0 as usize));
    }

    fn add_deferred(&mut self, x: &Block<T>, out: &mut [T]) {
        let is_linear =
            |column| self.exact_sites.binary_search_by_key(column, |site| site.0).is_err();
        let mut linear_values = Vec::new();
        for (out, (columns, values)) in out.iter_mut().zip(get_rows(x).iter()) {
            linear_values.clear();
            let entries = columns.iter().zip(values).filter(|entry| is_linear(entry.0));
            linear_values.extend(entries.map(|entry| entry.1));
            *out += T::of((self.base_measure)(&[], &linear_values));
        }
    }
}
