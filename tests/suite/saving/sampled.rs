//! Graph harmoniums, deep harmoniums with erased or convolutional layers, Helmholtz machines and textures.

use goal::texture::Filter;

use super::distributions::ramp;
use super::*;
use crate::support::assert_error;

pub fn add(samples: &mut Samples) -> Result<()> {
    let mut graph = GraphHarmonium::new();
    let x = graph
        .variable(&MultivariateNormal::with(&vector![1.0, 2.0], &matrix![2.0, 0.5; 0.5, 1.0])?)?;
    let count = graph.variable(&Poisson::with(2.0)?)?;
    let category = graph.variable(&Categorical::with([0.2, 0.3, 0.5])?)?;
    graph.couple(&[count.id(), category.id()], &[0.3, -0.2])?;
    graph.connect(&[category.id(), x.id()])?;
    samples.add("graph-harmonium", graph, |graph| {
        let [x, count, category] = graph.variables()[..] else { return Ok(Vec::new()) };
        let score = graph.estimate_log_likelihood(&[count, x], &[[3.0, 0.5, 1.5]])?.value;
        let reduced = graph.given(&graph.get_variable::<Categorical>(category)?, 1.0)?;
        Ok([reduced.get_term(&[count])?, vec![score]].concat())
    });

    let hidden =
        vec![AnyFamily::new(Categorical::new(3)), AnyFamily::new(Replicated::new(Bernoulli, 1))];
    let mixed = DeepHarmonium::new(Poisson, hidden);
    samples.add("deep-harmonium-any", mixed.natural(ramp(mixed.dim()))?, |p| {
        Ok(vec![p.estimate_log_likelihood(&[[2]])?.value])
    });

    let family =
        DeepHarmonium::convolutional([2, 3], &[Convolution::new(1, [2, 2]).stride(2).wrapped()])?;
    samples.add("convolutional-harmonium", family.natural(ramp(family.dim()))?, |p| {
        Ok(cells(&p.features(&[[1, 0, 1, 1, 1, 0]])?))
    });

    let family = DeepHarmonium::of(2, &[2, 1]);
    let (generative, recognition) = (family.natural(ramp(11))?, family.natural(&ramp(12)[1..])?);
    samples.add(
        "helmholtz-machine",
        HelmholtzMachine::new(generative, recognition, false)?,
        |machine| {
            let score = machine.estimate_log_likelihood(&[[1, 0]])?.value;
            Ok([cells(&machine.features(&[[1, 0]])?), vec![score]].concat())
        },
    );

    let family =
        Texture::new([2, 2], 3, [(Filter::new("difference", dmatrix![1, -2])?, vec![-1, 1])])?;
    samples.add("texture", family.natural(ramp(3))?, |p| Ok(vec![p.energy([0, 2, 1, 1])?]));
    Ok(())
}

#[test]
fn erased_family_without_a_saved_form_is_rejected() {
    let mut graph = GraphHarmonium::new();
    graph.variable(&Pair(Poisson, Bernoulli).natural([0.0, 0.0]).unwrap()).unwrap();
    assert_error(graph.to_json(), ErrorKind::Unsupported, &["Pair", "cannot be saved"]);
}
