//! Every form of table gives the same answer.

use goal::prelude::*;
use proptest::prelude::*;

use crate::support::*;

proptest! {
    #![proptest_config(seeded_cases(60))]

    #[test]
    fn all_layouts_agree(rows in 1..1700_usize, width in 1..37_usize) {
        let cell = |i: usize, j: usize| ((i * 31 + j * 17 + i * j) % 11) as u8;
        let matrix = DMatrix::from_fn(rows, width, cell);
        let rates: Vec<f64> = (0..width).map(|j| 1.0 + j as f64).collect();
        let p = Point::<Standard, _>::new(Replicated::new(Poisson, width), rates).unwrap();
        let nested: Vec<Vec<i64>> = (0..rows).map(|i| (0..width).map(|j| cell(i, j).into()).collect()).collect();
        let expected: Vec<f64> = nested.iter().map(|row| p.log_density(row).unwrap()).collect();

        let flat: Vec<f64> = nested.iter().flatten().map(|&x| x as f64).collect();
        let single: Vec<f32> = flat.iter().map(|&x| x as f32).collect();
        let spaced = DMatrix::from_fn(2 * rows, 2 * width, |i, j| f64::from(cell(i / 2, j / 2)) - ((i | j) % 2) as f64 * 0.5);
        let vectors: Vec<DVector<i64>> = nested.iter().cloned().map(DVector::from_vec).collect();
        for logs in [
            p.log_densities(&matrix),
            p.log_densities(&matrix.map(f64::from)),
            p.log_densities(&nested),
            p.log_densities(&vectors[..]),
            p.log_densities(&RowMajor::new(&flat, width)),
            p.log_densities(&RowMajor::new(&single, width)),
            p.log_densities(&spaced.view_with_steps((0, 0), (rows, width), (1, 1))),
        ] {
            assert_close(&logs.unwrap(), &expected, 1e-13);
        }
        let narrow = p.cast::<f32>().unwrap().log_densities(&RowMajor::new(&single, width)).unwrap();
        assert_close(&narrow.into_iter().map(f64::from).collect::<Vec<_>>(), &expected, 1e-5);
    }
}

#[test]
fn arrays_of_bools_and_flat_lists() {
    let fit = Replicated::new(Bernoulli, 2)
        .fit(&[[true, false], [true, true], [true, false], [true, false]])
        .unwrap();
    let probabilities: Vec<f64> = fit.model.factors().iter().map(|p| p.probability()).collect();
    assert_close(&probabilities, &[1.0, 0.25], 1e-15);
    assert_eq!(Poisson.fit(&vec![1_usize, 2, 6]).unwrap().model.rate(), 3.0);
    assert_eq!(Normal.fit(&dvector![1.0, 3.0]).unwrap().model.variance(), 1.0);
}
