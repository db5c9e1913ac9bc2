//! A refusal names its cause and its place.

use goal::ErrorKind::{BadFile, InvalidParameter, ShapeMismatch};
use goal::prelude::*;
use serde_json::{Value, json};

use super::{Loaded, sample};
use crate::support::*;

fn edited(name: &str, pointer: &str, value: Value) -> String {
    let mut tree: Value = serde_json::from_str(&sample(name).json).unwrap();
    *tree.pointer_mut(pointer).expect(pointer) = value;
    tree.to_string()
}

fn load(name: &str, pointer: &str, value: Value) -> goal::Result<Loaded> {
    (sample(name).load)(&edited(name, pointer, value))
}

#[test]
fn the_version_and_the_kind_come_before_the_model() {
    let newer = r#"{"model": 7, "checksum": 0, "kind": [], "version": 3}"#;
    assert_error(Poisson::from_json(newer), BadFile, &["version 3", "newer"]);
    assert_error(Poisson::from_json("[1, 2]"), BadFile, &["not a saved model"]);
    assert_error(Poisson::from_json("rate,count"), BadFile, &["not valid JSON"]);
    assert_error(Poisson::from_json(&"[".repeat(100_000)), BadFile, &["recursion"]);
    assert_error(load("poisson", "/version", json!(0)), BadFile, &["version 0"]);

    let gamma = edited("gamma", "/model", json!("anything"));
    let kinds = ["Point<Standard, Beta, f64>", "found Point<Standard, Gamma, f64>"];
    assert_error(Beta::from_json(&gamma), BadFile, &kinds);
    assert_error(Gamma::from_json(&sample("chart-mean").json), BadFile, &["Point<Mean,"]);
    let single = &sample("single-precision").json;
    assert_error(<Categorical>::from_json(single), BadFile, &["f32"]);
}

#[test]
fn fields_are_known_and_given_once() {
    let with = |text: &str| sample("poisson").json.replace("\"coordinates\"", text);
    let unknown = Poisson::from_json(&with("\"rate\": 1, \"coordinates\""));
    assert_error(unknown, BadFile, &["`model`", "\"rate\" is unknown"]);
    let repeated = Poisson::from_json(&with("\"coordinates\": [1], \"coordinates\""));
    assert_error(repeated, BadFile, &["given twice"]);
    let absent = load("binomial", "/model/manifold", json!({}));
    assert_error(absent, BadFile, &["`model.manifold.trials`", "found nothing"]);
}

#[test]
fn invalid_parameters_are_reported() {
    for (name, pointer, value, words) in [
        ("normal", "/coordinates/1", json!(-1), "variance"),
        ("mixture", "/coordinates/20", json!(-5), "the sum of the probabilities"),
        ("single-precision", "/coordinates/1", json!(-1e300), "range of f32"),
        ("normal-known", "/manifold/covariance_factor/0/1", json!(1), "above the diagonal"),
        ("hidden-markov", "/dynamics/log_transition/1/0", json!(0), "row 1: in `model.dynamics`"),
        ("hidden-markov", "/emission/distributions/1/0", json!(-2), "component 1"),
        ("hidden-markov", "/initial/probabilities/0", json!(0.9), "sum"),
        ("kalman", "/emission/noise_factors/0/0/0", json!(-1), "noise factor"),
        ("particles", "/weights/0", json!(0.5), "weights[0]"),
        ("graph", "/edges/1", json!([1, 2]), "again"),
        ("grid", "/axes/3/values", json!([2, 1]), "`model.axes[3]`"),
        ("decoder", "/prior_share", json!(2), "share"),
        ("decoder", "/weight", json!(1e308), "weight"),
        ("adam", "/squares/4", json!(-1), "squares[4]"),
        ("adam", "/averages/4", json!(1e300), "averages[4]"),
        ("lbfgs", "/pairs/0/0", json!(vec![0; 9]), "curvature"),
    ] {
        assert_error(load(name, &format!("/model{pointer}"), value), InvalidParameter, &[words]);
    }
}

#[test]
fn static_and_dynamic_sizes_share_their_files() -> goal::Result<()> {
    let json = &sample("normal-dense").json;
    assert_eq!(MultivariateNormal::<Const<2>>::from_json(json)?.to_json()?, *json);
    let wrong = MultivariateNormal::<Const<3>>::from_json(json);
    assert_error(wrong, ShapeMismatch, &["`model.manifold.columns`", "expected 3", "found 2"]);

    let json = &sample("kalman").json;
    assert_eq!(Kalman::<Const<1>, Const<2>>::from_json(json)?.to_json()?, *json);
    let wrong = Kalman::<Const<2>, Const<2>>::from_json(json);
    assert_error(wrong, ShapeMismatch, &["`model.emission`"]);
    Ok(())
}

#[test]
fn a_huge_size_is_rejected_before_memory_is_taken() {
    let wide = json!({
        "families": {"latent": {"columns": 20_000}}, "bias": [0, -1], "interaction": vec![0; 20_000]
    });
    for (name, pointer, value) in [
        ("graph", "/units", json!(60_000_000)),
        ("boltzmann-torus", "/manifold/graph/torus", json!([5000, 5000])),
        ("boltzmann-potts", "/manifold/values", json!(65_536)),
        ("grid", "/axes/0/cells", json!(200_000_000)),
        ("normal-dense", "/manifold/columns", json!(16_000)),
        ("mixture", "/manifold/latent/categories", json!(30_000_000)),
        ("tied-mixture", "/manifold/latent/categories", json!(30_000_000)),
        ("deep-harmonium", "/manifold/hidden/0/copies", json!(50_000_000)),
        ("network", "/manifold/hidden/0/copies", json!(50_000_000)),
        ("learned-filter-direct", "/tanh_layers/0/copies", json!(200_000_000)),
        ("learned-filter-rbm", "/circuit/memory", json!(200_000_000)),
        ("markov-chain", "/log_transition", json!(vec![[0]; 4000])),
        ("kalman-rectified", "/emission", wide),
        ("normal-belief", "/diffuse", json!(u64::MAX)),
        ("tracker", "/decoder/readout/cells", json!(200_000_000)),
    ] {
        let json = edited(name, &format!("/model{pointer}"), value);
        let memory = allocation_counter::measure(|| assert!((sample(name).load)(&json).is_err()));
        assert!(memory.bytes_max < 1 << 20, "{name} took {} bytes", memory.bytes_max);
    }
}
