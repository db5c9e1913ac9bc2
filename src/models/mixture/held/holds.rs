//! From the parts that a mixture holds to its fixed coordinates.

use std::collections::{BTreeSet, HashSet};

use super::MixturePart;
use super::parameters::{HeldFamily, ParameterMap};
use crate::family::{FlooredVariance, Quantity};
use crate::{Error, ErrorKind, Result};

/// Finding the coordinates of a named parameter takes time that grows with the square of their number.
const MAX_NAMED_COORDINATE_COUNT: usize = 4096;

/// A [`MixturePart`] that owns its name.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum HeldPart {
    Weights,
    Component(usize),
    Parameter(String),
}

impl From<&MixturePart<'_>> for HeldPart {
    fn from(part: &MixturePart<'_>) -> Self {
        match *part {
            MixturePart::Weights => Self::Weights,
            MixturePart::Component(index) => Self::Component(index),
            MixturePart::Parameter(name) => Self::Parameter(name.to_owned()),
        }
    }
}

/// How much of one component is held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum HoldExtent {
    None,
    Partial,
    Whole,
}

/// The coordinates and parameters of a mixture that are fixed.
#[derive(Debug)]
pub(super) struct Holds {
    pub parts: Vec<HeldPart>,
    /// One flag for each coordinate of the mixture.
    pub is_held: Vec<bool>,
    pub extents: Vec<HoldExtent>,
    /// The number of dimensions that the holds remove.
    pub dimension_count: usize,
    quantities: Vec<Quantity>,
    labels: HashSet<String>,
}

impl PartialEq for Holds {
    fn eq(&self, other: &Self) -> bool {
        self.is_held == other.is_held
    }
}

/// Splits `component[1].mean` into the component's index and the rest.
fn split_owner(name: &str) -> (Option<usize>, &str) {
    let parts = name.strip_prefix("component[").and_then(|rest| rest.split_once("]."));
    match parts.and_then(|(index, rest)| Some((index.parse().ok()?, rest))) {
        Some((index, rest)) => (Some(index), rest),
        None => (None, name),
    }
}

/// The holds of one component, before they are resolved to coordinates.
#[derive(Clone, Default)]
struct ComponentRequest<'a> {
    is_whole: bool,
    holds_weight: bool,
    names: Vec<&'a str>,
}

fn collect_requests(
    parts: &[HeldPart],
    component_count: usize,
) -> Result<Vec<ComponentRequest<'_>>> {
    let mut requests = vec![ComponentRequest::default(); component_count];
    for part in parts {
        let (owner, name) = match part {
            HeldPart::Weights => (None, Some("weight")),
            HeldPart::Component(index) => (Some(*index), None),
            HeldPart::Parameter(name) => {
                let (owner, name) = split_owner(name);
                (owner, Some(name))
            }
        };
        if let Some(index) = owner {
            let expected = format_args!("below the component count {component_count}");
            Error::require(
                index < component_count,
                "the index of a held component",
                index,
                expected,
            )?;
        }
        for request in &mut requests[owner.map_or(0..component_count, |index| index..index + 1)] {
            match name {
                None => request.is_whole = true,
                Some("weight") => request.holds_weight = true,
                Some(name) => request.names.push(name),
            }
        }
    }
    // The weights sum to 1, so the others determine a single free one.
    if requests.iter().filter(|request| !request.holds_weight).count() == 1 && component_count > 1 {
        requests.iter_mut().for_each(|request| request.holds_weight = true);
    }
    Ok(requests)
}

impl ParameterMap {
    /// The coordinates that determine the parameters with these `names`, and no other free parameter.
    fn find_coordinates(&self, names: &[&str]) -> Result<BTreeSet<usize>> {
        let mut named = BTreeSet::new();
        for name in names {
            let has_name = |&index: &usize| {
                let quantity = &self.quantities[index];
                quantity.name == *name || name.contains('[') && quantity.full_name() == *name
            };
            let matches: Vec<usize> = (0..self.quantities.len()).filter(has_name).collect();
            if matches.is_empty() {
                let labels: Vec<String> =
                    self.quantities.iter().take(12).map(Quantity::full_name).collect();
                let reason = format!(
                    "a component has no parameter {name:?} to hold; its first parameters are weight, {}",
                    labels.join(", ")
                );
                return Err(Error::new(ErrorKind::InvalidParameter, reason));
            }
            named.extend(matches);
        }
        let coordinates: BTreeSet<usize> =
            named.iter().flat_map(|&index| &self.dependencies[index]).copied().collect();
        if coordinates.len() <= named.len() {
            return Ok(coordinates);
        }
        let is_implied =
            |index: &usize| !named.contains(index) && self.is_fixed(*index, &coordinates);
        let implied = (0..self.quantities.len()).filter(is_implied).take(4);
        let implied: Vec<String> =
            implied.map(|index| self.quantities[index].full_name()).collect();
        let reason = format!(
            "{names:?} can be held only together with other parameters, such as {implied:?}"
        );
        Err(Error::new(ErrorKind::Unsupported, reason))
    }

