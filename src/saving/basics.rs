//! Numbers, lists, matrices and generators.

use nalgebra::{DMatrix, DVector, Dim};
use rand::SeedableRng;

use super::encoding::INFINITIES;
use super::stored::{Value, as_whole};
use super::{SerializedValue, Source, Storable, kind};
use crate::error::{require_all_finite, require_count};
use crate::numeric::{IntoDim, SeededRng};
use crate::{Error, Result};

/// Implements `Storable` for a type that is one value of the tree.
macro_rules! leaf {
    ([$($generics:tt)*] $type:ty = $kind:expr, |$this:ident| $store:expr, |$source:ident| $restore:expr) => {
        impl<$($generics)*> Storable for $type {
            fn kind() -> String {
                String::from($kind)
            }

            fn store(&self) -> $crate::saving::SerializedValue {
                let $this = self;
                $store
            }

            fn restore($source: &Source<'_>) -> Result<Self> {
                $restore
            }
        }
    };
}

pub(crate) use leaf;

leaf!([] bool = "bool", |flag| SerializedValue(Value::Flag(*flag)), |source| match source.value {
    Value::Flag(flag) => Ok(*flag),
    _ => Err(source.expected("true or false")),
});

leaf!([] String = "String", |text| SerializedValue(Value::Text(text.clone())), |source| match source.value {
    Value::Text(text) => Ok(text.clone()),
    _ => Err(source.expected("a text")),
});

leaf!([] f64 = "f64", |number| SerializedValue(Value::Number(*number)), |source| {
    let number = match source.value {
        Value::Number(number) => Some(*number).filter(|number| !number.is_nan()),
        Value::Large(number) => Some(*number as f64),
        Value::Text(text) => INFINITIES.iter().find(|named| named.0 == text).map(|named| named.1),
        _ => None,
    };
    number.ok_or_else(|| source.expected("a number"))
});

leaf!([] f32 = "f32", |number| f64::from(*number).store(), |source| {
    let value_f64 = f64::restore(source)?;
    let is_in_range = (value_f64 as f32).is_finite() == value_f64.is_finite();
    Error::require(is_in_range, "the number", value_f64, "in the range of f32").map(|()| value_f64 as f32)
});

macro_rules! impl_unsigned_integers {
    ($($type:ident),*) => {$(
        leaf!([] $type = stringify!($type), |whole| SerializedValue(Value::whole(*whole as u64)), |source| {
            let whole = match source.value {
                Value::Number(number) => as_whole(*number),
                Value::Large(number) => Some(*number),
                _ => None,
            };
            let converted = whole.and_then(|whole| whole.try_into().ok());
            converted.ok_or_else(|| source.expected(&format!("a whole number from 0 to {}", Self::MAX)))
        });
    )*};
}

impl_unsigned_integers!(u16, u32, u64, usize);

leaf!([X: Storable] Vec<X> = kind!("Vec", X), |items| SerializedValue::list(items), |source| source.items());

leaf!(
    [X: Storable, const N: usize] [X; N] = format!("[{}; {N}]", X::kind()),
    |items| SerializedValue::list(items),
    |source| source.items()?.try_into().map_err(|items: Vec<X>| {
        Error::bad_file(format!("expected {N} items, but found {}", items.len()))
    })
);

leaf!(
    [X: Storable] Option<X> = kind!("Option", X),
    |option| match option.as_ref().map(X::store) {
        // `Some` of a type with no fields must differ from `None`.
        Some(SerializedValue(Value::Nothing)) => SerializedValue(Value::Fields(Vec::new())),
        stored => stored.unwrap_or(SerializedValue(Value::Nothing)),
    },
    |source| (*source.value != Value::Nothing).then(|| X::restore(source)).transpose()
);

crate::storable! {
    [] () = "()";
    |()| {}
    Ok(())
}

crate::storable! {
    [A: Storable, B: Storable] (A, B) = format!("({}, {})", A::kind(), B::kind());
    |pair| { first = pair.0, second = pair.1 }
    Ok((first, second))
}

leaf!([] DVector<f64> = "Vector", |vector| SerializedValue::list(vector), |source| {
    source.items().map(Self::from_vec)
});

leaf!(
    [] DMatrix<f64> = "Matrix",
    |matrix| matrix.row_iter().map(|row| row.transpose()).collect::<Vec<_>>().store(),
    |source| {
        let rows: Vec<Vec<f64>> = source.items()?;
        let width = rows.first().map_or(0, Vec::len);
        for (i, row) in rows.iter().enumerate() {
            require_count("columns", width, row.len()).map_err(|error| error.at_row(i))?;
        }
        Ok(Self::from_fn(rows.len(), width, |i, j| rows[i][j]))
    }
);

/// Rejects a `matrix` that is not finite, or whose `[rows, columns]` differ from `shape`.
pub(crate) fn require_shape(name: &str, matrix: &DMatrix<f64>, shape: [usize; 2]) -> Result<()> {
    require_count(&format!("rows in the {name}"), shape[0], matrix.nrows())?;
    require_count(&format!("columns in the {name}"), shape[1], matrix.ncols())?;
    require_all_finite(name, matrix.as_slice())
}

// The four state words are saved as hexadecimal strings, since many tools round a number to 53 bits.
leaf!(
    [] SeededRng = "Xoshiro256PlusPlus",
    |rng| {
        // Only its serde form reveals the generator's state.
        let state = serde_json::to_value(rng).unwrap_or_default();
        let words = (0..4).filter_map(|i| state["s"][i].as_u64());
        words.map(|word| format!("{word:016x}")).collect::<Vec<_>>().store()
    },
    |source| {
        let mut seed = [0; 32];
        for (bytes, word) in seed.as_chunks_mut().0.iter_mut().zip(<[String; 4]>::restore(source)?) {
            let word = u64::from_str_radix(&word, 16).ok().filter(|_| word.len() == 16);
            let word = word.ok_or_else(|| Error::bad_file("expected words of 16 hexadecimal digits"))?;
            *bytes = word.to_le_bytes();
        }
        Error::require(seed != [0; 32], "the generator's state", 0, "other than 0")?;
        Ok(Self::from_seed(seed))
    }
);

/// A size with the same saved form whether its type is `Dyn` or a `Const`.
pub(crate) struct Size<D>(D);

impl<D: Dim> Size<D> {
    /// Rejects a size other than the type's, if that has one.
    pub fn new(size: usize) -> Result<Self> {
        let fixed = D::try_to_usize().unwrap_or(size);
        require_count("as the size that the type fixes", fixed, size)?;
        Ok(Self(D::from_usize(size)))
    }
}

impl<D: Dim> IntoDim for Size<D> {
    type Dim = D;

    fn into_dim(self) -> D {
        self.0
    }
}

leaf!([D: Dim] Size<D> = "Size", |size| size.0.value().store(), |source| {
    Self::new(usize::restore(source)?)
});
