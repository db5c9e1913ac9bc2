//! The data sets in `data/`.

/// A data set, and its columns that are measurements.
pub struct Shipped {
    pub name: &'static str,
    pub text: &'static str,
    pub columns: std::ops::Range<usize>,
}

macro_rules! shipped {
    ($name:literal, $columns:expr) => {
        Shipped {
            name: $name,
            text: include_str!(concat!("../../data/", $name, ".csv")),
            columns: $columns,
        }
    };
}

pub const DIGITS: Shipped = shipped!("digits", 0..64);
pub const EARTHQUAKES: Shipped = shipped!("earthquakes", 1..2);
pub const ENGEL: Shipped = shipped!("engel", 0..2);
pub const IRIS: Shipped = shipped!("iris", 0..4);
pub const LINEAR_TRACK: Shipped = shipped!("linear_track", 2..33);
pub const MAUNA_LOA: Shipped = shipped!("mauna_loa", 2..3);
pub const NILE: Shipped = shipped!("nile", 1..2);
pub const SURVEY: Shipped = shipped!("survey", 0..6);
pub const TURTLES: Shipped = shipped!("turtles", 0..1);
pub const WINE: Shipped = shipped!("wine", 0..13);
