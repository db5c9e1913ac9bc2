//! Dense tensors, stored with the first index fastest.

use crate::numeric::linalg::add_scaled;

/// The index along each axis of the entry at `flat_index`, in a tensor of shape `sizes`.
pub(crate) fn indices(mut flat_index: usize, sizes: &[usize]) -> impl Iterator<Item = usize> {
    sizes.iter().map(move |size| {
        let index = flat_index % size;
        flat_index /= size;
        index
    })
}

/// Adds to `out` the contraction of `tensor` with `vector` along the axis that has this `stride`.
pub(super) fn contract(tensor: &[f64], stride: usize, vector: &[f64], out: &mut [f64]) {
    for (chunk_index, chunk) in tensor.chunks_exact(stride.max(1)).enumerate() {
        add_scaled(
            &mut out[chunk_index / vector.len() * stride..],
            vector[chunk_index % vector.len()],
            chunk,
        );
    }
}

/// Permutes the axes of `tensor`, of shape `sizes`, into ascending order of `keys` (one key per axis).
pub(super) fn sorted(tensor: &[f64], sizes: &[usize], keys: &[impl Ord]) -> Vec<f64> {
    let stride = |key| {
        keys.iter().zip(sizes).filter(|(other, _)| *other < key).map(|(_, size)| size).product()
    };
    let (strides, mut out): (Vec<usize>, _) = (keys.iter().map(stride).collect(), tensor.to_vec());
    for (flat_index, &entry) in tensor.iter().enumerate() {
        out[indices(flat_index, sizes)
            .zip(&strides)
            .map(|(index, stride)| index * stride)
            .sum::<usize>()] = entry;
    }
    out
}
