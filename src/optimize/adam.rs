//! Adam (Kingma and Ba, 2014).

use super::gradient::{ensure_state_size, require_decay, transport_state};
use super::optimizer::take_step;
use super::space::{Space, TypedSpace, convert_into};
use super::{Optimizer, OptimizerStep};
use crate::Result;
use crate::error::{in_range, require_positive};
use crate::geometry::{Cotangent, Point, Smooth, Tangent, require_same};
use crate::linalg::vector::dot;
use crate::numeric::{Buffer, Real, parallel, with_scratch, zeros};
use crate::simd::adam::{MAX_NARROW_SQUARE, NARROW_RUN, sum_squares, update, update_narrow};

/// The number of coordinates in one parallel task.
const COORDINATES_PER_TASK: usize = 1 << 16;

/// Moves each coordinate by `-rate m / (√v + epsilon)`, where `m` and `v` are unbiased running
/// averages of `df` and of its square.
///
/// On a curved manifold, `m` averages Riemannian gradients. The coordinates that the manifold constrains or
/// rescales share one `v`, from the gradient's norm, so that steps do not depend on their scale or basis.
#[derive(Clone, Debug, PartialEq)]
pub struct Adam<T = f64> {
    pub(super) rate: f64,
    pub(super) decays: [f64; 2],
    pub(super) epsilon: f64,
    /// Each decay to the power of the steps so far.
    pub(super) powers: [f64; 2],
    /// Whether the squared norm of every `df` so far is below `MAX_NARROW_SQUARE`, and so fits in `f32`.
    pub(super) is_narrow: bool,
    pub(super) averages: Buffer<T>,
    pub(super) squares: Buffer<T>,
}

impl<T: Real> Adam<T> {
    /// Adam at a positive `rate`, with decays of 0.9 and 0.999 and an epsilon of 1e-8.
    pub fn new(rate: f64) -> Self {
        let (averages, squares) = (Buffer::new(), Buffer::new());
        Self {
            rate,
            decays: [0.9, 0.999],
            epsilon: 1e-8,
            powers: [1.0; 2],
            is_narrow: true,
            averages,
            squares,
        }
    }

    /// Sets the decay rates of the running averages of `df` (`first`) and of its square (`second`).
    #[must_use]
    pub fn decays(self, first: f64, second: f64) -> Self {
        Self { decays: [first, second], ..self }
    }

    /// Sets the size of gradient below which steps shrink.
    #[must_use]
    pub fn epsilon(self, epsilon: f64) -> Self {
        Self { epsilon, ..self }
    }
}

impl<T: Real> Adam<T> {
    /// Changes the rate, and keeps the averages.
    pub(crate) fn set_rate(&mut self, rate: f64) {
        self.rate = rate;
    }

    pub(super) fn check_settings(&self) -> Result<()> {
        require_positive("the rate", self.rate)?;
        require_positive("epsilon", self.epsilon)?;
        (self.decays.iter()).try_for_each(|&decay| require_decay("each decay", decay))
    }

    /// Validates a step whose gradient has `squared_norm`, and counts it. Returns the factor on `m` and the
    /// term added to `√v`.
    fn begin_step(&mut self, coordinate_count: usize, squared_norm: f64) -> Result<[f64; 2]> {
        self.check_settings()?;
        ensure_state_size(&mut self.averages, coordinate_count)?;
        ensure_state_size(&mut self.squares, coordinate_count)?;
        let squared_norm = in_range("the square of the differential", squared_norm)?;
        self.is_narrow &= squared_norm < MAX_NARROW_SQUARE;
        self.powers = [0, 1].map(|i| {
            Some(self.powers[i] * self.decays[i]).filter(|&power| power > 1e-20).unwrap_or(0.0)
        });
        // Both bias corrections fold into two constants, which leaves one square root and one division.
        let [first_correction, second_correction] = self.powers.map(|power| 1.0 - power);
        Ok([
            -self.rate * second_correction.sqrt() / first_correction,
            self.epsilon * second_correction.sqrt(),
        ])
    }

