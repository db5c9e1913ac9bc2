//! Reading the reference files, and comparing with them.

use goal::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::Value;

fn read(path: &str) -> String {
    std::fs::read_to_string(std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap()
}

pub fn cases(file: &str) -> Vec<Value> {
    let all: Value = serde_json::from_str(&read(&format!("tests/reference/{file}"))).unwrap();
    all["cases"].as_array().unwrap().clone()
}

pub fn hard_case(id: &str) -> Value {
    cases("hard-cases.json").into_iter().find(|case| case["id"] == id).unwrap()
}

pub fn table(path: &str) -> DMatrix<f64> {
    let cells = |line: &str| line.split(',').map(|cell| cell.parse().unwrap()).collect();
    let rows: Vec<Vec<f64>> = read(path).lines().skip(1).map(cells).collect();
    DMatrix::from_fn(rows.len(), rows[0].len(), |i, j| rows[i][j])
}

pub fn data_of(case: &Value) -> DMatrix<f64> {
    table(&format!("tests/reference/{}", case["data"].as_str().unwrap()))
}

pub fn iris() -> DMatrix<f64> {
    table("data/iris.csv").columns(0, 4).into()
}

/// The numbers in a value of any nesting, in order.
pub fn numbers(value: &Value) -> Vec<f64> {
    match value {
        Value::Array(items) => items.iter().flat_map(numbers).collect(),
        Value::String(text) => vec![text.parse().unwrap()],
        Value::Null => vec![f64::NAN],
        _ => vec![value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))],
    }
}

pub fn number(value: &Value) -> f64 {
    numbers(value)[0]
}

pub fn square(value: &Value) -> DMatrix<f64> {
    let cells = numbers(value);
    DMatrix::from_row_slice(cells.len().isqrt(), cells.len().isqrt(), &cells)
}

/// Checks `got` against the case's `expected[key]`, to its absolute tolerance.
#[track_caller]
pub fn check(case: &Value, key: &str, got: &[f64]) {
    let (expected, tolerance) = (numbers(&case["expected"][key]), numbers(&case["tolerance"][key]));
    let name = format!("{} {} {key}", case["id"], case["parameters"]);
    assert_eq!(got.len(), expected.len(), "{name}");
    for (i, (got, expected)) in got.iter().zip(expected).enumerate() {
        let tolerance = tolerance[i.min(tolerance.len() - 1)];
        assert!(
            *got == expected || (got - expected).abs() <= tolerance,
            "{name}[{i}]: {got:e} is not {expected:e} within {tolerance:e}"
        );
    }
}

#[track_caller]
pub fn assert_close(got: &[f64], expected: &[f64], tolerance: f64) {
    assert_eq!(got.len(), expected.len());
    for (i, (a, b)) in got.iter().zip(expected).enumerate() {
        assert!(
            a == b || (a - b).abs() <= tolerance * (1.0 + b.abs()),
            "entry {i}: {a:e} is not {b:e} within {tolerance:e}"
        );
    }
}

pub fn seeded_cases(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Config::default() }
}

pub fn row(data: &DMatrix<f64>, i: usize) -> Vec<f64> {
    data.row(i).iter().copied().collect()
}

/// `rows` draws around each centre, with the given standard deviation in every column.
pub fn blobs(parts: &[(&[f64], f64, usize)], seed: u64) -> DMatrix<f64> {
    let mut rng = seeded(seed);
    let draws = parts.iter().map(|&(centre, sd, rows)| {
        let law = MultivariateNormal::with_variance(&DVector::from_column_slice(centre), sd * sd)
            .unwrap();
        law.sample(rows, &mut rng).unwrap()
    });
    let rows: Vec<_> = draws
        .flat_map(|part| part.row_iter().map(|row| row.into_owned()).collect::<Vec<_>>())
        .collect();
    DMatrix::from_rows(&rows)
}

pub fn build_strict_options() -> FitOptions<'static> {
    FitOptions::new().variance_floor(false)
}

/// Options under which a hidden Markov model's first state gets its free maximum, as in published fits.
pub fn build_free_initial_options() -> FitOptions<'static> {
    FitOptions::new().initial_prior(false)
}

pub fn sample_standard_normal(rng: &mut impl Rng) -> f64 {
    rng.sample(Normal::with(0.0, 1.0).unwrap())
}

#[track_caller]
pub fn assert_error<T>(result: goal::Result<T>, kind: ErrorKind, words: &[&str]) {
    let Err(error) = result else { panic!("accepted") };
    assert_eq!(error.kind(), kind, "{error}");
    words.iter().for_each(|word| assert!(error.to_string().contains(word), "{error}"));
}

/// The adjusted Rand index of two labelings of the same rows.
pub fn compute_adjusted_rand_index(first: &[usize], second: &[usize]) -> f64 {
    let label_count = 1 + first.iter().chain(second).max().unwrap();
    let mut counts = DMatrix::<f64>::zeros(label_count, label_count);
    std::iter::zip(first, second).for_each(|(&a, &b)| counts[(a, b)] += 1.0);
    let count_pairs = |counts: &[f64]| counts.iter().map(|n| 0.5 * n * (n - 1.0)).sum::<f64>();
    let [a, b] =
        [count_pairs(counts.row_sum().as_slice()), count_pairs(counts.column_sum().as_slice())];
    let chance = a * b / count_pairs(&[first.len() as f64]);
    (count_pairs(counts.as_slice()) - chance) / (0.5 * (a + b) - chance)
}
