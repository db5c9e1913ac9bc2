//! The version and the kind, which every saved model carries.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::stored::Value;
use super::{SerializedValue, Source, Storable};
use crate::{Error, Result};

/// The version of the format that this release writes. It reads that and every earlier one.
pub const VERSION: u64 = 2;

/// Wraps `model` with its version and kind. Rejects a model that would not load, before a file is replaced.
pub(super) fn build_envelope<X: Storable>(model: &X) -> Result<Value> {
    let fields =
        [("version", VERSION.store()), ("kind", X::kind().store()), ("model", model.store())];
    let SerializedValue(envelope) = SerializedValue::fields(fields);
    open_envelope::<X>(&envelope).map(|_| envelope)
}

/// Checks the version and kind in `envelope`, and deserializes its model.
pub(super) fn open_envelope<X: Storable>(envelope: &Value) -> Result<X> {
    Source::open(envelope, |source| {
        require_kind(source, &X::kind())?;
        let [_, _, model] = source.fields(["version", "kind", "model"])?;
        model.read()
    })
}

/// Returns the kind. The version is checked first, since a newer one may change every other field.
pub(super) fn read_kind(source: &Source<'_>) -> Result<String> {
    let version = source.field("version");
    if *version.value == Value::Nothing {
        return Err(Error::bad_file("this is not a saved model: it has no version"));
    }
    match version.read::<u64>()? {
        0 => Err(Error::bad_file("there is no version 0 of the format")),
        1..=VERSION => source.field("kind").read(),
        newer => Err(Error::bad_file(format!(
            "the model was saved in version {newer} of the format, which is newer than this \
             release's version {VERSION}"
        ))),
    }
}

fn require_kind(source: &Source<'_>, expected: &str) -> Result<()> {
    match read_kind(source)? {
        actual if actual == expected => Ok(()),
        actual => {
            Err(Error::bad_file(format!("expected the kind {expected}, but found {actual:.400}")))
        }
    }
}

/// Writes a model in its envelope. With [`deserialize`], it serves `#[serde(with = "goal::saving")]` on
/// a storable type of your own.
pub fn serialize<S: Serializer>(model: &impl Storable, serializer: S) -> Result<S::Ok, S::Error> {
    build_envelope(model).map_err(serde::ser::Error::custom)?.serialize(serializer)
}

/// Reads what [`serialize`] wrote, with the checks of [`Save::load`](super::Save::load).
pub fn deserialize<'de, X: Storable, D: Deserializer<'de>>(deserializer: D) -> Result<X, D::Error> {
    open_envelope(&Value::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}

/// Implements `Save`, `Serialize` and `Deserialize` for storable types.
macro_rules! saved {
    ($([$($generics:tt)*] $type:ty),+ $(,)?) => {$(
        impl<$($generics)*> $crate::saving::Save for $type where Self: $crate::saving::Storable {}

        impl<$($generics)*> serde::Serialize for $type
        where
            Self: $crate::saving::Storable,
        {
            fn serialize<Out: serde::Serializer>(&self, out: Out) -> Result<Out::Ok, Out::Error> {
                $crate::saving::serialize(self, out)
            }
        }

        impl<'de, $($generics)*> serde::Deserialize<'de> for $type
        where
            Self: $crate::saving::Storable,
        {
            fn deserialize<In: serde::Deserializer<'de>>(input: In) -> Result<Self, In::Error> {
                $crate::saving::deserialize(input)
            }
        }
    )+};
}

pub(crate) use saved;
