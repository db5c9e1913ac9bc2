//! Reverse-mode differentiation of matrix expressions.
//!
//! [`Loss::new`] calls a function once, on symbolic [`Var`]s, and compiles the operations that it records.
//! Each evaluation then gives the value and the whole gradient for a few times the cost of the value.
//!
//! ```
//! use goal::prelude::*;
//!
//! let (inputs, targets) = (dmatrix![1.0, 0.0; 1.0, 1.0; 1.0, 2.0], dvector![1.0, 3.0, 5.0]);
//! let start = Euclidean::new(2).cartesian([0.0, 0.0])?;
//! let loss = Loss::new(&start, |weights| (&inputs * weights - &targets).norm_squared())?;
//!
//! let (value, df) = loss.evaluate(&start)?;
//! assert_eq!((value, df.coords()), (35.0, &[-18.0, -26.0][..]));
//!
//! let found = minimize(start, Lbfgs::new(), |p| loss.evaluate(p))?;
//! assert_relative_eq!(found.point.coords(), &[1.0, 2.0][..], epsilon = 1e-8);
//! # Ok::<(), goal::Error>(())
//! ```

mod aliases;
mod batch;
mod graph;
mod loss;
mod operation;
mod operations;
mod parts;
mod passes;
mod program;
mod step;
#[cfg(test)]
mod tests;
mod var;

pub use loss::Loss;
pub use parts::Differentiable;
pub(crate) use program::Program;
pub use var::Var;
