//! Partitions of the rows, for EM to start from.

use std::sync::OnceLock;

use rand::{Rng, RngExt};

use super::features::FeatureMatrix;
use crate::numeric::special::{arg_max, sample_index};
use crate::numeric::substream;
use crate::simd::Block;
use crate::simd::elementwise::fill;
use crate::simd::linear::add_combinations;
use crate::simd::quadratic::subtract_squares;
use crate::simd::softmax::find_largest;

/// Ways to partition. They fail on different data, so the starts cycle through them.
#[derive(Clone, Copy, PartialEq, Eq)]
enum PartitionMethod {
    /// k-means with two or three times the centres on the principal components, merged by Ward's criterion.
    Merged,
    /// k-means on whitened features, which separates elongated clusters.
    Whitened,
    /// k-means on all the features.
    Standardized,
    /// Centres drawn by row weight alone, which does not favour outliers, and no refinement.
    Uniform,
}

const METHODS: [PartitionMethod; 6] = [
    PartitionMethod::Merged,
    PartitionMethod::Whitened,
    PartitionMethod::Standardized,
    PartitionMethod::Whitened,
    PartitionMethod::Uniform,
    PartitionMethod::Merged,
];

/// Whitening shrinks the separation of clusters to the scale of the noise, so it fails with more features.
const MAX_WHITENED_WIDTH: usize = 16;

/// Divides rows into `part_count` parts.
pub(crate) struct Partitioner {
    part_count: usize,
    features: FeatureMatrix,
    /// The principal components, if they are far fewer than the features.
    reduced: Option<FeatureMatrix>,
    whitened: OnceLock<FeatureMatrix>,
    seed: u64,
}

impl Partitioner {
    /// The rows of sparse counts differ mostly by noise, so only the directions of their components are kept.
    pub fn new(mut features: FeatureMatrix, part_count: usize, is_sparse: bool, seed: u64) -> Self {
        let (feature_count, rng) = (features.columns.len(), &mut substream(seed, usize::MAX - 1));
        let axis_count = part_count.max(2);
        if is_sparse && feature_count > axis_count {
            features = features.compute_principal_components(axis_count, 8, rng);
            features.normalize_rows();
        }
        let reduced = (features.columns.len() > (2 * axis_count).max(MAX_WHITENED_WIDTH))
            .then(|| features.compute_principal_components(axis_count, 3, rng));
        Self { part_count, features, reduced, whitened: OnceLock::new(), seed }
    }

    /// The cluster label of each row in partition number `index`, which selects the method and the random stream.
    pub fn partition(&self, index: usize) -> Vec<usize> {
        let (cluster_count, rng) = (self.part_count, &mut substream(self.seed, index));
        let reduced = self.reduced.as_ref().unwrap_or(&self.features);
        match METHODS[index % METHODS.len()] {
            _ if cluster_count == 1 => vec![0; self.features.row_count()],
            PartitionMethod::Whitened
                if (2..=MAX_WHITENED_WIDTH).contains(&self.features.columns.len()) =>
            {
                let features = self.whitened.get_or_init(|| self.features.whiten());
                run_lloyd(features, seed_centres(features, cluster_count, true, rng), 12).0
            }
            PartitionMethod::Standardized => {
                run_lloyd(&self.features, seed_centres(&self.features, cluster_count, true, rng), 8)
                    .0
            }
            PartitionMethod::Uniform => {
                run_lloyd(reduced, seed_centres(reduced, cluster_count, false, rng), 0).0
            }
            PartitionMethod::Merged | PartitionMethod::Whitened => {
                let sample = reduced.thin((128 * cluster_count).max(2048), rng);
                let sample = sample.as_ref().unwrap_or(reduced);
                let centres = seed_centres(
                    sample,
                    if cluster_count < 32 { 2 } else { 3 } * cluster_count,
                    true,
                    rng,
                );
                run_lloyd(reduced, merge_by_ward(run_lloyd(sample, centres, 6).1, cluster_count), 2)
                    .0
            }
        }
    }
}

/// The label of each row among `cluster_count` clusters, from k-means++ and Lloyd's iteration.
pub(super) fn run_kmeans(
    features: &FeatureMatrix,
    cluster_count: usize,
    rng: &mut impl Rng,
) -> Vec<usize> {
    run_lloyd(features, seed_centres(features, cluster_count, true, rng), 2).0
}

#[derive(Clone)]
struct ClusterStatistics {
    centre: Vec<f32>,
    weight: f64,
}

/// Distinct rows as centres. If `favours_distant`, each is drawn by its squared distance from the earlier
/// ones, as in k-means++.
fn seed_centres(
    features: &FeatureMatrix,
    cluster_count: usize,
    favours_distant: bool,
    rng: &mut impl Rng,
) -> Vec<ClusterStatistics> {
    let copy_weights = |weights: &Block<f32>| weights.column(0).to_vec();
    let mut priorities: Vec<Vec<f32>> = features.weights.iter().map(copy_weights).collect();
    let (mut clusters, mut scores) = (Vec::new(), Block::default());
    let sum = |values: &Vec<f32>| {
        let lanes = values
            .as_chunks::<16>()
            .0
            .iter()
            .fold([0.0; 16], |sums, x| std::array::from_fn(|i| sums[i] + x[i]));
        f64::from(lanes.iter().sum::<f32>())
    };
    while clusters.len() < cluster_count {
        let block = sample_index(&priorities.iter().map(sum).collect::<Vec<_>>(), rng.random());
        let in_block =
            priorities[block][..features.blocks[block].rows()].iter().map(|&x| f64::from(x));
        let row = block * features.blocks[0].rows()
            + sample_index(&in_block.collect::<Vec<_>>(), rng.random());
        let centre: Vec<f32> = features.get_row(row).collect();
        let table: Vec<f32> = centre.iter().flat_map(|x| [1.0, -x]).collect();
        let is_first = clusters.is_empty();
        clusters.push(ClusterStatistics { centre, weight: 0.0 });
        for ((block, weights), priorities) in
            features.blocks.iter().zip(&features.weights).zip(&mut priorities)
        {
            scores.reshape(block.rows(), 1);
            scores.fill(0.0);
            subtract_squares(block, &features.columns, &table, &mut scores);
            for (priority, (score, weight)) in
                priorities.iter_mut().zip(scores.column(0).iter().zip(weights.column(0)))
            {
                let new_priority =
                    weight * if favours_distant { -score } else { f32::from(*score < 0.0) };
                *priority =
                    if is_first || new_priority < *priority { new_priority } else { *priority };
            }
        }
    }
    clusters
}

