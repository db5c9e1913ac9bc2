//! Constructors and accessors of a factor model, and inference of each row's factors.

use nalgebra::{DMatrix, DVector, Dim};

use super::inference::Inference;
use super::kernel::FactorKernel;
use super::{FactorAnalysis, FactorModel, ProbabilisticPca};
use crate::Result;
use crate::data::{Observations, OutsideRows};
use crate::distributions::{Axial, MultivariateNormal};
use crate::error::{in_range, require_count};
use crate::family::Standard;
use crate::family::SufficientStatistics;
use crate::family::batch::{Kernel, Passes, bind};
use crate::fitting::{DataUsage, FitOptions, bind_for_fit};
use crate::geometry::{Manifold, Point};
use crate::numeric::{Buffer, Real, require_size};
use crate::simd::inversion::packed;

/// The posterior of the factors (in columns) for each observation (in rows).
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct FactorScores<T: Real = f64> {
    /// Their means.
    pub mean: DMatrix<T>,
    /// Their variances, which are larger for a row with missing values.
    pub variance: DMatrix<T>,
}

impl FactorAnalysis {
    /// The model with this mean, these loadings (a column for each factor) and noise variances.
    pub fn with(
        mean: &[f64],
        loadings: &DMatrix<f64>,
        uniquenesses: &[f64],
    ) -> Result<Point<Standard, Self>> {
        require_count("uniquenesses", mean.len(), uniquenesses.len())?;
        Self::of(mean.len(), loadings.ncols()).create_checked_point(mean, loadings, uniquenesses)
    }
}

impl ProbabilisticPca {
    /// The model with this mean, these loadings (a column for each factor) and noise variance.
    pub fn with(
        mean: &[f64],
        loadings: &DMatrix<f64>,
        noise: f64,
    ) -> Result<Point<Standard, Self>> {
        Self::of(mean.len(), loadings.ncols()).create_checked_point(mean, loadings, &[noise])
    }
}

impl<S: Axial> FactorModel<S> {
    fn create_checked_point(
        self,
        mean: &[f64],
        loadings: &DMatrix<f64>,
        noise: &[f64],
    ) -> Result<Point<Standard, Self>> {
        require_count("rows in the loadings", mean.len(), loadings.nrows())?;
        Point::<Standard, Self>::count_validated_coordinates(&self)?;
        Point::new(self, self.assemble(mean, noise, loadings.as_slice()))
    }
}

impl<S: Axial, D: Dim, Q: Dim, T: Real> Point<Standard, FactorModel<S, D, Q>, T> {
    /// `W`, in the units of the data: a row for each column, and a column for each factor.
    ///
    /// After a fit from scratch, `WᵀΨ⁻¹W` is diagonal with the strongest factor first.
    pub fn loadings(&self) -> DMatrix<T> {
        let (d, q) = self.manifold().sizes();
        DMatrix::from_column_slice(d, q, &self.coords()[self.manifold().loading_range()])
    }

    /// Each column's noise variance, in the units of the data.
    #[doc(alias = "noise_variances")]
    pub fn uniquenesses(&self) -> DVector<T> {
        let observable = self.manifold().observable();
        DVector::from_fn(observable.d(), |j, _| self.coords()[observable.get_variance_index(j)])
    }

    /// The distribution of the factors.
    pub fn prior(&self) -> Point<Standard, MultivariateNormal<Q>, T> {
        let model = self.manifold();
        Point::new_unchecked(
            *model.latent(),
            Buffer::from(&self.coords()[model.loading_range().end..]),
        )
    }

    /// The covariance of an observation, `W Φ Wᵀ + Ψ`, where `Φ` is that of the factors.
    pub fn covariance(&self) -> Result<DMatrix<T>> {
        require_size("the number of covariances", self.manifold().sizes().0.pow(2))?;
        let scaled_loadings = self.read(|p| {
            let view = self.manifold().view(p);
            (view.loadings * view.prior_factor()).map(T::of)
        });
        Ok(&scaled_loadings * scaled_loadings.transpose()
            + DMatrix::from_diagonal(&self.uniquenesses()))
    }

    /// The covariance of the factors given any complete row.
    pub fn score_covariance(&self) -> DMatrix<T> {
        self.read(|p| Inference::new(&self.manifold().view(p)).complete.covariance.map(T::of))
    }

    /// The posterior of the factors given each row.
    #[doc(alias = "transform")]
    pub fn scores(&self, data: &(impl Observations + ?Sized)) -> Result<FactorScores<T>> {
        let (model, q) = (self.manifold(), self.manifold().sizes().1);
        let data = bind::<_, T, _>(model, data, OutsideRows::Reject)?;
        require_size("the number of scores", data.rows().saturating_mul(q))?;
        let (rows, complete_variances) = (data.rows(), self.score_covariance().diagonal());
        let mut out = FactorScores {
            mean: DMatrix::zeros(rows, q),
            variance: DMatrix::from_fn(rows, q, |_, k| complete_variances[k]),
        };
        let columns = [&mut out.mean, &mut out.variance]
            .into_iter()
            .flat_map(|out| out.as_mut_slice().chunks_exact_mut(rows));
        self.read(|p| {
            data.sweep(model.dim(), 0, columns.collect(), &|| {
                let view = model.view(p);
                let mut kernel = FactorKernel::<T>::new(0, data.has_missing(), &view, &view);
                Ok(Box::new(move |batch, _, out| {
                    kernel.load(&batch.x);
                    for k in 0..q {
                        let factors = &kernel.factors.column(k)[..batch.x.rows()];
                        (out[k].iter_mut().zip(factors))
                            .for_each(|(out, &v)| *out = v + T::of(view.prior[k]));
                        if let Some(missing) = kernel.row_posteriors() {
                            let variances =
                                &missing.covariances.column(packed(k, k))[..factors.len()];
                            out[q + k]
                                .iter_mut()
                                .zip(variances)
                                .for_each(|(out, &x)| *out = T::of(x));
                        }
                    }
                    Ok(())
                }))
            })
        })?;
        out.mean.iter().try_for_each(|x| in_range("a score", x.f64()).map(drop))?;
        Ok(out)
    }

    /// Steps of the textbook EM of Rubin and Thayer (1982), to compare with other programs. It
    /// holds the factors' prior fixed, and the mean at that of complete data.
    /// [`em_steps`](crate::FittedModel::em_steps) converges faster.
    pub fn classic_em_steps(
        &self,
        data: &(impl Observations + ?Sized),
        count: usize,
    ) -> Result<Self> {
        let (model, mut p) = (self.manifold(), self.read(<[f64]>::to_vec));
        let data = bind_for_fit(
            self,
            data,
            DataUsage::ManyPasses,
            &FitOptions::new().variance_floor(false),
        )?;
        if !data.has_missing() {
            let mean = match &data.covariance {
                Some(sample) => sample.mean.clone(),
                None => Passes::new(model.observable(), &data).estimate_initial()?,
            };
            let current_means = model.view(&p).means();
            (0..current_means.len()).for_each(|j| p[j] += mean[j] - current_means[j]);
        }
        let estimate = |centre: &[f64], sums: SufficientStatistics<'_>, p: &mut [f64]| {
            model.run_shared_m_step(&[(centre, sums)], false, None, p)
        };
        let step = |p: Vec<f64>, _| {
            Passes::new(model, &data).step_by(&p, false, &estimate).map(|step| step.0)
        };
        Point::rounded(*model, &(0..count).try_fold(p, step)?)
    }
}
