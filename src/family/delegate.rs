//! A family that is a special case of another, or shares some of its formulas.

/// Defines the named methods of the trait hierarchy by calling those of `$inner`, given `$this: &Self`. For a
/// family chosen at run time, `$select!(self, |inner| call)` makes the call instead.
macro_rules! delegate {
    ($select:ident; $($name:ident),* $(,)?) => {
        $($crate::family::signature!($name, $select);)*
    };
    (|$this:pat_param| $inner:expr; $($name:ident),* $(,)?) => {
        $($crate::family::signature!($name, |$this| $inner);)*
    };
}

/// Defines `signature!`, which writes one delegating method, from a list of signatures.
macro_rules! signatures {
    ($d:tt $(fn $name:ident[$($generics:tt)*]($($arg:ident: $type:ty),*) -> $out:ty;)*) => {
        macro_rules! one_signature {$(
            ($name, |$d this:pat_param| $d inner:expr) => {
                #[inline]
                fn $name<$($generics)*>(&self, $($arg: $type),*) -> $out {
                    let $d this = self;
                    $d inner.$name($($arg),*)
                }
            };
            ($name, $d select:ident) => {
                fn $name<$($generics)*>(&self, $($arg: $type),*) -> $out {
                    $d select!(self, |inner| inner.$name($($arg),*))
                }
            };
        )*}
        pub(crate) use one_signature as signature;
    };
}

