//! Mixtures: their criteria, tests, noise component and held parameters.

mod holding;
mod icl;
mod noise;
mod size_test;
mod structures;
