//! The tree of values that lies between a model and a file.

use super::Storable;

/// Every whole number up to this is an `f64`.
pub(super) const MAX_EXACT_INTEGER: u64 = 1 << 53;

/// What [`Storable::store`] returns: a number, a text, a list, or named fields.
#[derive(Clone, Debug, PartialEq)]
pub struct SerializedValue(pub(super) Value);

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Value {
    Nothing,
    Flag(bool),
    Number(f64),
    /// A whole number above [`MAX_EXACT_INTEGER`].
    Large(u64),
    Text(String),
    /// A list of numbers alone, in a quarter of the memory.
    Numbers(Vec<f64>),
    List(Vec<Value>),
    Fields(Vec<(String, Value)>),
}

impl SerializedValue {
    /// Named parts. One that holds nothing, such as `None`, is left out.
    pub fn fields<const N: usize>(fields: [(&str, Self); N]) -> Self {
        let present = fields.into_iter().filter(|(_, field)| field.0 != Value::Nothing);
        let fields: Vec<_> = present.map(|(name, field)| (name.to_owned(), field.0)).collect();
        Self(if N == 0 { Value::Nothing } else { Value::Fields(fields) })
    }

    /// A list, which is restored as a `Vec`.
    pub fn list<'a, X: Storable + 'a>(items: impl IntoIterator<Item = &'a X>) -> Self {
        Self(items.into_iter().fold(Value::EMPTY_LIST, |list, item| list.with(item.store().0)))
    }
}

impl Value {
    pub const EMPTY_LIST: Self = Self::Numbers(Vec::new());

    pub fn whole(number: u64) -> Self {
        if number <= MAX_EXACT_INTEGER { Self::Number(number as f64) } else { Self::Large(number) }
    }

    /// This list with one more item.
    pub fn with(mut self, item: Self) -> Self {
        match (&mut self, item) {
            (Self::Numbers(numbers), Self::Number(number)) => numbers.push(number),
            (Self::Numbers(numbers), item) => {
                return Self::List(numbers.drain(..).map(Self::Number).chain([item]).collect());
            }
            (Self::List(items), item) => items.push(item),
            _ => {}
        }
        self
    }

    /// The number of values in the tree.
    pub fn size(&self) -> usize {
        1 + match self {
            Self::Numbers(numbers) => numbers.len(),
            Self::List(items) => items.iter().map(Self::size).sum(),
            Self::Fields(fields) => fields.iter().map(|field| field.1.size()).sum(),
            _ => 0,
        }
    }

    /// A few words on it, for a message.
    pub fn describe(&self) -> String {
        match self {
            Self::Nothing => "nothing".to_owned(),
            Self::Flag(flag) => flag.to_string(),
            Self::Number(number) => format!("{number:?}"),
            Self::Large(number) => number.to_string(),
            Self::Text(text) => format!("the text \"{text:.40}\""),
            Self::Numbers(_) | Self::List(_) => "a list".to_owned(),
            Self::Fields(_) => "named fields".to_owned(),
        }
    }
}

/// The number as an integer, if it is one exactly. Negative zero is not.
pub(super) fn as_whole(number: f64) -> Option<u64> {
    let whole = number as u64;
    (whole <= MAX_EXACT_INTEGER && (whole as f64).to_bits() == number.to_bits()).then_some(whole)
}