signatures! { $
    fn dim[]() -> usize;
    fn validate[]() -> crate::Result<()>;

    fn width[]() -> usize;
    fn support[](column: usize) -> crate::data::Support;
    fn statistic[](x: &[f64], out: &mut [f64]) -> ();
    fn log_base_measure[](x: &[f64]) -> f64;
    fn is_natural[](theta: &[f64]) -> bool;
    fn is_logistic[]() -> bool;
    fn is_mean[](eta: &[f64]) -> bool;
    fn reference[](theta: &mut [f64]) -> ();

    fn log_partition[S: crate::numeric::Scalar](theta: &[S]) -> S;
    fn forward[](theta: &[f64], eta: &mut [f64]) -> ();
    fn fisher_mul[](theta: &[f64], v: &[f64], out: &mut [f64]) -> ();
    fn fisher_solve[](theta: &[f64], w: &[f64], out: &mut [f64]) -> crate::Result<()>;
    fn backward[](eta: &[f64], theta: &mut [f64]) -> crate::Result<()>;
    fn dual_potential[](eta: &[f64]) -> crate::Result<f64>;

    fn standard_count[]() -> usize;
    fn check_standard[](p: &[f64]) -> crate::Result<()>;
    fn renormalize[](p: &mut [f64]) -> ();
    fn standard_from_natural[](theta: &[f64], p: &mut [f64]) -> ();
    fn standard_to_natural[](p: &[f64], theta: &mut [f64]) -> crate::Result<()>;
    fn standard_from_mean[](eta: &[f64], p: &mut [f64]) -> crate::Result<()>;
    fn standard_to_mean[](p: &[f64], eta: &mut [f64]) -> ();
    fn standard_fisher_mul[](p: &[f64], v: &[f64], out: &mut [f64]) -> crate::Result<()>;
    fn is_normal[]() -> bool;
    fn latent_width[]() -> usize;
    fn observed_column[](index: usize) -> usize;
    fn log_density[](p: &[f64], x: &[f64]) -> f64;
    fn entropy[](p: &[f64]) -> crate::Result<f64>;
    fn relative_entropy[](p: &[f64], q: &[f64]) -> f64;
    fn create_fisher_rao_geometry[]() -> Box<dyn crate::family::FisherRaoGeometry>;
    fn interpolate_mean[](p: &[f64], q: &[f64], time: f64, out: &mut [f64]) -> crate::Result<()>;

    fn sum_count[]() -> usize;
    fn has_newton_step[]() -> bool;
    fn count_redundant_dimensions[]() -> usize;
    fn mismatch[](reference: &[f64], p: &[f64]) -> f64;
    fn centre_at[](x: &[f64], centre: &mut [f64]) -> ();
    fn estimate[](centre: &[f64], sums: SufficientStatistics<'_>, p: &mut [f64]) -> crate::Result<EstimateStatus>;
    fn apply_floor[](floor: VarianceFloor<'_>, p: &mut [f64], floored: &mut Vec<FlooredVariance>) -> ();
    fn write_gradient[](target: &[f64], p: &[f64], gradient: &mut [f64]) -> bool;
    fn compute_narrowing_gain[](p: &[f64], reference: &[f64]) -> f64;
    fn write_features[](x: &[f64], out: &mut Vec<f64>) -> ();
    fn sort_key[](p: &[f64], out: &mut Vec<f64>) -> ();
    fn describe[](p: &[f64], out: &mut Vec<Quantity>) -> ();
    fn displace[](p: &mut [f64], index: usize, change: f64) -> ();
    fn kernel[T: Real](layout: &batch::Layout<'_>) -> Box<dyn batch::Kernel<T>>;
    fn missing_data_kernel[T: Real](layout: &batch::Layout<'_>) -> Box<dyn batch::Kernel<T>>;
    fn supports_sparse_input[]() -> bool;
    fn list_missing_groups[](sizes: &mut Vec<usize>) -> ();
    fn expected_sums[](p: &[f64], centre: &[f64], out: &mut [f64]) -> ();
    fn column_formula[T: Real](p: &[f64]) -> Option<batch::ColumnFormula<T>>;

    fn constrain[S: crate::numeric::Scalar](free: &[S], theta: &mut [S]) -> ();
    fn unconstrain[S: crate::numeric::Scalar](theta: &[S], free: &mut [S]) -> ();
    fn loss[](free: &[f64], y: &[f64], differential: &mut [f64]) -> f64;
    fn standard_from_free[](free: &[f64], p: &mut [f64]) -> ();
    fn centre[](targets: Targets<'_>, free: &mut [f64]) -> crate::Result<()>;
    fn metric_mul[](free: &[f64], v: &[f64], out: &mut [f64]) -> ();
    fn kinds[](out: &mut Vec<Kind>) -> ();
    fn make_proper[](theta: &mut [f64]) -> ();

    fn draw_one[R: rand::Rng + ?Sized](p: &[f64], rng: &mut R, out: &mut [f64]) -> ();
    fn draw_many[R: rand::Rng + ?Sized](p: &[f64], rng: &mut R, out: &mut [f64]) -> ();
    fn count_totals[]() -> usize;
    fn write_mean[](p: &[f64], out: &mut [f64]) -> ();
    fn write_variance[](p: &[f64], out: &mut [f64]) -> ();
    fn write_mode[](p: &[f64], out: &mut [f64]) -> crate::Result<()>;
    fn cumulative[](p: &[f64], x: f64) -> f64;
    fn upper_cumulative[](p: &[f64], x: f64) -> f64;
    fn approximate_quantile[](p: &[f64], probability: f64, tail: crate::family::Tail) -> Option<f64>;
}

/// Implements all the family traits for a family on one column, by way of the family `$inner`.
macro_rules! delegate_family {
    ($type:ty, |$this:pat_param| $inner:expr) => {
        const _: () = {
            use $crate::family::*;
            use $crate::numeric::Real;

            impl $crate::geometry::Manifold for $type {
                delegate!(|$this| $inner; dim, validate);
            }

            impl ExponentialFamily for $type {
                delegate!(|$this| $inner; width, support, statistic, log_base_measure, is_natural, is_mean, reference);
                delegate!(|$this| $inner; is_logistic);
            }

            impl Legendre for $type {
                delegate!(|$this| $inner; log_partition, forward, fisher_mul, fisher_solve);
            }

            impl DuallyFlat for $type {
                delegate!(|$this| $inner; backward, dual_potential);
            }

            impl Parametrized for $type {
                delegate!(|$this| $inner; standard_count, check_standard, renormalize);
                delegate!(|$this| $inner; standard_from_natural, standard_to_natural);
                delegate!(|$this| $inner; standard_from_mean, standard_to_mean, standard_fisher_mul);
                delegate!(|$this| $inner; is_normal, log_density, entropy, relative_entropy);
                delegate!(|$this| $inner; create_fisher_rao_geometry, interpolate_mean);
            }

            impl Estimable for $type {
                $crate::family::verified_normalization!();
                delegate!(|$this| $inner; sum_count, centre_at, estimate, compute_narrowing_gain, write_features, sort_key);
                delegate!(|$this| $inner; apply_floor, write_gradient, supports_sparse_input);
                delegate!(|$this| $inner; describe, kernel, missing_data_kernel, expected_sums, column_formula);
            }

            impl Generative for $type {
                delegate!(|$this| $inner; draw_one, draw_many);
            }

            impl Moments for $type {
                delegate!(|$this| $inner; write_mean, write_variance, write_mode);
            }

            scalar_valued!($type);
        };
    };
}

pub(crate) use {delegate, delegate_family};
