use goal::family::Estimable;
use goal::network::{Layers, Link, Output};
use goal::prelude::*;

use super::{assert_gradient, uniform};
use crate::support::*;

fn assert_gradients_match<In: ExponentialFamily, Out: Output, H: Layers>(
    network: &Network<In, Out, H>,
    x: &DMatrix<f64>,
    y: &DMatrix<f64>,
) {
    let weights = network.random(&mut seeded(1)).unwrap();
    for rows in [1, x.nrows()] {
        let (x, y) = (x.rows(0, rows), y.rows(0, rows));
        let loss = |coords: &[f64]| {
            let moved: goal::network::Weights<In, Out, H> =
                Point::new(network.clone(), coords).unwrap();
            -moved.conditional_log_likelihood(&x, &y).unwrap() / rows as f64
        };
        let (value, df) = weights.backpropagate(&x, &y).unwrap();
        assert_close(&[value], &[loss(weights.coords())], 1e-13);
        assert_gradient(weights.coords(), df.coords(), loss);
        let single = weights.cast::<f32>().unwrap().backpropagate(&x, &y).unwrap().1;
        assert_close(
            &single.coords().iter().map(|&slope| slope.into()).collect::<Vec<_>>(),
            df.coords(),
            2e-4,
        );
    }
}

/// As an output, alone and mixed, and as a hidden layer.
fn assert_layer_gradients<F: Link + Generative + Estimable>(
    truth: goal::Result<Point<Standard, F>>,
) {
    let (truth, x) = (truth.unwrap(), uniform(7, 2, 0));
    let (family, y) = (truth.manifold().clone(), truth.sample(7, &mut seeded(0)).unwrap());
    let network = Network::of(Features(2), &[3], family.clone());
    assert_gradients_match(&network, &x, &y);
    assert_gradients_match(
        &Network::new(Features(2), Features(1)).hidden(family.clone()),
        &x,
        &uniform(7, 1, 1),
    );

    // The loss is the density of the prediction, and the metric is the curvature of the relative entropy.
    let weights = network.random(&mut seeded(2)).unwrap();
    let predictions = weights.predict(&x).unwrap();
    let densities = predictions.iter().zip(y.row_iter()).map(|(p, y)| p.log_density(y).unwrap());
    assert_close(&[weights.conditional_log_likelihood(&x, &y).unwrap()], &[densities.sum()], 1e-11);
    let (v, mut moved) = (
        Tangent::new(network.clone(), uniform(network.dim(), 1, 3).as_slice()).unwrap(),
        weights.clone(),
    );
    moved.retract(&v, 1e-4).unwrap();
    let divergence: f64 = predictions
        .iter()
        .zip(moved.predict(&x).unwrap())
        .map(|(p, q)| p.relative_entropy(&q).unwrap())
        .sum();
    assert_relative_eq!(
        weights.flat_over(&x, &v).unwrap().pair(&v).unwrap(),
        2e8 * divergence / 7.0,
        max_relative = 2e-3
    );

    let (free, [mut theta, mut again]) =
        (uniform(family.free_count(), 1, 4), [(); 2].map(|()| vec![0.0; family.dim()]));
    let mut back = vec![0.0; family.free_count()];
    family.constrain((&free * 8.0).as_slice(), &mut theta);
    assert!(family.is_natural(&theta) || format!("{family:?}").contains("Conway"));
    family.constrain(free.as_slice(), &mut theta);
    family.unconstrain(&theta, &mut back);
    family.constrain(&back, &mut again);
    assert_close(&again, &theta, 1e-12);
}

