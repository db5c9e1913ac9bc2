//! Drawing observations from a mixture.

use nalgebra::Dim;
use rand::Rng;

use super::Mixture;
use crate::family::*;
use crate::numeric::Real;

impl<F: Generative, K: Dim> Generative for Mixture<F, K> {
    crate::family::one_of_many!();
    delegate!(|mixture| mixture.observable(); count_totals);

    fn draw_many<R: Rng + ?Sized>(&self, p: &[f64], rng: &mut R, out: &mut [f64]) {
        self.draw_given_totals(p, &[], rng, out);
    }

    fn append_totals(&self, x: &[f64], out: &mut Vec<f64>) {
        self.observable().append_totals(x, out);
    }

    fn draw_given_totals<R: Rng + ?Sized>(
        &self,
        p: &[f64],
        totals: &[f64],
        rng: &mut R,
        out: &mut [f64],
    ) {
        let (rows, width) = (out.len() / self.width(), self.observable().width());
        let (values, labels) = out.split_at_mut(rows * width);
        let (components, log_weights) = self.split(p);
        self.latent().draw_many(log_weights, rng, labels);
        let mut members = vec![Vec::new(); self.k()];
        (labels.iter().enumerate()).for_each(|(row, &label)| members[label as usize].push(row));
        for (component, members) in
            components.zip(&members).filter(|(_, members)| !members.is_empty())
        {
            let mut draws = vec![0.0; members.len() * width];
            let gather = |column| members.iter().map(move |&row| totals[column * rows + row]);
            match Vec::from_iter((0..totals.len() / rows).flat_map(gather)).as_slice() {
                [] => self.observable().draw_many(component, rng, &mut draws),
                totals => self.observable().draw_given_totals(component, totals, rng, &mut draws),
            }
            for (column, draws) in
                values.chunks_exact_mut(rows).zip(draws.chunks_exact(members.len()))
            {
                (members.iter().zip(draws)).for_each(|(&row, &draw)| column[row] = draw);
            }
        }
    }
}

impl<F: Valued, K: Dim> Valued for Mixture<F, K> {
    type Value<T: Real> = F::Value<T>;

    fn value<T: Real>(&self, values: &[f64]) -> F::Value<T> {
        self.observable().value(values)
    }
}
