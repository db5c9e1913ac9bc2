//! Controllers and latent population codes.

use goal::control::{KlPolicy, QuadraticCost, Regulator};
use goal::population::{LatentCode, LatentSpace};

use super::*;

pub fn add(samples: &mut Samples) -> Result<()> {
    let passive = MarkovChain::new(&matrix![0.5, 0.3, 0.2; 0.1, 0.9, 0.0; 0.4, 0.4, 0.2])?;
    samples.add("kl-policy", KlPolicy::solve(&passive, [1.0, 0.2, f64::INFINITY], 3)?, |policy| {
        Ok([cells(&policy.compute_transition(1)?.transition()), cells(&policy.costs_to_go())]
            .concat())
    });

    let dynamics = Linear::new(&matrix![1.0, 0.5; 0.0, 1.0], &matrix![0.0, 0.0; 0.0, 0.0])?;
    let cost = QuadraticCost::new(&matrix![1.0, 0.0; 0.0, 0.5], &matrix![0.2])?;
    let cost = cost.with_target([1.0, 0.0])?.with_angles([0])?;
    let regulator = Regulator::new(dynamics.with_control(&matrix![0.1; 0.5])?, cost)?;
    let stationary = regulator.solve_stationary()?;
    let planned = regulator.with_limits([-0.5], [f64::INFINITY])?.plan([2.0, 0.0], 3)?.policy;
    for (name, policy) in [("feedback-stationary", stationary), ("feedback-plan", planned)] {
        samples.add(name, policy, |policy| {
            let controls =
                [policy.compute_control(0, [8.0, 0.1])?, policy.compute_control(2, [0.5, -1.0])?];
            Ok(vec![controls[0][0], controls[1][0], policy.cost_matrix()[0]])
        });
    }

    let create_model = |space: LatentSpace| {
        let coefficients =
            DMatrix::from_fn(2, 1 + space.dim(), |i, j| 0.25 * i as f64 - 0.125 * j as f64);
        LatentCode::new(PopulationCode::new(space, Poisson, &coefficients)?, 16)
    };
    let torus = create_model(LatentSpace::torus(2))?.with_concentrations([2.0, 5.0])?;
    for (name, model) in
        [("latent-code-line", create_model(LatentSpace::line())?), ("latent-code-torus", torus)]
    {
        samples.add(name, model, |model| {
            let counts = Series::new(&[[1, 0], [4, 2], [0, 3]])?;
            Ok([
                cells(&model.infer_latents(&counts)?.means),
                vec![model.compute_lower_bound(&counts)?],
            ]
            .concat())
        });
    }
    Ok(())
}
