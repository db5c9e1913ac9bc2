//! Samples of the regression models.

use goal::Result;
use goal::prelude::*;

use super::Samples;

fn create_frame() -> Result<Frame> {
    let create_row = |row: u32| {
        let (x, noise) = (f64::from(row * 7 % 13) / 4.0, f64::from(row * row % 11) / 10.0);
        [
            f64::from(row / 10 % 2) * 4.0 + x + noise,
            f64::from(row * row % 7 * (row % 3)),
            x,
            f64::from(row % 2),
            f64::from(row / 5),
        ]
    };
    Frame::new(["y", "count", "x", "arm", "group"], &Vec::from_iter((0..60).map(create_row)))?
        .with_categorical(["arm"])
}

pub fn add(samples: &mut Samples) -> Result<()> {
    let frame = create_frame()?;
    let glm = Glm::of(Hurdle(ResponseFamily::Poisson), "count ~ arm + spline(x, 2) | arm");
    let model =
        glm.with_link(LinkFunction::Softplus).with_penalty(Penalty::ridge(0.1)).fit(&frame)?.model;
    samples.add("glm", model, |model| {
        Ok(model.predict_means(&create_frame()?)?.as_slice()[..4].to_vec())
    });
    let class =
        GlmMixture::of(Glm::of(Normal, "y ~ x").with_shared_terms("x"), 2).with_groups("group");
    samples.add("glm-mixture", class.fit(&frame)?.model, |model| {
        Ok(vec![model.log_likelihood(&create_frame()?)?])
    });
    let class = GlmHmm::of(Glm::of(Normal, "y ~ x + lag(y, 1)"), 2).with_transition_inputs("arm");
    samples.add("glm-hmm", class.fit(&frame)?.model, |model| {
        Ok(vec![model.log_likelihood(&create_frame()?)?])
    });
    Ok(())
}
