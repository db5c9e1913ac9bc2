//! Making a mixture, reading it, and inferring which component a row came from.

use nalgebra::{DMatrix, Dim};

use super::Mixture;
use super::kernel::Posterior;
use crate::data::{Dataset, Observations, OutsideRows, Row, find_violation, read_row};
use crate::distributions::Categorical;
use crate::error::require_count;
use crate::family::batch::{Block, Layout, bind};
use crate::family::{Estimable, ExponentialFamily, Parametrized, Standard, observed_width};
use crate::geometry::{Manifold, Point, Replicated};
use crate::numeric::special::normalize_logs;
use crate::numeric::{Buffer, Real, require_size};
use crate::simd::math::min_exponent;
use crate::{Error, Result};

impl<F: Parametrized> Mixture<F> {
    /// The mixture of these components, with weights that sum to 1.
    pub fn with<T: Real>(
        weights: impl AsRef<[f64]>,
        components: &[Point<Standard, F, T>],
    ) -> Result<Point<Standard, Self, T>> {
        require_size("the number of components", components.len())?;
        require_count("weights", components.len(), weights.as_ref().len())?;
        let (joined, prior) = (Replicated::join(components)?, Categorical::with(weights)?.cast()?);
        let mixture = Self::of(joined.manifold().factor().clone(), components.len());
        Point::new(mixture, [joined.coords(), prior.coords()].concat())
    }
}

impl<F: Parametrized, K: Dim, T: Real> Point<Standard, Mixture<F, K>, T> {
    /// The distribution of the label.
    pub fn prior(&self) -> Point<Standard, Categorical<K>, T> {
        let log_weights = self.manifold().split(self.coords()).1;
        Point::new_unchecked(*self.manifold().latent(), Buffer::from(log_weights))
    }

    /// The weight of each component.
    pub fn weights(&self) -> Vec<T> {
        self.prior().probabilities()
    }

    /// The components. After a fit from scratch they are in order of their first column's mean.
    pub fn components(&self) -> Vec<Point<Standard, F, T>> {
        let mixture = self.manifold();
        let component = |p| Point::new_unchecked(mixture.observable().clone(), Buffer::from(p));
        mixture.split(self.coords()).0.map(component).collect()
    }

    /// The distribution of the label given one observation, exact however small a probability is.
    pub fn posterior(&self, x: impl Row) -> Result<Point<Standard, Categorical<K>, T>> {
        let mixture = self.manifold();
        let x = read_row(x, observed_width(mixture))?;
        if let Some(violation) =
            find_violation(&x, |j| mixture.support(mixture.observed_column(j)), true)
        {
            return Err(violation.error());
        }
        let mut log_densities = self.read(|p| mixture.joint_log_densities(p, &x));
        if !normalize_logs(&mut log_densities).is_finite() {
            return Err(Error::impossible());
        }
        Point::rounded(*mixture.latent(), &log_densities)
    }

    /// The probability of each component (in columns) for each observation (in rows).
    #[doc(alias = "responsibilities", alias = "predict_proba")]
    pub fn posteriors(&self, data: &(impl Observations + ?Sized)) -> Result<DMatrix<T>>
    where
        F: Estimable,
    {
        let (mixture, data) =
            (self.manifold(), bind::<_, T, _>(self.manifold(), data, OutsideRows::Reject)?);
        require_size(
            "the number of posterior probabilities",
            data.rows().saturating_mul(mixture.k()),
        )?;
        let mut values = vec![T::of(0.0); data.rows() * mixture.k()];
        let columns = values.chunks_exact_mut(data.rows()).collect();
        self.read(|p| {
            mixture.infer_rows(p, &data, false, columns, |posterior, out| {
                let scales = &posterior.scales.column(0)[..posterior.scales.rows()];
                for (k, out) in out.iter_mut().enumerate() {
                    let responsibilities = posterior.responsibilities.column(k).iter().zip(scales);
                    (out.iter_mut().zip(responsibilities))
                        .for_each(|(out, (&responsibility, &scale))| *out = responsibility * scale);
                }
            })
        })?;
        Ok(DMatrix::from_vec(data.rows(), mixture.k(), values))
    }

    /// The most probable component of each observation.
    #[doc(alias = "predict")]
    pub fn classify(&self, data: &(impl Observations + ?Sized)) -> Result<Vec<usize>>
    where
        F: Estimable,
    {
        let data = bind::<_, T, _>(self.manifold(), data, OutsideRows::Reject)?;
        self.read(|p| self.manifold().classify_rows(p, &data))
    }
}

impl<T: Real> Posterior<T> {
    /// Writes the first of the likeliest components of each row, whose unnormalized responsibility is exactly 1.
    fn write_labels(&self, out: &mut [usize]) {
        for k in (0..self.responsibilities.width()).rev() {
            for (label, &responsibility) in
                out.iter_mut().zip(&self.responsibilities.column(k)[..self.responsibilities.rows()])
            {
                *label = if responsibility == T::of(1.0) { k } else { *label };
            }
        }
    }
}

impl<F: Estimable, K: Dim> Mixture<F, K> {
    /// The most probable component of each row.
    pub(crate) fn classify_rows<T: Real>(
        &self,
        p: &[f64],
        data: &Dataset<'_, T>,
    ) -> Result<Vec<usize>> {
        self.classify_tied_rows(p, data, false)
    }

    /// The same, which is faster for components that are known to share a covariance if `is_tied`.
    pub(crate) fn classify_tied_rows<T: Real>(
        &self,
        p: &[f64],
        data: &Dataset<'_, T>,
        is_tied: bool,
    ) -> Result<Vec<usize>> {
        let mut labels = vec![0; data.rows()];
        self.infer_rows(p, data, is_tied, vec![&mut labels], |posterior, out| {
            posterior.write_labels(out[0])
        })?;
        Ok(labels)
    }

    /// Computes the posterior of each block of `data`, and calls `write` with it and the block's rows of `outputs`.
    fn infer_rows<T: Real, Out: Send>(
        &self,
        p: &[f64],
        data: &Dataset<'_, T>,
        is_tied: bool,
        outputs: Vec<&mut [Out]>,
        write: impl Fn(&Posterior<T>, &mut [&mut [Out]]) + Sync,
    ) -> Result<()> {
        let (write, data) = (&write, data.compressed());
        let visited = data.sweep(self.dim(), 0, outputs, &|| {
            let layout = Layout::new(self.observable(), self.k(), 0, p, p)
                .with_blocks_of(data)
                .with_tied_covariance(is_tied);
            let (mut posterior, mut log_densities) = (
                Posterior::new(layout.kernel(self.observable()), self.split(p).1),
                Block::<T>::default(),
            );
            Ok(Box::new(move |batch, _, out| {
                log_densities.reshape(batch.x.rows(), 1);
                log_densities.fill(0.0);
                posterior.infer(&batch.x, min_exponent::<T>(), log_densities.column_mut(0));
                let impossible = log_densities.column(0).iter().position(|log| !log.is_finite());
                if let Some(row) =
                    batch.outside.first().map(|&(row, _)| row).into_iter().chain(impossible).min()
                {
                    return Err(Error::impossible().at_row(batch.first + row));
                }
                write(&posterior, out);
                Ok(())
            }))
        });
        visited.map(drop)
    }
}
