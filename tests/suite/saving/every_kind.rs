//! Every kind of model survives, and the files of earlier releases still open.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{SAMPLES, bits};
use crate::support::*;

/// What each saved model answered when its file was written.
const ANSWERS: &str = "answers";

fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/saved/{name}.json"))
}

fn read(name: &str) -> String {
    fs::read_to_string(path(name)).expect(name)
}

fn recorded() -> BTreeMap<String, Value> {
    serde_json::from_str(&read(ANSWERS)).unwrap()
}

#[test]
fn a_loaded_model_answers_bit_for_bit_as_the_original() {
    for sample in SAMPLES.iter() {
        let loaded = (sample.load)(&sample.json).expect(sample.name);
        assert_eq!(loaded.saved_again.unwrap(), sample.json);
        assert_eq!(bits(&loaded.answers.unwrap()), bits(&sample.answers), "{}", sample.name);
    }
}

#[test]
fn the_order_of_the_fields_does_not_matter() {
    for sample in SAMPLES.iter() {
        let mut tree: Value = serde_json::from_str(&sample.json).unwrap();
        tree.sort_all_objects();
        let loaded = (sample.load)(&format!("{tree:#}")).expect(sample.name);
        assert_eq!(loaded.saved_again.unwrap(), sample.json);
    }
}

#[test]
fn released_files_load_with_their_recorded_results() {
    let recorded = recorded();
    for sample in SAMPLES.iter() {
        println!("{}", sample.name);
        let loaded = (sample.load)(&read(sample.name)).unwrap();
        // Processors differ in the last digits.
        let tolerance = if sample.json.contains("f32>") { 1e-5 } else { 1e-9 };
        assert_close(&loaded.answers.unwrap(), &numbers(&recorded[sample.name]), tolerance);
    }
}

#[test]
fn every_released_file_is_tested() {
    let directory = fs::read_dir(path(ANSWERS).parent().unwrap()).unwrap();
    let retained: BTreeSet<_> = directory.map(|entry| entry.unwrap().path()).collect();
    let opened = SAMPLES.iter().map(|sample| sample.name).chain([ANSWERS]);
    assert_eq!(retained, opened.map(path).collect());
}

/// A file that exists is never written again.
#[test]
#[ignore = "writes the files of new samples to tests/saved"]
fn keep_new_samples() {
    let mut recorded = recorded();
    for sample in SAMPLES.iter().filter(|sample| !path(sample.name).exists()) {
        fs::write(path(sample.name), &sample.json).unwrap();
        let number = |&x: &f64| if x.is_finite() { x.into() } else { Value::from(x.to_string()) };
        recorded.insert(sample.name.to_owned(), sample.answers.iter().map(number).collect());
    }
    let lines: Vec<_> = recorded.iter().map(|(name, list)| format!("  {name:?}: {list}")).collect();
    fs::write(path(ANSWERS), format!("{{\n{}\n}}\n", lines.join(",\n"))).unwrap();
    released_files_load_with_their_recorded_results();
}
