//! The stationary distribution of a finite chain.

use super::{DiscreteBelief, MarkovChain};
use crate::numeric::special::{log_sum_exp, normalize_logs};
use crate::{Error, ErrorKind, Result};

impl MarkovChain {
    /// The stationary distribution. It is an error if there are several, which is when the chain
    /// has two sets of states that it never leaves.
    #[doc(alias = "equilibrium")]
    pub fn stationary(&self) -> Result<DiscreteBelief> {
        let (class, mut log_values) =
            (self.find_closed_class()?, vec![f64::NEG_INFINITY; self.states()]);
        let k = class.len();
        let log_sum = |terms: &[f64]| {
            let (largest, log_remainder) = log_sum_exp(terms.iter().copied());
            largest + log_remainder
        };
        // The state reduction of Grassmann, Taksar and Heyman (1985). It subtracts no probabilities, so
        // even the smallest keep their relative accuracy.
        let mut transitions: Vec<f64> = class
            .iter()
            .flat_map(|&i| class.iter().map(move |&j| self.log_transition(i, j)))
            .collect();
        for last in (1..k).rev() {
            let (upper_rows, last_row) = transitions.split_at_mut(last * k);
            let log_exit_probability = log_sum(&last_row[..last]);
            for row in upper_rows.chunks_exact_mut(k).filter(|row| row[last].is_finite()) {
                row[last] -= log_exit_probability;
                (0..last).for_each(|j| row[j] = log_sum(&[row[j], row[last] + last_row[j]]));
            }
        }
        log_values[class[0]] = 0.0;
        for j in 1..k {
            log_values[class[j]] = log_sum(
                &(0..j).map(|i| log_values[class[i]] + transitions[i * k + j]).collect::<Vec<_>>(),
            );
        }
        normalize_logs(&mut log_values);
        Ok(DiscreteBelief::of_log_probabilities(&log_values))
    }

    /// The states that every state can reach.
    fn find_closed_class(&self) -> Result<Vec<usize>> {
        let is_reached_by_all = |&to: &usize| {
            let (mut visited, mut stack) = (vec![false; self.states()], vec![to]);
            visited[to] = true;
            while let Some(state) = stack.pop() {
                let unvisited = self.predecessors[state]
                    .iter()
                    .filter(|&&from| !std::mem::replace(&mut visited[from], true));
                stack.extend(unvisited);
            }
            visited.into_iter().all(|visited| visited)
        };
        let class: Vec<usize> = (0..self.states()).filter(is_reached_by_all).collect();
        let reason = "the chain has no single stationary distribution: no state can be reached from all the others";
        if class.is_empty() {
            Err(Error::new(ErrorKind::InvalidParameter, reason))
        } else {
            Ok(class)
        }
    }
}
