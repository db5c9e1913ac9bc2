//! Saving the families of stimuli.

use std::f64::consts::TAU;

use super::axis::{Axis, AxisKind, MAX_AXIS_LENGTH, MAX_CELL_COUNT, require_cells};
use super::{Grid, Harmonics};
use crate::error::{in_range, require_all_finite};
use crate::numeric::require_size;
use crate::saving::{SerializedValue, Source, Storable, checked, leaf, saved};
use crate::{Error, Result, storable};

saved!([] Grid, [] Harmonics);

storable! {
    [] Harmonics = "Harmonics";
    |family| { orders: Vec<u16> = family.0.to_vec() }
    checked(Self::new(orders))
}

storable! {
    [] Grid = "Grid";
    |grid| { axes: Vec<Axis> = grid.axes.to_vec() }
    {
        require_size("the number of axes", axes.len())?;
        require_cells(axes.iter().map(Axis::len).fold(1, usize::saturating_mul), MAX_CELL_COUNT)?;
        Ok(Self { axes: axes.into() })
    }
}

/// The fields of an axis, whose shape and ends, or else whose values, say which constructor made it.
const FIELDS: [&str; 4] = ["shape", "cells", "ends", "values"];

fn store_axis(axis: &Axis) -> SerializedValue {
    let (shape, is_listed) = match axis.shape {
        AxisKind::Line => ("line", axis.edges.is_none()),
        AxisKind::Circle => ("circle", axis.edges.is_none()),
        AxisKind::Classes => ("classes", false),
    };
    SerializedValue::fields([
        (FIELDS[0], shape.to_owned().store()),
        (FIELDS[1], (!is_listed).then_some(axis.len()).store()),
        (FIELDS[2], axis.edges.filter(|_| axis.shape == AxisKind::Line).store()),
        (FIELDS[3], is_listed.then(|| axis.centres.clone()).store()),
    ])
}

fn restore_axis(source: &Source<'_>) -> Result<Axis> {
    let [shape, cells, ends, values] = source.fields(FIELDS)?;
    let (shape, cells): (String, Option<usize>) = (shape.read()?, cells.read()?);
    source.claim("cells", cells.unwrap_or(0))?;
    let (ends, values): (Option<[f64; 2]>, _) = (ends.read()?, values.read()?);
    let grid = match (shape.as_str(), cells, ends, values) {
        ("line", Some(cells), Some([low, high]), None) => Grid::line(low, high, cells),
        ("circle", Some(cells), None, None) => Grid::circle(cells),
        ("classes", Some(count), None, None) => Grid::classes(count),
        ("line", None, None, Some(values)) => return listed(AxisKind::Line, values),
        ("circle", None, None, Some(angles)) => return listed(AxisKind::Circle, angles),
        _ => Err(source.expected("the cells or the values of a line, a circle or classes")),
    };
    grid.map(|grid| grid.axes[0].clone())
}

/// The axis of values that are already in order, and that a constructor would leave as they are.
fn listed(shape: AxisKind, centres: Vec<f64>) -> Result<Axis> {
    require_cells(centres.len(), MAX_AXIS_LENGTH)?;
    require_all_finite("values", &centres)?;
    let is_placed = shape == AxisKind::Line || centres.iter().all(|x| (0.0..TAU).contains(x));
    let holds = is_placed && centres.is_sorted_by(|a, b| a < b);
    let shown = &centres[..centres.len().min(12)];
    Error::require(holds, "the list of values", shown, "rising, with any angles from 0 to 2π")?;
    let axis = Axis { shape, centres, edges: None };
    in_range("the range of the values", axis.spacing()).map(|_| axis)
}

leaf!([] Axis = "Axis", |axis| store_axis(axis), |source| restore_axis(source));
