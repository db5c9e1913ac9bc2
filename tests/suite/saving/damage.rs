//! A damaged file is rejected, or else holds a valid model.

use proptest::prelude::*;
use proptest::sample::Index;
use serde_json::Value;

use super::{SAMPLES, Sample};
use crate::support::*;

#[rustfmt::skip]
const REPLACEMENTS: [&str; 26] = [
    "0", "-0.0", "1", "2", "3", "-1", "0.5", "-700", "1e-320", "1e30", "1e308", "-1e308", "4000",
    "60000000", "268435456", "4294967296", "18446744073709551615", "\"inf\"", "\"-inf\"", "\"nan\"",
    "null", "true", "false", "[]", "[[]]", "{}",
];

#[derive(Clone, Debug)]
enum Edit {
    Replace(Index),
    Drop,
    Duplicate,
    /// Puts another of the file's values in its place.
    Borrow(Index),
}

/// The way to every value inside this one.
fn pointers(value: &Value, path: &str, out: &mut Vec<String>) {
    let children: Vec<(String, &Value)> = match value {
        Value::Array(items) => items.iter().enumerate().map(|(i, x)| (i.to_string(), x)).collect(),
        Value::Object(fields) => fields.iter().map(|(name, x)| (name.clone(), x)).collect(),
        _ => Vec::new(),
    };
    for (key, child) in children {
        let pointer = format!("{path}/{key}");
        pointers(child, &pointer, out);
        out.push(pointer);
    }
}

fn apply(model: &mut Value, place: &Index, edit: &Edit) {
    let mut all = Vec::new();
    pointers(model, "", &mut all);
    if all.is_empty() {
        return;
    }
    let pointer = place.get(&all);
    let replacement = match edit {
        Edit::Replace(choice) => serde_json::from_str(choice.get::<&str>(&REPLACEMENTS)).unwrap(),
        Edit::Borrow(other) => model.pointer(other.get::<String>(&all)).unwrap().clone(),
        Edit::Drop | Edit::Duplicate => {
            let (parent, key) = pointer.rsplit_once('/').unwrap();
            return match (model.pointer_mut(parent).unwrap(), edit, key.parse::<usize>()) {
                (Value::Array(items), Edit::Drop, Ok(i)) => drop(items.remove(i)),
                (Value::Array(items), _, Ok(i)) => items.insert(i, items[i].clone()),
                (fields, ..) => drop(fields.as_object_mut().unwrap().remove(key)),
            };
        }
    };
    *model.pointer_mut(pointer).unwrap() = replacement;
}

/// Whatever loads can be saved, and answers with numbers or with an error.
fn assert_loads_or_errors(sample: &Sample, json: &str) -> Result<(), TestCaseError> {
    if let Ok(loaded) = (sample.load)(json) {
        prop_assert!(loaded.saved_again.is_ok(), "{json}");
        prop_assert!(!loaded.answers.unwrap_or_default().iter().any(|x| x.is_nan()), "{json}");
    }
    Ok(())
}

fn edits() -> impl Strategy<Value = Vec<(Index, Edit)>> {
    let edit = prop_oneof![
        4 => any::<Index>().prop_map(Edit::Replace),
        1 => Just(Edit::Drop),
        1 => Just(Edit::Duplicate),
        1 => any::<Index>().prop_map(Edit::Borrow),
    ];
    prop::collection::vec((any::<Index>(), edit), 1..3)
}

proptest! {
    #![proptest_config(seeded_cases(10_000))]

    #[test]
    fn edited_values(choice in any::<Index>(), edits in edits()) {
        let sample = choice.get(&SAMPLES);
        let mut tree: Value = serde_json::from_str(&sample.json).unwrap();
        edits.iter().for_each(|(place, edit)| apply(&mut tree["model"], place, edit));
        assert_loads_or_errors(sample, &tree.to_string())?;
    }

    #[test]
    fn flipped_bits(choice in any::<Index>(), place in any::<Index>(), bit in 0..8_u8) {
        let sample = choice.get(&SAMPLES);
        let mut bytes = sample.json.clone().into_bytes();
        *place.get_mut::<u8>(&mut bytes) ^= 1_u8 << bit;
        assert_loads_or_errors(sample, &String::from_utf8_lossy(&bytes))?;
    }

    #[test]
    fn repeated_lines(choice in any::<Index>(), place in any::<Index>()) {
        let sample = choice.get(&SAMPLES);
        let mut lines: Vec<_> = sample.json.lines().collect();
        let line = place.index(lines.len());
        lines.insert(line, lines[line]);
        assert_loads_or_errors(sample, &lines.concat())?;
    }

    #[test]
    fn cuts(choice in any::<Index>(), place in any::<Index>()) {
        let sample = choice.get(&SAMPLES);
        let retained = &sample.json[..place.index(sample.json.trim_end().len())];
        assert_error((sample.load)(retained), goal::ErrorKind::BadFile, &["cut off"]);
    }
}
