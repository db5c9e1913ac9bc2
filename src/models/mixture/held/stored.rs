//! Saving a mixture with its holds.

use super::{HeldMixture, HeldPart};
use crate::family::Estimable;
use crate::saving::{Source, Storable, kind, leaf, saved};
use crate::{Result, storable};

saved!([F: Estimable] HeldMixture<F>);

fn restore_part(source: &Source<'_>) -> Result<HeldPart> {
    let text = String::restore(source)?;
    let part = match text.split_once(' ') {
        None => (text == "weights").then_some(HeldPart::Weights),
        Some(("component", index)) => index.parse().ok().map(HeldPart::Component),
        Some(("parameter", name)) => Some(HeldPart::Parameter(name.to_owned())),
        Some(_) => None,
    };
    part.ok_or_else(|| source.expected("a part of a mixture"))
}

leaf!(
    [] HeldPart = "MixturePart",
    |part| match part {
        HeldPart::Weights => String::from("weights").store(),
        HeldPart::Component(index) => format!("component {index}").store(),
        HeldPart::Parameter(name) => format!("parameter {name}").store(),
    },
    |source| restore_part(source)
);

storable! {
    [F: Estimable + Storable] HeldMixture<F> = kind!("HeldMixture", F);
    |model| { mixture = model.mixture, held = model.holds.parts }
    Self::new(mixture, held)
}
