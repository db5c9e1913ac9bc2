//! Draws and moments of the Wishart family.

use nalgebra::allocator::Allocator;
use nalgebra::{DefaultAllocator, Dim, OMatrix};
use rand::Rng;

use super::{Wishart, compute_mean};
use crate::distributions::normal::triangle;
use crate::distributions::positive::draw_gamma;
use crate::family::{Generative, Moments, Valued};
use crate::numeric::linalg::add_scaled;
use crate::numeric::{Real, zeros};
use crate::simd::noise::fill_normal;
use crate::{Error, Result};

impl<D: Dim> Generative for Wishart<D> {
    crate::family::one_of_many!();

    /// Bartlett's decomposition: `X = L A Aᵀ Lᵀ / ν`, where the lower triangular `A` has chi draws on its diagonal
    /// and normal ones below. Each operation covers one entry of all the draws.
    fn draw_many<R: Rng + ?Sized>(&self, p: &[f64], rng: &mut R, out: &mut [f64]) {
        let (d, lower, row_count) = (self.order(), &p[1..], out.len() / self.order().pow(2));
        let get_range = |index: usize| index * row_count..(index + 1) * row_count;
        let (mut noise, mut column) = (zeros(row_count), zeros(d * row_count));
        out.fill(0.0);
        for k in 0..d {
            column.fill(0.0);
            for j in k..d {
                if j == k {
                    draw_gamma(0.5 * (p[0] - k as f64), 0.5, rng, &mut noise);
                    noise.iter_mut().for_each(|x| *x = x.sqrt());
                } else {
                    fill_normal(rng, &mut noise);
                }
                for i in j..d {
                    add_scaled(&mut column[get_range(i)], lower[j * d + i] / p[0].sqrt(), &noise);
                }
            }
            for (i, j) in triangle(d).filter(|&(i, _)| i >= k) {
                let factors = column[get_range(i)].iter().zip(&column[get_range(j)]);
                (out[get_range(i * d + j)].iter_mut().zip(factors))
                    .for_each(|(out, (a, b))| *out += a * b);
            }
        }
        triangle(d)
            .for_each(|(i, j)| out.copy_within(get_range(i * d + j), (j * d + i) * row_count));
    }
}

impl<D: Dim> Valued for Wishart<D>
where
    DefaultAllocator: Allocator<D, D>,
{
    type Value<T: Real> = OMatrix<T, D, D>;

    fn value<T: Real>(&self, values: &[f64]) -> Self::Value<T> {
        OMatrix::from_iterator_generic(self.order, self.order, values.iter().map(|&x| T::of(x)))
    }
}

impl<D: Dim> Moments for Wishart<D>
where
    Self: Valued,
{
    fn write_mean(&self, p: &[f64], out: &mut [f64]) {
        out.copy_from_slice(compute_mean(p, self.order()).as_slice());
    }

    fn write_variance(&self, p: &[f64], out: &mut [f64]) {
        let mean = compute_mean(p, self.order());
        let variance =
            mean.map_with_location(|i, j, x| (x * x + mean[(i, i)] * mean[(j, j)]) / p[0]);
        out.copy_from_slice(variance.as_slice());
    }

    fn write_mode(&self, p: &[f64], out: &mut [f64]) -> Result<()> {
        let (d, excess) = (self.order(), p[0] - (self.order() + 1) as f64);
        out.copy_from_slice((compute_mean(p, d) * (excess.max(0.0) / p[0])).as_slice());
        let reason = "with fewer than d + 1 degrees of freedom, the density is infinite at every singular matrix";
        if excess >= 0.0 || d == 1 { Ok(()) } else { Err(Error::boundary(reason)) }
    }
}
