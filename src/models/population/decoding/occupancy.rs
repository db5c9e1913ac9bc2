//! A prior over a grid that downweights the cells that the stimulus never visited.

/// Equal on the visited cells. The others share the probability that a held-out row had of lying in a cell
/// that no other fold visited, and none of them has more than a visited one.
pub(super) fn estimate_occupancy_prior(
    cell_count: usize,
    cells: &[Option<usize>],
    folds: &[Vec<usize>],
) -> Vec<f64> {
    let (mut row_counts, mut fold_counts) = (vec![0.0; cell_count], vec![0; cell_count]);
    for rows in folds {
        let mut is_visited = vec![false; cell_count];
        for cell in rows.iter().filter_map(|&row| cells[row]) {
            row_counts[cell] += 1.0;
            fold_counts[cell] += usize::from(!std::mem::replace(&mut is_visited[cell], true));
        }
    }
    let novel_count: f64 =
        (0..cell_count).filter(|&cell| fold_counts[cell] == 1).map(|cell| row_counts[cell]).sum();
    let odds = (novel_count + 0.5) / (row_counts.iter().sum::<f64>() - novel_count + 0.5);
    let unvisited_count = fold_counts.iter().filter(|&&count| count == 0).count() as f64;
    let visited_count = cell_count as f64 - unvisited_count;
    let unvisited_weight = (odds * visited_count / unvisited_count).min(1.0);
    let total = visited_count + unvisited_weight * unvisited_count;
    fold_counts
        .iter()
        .map(|&count| if count > 0 { 1.0 } else { unvisited_weight } / total)
        .collect()
}
