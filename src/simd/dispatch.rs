//! Choosing the instruction set, and the few operations that every kernel shares.

use std::sync::LazyLock;

use fearless_simd::Level;
pub(crate) use fearless_simd::prelude::*;

pub(crate) use crate::numeric::Real;

/// The widest vector of `T`s at level `S`.
pub(crate) type Lanes<T, S> = <T as SimdFloatElement>::Native<S>;

/// The best level of this processor, or the lower one that `GOAL_SIMD` asks for.
pub(crate) static LEVEL: LazyLock<Level> = LazyLock::new(|| {
    let best = Level::new();
    match std::env::var("GOAL_SIMD").as_deref() {
        Ok("baseline") => Level::baseline(),
        #[cfg(target_arch = "x86_64")]
        Ok("avx2") => best.as_avx2().map_or(best, Level::Avx2),
        _ => best,
    }
});

/// The vector instructions in use: `"avx512"`, `"avx2"` or `"baseline"` (SSE2, NEON).
///
/// Setting the environment variable `GOAL_SIMD` to one of the last two restricts a process to it.
pub fn instruction_set() -> &'static str {
    match *LEVEL {
        #[cfg(target_arch = "x86_64")]
        Level::Avx512(_) => "avx512",
        #[cfg(target_arch = "x86_64")]
        Level::Avx2(_) => "avx2",
        _ => "baseline",
    }
}

/// Evaluates `$call` with `$simd` as the token of the level in use. SSE4.2 runs as SSE2, which
/// saves building a fourth copy of every kernel.
macro_rules! with_level {
    ($simd:ident => $call:expr) => {{
        let level = *$crate::simd::dispatch::LEVEL;
        #[cfg(target_arch = "x86_64")]
        if let Some($simd) = level.as_avx512() {
            $simd.vectorize(#[inline(always)] || $call)
        } else if let Some($simd) = level.as_avx2() {
            $simd.vectorize(#[inline(always)] || $call)
        } else {
            let $simd = level.as_sse2().expect("x86-64 includes SSE2");
            $call
        }
        #[cfg(not(target_arch = "x86_64"))]
        fearless_simd::dispatch!(level, $simd => $call)
    }};
}

/// Defines `fn name<T: Real>(arguments)` from a body that also has a level `S` and its token.
///
/// The body is built here for `f32` and `f64`, not again in each crate that calls it. Whatever it
/// calls on vectors must be `#[inline(always)]`, closures too, or it runs many times slower.
macro_rules! kernel {
    ($(#[$doc:meta])* $vis:vis fn $name:ident($simd:ident: S $(, $arg:ident: $type:ty)* $(,)?) $(-> $out:ty)? $body:block) => {
        $(#[$doc])*
        $vis fn $name<T: Real>($($arg: $type),*) $(-> $out)? {
            #[inline(always)]
            fn body<S: Simd, T: Real>($simd: S, $($arg: $type),*) $(-> $out)? $body

            let instances: [&dyn std::any::Any; 2] = [
                {
                    type T = f64;
                    #[inline(never)]
                    fn double($($arg: $type),*) $(-> $out)? {
                        $crate::simd::dispatch::with_level!($simd => body::<_, T>($simd, $($arg),*))
                    }
                    &(double as fn($($type),*) $(-> $out)?)
                },
                {
                    type T = f32;
                    #[inline(never)]
                    fn single($($arg: $type),*) $(-> $out)? {
                        $crate::simd::dispatch::with_level!($simd => body::<_, T>($simd, $($arg),*))
                    }
                    &(single as fn($($type),*) $(-> $out)?)
                },
            ];
            let instance = instances[usize::from(size_of::<T>() == 4)];
            let instance: &fn($($type),*) $(-> $out)? = instance.downcast_ref().expect("T is f32 or f64");
            instance($($arg),*)
        }
    };
}

/// [`kernel!`] for a body that has no `T`.
macro_rules! plain_kernel {
    ($(#[$doc:meta])* $vis:vis fn $name:ident($simd:ident: S $(, $arg:ident: $type:ty)* $(,)?) $(-> $out:ty)? $body:block) => {
        $(#[$doc])*
        #[inline(never)]
        $vis fn $name($($arg: $type),*) $(-> $out)? {
            #[inline(always)]
            fn body<S: Simd>($simd: S, $($arg: $type),*) $(-> $out)? $body

            $crate::simd::dispatch::with_level!($simd => body($simd, $($arg),*))
        }
    };
}

pub(crate) use {kernel, plain_kernel, with_level};

/// The number of `T`s in a vector at level `S`.
#[inline(always)]
pub(crate) const fn lanes<S: Simd, T: Real>() -> usize {
    <Lanes<T, S> as SimdBase<S>>::LEN
}

/// Whether the level has 64-byte vectors, and with them 32 registers for a kernel's tile.
#[inline(always)]
pub(crate) const fn is_wide<S: Simd>() -> bool {
    lanes::<S, f64>() == 8
}

#[inline(always)]
pub(crate) fn splat<S: Simd, T: Real>(simd: S, x: T) -> Lanes<T, S> {
    Lanes::<T, S>::splat(simd, x)
}

/// A vector with `x`, converted to `T`, in every lane.
#[inline(always)]
pub(crate) fn constant<S: Simd, T: Real>(simd: S, x: f64) -> Lanes<T, S> {
    splat(simd, T::of(x))
}

#[inline(always)]
pub(crate) fn load<S: Simd, T: Real>(simd: S, source: &[T], offset: usize) -> Lanes<T, S> {
    Lanes::<T, S>::from_slice(simd, &source[offset..][..lanes::<S, T>()])
}

#[inline(always)]
pub(crate) fn store<S: Simd, T: Real>(value: Lanes<T, S>, destination: &mut [T], offset: usize) {
    value.store_slice(&mut destination[offset..][..lanes::<S, T>()]);
}

/// The offset of each complete vector in `count` elements.
#[inline(always)]
pub(crate) fn vectors<S: Simd, T: Real>(count: usize) -> impl Iterator<Item = usize> {
    (0..count / lanes::<S, T>()).map(|i| i * lanes::<S, T>())
}