    /// [`add_step`](Self::add_step) on a manifold that may be curved. `out` must be zero.
    fn write_step(&mut self, space: &dyn Space, at: &[f64], df: &[T], out: &mut [T]) -> Result<()> {
        with_scratch([at.len(); 3], |[probe, differential, gradient]| {
            // A coordinate is free if projection and preconditioning keep it, for a vector in general position.
            let get_probe = |index: usize| 1.0 + 1.0 / (std::f64::consts::PI + index as f64);
            probe.iter_mut().enumerate().for_each(|(index, x)| *x = get_probe(index));
            space.project(at, probe);
            space.precondition(at, probe)?;
            let is_shared = |index: &usize| probe[*index] != get_probe(*index);
            let shared_count = (0..at.len()).filter(is_shared).count();
            if shared_count == 0 {
                return self.add_step(df, out);
            }
            convert_into(df, differential);
            space.project(at, differential);
            gradient.copy_from_slice(differential);
            space.precondition(at, gradient)?;
            let shared_sum: f64 =
                (0..at.len()).filter(is_shared).map(|i| differential[i] * gradient[i]).sum();
            let shared_square = shared_sum.abs() / shared_count as f64;
            let [scale, epsilon] =
                self.begin_step(at.len(), shared_square + sum_squares(gradient))?;
            let [first_decay, second_decay] = self.decays;
            for (index, g) in gradient.iter_mut().enumerate() {
                let square = if is_shared(&index) { shared_square } else { *g * *g };
                let m = first_decay * self.averages[index].f64() + (1.0 - first_decay) * *g;
                let v = second_decay * self.squares[index].f64() + (1.0 - second_decay) * square;
                (self.averages[index], self.squares[index]) = (T::of(m), T::of(v));
                *g = scale * m / (v.sqrt() + epsilon);
            }
            space.project(at, gradient);
            // Momentum that points uphill and out of the domain would shorten every step until it had decayed.
            if dot(gradient, differential) > 0.0 && !space.try_retract(at, gradient, 1.0, probe) {
                self.averages.fill(T::of(0.0));
            }
            convert_into(gradient, out);
            Ok(())
        })
    }

    /// Updates the running averages with `df`, and adds the step to `out`. An error leaves both unchanged.
    fn add_step(&mut self, df: &[T], out: &mut [T]) -> Result<()> {
        let coordinate_count = df.len();
        let scales = self.begin_step(coordinate_count, sum_squares(df))?;
        // In this range of `epsilon`, the floor that `update_narrow` adds to `v` is far below `epsilon²`.
        let (decays, is_narrow) = (
            self.decays,
            self.is_narrow && size_of::<T>() == 8 && (1e-9..1e9).contains(&self.epsilon),
        );
        let update = |df: &[T], m: &mut [T], v: &mut [T], out: &mut [T]| {
            let narrow_length = if is_narrow { df.len() / NARROW_RUN * NARROW_RUN } else { 0 };
            if narrow_length > 0 {
                // `T` is `f64` here, so these calls pass the slices through without copying.
                T::widened(&df[..narrow_length], |df| {
                    T::written(&mut m[..narrow_length], |m| {
                        T::written(&mut v[..narrow_length], |v| {
                            T::written(&mut out[..narrow_length], |out| {
                                update_narrow(df, decays, scales, m, v, out)
                            })
                        })
                    })
                });
            }
            update(
                &df[narrow_length..],
                decays,
                scales,
                &mut m[narrow_length..],
                &mut v[narrow_length..],
                &mut out[narrow_length..],
            );
        };
        if coordinate_count <= COORDINATES_PER_TASK {
            update(df, &mut self.averages, &mut self.squares, out);
        } else {
            let moment_chunks = self
                .averages
                .chunks_mut(COORDINATES_PER_TASK)
                .zip(self.squares.chunks_mut(COORDINATES_PER_TASK));
            let chunks = df
                .chunks(COORDINATES_PER_TASK)
                .zip(moment_chunks)
                .zip(out.chunks_mut(COORDINATES_PER_TASK));
            parallel::for_each(chunks, |((df, (m, v)), out)| update(df, m, v, out));
        }
        Ok(())
    }
}

impl<C, M: Smooth<C>, T: Real> Optimizer<C, M, T> for Adam<T> {
    fn direction(
        &mut self,
        point: &Point<C, M, T>,
        df: &Cotangent<C, M, T>,
    ) -> Result<Tangent<C, M, T>> {
        let mut out = zeros(df.coords().len());
        require_same(point.manifold(), df.manifold())?;
        let space = TypedSpace::<C, M, T>::new(point.manifold());
        match space.is_boundless() {
            true => self.add_step(df.coords(), &mut out)?,
            false => point.read(|at| self.write_step(&space, at, df.coords(), &mut out))?,
        }
        Tangent::finite(df.manifold(), out)
    }

    fn transport(&mut self, from: &Point<C, M, T>, to: &Point<C, M, T>) {
        transport_state(from, to, &mut self.averages);
    }

    fn step(
        &mut self,
        point: &mut Point<C, M, T>,
        df: &Cotangent<C, M, T>,
    ) -> Result<OptimizerStep> {
        require_same(point.manifold(), df.manifold())?;
        // Under this bound a step cannot overflow a finite coordinate, so it is applied in place.
        if point.manifold().is_boundless()
            && self.rate <= 1e10 * self.epsilon * (1.0 - self.decays[0])
        {
            return self
                .add_step(df.coords(), point.coords_mut())
                .map(|()| OptimizerStep { fraction: 1.0 });
        }
        take_step(self, point, df)
    }
}
