//! ndarray's arrays as data.

use goal::ndarray::{Array2, ShapeBuilder, s};
use goal::prelude::*;

#[test]
fn ndarray_views_of_any_strides_are_tables() {
    let cell = |(i, j): (usize, usize)| ((i * 7 + j * j * 13) % 31 + i % (j + 2)) as f64;
    let (by_row, by_column) =
        (Array2::from_shape_fn((1500, 6), cell), Array2::from_shape_fn((1500, 6).f(), cell));
    for array in [&by_row, &by_column] {
        for view in [array.view(), array.slice(s![3.., 1..4]), array.slice(s![..;-2, ..;2])] {
            let copy = DMatrix::from_fn(view.nrows(), view.ncols(), |i, j| view[(i, j)]);
            let family = MultivariateNormal::new(view.ncols());
            let model = family.fit(&view).unwrap().model;
            assert_eq!(model, family.fit(&copy).unwrap().model);
            assert_eq!(model.log_density(view.row(5)), model.log_density(copy.row(5)));
        }
        let (column, counts) = (array.column(2), array.mapv(|x| x as u8));
        assert_eq!(
            Poisson.fit(&counts.column(2)).unwrap().model,
            Poisson.fit(&column.to_vec()).unwrap().model
        );
    }
    let (rows, bytes) = (Array2::from_shape_fn((200_000, 6), cell), 200_000 * 6 * 8);
    let model = MultivariateNormal::diagonal(6).fit(&rows).unwrap().model;
    let pool = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
    let used = pool.install(|| {
        allocation_counter::measure(|| assert!(model.log_likelihood(&rows.view()).is_ok()))
    });
    assert!(used.bytes_total < bytes / 10, "{used:?}");
}
