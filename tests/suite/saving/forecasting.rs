//! Samples of structural models and latent dynamics.

use goal::Result;
use goal::prelude::*;

use super::Samples;

fn create_frame() -> Result<Frame> {
    let create_row = |step: u32| {
        [step * step % 7 + step / 8 + step % 3, step / 5 % 2, step * 5 % 4].map(f64::from)
    };
    Frame::new(["y", "x", "z"], &Vec::from_iter((0..40).map(create_row)))
}

pub fn add(samples: &mut Samples) -> Result<()> {
    let (frame, create_options) =
        (create_frame()?, || FitOptions::new().restarts(1).max_iterations(2));
    let class = Arima::new(1, 1, 1).seasonal(0, 0, 1, 3).with_formula("y ~ x");
    samples.add("arima", class.fit_with(&frame, create_options())?.model, |model| {
        Ok(vec![model.log_likelihood(&create_frame()?)?])
    });
    let class = Structural::of(GammaPoisson, "y ~ factor(x)")
        .slope()
        .seasonal(3)
        .harmonics(7.5, 1)
        .cycle(4.0..=9.0);
    samples.add("structural_counts", class.fit_with(&frame, create_options())?.model, |model| {
        Ok(vec![model.mean_log_likelihood(&create_frame()?)?])
    });
    let model =
        LatentDynamics::of(Poisson, 1).switching(2).fit_with(&frame, create_options())?.model;
    samples
        .add("latent_dynamics", model, |model| Ok(vec![model.log_likelihood(&create_frame()?)?]));
    let emission = GlmEmission::new(GammaPoisson, &matrix![0.5; -1.0])?
        .with_offset(&vector![1.0, 0.0])?
        .with_shapes(&[2.0, 5.0])?;
    let dynamics = Linear::new(&dmatrix![0.8], &dmatrix![0.1])?;
    samples.add(
        "glm_emission",
        StateSpace::new(dynamics.stationary()?, dynamics, emission)?,
        |model| Ok(vec![model.log_likelihood(&[[3, 0], [1, 2]])?]),
    );
    Ok(())
}
