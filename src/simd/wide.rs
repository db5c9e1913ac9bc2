//! Instructions that only AVX-512 has, for `f64`. Each gives `None` at any other level or precision.

use super::dispatch::*;

/// Whether the level is AVX-512 and `T` is `f64`.
#[inline(always)]
pub(super) const fn is_wide_double<S: Simd, T: Real>() -> bool {
    cfg!(target_arch = "x86_64") && is_wide::<S>() && size_of::<T>() == 8
}

/// Defines a function of one vector by a formula in intrinsics.
macro_rules! instruction {
    ($(#[$doc:meta])* fn $name:ident($level:ident, $x:ident) $body:block) => {
        $(#[$doc])*
        #[inline(always)]
        pub(super) fn $name<S: Simd, T: Real>($x: Lanes<T, S>) -> Option<Lanes<T, S>> {
            #[cfg(target_arch = "x86_64")]
            if const { is_wide_double::<S, T>() } {
                use std::arch::x86_64::*;

                use fearless_simd::{Avx512, SimdFrom, f64x8};

                use super::tile::unrolled;

                fearless_simd::kernel!(
                    #[inline(always)]
                    fn apply($level: Avx512, $x: f64x8<Avx512>) -> f64x8<Avx512> {
                        f64x8::simd_from($level, $body)
                    }
                );
                let level = $x.token().level().as_avx512()?;
                let y = apply(level, f64x8::from_slice(level, &unrolled!(8, |i| $x[i].f64())));
                return Some(Lanes::<T, S>::from_slice($x.token(), &unrolled!(8, |i| T::of(y[i]))));
            }
            let _ = $x;
            None
        }
    };
}

instruction!(
    /// `1 / √x` to 14 bits.
    fn estimate_inverse_sqrt(level, x) {
        _mm512_rsqrt14_pd(x.into())
    }
);

instruction!(
    /// `2^(i / 16)`, where `i` is the lowest four bits of `x`, with `i << 48` subtracted from its bit pattern.
    /// Adding `x.to_bits() << 48` then cancels that term and sets the exponent.
    fn exp2_sixteenths(level, x) {
        const TABLE: [f64; 16] = {
            use std::f64::consts::SQRT_2;
            let mut table = [
                1.0, 1.044_273_782_427_413_8, 1.090_507_732_665_257_7, 1.138_788_634_756_691_6,
                1.189_207_115_002_721, 1.241_857_812_073_484, 1.296_839_554_651_009_6, 1.354_255_546_936_892_7,
                SQRT_2, 1.476_826_145_939_499_3, 1.542_210_825_407_940_7, 1.610_490_331_949_254_3,
                1.681_792_830_507_429, 1.756_252_160_373_299_5, 1.834_008_086_409_342_4, 1.915_206_561_397_147_4,
            ];
            let mut i = 0;
            while i < 16 {
                table[i] = f64::from_bits(table[i].to_bits() - ((i as u64) << 48));
                i += 1;
            }
            table
        };
        let low = f64x8::from_slice(level, &TABLE[..8]);
        let high = f64x8::from_slice(level, &TABLE[8..]);
        _mm512_permutex2var_pd(low.into(), x.to_bits().into(), high.into())
    }
);
