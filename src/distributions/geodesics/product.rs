//! Products of families, whose geodesics are those of the factors.

use std::ops::Range;

use crate::Result;
use crate::family::{FisherRaoGeometry, Parametrized};

/// Consecutive copies of one family in a product.
pub(crate) struct Factor {
    geometry: Box<dyn FisherRaoGeometry>,
    copy_count: usize,
    standard_count: usize,
    dim: usize,
}

impl Factor {
    pub fn new(family: &impl Parametrized, copy_count: usize) -> Self {
        let (standard_count, dim) = (family.standard_count(), family.dim());
        Self { geometry: family.create_fisher_rao_geometry(), copy_count, standard_count, dim }
    }
}

pub(crate) struct ProductGeometry(pub Vec<Factor>);

impl ProductGeometry {
    /// Calls `visit` with each copy's geometry, and its ranges of standard and of natural coordinates.
    fn visit_copies(
        &self,
        mut visit: impl FnMut(&dyn FisherRaoGeometry, Range<usize>, Range<usize>) -> Result<()>,
    ) -> Result<()> {
        let copies =
            self.0.iter().flat_map(|factor| std::iter::repeat_n(factor, factor.copy_count));
        let (mut standard, mut natural) = (0..0, 0..0);
        for (index, factor) in copies.enumerate() {
            standard = standard.end..standard.end + factor.standard_count;
            natural = natural.end..natural.end + factor.dim;
            visit(&*factor.geometry, standard.clone(), natural.clone())
                .map_err(|error| error.within(format_args!("factor {index}")))?;
        }
        Ok(())
    }
}

impl FisherRaoGeometry for ProductGeometry {
    fn exp(&self, p: &[f64], velocity: &[f64], out: &mut [f64]) -> Result<()> {
        self.visit_copies(|geometry, standard, natural| {
            geometry.exp(&p[standard.clone()], &velocity[natural], &mut out[standard])
        })
    }

    fn log(&self, p: &[f64], q: &[f64], velocity: &mut [f64]) -> Result<()> {
        self.visit_copies(|geometry, standard, natural| {
            geometry.log(&p[standard.clone()], &q[standard], &mut velocity[natural])
        })
    }

    fn distance(&self, p: &[f64], q: &[f64]) -> Result<f64> {
        let mut total = 0.0;
        self.visit_copies(|geometry, standard, _| {
            total = geometry.distance(&p[standard.clone()], &q[standard])?.hypot(total);
            Ok(())
        })?;
        Ok(total)
    }

    fn interpolate(&self, p: &[f64], q: &[f64], time: f64, out: &mut [f64]) -> Result<()> {
        self.visit_copies(|geometry, range, _| {
            geometry.interpolate(&p[range.clone()], &q[range.clone()], time, &mut out[range])
        })
    }
}
