//! Continuous distributions of one column.

use super::{Domain, distribution, sum_terms};
use crate::autodiff::Var;
use crate::numeric::special::HALF_LN_TAU;
use crate::numeric::special::bessel::{log_normalizer, resultant};

distribution! {
    /// A [`Normal`](crate::distributions::Normal), or several independent ones.
    Normal {
        /// The mean.
        mean,
        /// The variance, not the standard deviation.
        variance,
    }
}

impl Normal {
    /// The total log-density of `x`.
    #[track_caller]
    pub fn log_density(self, x: impl Into<Var>) -> Var {
        let (x, variance) =
            (x.into(), Domain::Positive.check_parameter("the variance", self.variance));
        let squares = (x - self.mean).square().component_div(variance);
        sum_terms(&[x, self.mean, variance], [-0.5 * squares, -0.5 * variance.ln() - HALF_LN_TAU])
    }
}

distribution! {
    /// A [`LogNormal`](crate::distributions::LogNormal).
    LogNormal {
        /// The mean of the logarithm.
        log_mean,
        /// The variance of the logarithm.
        log_variance,
    }
}

impl LogNormal {
    /// The total log-density of `x`.
    #[track_caller]
    pub fn log_density(self, x: impl Into<Var>) -> Var {
        let log = Domain::Positive.check_observation(x).ln();
        let jacobian = sum_terms(&[log, self.log_mean, self.log_variance], [log]);
        Normal::new(self.log_mean, self.log_variance).log_density(log) - jacobian
    }
}

distribution! {
    /// An [`Exponential`](crate::distributions::Exponential).
    Exponential {
        /// The reciprocal of the mean.
        rate,
    }
}

impl Exponential {
    /// The total log-density of `x`.
    #[track_caller]
    pub fn log_density(self, x: impl Into<Var>) -> Var {
        let x = Domain::NonNegative.check_observation(x);
        let rate = Domain::Positive.check_parameter("the rate", self.rate);
        sum_terms(&[x, rate], [rate.ln(), -x.component_mul(rate)])
    }
}

distribution! {
    /// A [`Gamma`](crate::distributions::Gamma).
    Gamma {
        /// The shape.
        shape,
        /// The reciprocal of the scale.
        rate,
    }
}

impl Gamma {
    /// The total log-density of `x`.
    #[track_caller]
    pub fn log_density(self, x: impl Into<Var>) -> Var {
        let x = Domain::Positive.check_observation(x);
        let shape = Domain::Positive.check_parameter("the shape", self.shape);
        let rate = Domain::Positive.check_parameter("the rate", self.rate);
        let normalizer = shape.component_mul(rate.ln()) - shape.ln_gamma();
        sum_terms(
            &[x, shape, rate],
            [x.ln().component_mul(shape - 1.0), -x.component_mul(rate), normalizer],
        )
    }
}

distribution! {
    /// An [`InverseGaussian`](crate::distributions::InverseGaussian).
    InverseGaussian {
        /// The mean.
        mean,
        /// The shape `λ`.
        shape,
    }
}

impl InverseGaussian {
    /// The total log-density of `x`.
    #[track_caller]
    pub fn log_density(self, x: impl Into<Var>) -> Var {
        let x = Domain::Positive.check_observation(x);
        let mean = Domain::Positive.check_parameter("the mean", self.mean);
        let shape = Domain::Positive.check_parameter("the shape", self.shape);
        let deviance = (x - mean).component_div(mean).square().component_div(x);
        let terms =
            [-0.5 * deviance.component_mul(shape), -1.5 * x.ln(), 0.5 * shape.ln() - HALF_LN_TAU];
        sum_terms(&[x, mean, shape], terms)
    }
}

distribution! {
    /// A [`Beta`](crate::distributions::Beta).
    Beta {
        /// The concentration at 1.
        alpha,
        /// The concentration at 0.
        beta,
    }
}

impl Beta {
    /// The total log-density of `x`.
    #[track_caller]
    pub fn log_density(self, x: impl Into<Var>) -> Var {
        let x = Domain::Unit.check_observation(x);
        let alpha = Domain::Positive.check_parameter("alpha", self.alpha);
        let beta = Domain::Positive.check_parameter("beta", self.beta);
        let normalizer = (alpha + beta).ln_gamma() - alpha.ln_gamma() - beta.ln_gamma();
        let terms =
            [x.ln().component_mul(alpha - 1.0), (-x).ln_1p().component_mul(beta - 1.0), normalizer];
        sum_terms(&[x, alpha, beta], terms)
    }
}

distribution! {
    /// A [`VonMises`](crate::distributions::VonMises).
    VonMises {
        /// The mean direction, in radians.
        mean,
        /// The concentration `κ`.
        concentration,
    }
}

impl VonMises {
    /// The total log-density of the angles `x`.
    #[track_caller]
    pub fn log_density(self, x: impl Into<Var>) -> Var {
        let (x, kappa) = (
            x.into(),
            Domain::NonNegative.check_parameter("the concentration", self.concentration),
        );
        // `log I₀(κ) - κ` and `1 - cos` do not cancel at a large concentration.
        let scaled_normalizer = kappa.map_pointwise("the von Mises normalizer", |kappa| {
            [log_normalizer(2.0, kappa).1, -resultant(2.0, kappa).deficit]
        });
        let versine = 2.0 * (0.5 * (x - self.mean)).sin().square();
        sum_terms(
            &[x, self.mean, kappa],
            [-versine.component_mul(kappa), -scaled_normalizer - 2.0 * HALF_LN_TAU],
        )
    }
}
