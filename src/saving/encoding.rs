//! Serde serialization of the `Value` tree.
//!
//! A human-readable format gets the tree itself. A binary format may not be self-describing, so it gets a
//! list of tagged tokens.

use std::borrow::Cow;
use std::fmt;

use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::stored::{Value, as_whole};

/// JSON has no infinities, so they are written as these strings.
pub(super) const INFINITIES: [(&str, f64); 2] =
    [("inf", f64::INFINITY), ("-inf", f64::NEG_INFINITY)];

/// The deepest nesting of tokens, which keeps the stack from overflowing.
const MAX_DEPTH: usize = 128;

/// The order of the variants is part of the format.
#[derive(Serialize, Deserialize)]
enum Token<'a> {
    Nothing,
    Flag(bool),
    Number(f64),
    Large(u64),
    Text(Cow<'a, str>),
    Numbers(Cow<'a, [f64]>),
    /// The number of values that follow.
    List(usize),
    /// The number of fields that follow, each a `Text` name and then a value.
    Fields(usize),
}

/// Appends the tokens of `value` to `out`, in pre-order.
fn flatten_value<'a>(value: &'a Value, out: &mut Vec<Token<'a>>) {
    match value {
        Value::Nothing => out.push(Token::Nothing),
        Value::Flag(flag) => out.push(Token::Flag(*flag)),
        Value::Number(number) => out.push(Token::Number(*number)),
        Value::Large(number) => out.push(Token::Large(*number)),
        Value::Text(text) => out.push(Token::Text(text.into())),
        Value::Numbers(numbers) => out.push(Token::Numbers(numbers.into())),
        Value::List(items) => {
            out.push(Token::List(items.len()));
            items.iter().for_each(|item| flatten_value(item, out));
        }
        Value::Fields(fields) => {
            out.push(Token::Fields(fields.len()));
            for (name, field) in fields {
                out.push(Token::Text(name.into()));
                flatten_value(field, out);
            }
        }
    }
}

/// The inverse of `flatten_value`. Returns `None` if `tokens` are malformed or nested beyond `MAX_DEPTH`.
fn parse_value(tokens: &mut std::vec::IntoIter<Token<'_>>, depth: usize) -> Option<Value> {
    let token = tokens.next().filter(|_| depth < MAX_DEPTH)?;
    let mut next = || parse_value(tokens, depth + 1);
    Some(match token {
        Token::Nothing => Value::Nothing,
        Token::Flag(flag) => Value::Flag(flag),
        Token::Number(number) => Value::Number(number),
        Token::Large(number) => Value::whole(number),
        Token::Text(text) => Value::Text(text.into()),
        Token::Numbers(numbers) => Value::Numbers(numbers.into()),
        Token::List(count) => Value::List((0..count).map(|_| next()).collect::<Option<_>>()?),
        Token::Fields(count) => {
            let field = |_| match next()? {
                Value::Text(name) => Some((name, next()?)),
                _ => None,
            };
            Value::Fields((0..count).map(field).collect::<Option<_>>()?)
        }
    })
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if !serializer.is_human_readable() {
            let mut tokens = Vec::new();
            flatten_value(self, &mut tokens);
            return tokens.serialize(serializer);
        }
        match self {
            Self::Nothing => serializer.serialize_unit(),
            Self::Flag(flag) => serializer.serialize_bool(*flag),
            Self::Number(number) => {
                match (as_whole(*number), INFINITIES.iter().find(|entry| entry.1 == *number)) {
                    (Some(whole), _) => serializer.serialize_u64(whole),
                    (_, Some((name, _))) => serializer.serialize_str(name),
                    _ => serializer.serialize_f64(*number),
                }
            }
            Self::Large(number) => serializer.serialize_u64(*number),
            Self::Text(text) => serializer.serialize_str(text),
            Self::Numbers(list) => serializer.collect_seq(list.iter().map(|&x| Self::Number(x))),
            Self::List(items) => serializer.collect_seq(items),
            Self::Fields(fields) => serializer.collect_map(fields.iter().map(|(k, v)| (k, v))),
        }
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            return deserializer.deserialize_any(ValueVisitor);
        }
        let mut tokens = Vec::deserialize(deserializer)?.into_iter();
        let value = parse_value(&mut tokens, 0).filter(|_| tokens.len() == 0);
        value.ok_or_else(|| de::Error::custom("the values of the saved model do not make a tree"))
    }
}

struct ValueVisitor;

impl<'de> Visitor<'de> for ValueVisitor {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a saved model")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Nothing)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Value, E> {
        Ok(Value::Flag(flag))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(Value::whole(number))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(u64::try_from(number).map_or(Value::Number(number as f64), Value::whole))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
        Ok(Value::Number(number))
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(Value::Text(text.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let mut list = Value::EMPTY_LIST;
        while let Some(item) = items.next_element()? {
            list = list.with(item);
        }
        Ok(list)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Value, A::Error> {
        let fields = std::iter::from_fn(|| fields.next_entry().transpose());
        fields.collect::<Result<_, _>>().map(Value::Fields)
    }
}
