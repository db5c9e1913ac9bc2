//! Simulating a multistate model on a schedule of visits.

use rand::{Rng, RngExt};

use super::MultistateModel;
use super::structure::ANY_STATE;
use super::visits::read_column;
use crate::Result;
use crate::data::{ColumnKind, Frame, SequenceLayout};
use crate::family::{Estimable, Generative};
use crate::filtering::{ConditionalSampler, ContinuousChain, StateBelief, Step};
use crate::fitting::LatentModel;
use crate::numeric::linalg::dot;
use crate::numeric::seeded;

impl<F: Estimable + Generative> MultistateModel<F> {
    /// The frame `schedule` with new states and measurements, drawn at its times and inputs.
    ///
    /// A directly observed sequence keeps its first state. The entry into an exact state replaces the next visit, and
    /// ends the sequence.
    #[doc(alias = "simulate", alias = "simmulti")]
    pub fn sample(&self, schedule: &Frame, rng: &mut (impl Rng + ?Sized)) -> Result<Frame> {
        let (structure, schema, rng) =
            (&self.structure, schedule.schema(), &mut seeded(rng.next_u64()));
        let (layout, masks) = (self.bind(schedule)?.series.sequence_layout, structure.list_masks());
        let (time_column, mut kinds) =
            (schema.find_column(&structure.time_column)?, schema.kinds().to_vec());
        let times = read_column(schedule, &structure.time_column, ColumnKind::Numeric)?;
        kinds[time_column] = ColumnKind::Numeric;
        let state_column =
            structure.state_column.as_ref().map(|name| schema.find_column(name)).transpose()?;
        state_column.iter().for_each(|&column| {
            kinds[column] = ColumnKind::Categorical(structure.states.clone().into())
        });
        let mut measurement_columns = Vec::new();
        if let Some(hidden) = &self.hidden {
            let measurements = structure.create_measurement_schema(&hidden.emission.family);
            measurement_columns = measurements.match_columns(schema)?;
            measurement_columns
                .iter()
                .zip(measurements.kinds())
                .for_each(|(&column, kind)| kinds[column] = kind.clone());
        }
        let (mut values, mut lengths) = (Vec::new(), Vec::new());
        for rows in layout.sequences() {
            let (mut state, first_value) = (None, values.len());
            for row in rows {
                let (input, mut time) = (layout.input(row), times[row]);
                let (interval, code, design) =
                    (input[0], input[2] as usize, &input[ContinuousChain::DESIGN_START..]);
                let mut drawn = vec![f64::NAN; measurement_columns.len().max(1)];
                state = match (state, &self.hidden) {
                    (Some(state), _) => {
                        let chain = self.create_chain(|p| {
                            if design.is_empty() { p[0] } else { dot(p, design) }
                        })?;
                        let (entry_time, next) =
                            chain.sample_path(state, interval, rng)?.pop().unwrap_or((0.0, state));
                        if structure.exact_states.contains(&next) {
                            time = (times[row - 1] + entry_time).max(times[row - 1].next_up());
                        }
                        Some(next)
                    }
                    (None, Some(hidden)) => hidden
                        .initial
                        .draw(rng, &mut drawn[..1])
                        .map(|()| Some(drawn[0] as usize))?,
                    (None, None) if code == ANY_STATE => None,
                    (None, None) => {
                        let mut allowed =
                            (0..self.states().len()).filter(|state| masks[code] >> state & 1 == 1);
                        allowed.nth(rng.random_range(0..masks[code].count_ones() as usize))
                    }
                };
                let is_exact = state.is_some_and(|state| structure.exact_states.contains(&state));
                if let Some((hidden, state)) = self.hidden.as_ref().zip(state).filter(|_| !is_exact)
                {
                    hidden.emission.draw(
                        Step { index: row, input: &[] },
                        &[state as f64],
                        rng,
                        &mut drawn,
                    )?;
                }
                let mut cells = schedule.cells()[row * kinds.len()..][..kinds.len()].to_vec();
                cells[time_column] = time;
                let label = state.filter(|_| is_exact || self.hidden.is_none());
                state_column.iter().for_each(|&column| {
                    cells[column] = label.map_or(f64::NAN, |state| state as f64)
                });
                measurement_columns.iter().zip(drawn).for_each(|(&column, x)| cells[column] = x);
                values.extend(cells);
                if is_exact {
                    break;
                }
            }
            lengths.push((values.len() - first_value) / kinds.len());
        }
        let lines = (1..=(values.len() / kinds.len()) as u64).collect();
        Ok(Frame::from_parts(
            schema.with_kinds(kinds),
            values,
            lines,
            Some(SequenceLayout::of(lengths)),
        ))
    }
}
