//! Whole losses: on manifolds, without allocation, and on any number of threads.

use goal::prelude::*;

use super::operations::{Matrix, draw_matrix};

#[test]
fn a_warm_evaluation_does_not_allocate() {
    for size in [3, 60] {
        let data = draw_matrix(size, size, 0);
        let point =
            Euclidean::new(size * size).cartesian(draw_matrix(size, size, 1).as_slice()).unwrap();
        let loss = Loss::new(&point, |x| {
            let x = x.reshape(size, size);
            let gram = x.transpose() * x + Var::identity(size);
            let spectral = gram.symmetric_ln() + gram.symmetric_sqrt() * x.polar_factor();
            let solved = gram.cholesky().solve_lower_triangular(&data)
                + gram.solve(x.select_rows(&vec![0; size]));
            (spectral + solved).softplus().log_sum_exp() + gram.log_determinant() + x.dot(&data * x)
        })
        .unwrap();
        let (value, mut df) = loss.evaluate(&point).unwrap();
        let allocations = allocation_counter::measure(|| {
            assert_eq!(loss.evaluate_into(&point, &mut df), Ok(value))
        });
        assert_eq!(allocations.count_total, 0);
    }
}

#[test]
fn results_do_not_depend_on_the_thread_count() {
    let data = draw_matrix(300, 2001, 0);
    let point = Euclidean::new(2001).point(&draw_matrix(2001, 1, 1)).unwrap();
    let loss = Loss::new(&point, |w| {
        let stack = Var::stack((0..5).map(|index| w.rows(index, 1600).reshape(40, 40)));
        (&data * w).softplus().sum() + (&data * w).tanh().sum() + stack.symmetric_exp().sum()
    })
    .unwrap();
    let [serial, parallel] = [1, 3].map(|count| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(count).build().unwrap();
        pool.install(|| loss.evaluate(&point).unwrap())
    });
    assert_eq!(serial, parallel);
}

#[test]
fn a_loss_on_a_product_sees_a_tuple_and_a_stack() {
    let mut rng = seeded(0);
    let targets = [1, 2].map(|seed| Matrix::identity(3, 3) + draw_matrix(3, 3, seed) * 0.3);
    let direction = draw_matrix(4, 1, 3);
    let start =
        Pair(Sphere::new(4), Replicated::new(Rotations::new(3), 2)).random_point(&mut rng).unwrap();
    let found = start.minimize(|(x, rotations)| {
        (rotations - Var::stack(&targets)).norm_squared() - x.dot(&direction)
    });
    let (x, rotations) = found.unwrap().point.split();
    assert_relative_eq!(x.coords(), direction.normalize().as_slice(), epsilon = 1e-6);
    for (rotation, target) in rotations.factors().iter().zip(targets) {
        let svd = target.svd(true, true);
        assert_relative_eq!(
            rotation.coords(),
            (svd.u.unwrap() * svd.v_t.unwrap()).as_slice(),
            epsilon = 1e-6
        );
    }
}

#[test]
fn a_fixed_rank_matrix_is_not_formed_for_a_few_of_its_elements() {
    let (left, right) = (draw_matrix(20_000, 2, 0), draw_matrix(30_000, 2, 1));
    let point = FixedRank::new(20_000, 30_000, 2).point_from_factors(&left, &right).unwrap();
    let loss = Loss::new(&point, |x| x.select_elements(&[(19_999, 29_999)])).unwrap();
    assert_relative_eq!(
        loss.value(&point).unwrap(),
        left.row(19_999).dot(&right.row(29_999)),
        epsilon = 1e-14
    );
}

#[test]
fn the_default_call_converges_on_an_ill_conditioned_loss() {
    let basis = draw_matrix(14, 14, 0).qr().q();
    let eigenvalues =
        DVector::from_fn(14, |i, _| if i == 0 { 1e5 } else { 200.0 * 0.45_f64.powi(i as i32) });
    let matrix = &basis * Matrix::from_diagonal(&eigenvalues) * basis.transpose();
    for seed in 0..6 {
        let start = Grassmann::new(14, 10).random_point(&mut seeded(seed)).unwrap();
        let found = start.minimize(|x| -x.dot(&matrix * x)).unwrap();
        assert!(found.report.converged(), "{found}");
        assert_relative_eq!(-found.loss, eigenvalues.rows(0, 10).sum(), epsilon = 1e-5);
    }
}