#[test]
fn every_family_is_a_layer() {
    assert_layer_gradients(Bernoulli::with(0.4));
    assert_layer_gradients(Binomial::with(5, 0.4));
    assert_layer_gradients(Categorical::with([0.2, 0.3, 0.5]));
    assert_layer_gradients(Poisson::with(2.0));
    assert_layer_gradients(NegativeBinomial::with(3.0, 0.5));
    assert_layer_gradients(ConwayMaxwellPoisson::with(2.0, 1.3));
    assert_layer_gradients(Normal::with(0.5, 2.0));
    assert_layer_gradients(MultivariateNormal::with_variance(&dvector![0.0, 1.0], 0.5));
    assert_layer_gradients(MultivariateNormal::with(
        &dvector![0.0, 1.0, 0.0],
        &DMatrix::identity(3, 3),
    ));
    assert_layer_gradients(Exponential::with(2.0));
    assert_layer_gradients(Gamma::with(2.0, 3.0));
    assert_layer_gradients(LogNormal::with(0.0, 0.5));
    assert_layer_gradients(Dirichlet::with([2.0, 3.0, 1.0]));
    let angles =
        Replicated::join(&[VonMises::with(1.0, 2.0).unwrap(), VonMises::with(0.0, 0.5).unwrap()])
            .unwrap();
    assert_layer_gradients(Ok(Pair::join(&angles, &Beta::with(2.0, 3.0).unwrap())));
}

#[test]
fn deep_and_conditional_gradients_match_finite_differences() {
    let (x, y) = (uniform(530, 1, 0), uniform(530, 1, 1));
    let front = Network::of(VonMises, &[5], Replicated::new(Poisson, 3))
        .hidden(Replicated::new(Bernoulli, 9));
    let deep = front
        .then(
            Network::new(Replicated::new(Poisson, 3), Normal)
                .hidden(Features(1))
                .hidden(Categorical::new(3)),
        )
        .unwrap();
    assert_gradients_match(&deep, &x, &y);
    let (x, y) = (x.rows(0, 9).into_owned(), y.rows(0, 9).into_owned());
    assert_gradients_match(&Network::of(Features(1), &[4], Mixture::of(Normal, 3)), &x, &y);
    let mixture = Network::of(Features(1), &[4], Conditional(Mixture::of(Normal, 3)));
    assert_gradients_match(&mixture, &x, &y);
    let weights = mixture.random(&mut seeded(0)).unwrap();
    assert_close(
        &[weights.conditional_log_likelihood(&[0.3], &[0.8]).unwrap()],
        &[weights.at(0.3).unwrap().log_density(0.8).unwrap()],
        1e-12,
    );

    let (rbm, bits) = (
        Network::of(Features(1), &[2], Conditional(Rbm::of(5, 3))),
        uniform(9, 5, 2).map(|x| f64::from(x > 0.0)),
    );
    assert_gradients_match(&rbm, &x, &bits);
    let weights = rbm.random(&mut seeded(0)).unwrap();
    let exact = weights.at(0.3).unwrap().estimate_log_likelihood(&bits.rows(0, 1)).unwrap().value;
    assert_close(
        &[weights.conditional_log_likelihood(&[0.3], &bits.rows(0, 1)).unwrap()],
        &[exact],
        1e-6,
    );
}

#[test]
fn the_forward_pass_is_the_textbook_one() {
    let (first, second) = (uniform(19, 3, 0), uniform(2, 19, 1));
    let network = Network::of(Features(3), &[19], Features(2));
    let weights = network
        .with_layers(&[(&[0.1; 19], first.clone()), (&[1.0, -1.0], second.clone())])
        .unwrap();
    let x = uniform(1100, 3, 2);
    let hidden = (&x * first.transpose()).add_scalar(0.1).map(f64::tanh);
    assert_relative_eq!(weights.activations(&x).unwrap(), hidden, epsilon = 1e-14);
    let expected = DMatrix::from_fn(1100, 2, |_, j| [1.0, -1.0][j]) + hidden * second.transpose();
    assert_relative_eq!(weights.means(&x).unwrap(), expected, epsilon = 1e-13);
    assert_eq!(weights.layers()[1].1, second);
}

#[test]
fn a_step_on_one_row_allocates_nothing() {
    let mut weights = Network::of(Features(30), &[100, 40], Replicated::new(Poisson, 10))
        .random(&mut seeded(0))
        .unwrap();
    let (mut pass, mut adam) = (Backpropagation::new(&weights), Adam::new(1e-3));
    let mut step = || {
        pass.run_one(&weights, [0.1; 30], [2; 10]).unwrap();
        adam.step(&mut weights, pass.differential()).unwrap();
        pass.at(&weights, [0.2; 30]).unwrap();
    };
    step();
    assert_eq!(allocation_counter::measure(step).count_total, 0);
}
