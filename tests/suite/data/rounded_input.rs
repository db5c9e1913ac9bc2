//! Rounded shares are accepted, and rounded degrees are not taken for radians.

use goal::prelude::*;

use crate::support::*;

#[test]
fn shares_and_directions_may_have_four_decimals() {
    let round = |data: &DMatrix<f64>| data.map(|x| (1e4 * x).round() / 1e4);
    let shares = Dirichlet::with([4.0; 12]).unwrap().sample(300, &mut seeded(0)).unwrap();
    let fit = |data: &DMatrix<f64>| Dirichlet::new(12).fit(data);
    assert_close(
        fit(&round(&shares)).unwrap().model.coords(),
        fit(&shares).unwrap().model.coords(),
        1e-3,
    );
    assert_error(fit(&(shares * 1.01)), ErrorKind::OutsideSupport, &[]);

    let truth = VonMisesFisher::with(&dvector![0.6, 0.0, 0.8], 5.0).unwrap();
    let directions = truth.sample(300, &mut seeded(0)).unwrap();
    let fit = |data: &DMatrix<f64>| truth.manifold().fit(data).unwrap().model;
    assert_close(fit(&round(&directions)).coords(), fit(&directions).coords(), 1e-3);
}

#[test]
fn every_fit_rejects_degrees() {
    let degrees: Vec<f64> = (0..60).map(|row| f64::from(row * 37 % 360) - 179.75).collect();
    let counts = Poisson::with(3.0).unwrap().sample(60, &mut seeded(0)).unwrap();
    let list_results = |angles: &[f64]| {
        let options = || NetworkOptions::new().max_iterations(1);
        [
            VonMises.fit(angles).map(drop),
            VonMises.fit_chunks(|| [angles], FitOptions::new()).map(drop),
            Mixture::of(VonMises, 2).fit(angles).map(drop),
            Hmm::of(VonMises, 2).fit(angles).map(drop),
            Tuning::of(VonMises).fit(angles, &counts).map(drop),
            Decoder::fit(&Grid::circle(4).unwrap(), angles, &counts).map(drop),
            Network::of(VonMises, &[2], Poisson).fit_with(angles, &counts, options()).map(drop),
            Network::of(Features(1), &[2], VonMises).fit_with(&counts, angles, options()).map(drop),
        ]
    };
    for result in list_results(&degrees) {
        assert_error(result, ErrorKind::OutsideSupport, &["degrees"]);
    }
    let unwrapped: Vec<f64> = degrees.iter().map(|angle| (5.0 * angle).to_radians()).collect();
    list_results(&unwrapped).into_iter().for_each(Result::unwrap);
}
