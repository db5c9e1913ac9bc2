//! Sums over all the counts, at a cost that does not grow with their variance.

/// Terms whose logarithm is this far below the largest are omitted.
const NEGLIGIBLE_LOG_RATIO: f64 = 52.0;

/// A function that is not negligible this many counts above its mode is summed by quadrature.
const MAX_TERM_COUNT: f64 = 400.0;

/// A unimodal function on the counts `0..=last`, given by its logarithm, that extends smoothly to real
/// numbers. If it is wide, it must be negligible before `last`.
#[derive(Clone, Copy)]
pub(super) struct UnimodalFunction<F> {
    pub log: F,
    pub mode: f64,
    pub last: f64,
}

/// One term of a sum: `weight exp(log)` represents the function's mass around `x`.
pub(super) struct WeightedTerm {
    pub x: f64,
    pub log: f64,
    pub weight: f64,
}

impl<F: Fn(f64) -> f64> UnimodalFunction<F> {
    /// An integer number of steps from the mode, in direction `sign`, over which the logarithm decreases by
    /// at least `log_decrease` or the range ends. It is at most twice the smallest such number.
    pub fn find_extent(&self, sign: f64, log_decrease: f64) -> f64 {
        let (log_mode, max_steps) =
            ((self.log)(self.mode), if sign < 0.0 { self.mode } else { self.last - self.mode });
        let mut steps = 1.0;
        while steps <= max_steps
            && (self.log)(self.mode + sign * steps) - log_mode > -log_decrease
            && steps < f64::MAX
        {
            steps *= 2.0;
        }
        steps.min(max_steps + 1.0)
    }

    /// Weighted nodes for the sum of the function over all counts, or of its product with a smooth function.
    pub fn nodes(&self) -> Vec<WeightedTerm> {
        let node = |x: f64, weight: f64| WeightedTerm { x, log: (self.log)(x), weight };
        let mut nodes = vec![node(self.mode, 1.0)];
        let probe = self.mode + MAX_TERM_COUNT;
        if probe < self.last
            && (self.log)(probe) > (self.log)(self.mode + 2.0) - NEGLIGIBLE_LOG_RATIO
        {
            return self.compute_quadrature_nodes();
        }
        for sign in [-1.0, 1.0] {
            // The cutoff is relative to the term two steps out, since a sum may give the first two no weight.
            let mut log_cutoff = f64::NEG_INFINITY;
            for steps in 1.. {
                let x = self.mode + sign * f64::from(steps);
                let next = (0.0..=self.last).contains(&x).then(|| node(x, 1.0));
                let Some(next) = next.filter(|next| next.log > log_cutoff && x != self.mode) else {
                    break;
                };
                if steps == 2 {
                    log_cutoff = next.log - NEGLIGIBLE_LOG_RATIO;
                }
                nodes.push(next);
            }
        }
        nodes
    }

    /// Nodes for a wide function. A smooth step blends the direct sum over the first counts into the
    /// trapezoid rule in `log x`. For smooth functions both parts are exact up to rounding.
    fn compute_quadrature_nodes(&self) -> Vec<WeightedTerm> {
        let blend_weight = |x: f64| xsf::ndtr((x - 14.0) / 1.5);
        let direct_terms = (0..28).map(f64::from).map(|x| WeightedTerm {
            x,
            log: (self.log)(x),
            weight: blend_weight(28.0 - x),
        });
        let mut nodes: Vec<WeightedTerm> = direct_terms.collect();
        let start = self.mode.max(20.0);
        let step = (0.2 * self.find_extent(1.0, 0.5) / start).min(0.04);
        let step = if self.mode > 20.0 { step } else { 0.04 };
        let mut max_log_integrand = f64::NEG_INFINITY;
        for (sign, first_index) in [(1.0, 0), (-1.0, 1)] {
            for i in first_index.. {
                let x = start + start * (sign * step * f64::from(i)).exp_m1();
                let log = if (1.0..self.last.min(f64::MAX)).contains(&x) {
                    (self.log)(x)
                } else {
                    f64::NAN
                };
                max_log_integrand = max_log_integrand.max(log + x.ln());
                if log.is_nan() || log + x.ln() <= max_log_integrand - NEGLIGIBLE_LOG_RATIO {
                    break;
                }
                nodes.push(WeightedTerm { x, log, weight: step * x * blend_weight(x) });
            }
        }
        nodes
    }

    /// The expectation of `f(x, log p(x))`, if the function is a distribution.
    pub fn expect(&self, f: impl Fn(f64, f64) -> f64) -> f64 {
        let (mut total_mass, mut sum) = (0.0, 0.0);
        for WeightedTerm { x, log, weight } in self.nodes() {
            total_mass += weight * log.exp();
            sum += crate::numeric::special::times(weight * log.exp(), f(x, log));
        }
        sum / total_mass
    }

    pub fn entropy(&self) -> f64 {
        self.expect(|_, log| -log)
    }
}
