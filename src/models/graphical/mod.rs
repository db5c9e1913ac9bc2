//! The sampler, the likelihood and the fit of a [`GraphHarmonium`](crate::harmonium::GraphHarmonium).

mod chains;
mod family;
mod likelihood;
mod sampler;
mod summation;
mod training;
mod whitening;
