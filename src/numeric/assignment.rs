//! The linear assignment problem, solved by the Hungarian method.

/// Returns a distinct column for each of `count` rows, such that the sum of `cost(row, column)` is minimal.
pub(crate) fn assign(count: usize, cost: impl Fn(usize, usize) -> f64) -> Vec<usize> {
    // Infinite costs are clamped, so that the potentials stay finite and keep their precision.
    const MAX_COST: f64 = 1e12;
    let costs: Vec<f64> =
        (0..count * count).map(|index| cost(index / count, index % count).min(MAX_COST)).collect();
    // Column `count` is a sentinel that holds `new_row`, where the augmenting path starts.
    let (mut row_potentials, mut column_potentials) = (vec![0.0; count], vec![0.0; count + 1]);
    let mut assigned_rows: Vec<Option<usize>> = vec![None; count + 1];
    for new_row in 0..count {
        let (mut slack, mut predecessors) =
            (vec![f64::INFINITY; count + 1], vec![count; count + 1]);
        let (mut is_visited, mut column) = (vec![false; count + 1], count);
        assigned_rows[count] = Some(new_row);
        while let Some(row) = assigned_rows[column] {
            is_visited[column] = true;
            let (current_column, mut min_slack) = (column, f64::INFINITY);
            for j in (0..count).filter(|&j| !is_visited[j]) {
                let reduced_cost =
                    costs[row * count + j] - row_potentials[row] - column_potentials[j];
                if reduced_cost < slack[j] {
                    (slack[j], predecessors[j]) = (reduced_cost, current_column);
                }
                if slack[j] < min_slack {
                    (min_slack, column) = (slack[j], j);
                }
            }
            for j in 0..=count {
                match assigned_rows[j].filter(|_| is_visited[j]) {
                    Some(row) => {
                        (row_potentials[row], column_potentials[j]) =
                            (row_potentials[row] + min_slack, column_potentials[j] - min_slack)
                    }
                    None => slack[j] -= min_slack,
                }
            }
        }
        while column != count {
            (assigned_rows[column], column) =
                (assigned_rows[predecessors[column]], predecessors[column]);
        }
    }
    let mut columns = vec![0; count];
    assigned_rows[..count]
        .iter()
        .flatten()
        .enumerate()
        .for_each(|(column, &row)| columns[row] = column);
    columns
}

#[cfg(test)]
mod tests {
    use rand::RngExt;

    use super::assign;
    use crate::numeric::seeded;

    fn find_min_cost_by_enumeration(costs: &[[f64; 6]], used_column_mask: u32) -> f64 {
        let Some((row, remaining_rows)) = costs.split_first() else { return 0.0 };
        let free_columns = (0..6).filter(|j| used_column_mask >> j & 1 == 0);
        free_columns
            .map(|j| {
                row[j] + find_min_cost_by_enumeration(remaining_rows, used_column_mask | 1 << j)
            })
            .fold(f64::INFINITY, f64::min)
    }

    #[test]
    fn assignment_cost_matches_exhaustive_search() {
        let mut rng = seeded(0);
        for _ in 0..200 {
            let costs: [[f64; 6]; 6] =
                [[(); 6]; 6].map(|row| row.map(|()| f64::from(rng.random_range(-9..9))));
            let mut columns = assign(6, |i, j| costs[i][j]);
            assert_eq!(
                (0..6).map(|i| costs[i][columns[i]]).sum::<f64>(),
                find_min_cost_by_enumeration(&costs, 0)
            );
            columns.sort_unstable();
            assert_eq!(columns, [0, 1, 2, 3, 4, 5]);
        }
    }
}
