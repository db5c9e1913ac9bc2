//! Variational inference, against exact posteriors and quadrature.

mod conjugate;
mod errors;
mod quadrature;
