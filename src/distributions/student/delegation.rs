//! The family traits of the two public families.

use nalgebra::Dim;

use super::{MultivariateStudentT, StudentT};
use crate::family::*;
use crate::geometry::Manifold;
use crate::numeric::Real;

macro_rules! impl_family_traits {
    ($([$($generics:tt)*] $type:ty),*) => {$(
        impl<$($generics)*> Manifold for $type {
            delegate!(|family| family.to_dynamic(); dim, validate);
        }

        impl<$($generics)*> ExponentialFamily for $type {
            delegate!(|family| family.to_dynamic(); width, support, statistic, log_base_measure);
            delegate!(|family| family.to_dynamic(); is_natural, is_mean, reference);
        }

        impl<$($generics)*> Legendre for $type {
            delegate!(|family| family.to_dynamic(); log_partition, forward);
        }

        impl<$($generics)*> DuallyFlat for $type {
            delegate!(|family| family.to_dynamic(); backward);
        }

        impl<$($generics)*> Parametrized for $type {
            delegate!(|family| family.to_dynamic(); standard_count, check_standard, renormalize);
            delegate!(|family| family.to_dynamic(); standard_from_natural, standard_to_natural);
            delegate!(|family| family.to_dynamic(); standard_from_mean, standard_to_mean);
            delegate!(|family| family.to_dynamic(); latent_width, log_density, relative_entropy);
        }

        impl<$($generics)*> Estimable for $type {
            crate::family::verified_normalization!();
            delegate!(|family| family.to_dynamic(); sum_count, centre_at, estimate, has_newton_step);
            delegate!(|family| family.to_dynamic(); apply_floor, write_gradient, compute_narrowing_gain);
            delegate!(|family| family.to_dynamic(); write_features, sort_key, describe, displace, mismatch);
            delegate!(|family| family.to_dynamic(); kernel, missing_data_kernel, list_missing_groups);
            delegate!(|family| family.to_dynamic(); count_redundant_dimensions);
        }

        impl<$($generics)*> Generative for $type {
            delegate!(|family| family.to_dynamic(); draw_one, draw_many);
        }

        impl<$($generics)*> Moments for $type
        where
            Self: Valued,
        {
            delegate!(|family| family.to_dynamic(); write_mean, write_variance, write_mode);

            fn imputer<'a>(&'a self, p: &'a [f64]) -> Imputer<'a> {
                self.to_dynamic().create_imputer(p)
            }
        }
    )*};
}

impl_family_traits!([D: Dim] MultivariateStudentT<D>, [] StudentT);
