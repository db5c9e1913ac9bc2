//! Saving and loading JSON, as a string or a file.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};

use atomic_write_file::AtomicWriteFile;
use serde::Serialize;
use serde_json::error::Category;
use serde_json::ser::{Formatter, PrettyFormatter};

use super::envelope::{build_envelope, open_envelope, read_kind};
use super::stored::Value;
use super::{NamedChart, Source, Storable};
use crate::family::{Parametrized, Standard};
use crate::geometry::{Charted, Point};
use crate::{Error, Result};

/// Editors on Windows write this at the start of a file.
const BYTE_ORDER_MARK: &str = "\u{feff}";

/// A model, a filter or an optimizer that can be saved and loaded.
///
/// A file that is unreadable, truncated, malformed, of another kind or from a newer version is a
/// [`BadFile`](crate::ErrorKind::BadFile). Invalid parameters get the error that a constructor gives.
pub trait Save: Storable {
    /// Writes it to `path` atomically: a failure leaves any existing file unchanged.
    fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        write_file(path.as_ref(), &self.to_json()?)
    }

    /// Reads what [`save`](Self::save) wrote.
    fn load(path: impl AsRef<Path>) -> Result<Self> {
        open_envelope(&read_file(path.as_ref())?)
            .map_err(|error| error.within(path.as_ref().display()))
    }

    /// The text that [`save`](Self::save) would write. It is an error if that would not load, as for an
    /// optimizer with a negative rate.
    fn to_json(&self) -> Result<String> {
        format_json(&build_envelope(self)?)
    }

    /// Reads what [`to_json`](Self::to_json) returned.
    fn from_json(json: &str) -> Result<Self> {
        open_envelope(
            &serde_json::from_str(json.trim_start_matches(BYTE_ORDER_MARK))
                .map_err(convert_json_error)?,
        )
    }
}

/// Loads a distribution by the name of its family, as in `Mixture::<Poisson>::load(path)`.
///
/// For another chart or for `f32`, name the point: `Point::<Natural, Poisson, f32>::load(path)`.
pub trait LoadPoint: Storable + Charted<Self::Chart> {
    /// The chart that the family's fits return: `Standard` if it has one, and otherwise `Natural`.
    type Chart: NamedChart;

    /// [`Save::load`] for a point of this family.
    fn load(path: impl AsRef<Path>) -> Result<Point<Self::Chart, Self>> {
        <Point<Self::Chart, Self> as Save>::load(path)
    }

    /// [`Save::from_json`] for a point of this family.
    fn from_json(json: &str) -> Result<Point<Self::Chart, Self>> {
        <Point<Self::Chart, Self> as Save>::from_json(json)
    }
}

impl<F: Storable + Parametrized> LoadPoint for F {
    type Chart = Standard;
}

/// The kind of model in a file, to compare with [`Storable::kind`]. The model itself is not checked.
pub fn kind_of(path: impl AsRef<Path>) -> Result<String> {
    let kind = Source::open(&read_file(path.as_ref())?, read_kind);
    kind.map_err(|error| error.within(path.as_ref().display()))
}

fn convert_json_error(error: serde_json::Error) -> Error {
    Error::bad_file(match error.classify() {
        Category::Io => format!("reading failed: {error}"),
        Category::Eof => format!("the saved model is cut off: {error}"),
        Category::Syntax | Category::Data => format!("this is not valid JSON: {error}"),
    })
}

/// Parses the file while reading it, so that a huge file that is not JSON is rejected at its first byte.
fn read_file(path: &Path) -> Result<Value> {
    let file = File::open(path)
        .map_err(|error| Error::bad_file(format!("cannot open {}: {error}", path.display())))?;
    let mut reader = BufReader::new(file);
    if reader.fill_buf().is_ok_and(|bytes| bytes.starts_with(BYTE_ORDER_MARK.as_bytes())) {
        reader.consume(BYTE_ORDER_MARK.len());
    }
    serde_json::from_reader(reader)
        .map_err(|error| convert_json_error(error).within(path.display()))
}

/// The final target of a chain of symbolic links, which need not exist yet.
fn resolve_links(path: &Path) -> io::Result<PathBuf> {
    const MAX_LINK_COUNT: usize = 40;
    let mut target = path.to_owned();
    for _ in 0..MAX_LINK_COUNT {
        if !target.is_symlink() {
            return Ok(target);
        }
        target = target.parent().unwrap_or(Path::new("")).join(target.read_link()?);
    }
    Err(io::Error::other("its symbolic links form a loop"))
}

/// Atomically replaces the file at `path`, or the target of the symbolic link there, with `json`.
fn write_file(path: &Path, json: &str) -> Result<()> {
    let write = || {
        let target = resolve_links(path)?;
        if target.metadata().is_ok_and(|old| !old.is_file() || old.permissions().readonly()) {
            return Err(io::Error::other("it is read-only, or is not a file"));
        }
        let mut file = AtomicWriteFile::open(target)?;
        file.write_all(json.as_bytes())?;
        file.commit()
    };
    write().map_err(|error| Error::bad_file(format!("cannot write {}: {error}", path.display())))
}

fn format_json(envelope: &Value) -> Result<String> {
    let mut bytes = Vec::new();
    let formatter = FieldPerLine(PrettyFormatter::new());
    let mut serializer = serde_json::Serializer::with_formatter(&mut bytes, formatter);
    envelope.serialize(&mut serializer).map_err(|error| Error::bad_file(error.to_string()))?;
    bytes.push(b'\n');
    String::from_utf8(bytes).map_err(|error| Error::bad_file(error.to_string()))
}

/// Indents fields, and keeps a list on one line.
struct FieldPerLine(PrettyFormatter<'static>);

macro_rules! delegate_methods {
    ($($method:ident($($first:ident)?)),*) => {$(
        fn $method<W: ?Sized + Write>(&mut self, out: &mut W $(, $first: bool)?) -> io::Result<()> {
            self.0.$method(out $(, $first)?)
        }
    )*};
}

impl Formatter for FieldPerLine {
    delegate_methods!(
        begin_object(),
        end_object(),
        begin_object_key(first),
        begin_object_value(),
        end_object_value()
    );
}