/// Lloyd's iteration. Returns the label of each row, and the mean and weight of each label's rows.
fn run_lloyd(
    features: &FeatureMatrix,
    mut clusters: Vec<ClusterStatistics>,
    max_iterations: usize,
) -> (Vec<usize>, Vec<ClusterStatistics>) {
    let (feature_count, cluster_count) = (features.columns.len(), clusters.len());
    let mut labels = vec![usize::MAX; features.row_count()];
    let (mut scores, mut nearest) = (Block::default(), Vec::new());
    for _ in 0..=max_iterations {
        // The nearest centre has the largest `x·c - |c|²/2`.
        let table: Vec<f32> = (0..feature_count)
            .flat_map(|j| clusters.iter().map(move |cluster| cluster.centre[j]))
            .collect();
        let offsets: Vec<f32> = clusters
            .iter()
            .map(|cluster| -0.5 * cluster.centre.iter().map(|x| x * x).sum::<f32>())
            .collect();
        let (mut sums, mut totals) =
            (vec![0.0; feature_count * cluster_count], vec![0.0; cluster_count]);
        let mut change_count = 0;
        let blocks = features.blocks.iter().zip(&features.weights);
        for ((block, weights), labels) in blocks.zip(labels.chunks_mut(features.blocks[0].rows())) {
            scores.reshape(block.rows(), cluster_count);
            offsets.iter().enumerate().for_each(|(c, &offset)| fill(scores.column_mut(c), offset));
            add_combinations(block, &features.columns, &table, &mut scores);
            nearest.resize(block.padded_rows(), 0.0);
            find_largest(&scores, &mut nearest);
            let (values, stride) = block.values();
            for (row, (label, &weight)) in labels.iter_mut().zip(weights.column(0)).enumerate() {
                change_count += usize::from(*label != nearest[row] as usize);
                *label = nearest[row] as usize;
                totals[*label] += f64::from(weight);
                let sums = sums[*label * feature_count..][..feature_count].iter_mut();
                sums.zip(values[row..].iter().step_by(stride))
                    .for_each(|(sum, x)| *sum += weight * x);
            }
        }
        for ((cluster, total), sums) in
            clusters.iter_mut().zip(totals).zip(sums.chunks_exact(feature_count))
        {
            cluster.weight = total;
            if total > 0.0 {
                cluster.centre.iter_mut().zip(sums).for_each(|(x, sum)| *x = sum / total as f32);
            }
        }
        if 200 * change_count <= labels.len() {
            break;
        }
    }
    (labels, clusters)
}

/// Merges the pair that adds least to the sum of squares, until `cluster_count` clusters are left.
fn merge_by_ward(
    mut clusters: Vec<ClusterStatistics>,
    cluster_count: usize,
) -> Vec<ClusterStatistics> {
    let find_nearest = |clusters: &[ClusterStatistics], index: usize| {
        let cluster = &clusters[index];
        let cost = |other: &ClusterStatistics| {
            let distance: f32 =
                cluster.centre.iter().zip(&other.centre).map(|(a, b)| (a - b) * (a - b)).sum();
            f64::from(distance) * cluster.weight * other.weight
                / (cluster.weight + other.weight).max(f64::MIN_POSITIVE)
        };
        let costs = clusters
            .iter()
            .enumerate()
            .filter(|&(other, _)| other != index)
            .map(|(other, cluster)| (cost(cluster), other));
        costs.min_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or_default()
    };
    let mut nearest: Vec<(f64, usize)> =
        (0..clusters.len()).map(|index| find_nearest(&clusters, index)).collect();
    while clusters.len() > cluster_count {
        let cheapest = arg_max(nearest.iter().map(|entry| -entry.0));
        let (target, removed) =
            (cheapest.min(nearest[cheapest].1), cheapest.max(nearest[cheapest].1));
        let merged = clusters.swap_remove(removed);
        nearest.swap_remove(removed);
        let cluster = &mut clusters[target];
        cluster.weight += merged.weight;
        let fraction = (merged.weight / cluster.weight.max(f64::MIN_POSITIVE)) as f32;
        cluster
            .centre
            .iter_mut()
            .zip(&merged.centre)
            .for_each(|(x, other)| *x += fraction * (other - *x));
        // A merge never brings a third cluster nearer, so only the neighbours of the pair change.
        for (index, entry) in nearest.iter_mut().enumerate().take(clusters.len()) {
            if index == target || entry.1 == target || entry.1 == removed {
                *entry = find_nearest(&clusters, index);
            } else if entry.1 == clusters.len() {
                entry.1 = removed;
            }
        }
    }
    clusters
}
