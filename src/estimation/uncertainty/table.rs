//! The table of estimates, standard errors and intervals.

use std::fmt;

use crate::error::require_count;
use crate::family::{Quantity, Range, Standing};
use crate::linalg::vector::compute_norm;
use crate::numeric::linalg::dot;
use crate::{Error, ErrorKind, Result};

/// One parameter, in ordinary units.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Parameter {
    /// Such as `rate`, `component[1].mean[0]`, `transition[0,1]` or `loading[3,0]`.
    pub name: String,
    /// Its value in the model.
    pub estimate: f64,
    /// Its standard error, unless it is on the boundary or is not identified. It is infinite if the parameter is
    /// infinite in a bootstrap replicate.
    pub standard_error: Option<f64>,
    /// The ends of its confidence interval, likewise. They lie in its range.
    pub interval: Option<[f64; 2]>,
    /// Whether it is identified, on the boundary or not identified.
    pub standing: Standing,
}

/// The standard errors and intervals of a model's parameters. Printing it gives the table.
#[derive(Clone, Debug, PartialEq)]
pub struct Uncertainty {
    parameters: Vec<Parameter>,
    pub(super) quantities: Vec<Quantity>,
    /// For each parameter, its value in each bootstrap replicate. Without `replicates`, its row of a factor `L`
    /// of the covariance `L Lᵀ` on the unconstrained scale.
    variance_factors: Vec<Vec<f64>>,
    replicates: Option<ReplicateCounts>,
    level: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct ReplicateCounts {
    pub fitted: usize,
    pub failed: usize,
}

impl Uncertainty {
    pub(super) fn new(
        quantities: Vec<Quantity>,
        variance_factors: Vec<Vec<f64>>,
        replicates: Option<ReplicateCounts>,
    ) -> Self {
        let mut table =
            Self { parameters: Vec::new(), quantities, variance_factors, replicates, level: 0.95 };
        let parameter = |(i, quantity): (usize, &Quantity)| Parameter {
            name: quantity.full_name(),
            estimate: quantity.value,
            standard_error: table.compute_standard_error(i),
            interval: table.compute_interval(i),
            standing: quantity.standing,
        };
        table.parameters = table.quantities.iter().enumerate().map(parameter).collect();
        table
    }

    /// Whether parameter `index` is infinite in some bootstrap replicate.
    fn has_infinite_replicate(&self, index: usize) -> bool {
        self.replicates.is_some() && self.variance_factors[index].iter().any(|x| x.is_infinite())
    }

    fn compute_standard_error(&self, index: usize) -> Option<f64> {
        let factor = self.compute_covariance_factor(index)?;
        Some(if self.has_infinite_replicate(index) { f64::INFINITY } else { compute_norm(&factor) })
    }

    /// A vector whose dot product with another parameter's is their covariance, in ordinary units. `None`
    /// unless parameter `index` is identified.
    fn compute_covariance_factor(&self, index: usize) -> Option<Vec<f64>> {
        let (quantity, entries) = (&self.quantities[index], &self.variance_factors[index]);
        let (centre, scale) = match (self.replicates, entries.len() as f64) {
            (Some(_), count) => (entries.iter().sum::<f64>() / count, (count - 1.0).sqrt().recip()),
            (None, _) => (0.0, quantity.range.derivative(quantity.free)),
        };
        (quantity.standing == Standing::Identified)
            .then(|| entries.iter().map(|x| (x - centre) * scale).collect())
    }

    /// The confidence interval of parameter `index`: percentiles of the bootstrap replicates, or else a Wald
    /// interval on the unconstrained scale. `None` unless it is identified.
    fn compute_interval(&self, index: usize) -> Option<[f64; 2]> {
        let quantity =
            Some(&self.quantities[index]).filter(|x| x.standing == Standing::Identified)?;
        let (mut entries, tail) = (self.variance_factors[index].clone(), 0.5 * (1.0 - self.level));
        if self.replicates.is_none() {
            let max_radius =
                if quantity.range == Range::Angle { std::f64::consts::PI } else { f64::INFINITY };
            let radius = (-xsf::ndtri(tail) * compute_norm(&entries)).min(max_radius);
            return Some(
                [-radius, radius].map(|radius| quantity.range.value(quantity.free + radius)),
            );
        }
        entries.sort_by(f64::total_cmp);
        Some([tail, 1.0 - tail].map(|probability| {
            let rank = (probability * (entries.len() + 1) as f64 - 1.0)
                .clamp(0.0, (entries.len() - 1) as f64);
            match [entries[rank as usize], entries[rank.ceil() as usize]] {
                [below, _] if below.is_infinite() => below,
                [below, above] => below + rank.fract() * (above - below),
            }
        }))
    }

