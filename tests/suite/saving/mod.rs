//! Saving and loading. Each test of `every_kind` and `damage` runs on all of the samples.

mod continuous;
mod control;
mod damage;
mod distributions;
mod every_kind;
mod files;
mod forecasting;
mod neural;
mod refusals;
mod regression;
mod running;
mod sampled;

use std::path::PathBuf;
use std::sync::LazyLock;

use goal::Result;
use goal::prelude::*;

/// What a model has been asked, and has answered.
type Answers = Result<Vec<f64>>;

/// A model that has been loaded.
struct Loaded {
    saved_again: Result<String>,
    answers: Answers,
}

type Loader = Box<dyn Fn(&str) -> Result<Loaded> + Send + Sync>;

/// A small model of some kind.
struct Sample {
    name: &'static str,
    json: String,
    /// Those of the original, which was never saved.
    answers: Vec<f64>,
    load: Loader,
}

#[derive(Default)]
struct Samples(Vec<Sample>);

impl Samples {
    /// `ask` puts a model to use.
    fn add<X: Save + 'static>(&mut self, name: &'static str, model: X, ask: fn(X) -> Answers) {
        let load = move |json: &str| {
            X::from_json(json).map(|x| Loaded { saved_again: x.to_json(), answers: ask(x) })
        };
        let json = model.to_json().expect(name);
        self.0.push(Sample { name, json, answers: ask(model).expect(name), load: Box::new(load) });
    }
}

static SAMPLES: LazyLock<Vec<Sample>> = LazyLock::new(|| {
    let mut samples = Samples::default();
    for add in [
        distributions::add,
        running::add,
        neural::add,
        regression::add,
        continuous::add,
        forecasting::add,
        control::add,
        sampled::add,
    ] {
        add(&mut samples).unwrap();
    }
    samples.0
});

fn sample(name: &str) -> &'static Sample {
    SAMPLES.iter().find(|sample| sample.name == name).expect(name)
}

fn bits(numbers: &[f64]) -> Vec<u64> {
    numbers.iter().map(|x| x.to_bits()).collect()
}

fn cells(matrix: &DMatrix<f64>) -> Vec<f64> {
    matrix.as_slice().to_vec()
}

/// An empty directory.
fn create_scratch_directory(name: &str) -> PathBuf {
    let directory = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(name);
    if directory.exists() {
        std::fs::remove_dir_all(&directory).unwrap();
    }
    std::fs::create_dir_all(&directory).unwrap();
    directory
}
