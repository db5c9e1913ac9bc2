//! Optimizers and `minimize`.

mod convergence;
mod curved;
mod losses;
mod minimize;
mod optimizers;
mod progress;
