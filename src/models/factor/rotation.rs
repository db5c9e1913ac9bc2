//! Rotations of the factors, under which the density is invariant.

use nalgebra::{DMatrix, Dim};

use super::FactorModel;
use super::criteria::{maximize_varimax, normalize_rows};
use super::inference::Inference;
use crate::distributions::Axial;
use crate::numeric::assign;
use crate::numeric::linalg::{sort_descending, sorted_symmetric_eigen};

impl<S: Axial, D: Dim, Q: Dim> FactorModel<S, D, Q> {
    /// The loadings, in units of each column's standard deviation.
    pub(super) fn standardize_loadings(&self, p: &[f64]) -> DMatrix<f64> {
        let (view, (d, q)) = (self.view(p), self.sizes());
        let variances = view.variances();
        DMatrix::from_fn(d, q, |j, k| view.loadings[(j, k)] / variances[j].sqrt())
    }

    /// Negates columns of `rotation` so that each rotated factor's standardized loadings have a positive sum.
    fn normalize_signs(&self, p: &[f64], mut rotation: DMatrix<f64>) -> DMatrix<f64> {
        let totals = (self.standardize_loadings(p) * &rotation).row_sum();
        (rotation.column_iter_mut().zip(&totals))
            .for_each(|(mut column, total)| column *= total.signum());
        rotation
    }

    /// The rotation that makes `WᵀΨ⁻¹W` diagonal and descending.
    pub(crate) fn compute_principal_axes(&self, p: &[f64]) -> DMatrix<f64> {
        let inference = Inference::new(&self.view(p));
        self.normalize_signs(p, sorted_symmetric_eigen(inference.projection * inference.loadings).1)
    }

    /// The rotation to the nearest maximum of the varimax criterion.
    fn compute_varimax_axes(&self, p: &[f64]) -> DMatrix<f64> {
        let (q, loadings) = (self.sizes().1, self.standardize_loadings(p));
        let rotation = maximize_varimax(&normalize_rows(&loadings), DMatrix::identity(q, q), 1e-12);
        let explained_variances: Vec<f64> =
            (loadings * &rotation).column_iter().map(|column| column.norm_squared()).collect();
        self.normalize_signs(p, rotation.select_columns(&sort_descending(&explained_variances)))
    }

    /// The coordinates of the same distribution with standard normal factors.
    pub(super) fn whiten_factors(&self, p: &[f64]) -> Vec<f64> {
        let view = self.view(p);
        let loadings = view.loadings * view.prior_factor();
        self.assemble(&view.means(), &view.observable[self.sizes().0..], loadings.as_slice())
    }

    /// Reparameterizes `p` to have standard normal factors. If `reference` is on its principal or varimax
    /// axes, rotates `p` to its own such axes, with the factor order and signs of `reference`. If the
    /// factors of `reference` are correlated, there is no such convention and `p` is unchanged.
    pub(super) fn orient(&self, reference: &[f64], p: &mut [f64]) {
        if !self.view(reference).prior_factor().is_identity(1e-9) {
            return;
        }
        let (standard, q) = (self.whiten_factors(p), self.sizes().1);
        p.copy_from_slice(&standard);
        let is_signed_permutation =
            |rotation: DMatrix<f64>| rotation.iter().all(|x| x.abs().min(1.0 - x.abs()) < 1e-3);
        let conventions = [Self::compute_principal_axes, Self::compute_varimax_axes];
        let Some(axes) =
            conventions.iter().find(|axes| is_signed_permutation(axes(self, reference)))
        else {
            return;
        };
        let axes = axes(self, p);
        let overlap =
            self.standardize_loadings(reference).tr_mul(&(self.standardize_loadings(p) * &axes));
        let order = assign(q, |k, l| -overlap[(k, l)].abs());
        self.rotate(
            p,
            &DMatrix::from_fn(q, q, |i, k| axes[(i, order[k])] * overlap[(k, order[k])].signum()),
        );
    }

    /// Rotates the loadings and the prior in `p`, so that the columns of `rotation` are the new factor axes.
    pub(crate) fn rotate(&self, p: &mut [f64], rotation: &DMatrix<f64>) {
        let (view, range) = (self.view(p), self.loading_range());
        let (loadings, mean) = (view.loadings * rotation, rotation.tr_mul(&view.prior_mean()));
        let mut lower = view.prior_factor().into_owned();
        if !lower.is_identity(0.0) {
            lower = lower.tr_mul(rotation).qr().r().transpose();
        }
        p[range.start..]
            .copy_from_slice(&[loadings.as_slice(), mean.as_slice(), lower.as_slice()].concat());
    }
}