    /// Every parameter, in the order of the table.
    pub fn parameters(&self) -> &[Parameter] {
        &self.parameters
    }

    fn find_index(&self, name: &str) -> Result<usize> {
        self.parameters.iter().position(|parameter| parameter.name == name).ok_or_else(|| {
            let names: Vec<&str> =
                self.parameters.iter().take(40).map(|parameter| &*parameter.name).collect();
            let more = if names.len() < self.parameters.len() { ", ..." } else { "" };
            Error::new(
                ErrorKind::InvalidParameter,
                format!("no parameter is named {name:?}; there are {}{more}", names.join(", ")),
            )
        })
    }

    /// The parameter with this name. The error lists the names.
    pub fn get(&self, name: &str) -> Result<&Parameter> {
        Ok(&self.parameters[self.find_index(name)?])
    }

    /// The covariance of two estimates. Their difference has the variance `aa + bb - 2 ab`.
    pub fn covariance(&self, a: &str, b: &str) -> Result<f64> {
        let get_factor = |name| {
            let create_error = || Error::boundary(format!("{name} has no finite standard error"));
            let index = self.find_index(name)?;
            let factor = self.compute_covariance_factor(index);
            factor.filter(|_| !self.has_infinite_replicate(index)).ok_or_else(create_error)
        };
        Ok(dot(&get_factor(a)?, &get_factor(b)?))
    }

    /// The same table, with intervals of this confidence in place of 0.95.
    pub fn at_level(mut self, level: f64) -> Result<Self> {
        Error::require(
            0.0 < level && level < 1.0,
            "the level of confidence",
            level,
            "between 0 and 1",
        )?;
        self.level = level;
        (0..self.parameters.len())
            .for_each(|i| self.parameters[i].interval = self.compute_interval(i));
        Ok(self)
    }

    /// The same table, with the names of the data's columns in place of their numbers.
    pub fn with_column_names(mut self, names: &[impl AsRef<str>]) -> Result<Self> {
        let min_name_count = self.quantities.iter().map(Quantity::column_count).max().unwrap_or(0);
        require_count("column names", min_name_count.max(names.len()), names.len())?;
        for (parameter, quantity) in self.parameters.iter_mut().zip(&self.quantities) {
            parameter.name = quantity.label(|column| names[column].as_ref().to_owned());
        }
        Ok(self)
    }

    /// The replicates of a bootstrap that were left out, because their fit collapsed.
    pub fn failed_replicates(&self) -> usize {
        self.replicates.map_or(0, |counts| counts.failed)
    }
}

/// Formats `x` down to the third significant digit of `scale`.
fn format_to_scale(x: f64, scale: f64) -> String {
    let (leading_exponent, last_exponent) =
        (x.abs().max(scale).log10().floor(), scale.log10().floor() - 2.0);
    match x {
        _ if x == 0.0 || !(leading_exponent + last_exponent).is_finite() => format!("{x}"),
        _ if (-4.0..12.0).contains(&leading_exponent) => {
            format!("{x:.*}", (-last_exponent).clamp(0.0, 16.0) as usize)
        }
        _ => format!("{x:.*e}", (leading_exponent - last_exponent).min(16.0) as usize),
    }
}

impl fmt::Display for Uncertainty {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = self.parameters.iter().map(|x| x.name.chars().count()).fold(9, usize::max);
        write!(
            f,
            "{:<width$} {:>12} {:>12}   {}% interval",
            "parameter",
            "estimate",
            "std. error",
            (100.0 * self.level) as f32
        )?;
        for Parameter { name, estimate, standard_error, interval, standing } in &self.parameters {
            let scale = standard_error.filter(|error| error.is_finite());
            let format_value = |x: f64| format_to_scale(x, scale.unwrap_or(0.1 * estimate.abs()));
            write!(f, "\n{name:<width$} {:>12} ", format_value(*estimate))?;
            match standard_error.zip(*interval) {
                Some((error, [low, high])) => {
                    write!(
                        f,
                        "{:>12}   {} to {}",
                        format_value(error),
                        format_value(low),
                        format_value(high)
                    )
                }
                None if *standing == Standing::Boundary => {
                    write!(f, "{:>12}   on the boundary", "-")
                }
                None => write!(f, "{:>12}   not identified", "-"),
            }?;
        }
        match self.replicates {
            Some(ReplicateCounts { fitted, failed: 0 }) => {
                write!(f, "\nfrom {fitted} bootstrap replicates")
            }
            Some(ReplicateCounts { fitted, failed }) => {
                write!(f, "\nfrom {fitted} bootstrap replicates; {failed} more collapsed")
            }
            None => Ok(()),
        }
    }
}