    /// Whether the held `coordinates` determine quantity `index`.
    fn is_fixed(&self, index: usize, coordinates: &BTreeSet<usize>) -> bool {
        self.dependencies[index].iter().all(|coordinate| coordinates.contains(coordinate))
    }
}

/// Rejects holds on components that the family's M step cannot keep.
fn validate_requests(family: &dyn HeldFamily, requests: &[ComponentRequest<'_>]) -> Result<()> {
    let has_names = requests.iter().any(|request| !request.names.is_empty());
    let reason = if family.is_coupled()
        && (has_names || requests.iter().any(|request| request.is_whole))
    {
        "only the weights can be held in a mixture whose components are constrained jointly"
    } else if has_names && family.has_unidentified_parameters() {
        "the parameters of this family are not all identified, so only whole components and weights can be held"
    } else {
        let (count, expected) = (
            family.get_coordinate_count(),
            format_args!("at most {MAX_NAMED_COORDINATE_COUNT} to hold a parameter by name"),
        );
        let is_valid = !has_names || count <= MAX_NAMED_COORDINATE_COUNT;
        return Error::require(
            is_valid,
            "the number of coordinates of a component",
            count,
            expected,
        );
    };
    Err(Error::new(ErrorKind::Unsupported, reason))
}

impl Holds {
    /// `p` has the coordinates of the mixture.
    pub fn new(
        family: &dyn HeldFamily,
        p: &[f64],
        component_count: usize,
        parts: Vec<HeldPart>,
    ) -> Result<Self> {
        let requests = collect_requests(&parts, component_count)?;
        validate_requests(family, &requests)?;
        let coordinate_count = family.get_coordinate_count();
        let has_names = requests.iter().any(|request| !request.names.is_empty());
        let map =
            has_names.then(|| ParameterMap::new(family, &p[..coordinate_count])).transpose()?;
        let mut is_held = vec![false; coordinate_count * component_count];
        let (mut extents, mut quantities) = (Vec::new(), Vec::new());
        let held_weight_count = requests.iter().filter(|request| request.holds_weight).count();
        let mut dimension_count = held_weight_count.min(component_count - 1);
        for (k, request) in requests.iter().enumerate() {
            let flags = &mut is_held[k * coordinate_count..][..coordinate_count];
            let (mut extent, mut fixed, mut count) = (HoldExtent::None, Vec::new(), 0);
            if let Some(map) = map.as_ref().filter(|_| !request.names.is_empty()) {
                let coordinates = map.find_coordinates(&request.names)?;
                coordinates.iter().for_each(|&index| flags[index] = true);
                let indices =
                    (0..map.quantities.len()).filter(|&index| map.is_fixed(index, &coordinates));
                fixed.extend(indices.map(|index| map.quantities[index].clone()));
                count = coordinates.iter().map(|&index| map.dimensions[index]).sum::<f64>().round()
                    as usize;
                extent = HoldExtent::Partial;
            }
            if request.is_whole
                || extent == HoldExtent::Partial && count >= family.count_parameters()
            {
                flags.fill(true);
                fixed = family.list_quantities(&family.create_reference_point());
                (extent, count) = (HoldExtent::Whole, family.count_parameters());
            }
            fixed.extend(request.holds_weight.then(|| Quantity::real("weight", 0.0)));
            Quantity::describe_with_prefix(&mut quantities, ("component", k), |out| {
                out.extend(fixed)
            });
            extents.push(extent);
            dimension_count += count;
        }
        is_held.extend(requests.iter().map(|request| request.holds_weight));
        let labels = quantities.iter().map(Quantity::full_name).collect();
        Ok(Self { parts, is_held, extents, dimension_count, quantities, labels })
    }

    /// Removes the held parameters from `quantities`.
    pub fn remove_held(&self, quantities: &mut Vec<Quantity>) {
        if !self.labels.is_empty() {
            quantities.retain(|quantity| !self.labels.contains(&quantity.full_name()));
        }
    }

    /// Fails if a held parameter differs between `expected` and `actual`, the quantities of the start and of the
    /// result of a fit.
    pub fn validate_values(&self, expected: &[Quantity], actual: &[Quantity]) -> Result<()> {
        let is_violated = |(expected, actual): &(&Quantity, &Quantity)| {
            let is_equal = expected.value == actual.value
                || (actual.value / expected.value - 1.0).abs() <= 1e-9;
            !is_equal && self.labels.contains(&expected.full_name())
        };
        expected.iter().zip(actual).find(is_violated).map_or(Ok(()), |(expected, actual)| {
            let reason = format!(
                "this family cannot hold {} at {}: the fit changed it to {}",
                expected.full_name(),
                expected.value,
                actual.value
            );
            Err(Error::new(ErrorKind::Unsupported, reason))
        })
    }

    /// Whether the scale of `component` in `column` is held.
    pub fn holds_variance(&self, component: Option<usize>, column: usize) -> bool {
        self.quantities
            .iter()
            .any(|quantity| quantity.depends_on(&FlooredVariance { component, column }))
    }
}
