//! Families on finitely many outcomes: the square roots of the probabilities lie on a sphere.

use std::f64::consts::PI;

use super::compute_norm;
use crate::Result;
use crate::family::{FisherRaoGeometry, create_domain_exit_error};
use crate::numeric::special::{arg_max, log_probabilities, normalize_logs};
use crate::numeric::{Buffer, divide_or, zeros};

/// The positive orthant of a sphere of radius `2 √trial_count`.
///
/// Standard coordinates are log-probabilities, or one logit if `is_logit`.
pub(crate) struct Orthant {
    pub trial_count: f64,
    pub is_logit: bool,
}

/// The log-probabilities of success and of failure.
fn expand_logit(logit: f64) -> Buffer {
    log_probabilities(logit).into_iter().rev().collect()
}

/// Writes the normalized logarithms of `(weights[0] e^(power p) + weights[1] e^(power q))^(1 / power)`. Fails
/// if a sum is negative.
fn combine(p: &[f64], q: &[f64], weights: [f64; 2], power: f64, out: &mut [f64]) -> Result<()> {
    for (out, (&p, &q)) in out.iter_mut().zip(p.iter().zip(q)) {
        let largest = p.max(q).max(f64::MIN);
        let terms = [(p, weights[0]), (q, weights[1])]
            .map(|(log, weight)| weight * (power * (log - largest)).exp());
        if terms[0] + terms[1] < 0.0 {
            return Err(create_domain_exit_error());
        }
        *out = largest + (terms[0] + terms[1]).ln() / power;
    }
    normalize_logs(out);
    Ok(())
}

/// Writes the log-probabilities of the mixture `(1 - time) p + time q`.
pub(crate) fn mix_log_probabilities(
    p: &[f64],
    q: &[f64],
    time: f64,
    out: &mut [f64],
) -> Result<()> {
    combine(p, q, [1.0 - time, time], 1.0, out)
}

/// The logit of the mixture of two outcomes with the logits `p` and `q`.
pub(crate) fn mix_logits(p: f64, q: f64, time: f64) -> Result<f64> {
    let mut logs = [0.0; 2];
    mix_log_probabilities(&expand_logit(p), &expand_logit(q), time, &mut logs)?;
    Ok(logs[0] - logs[1])
}

/// The angle between the square roots of two distributions, from the chord, which does not cancel.
fn compute_angle(p: &[f64], q: &[f64]) -> f64 {
    let differences = (p.iter().zip(q).filter(|(p, q)| p != q))
        .map(|(p, q)| (0.5 * p.max(*q)).exp() * (-0.5 * (p - q).abs()).exp_m1());
    2.0 * (0.5 * compute_norm(differences)).asin()
}

impl Orthant {
    fn read_logs(&self, p: &[f64]) -> Buffer {
        if self.is_logit { expand_logit(p[0]) } else { Buffer::from(p) }
    }

    fn write_logs(&self, logs: &[f64], out: &mut [f64]) {
        if self.is_logit { out[0] = logs[0] - logs[1] } else { out.copy_from_slice(logs) }
    }
}

impl FisherRaoGeometry for Orthant {
    fn exp(&self, p: &[f64], velocity: &[f64], out: &mut [f64]) -> Result<()> {
        let mut logs = self.read_logs(p);
        // The rates of change of the log-probabilities. The shift avoids cancellation near a vertex.
        let origin = velocity.get(arg_max(logs.iter().copied())).copied().unwrap_or(0.0);
        let mut rates: Buffer = velocity.iter().chain(&[0.0]).map(|v| v - origin).collect();
        let mean: f64 = rates.iter().zip(&logs).map(|(rate, log)| rate * log.exp()).sum();
        rates.iter_mut().for_each(|rate| *rate -= mean);
        let speeds = rates.iter().zip(&logs).map(|(rate, log)| rate * (0.5 * log).exp());
        let angle = 0.5 * compute_norm(speeds);
        let (sinc, versine) =
            (divide_or(angle.sin(), angle, 1.0), 2.0 * (0.5 * angle).sin().powi(2));
        for (log, rate) in logs.iter_mut().zip(&rates) {
            let relative_change = 0.5 * sinc * rate - versine;
            if angle >= PI || relative_change < -1.0 {
                return Err(create_domain_exit_error());
            }
            *log += 2.0 * relative_change.ln_1p();
        }
        normalize_logs(&mut logs);
        self.write_logs(&logs, out);
        Ok(())
    }

    fn log(&self, p: &[f64], q: &[f64], velocity: &mut [f64]) -> Result<()> {
        let (p, q) = (self.read_logs(p), self.read_logs(q));
        let angle = compute_angle(&p, &q);
        let compute_change = |i: usize| (0.5 * (q[i] - p[i])).exp_m1();
        let (scale, last) = (2.0 * divide_or(angle, angle.sin(), 1.0), compute_change(p.len() - 1));
        (velocity.iter_mut().enumerate())
            .for_each(|(i, v)| *v = scale * (compute_change(i) - last));
        Ok(())
    }

    fn distance(&self, p: &[f64], q: &[f64]) -> Result<f64> {
        Ok(2.0 * self.trial_count.sqrt() * compute_angle(&self.read_logs(p), &self.read_logs(q)))
    }

    fn interpolate(&self, p: &[f64], q: &[f64], time: f64, out: &mut [f64]) -> Result<()> {
        let (p, q) = (self.read_logs(p), self.read_logs(q));
        let angle = compute_angle(&p, &q);
        if time.abs() * angle >= PI {
            return Err(create_domain_exit_error());
        }
        let weights = [1.0 - time, time].map(|t| divide_or((t * angle).sin(), angle.sin(), t));
        let mut logs = zeros(p.len());
        combine(&p, &q, weights, 0.5, &mut logs)?;
        self.write_logs(&logs, out);
        Ok(())
    }
}
