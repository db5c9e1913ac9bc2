//! Manifolds, charts and maps.

use goal::prelude::*;
use proptest::prelude::*;

use crate::support::*;

const PLANE: fn() -> Euclidean<Const<2>> = || Euclidean::new(Const::<2>);

proptest! {
    #![proptest_config(seeded_cases(100))]

    #[test]
    fn the_gradient_has_one_length_in_both_charts(radius in 0.1..5.0_f64, angle in -3.0..3.0_f64) {
        let polar = PLANE().polar(radius, angle).unwrap();
        let cartesian = polar.to::<Cartesian>().unwrap();
        assert_relative_eq!(cartesian.to::<Polar>().unwrap(), polar, epsilon = 1e-14, max_relative = 1e-14);

        let f = |x: goal::numeric::Dual, y: goal::numeric::Dual| x.sin() * y + x * x;
        let flat = cartesian.differential(|p| f(p[0], p[1])).unwrap();
        let round = polar.differential(|p| f(p[0] * p[1].cos(), p[0] * p[1].sin())).unwrap();
        let [x, y] = [cartesian.coords()[0], cartesian.coords()[1]];
        assert_close(flat.coords(), &[x.cos() * y + 2.0 * x, x.sin()], 1e-14);
        let lengths = [flat.pair(&cartesian.sharp(&flat).unwrap()).unwrap(), round.pair(&polar.sharp(&round).unwrap()).unwrap()];
        assert_close(&lengths[..1], &lengths[1..], 1e-12);
        assert_relative_eq!(polar.flat(&polar.sharp(&round).unwrap()).unwrap(), round, max_relative = 1e-14);
    }
}

#[test]
fn products_work_factor_by_factor() {
    let (a, b) = (PLANE().polar(2.0, 0.5).unwrap(), PLANE().polar(3.0, -1.0).unwrap());
    let product = Pair::join(&a, &Replicated::join(&[b.clone(), a.clone()]).unwrap());
    let (first, rest) = product.to::<Cartesian>().unwrap().split();
    assert_eq!((first, rest.factors()[0].clone()), (a.to().unwrap(), b.to().unwrap()));
    assert_eq!(
        product.metric().unwrap(),
        DMatrix::from_diagonal(&dvector![1.0, 4.0, 1.0, 9.0, 1.0, 4.0])
    );
    let df = product.differential(|x| x[3]).unwrap();
    assert_eq!(product.sharp(&df).unwrap().coords()[3], 1.0 / 9.0);
}

#[test]
fn maps_agree_with_matrix_algebra() {
    let (space, matrix) = (Euclidean::new(3), dmatrix![1.0, 2.0, 3.0; 4.0, 5.0, 6.0]);
    let map = Tensor(space, PLANE()).linear::<Cartesian, Cartesian>(&matrix).unwrap();
    let (x, y) =
        (space.cartesian([1.0, 0.0, -2.0]).unwrap(), PLANE().cartesian([0.5, 2.0]).unwrap());
    assert_eq!(map.apply(&x).unwrap().coords(), [-5.0, -8.0]);
    assert_eq!(
        map.apply(&x).unwrap().dot(&y).unwrap(),
        map.transpose().apply(&y).unwrap().dot(&x).unwrap()
    );
    let affine = map.offset_by(&y).unwrap();
    assert_eq!(
        (affine.apply(&x).unwrap().coords(), affine.linear()),
        (&[-4.5, -6.0][..], map.clone())
    );
    assert_eq!(Tensor::outer(&x, &y).unwrap().matrix(), dmatrix![0.5, 0.0, -1.0; 2.0, 0.0, -4.0]);
    assert_eq!(
        map.apply(&Euclidean::new(2).cartesian([1.0, 2.0]).unwrap()).unwrap_err().kind(),
        ErrorKind::ShapeMismatch
    );
}

#[test]
fn comparisons_and_casts() {
    let p = Euclidean::new(30).cartesian([0.1; 30]).unwrap();
    let rounded = p.cast::<f32>().unwrap().cast::<f64>().unwrap();
    assert_ne!(p, rounded);
    assert_relative_eq!(p, rounded, max_relative = 1e-7);
    goal::approx::assert_ulps_eq!(p.cast::<f32>().unwrap(), rounded.cast::<f32>().unwrap());
    assert_abs_diff_eq!(Bernoulli::with(0.0).unwrap(), Bernoulli::with(0.0).unwrap());
    goal::approx::assert_abs_diff_ne!(p, Euclidean::new(29).cartesian([0.1; 29]).unwrap());
}

#[test]
fn a_function_with_no_derivative_is_an_error() {
    let origin = PLANE().cartesian([0.0, 0.0]).unwrap();
    assert_eq!(origin.differential(|x| x[0].ln()).unwrap_err().kind(), ErrorKind::NonFiniteInput);
}
