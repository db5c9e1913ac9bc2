//! The local density of rows, from their nearest neighbours (after Byers and Raftery, 1998).

use crate::data::Subsample;

/// Rows whose columns are scaled by their interquartile ranges, which outliers do not affect.
pub(super) struct ScaledRows<'a> {
    sample: &'a Subsample,
    columns: Vec<Vec<f32>>,
}

fn scale_column(values: impl Iterator<Item = f64> + Clone) -> Vec<f32> {
    let mut sorted: Vec<f64> = values.clone().filter(|x| !x.is_nan()).collect();
    sorted.sort_unstable_by(f64::total_cmp);
    let get_quartile = |index: usize| {
        sorted.get(sorted.len().saturating_sub(1) * index / 4).copied().unwrap_or(0.0)
    };
    let ranges = [get_quartile(3) - get_quartile(1), get_quartile(4) - get_quartile(0)];
    let (median, scale) =
        (get_quartile(2), ranges.into_iter().find(|x| x.is_normal()).unwrap_or(1.0));
    values.map(|x| ((x - median) / scale).clamp(-1e15, 1e15) as f32).collect()
}

/// Writes the squared distance of `row` from each row of `columns`. A missing value adds a constant: the
/// squared difference of typical neighbours.
fn write_distances(columns: &[Vec<f32>], row: impl Iterator<Item = f32>, out: &mut [f32]) {
    const MISSING_TERM: f32 = 0.1;
    out.fill(0.0);
    for (column, x) in columns.iter().zip(row) {
        for (out, other) in out.iter_mut().zip(column) {
            let square = (other - x) * (other - x);
            *out += if square.is_nan() { MISSING_TERM } else { square };
        }
    }
}

/// The indices of `keys`, from that of the least.
fn sort_indices(keys: &[f32]) -> Vec<usize> {
    let mut indices = Vec::from_iter(0..keys.len());
    indices.sort_by(|&a, &b| keys[a].total_cmp(&keys[b]));
    indices
}

impl<'a> ScaledRows<'a> {
    pub fn new(sample: &'a Subsample, column_count: usize) -> Self {
        let get_column = |j: usize| sample.values.iter().skip(j).step_by(column_count).copied();
        Self { sample, columns: (0..column_count).map(|j| scale_column(get_column(j))).collect() }
    }

    fn get_row(&self, index: usize) -> impl Iterator<Item = f32> {
        self.columns.iter().map(move |column| column[index])
    }

    /// The indices of the rows, from the highest density. It resolves about `cluster_count` clusters.
    pub fn rank_by_density(&self, cluster_count: usize) -> Vec<usize> {
        let row_count = self.sample.rows.len();
        let stride = row_count.div_ceil((48 * cluster_count).clamp(384, 4096)).max(1);
        let thin = |column: &Vec<f32>| column.iter().step_by(stride).copied().collect();
        let references: Vec<Vec<f32>> = self.columns.iter().map(thin).collect();
        let weights: Vec<f64> = self.sample.weights.iter().step_by(stride).copied().collect();
        let rank = (weights.len() / (12 * cluster_count))
            .clamp(3, 12)
            .min(weights.len().saturating_sub(1));
        let (mut distances, mut selected) = (vec![0.0; weights.len()], Vec::new());
        // The squared radius of a ball about the row that has unit weight.
        let measure_radius = |index: usize| {
            write_distances(&references, self.get_row(index), &mut distances);
            // The bits of non-negative floats have their order.
            selected.clear();
            selected.extend(distances.iter().map(|x| x.to_bits()));
            let radius = f32::from_bits(*selected.select_nth_unstable(rank).1);
            let neighbours =
                distances.iter().zip(&weights).filter(|(distance, _)| **distance <= radius);
            let weight: f64 = neighbours.map(|(_, weight)| weight).sum();
            (f64::from(radius) * (weight / weights[0]).powf(-2.0 / self.columns.len() as f64))
                as f32
        };
        sort_indices(&Vec::from_iter((0..row_count).map(measure_radius)))
    }

    /// The indices of the rows, from the nearest to row `index`.
    pub fn rank_by_distance(&self, index: usize) -> Vec<usize> {
        let mut distances = vec![0.0; self.sample.rows.len()];
        write_distances(&self.columns, self.get_row(index), &mut distances);
        sort_indices(&distances)
    }
}

impl Subsample {
    /// The rows at `indices`, in their order in this sample.
    pub(super) fn select(&self, indices: impl IntoIterator<Item = usize>) -> Self {
        let (width, mut indices) =
            (self.values.len() / self.rows.len().max(1), Vec::from_iter(indices));
        indices.sort_unstable();
        let mut selected = Self::default();
        for index in indices {
            selected.push(
                self.rows[index],
                self.values[index * width..][..width].iter().copied(),
                self.weights[index],
            );
        }
        selected
    }
}
