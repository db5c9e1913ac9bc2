//! Manifolds, charts and derivatives.

mod derivatives;
mod manifolds;
