//! Mixtures of the columns of a frame: latent class analysis, and clustering of mixed types.

use std::fmt::Write as _;

use nalgebra::Dim;

use super::Mixture;
use crate::Result;
use crate::data::{Frame, Schema};
use crate::distributions::Product;
use crate::family::{Estimable, Standard};
use crate::geometry::Point;
use crate::numeric::Real;
use crate::selection::{Selection, select_size};

/// Fits a mixture with each of `class_counts` to `frame`, and prefers the one with the lowest BIC.
///
/// The columns are independent within a class, and have the families of [`Product::infer`]. With categorical
/// columns, this is latent class analysis. For other families or options, pass a [`Product`] to [`Mixture::of`].
///
/// ```
/// use goal::prelude::*;
///
/// let rows = [[0, 0, 0, 0], [1, 1, 1, 1], [0, 0, 0, 1], [1, 0, 1, 1]].repeat(20);
/// let choice = select_classes(1..=2, &Frame::new(["a", "b", "c", "d"], &rows)?)?;
/// println!("{choice}\n\n{}", choice.fit.model.format_profiles());
/// assert_eq!(choice.size, 2);
/// # Ok::<(), goal::Error>(())
/// ```
#[doc(alias = "poLCA", alias = "lca", alias = "latent_class_analysis")]
pub fn select_classes(
    class_counts: impl IntoIterator<Item = usize>,
    frame: &Frame,
) -> Result<Selection<Point<Standard, Mixture<Product>>>> {
    let family = Product::infer(frame)?;
    select_size(class_counts, frame, |class_count| Mixture::of(family.clone(), class_count))
}

impl<K: Dim, T: Real> Point<Standard, Mixture<Product, K>, T> {
    /// The names of the columns, and the levels of the categorical ones.
    pub fn schema(&self) -> &Schema {
        self.manifold().observable().schema()
    }

    /// A table with a column for each class. Its rows are the class's share, and then for each column of the data,
    /// its family, and its parameters or the probability of each label.
    pub fn format_profiles(&self) -> String {
        self.read(|p| {
            let (components, log_weights) = self.manifold().split(p);
            format_profiles(self.manifold().observable(), components, log_weights)
        })
    }
}

fn format_profiles(
    family: &Product,
    components: std::slice::ChunksExact<'_, f64>,
    log_weights: &[f64],
) -> String {
    let describe = |p| {
        let mut quantities = Vec::new();
        family.describe(p, &mut quantities);
        quantities
    };
    let (classes, schema) = (Vec::from_iter(components.map(describe)), family.schema());
    let mut rows: Vec<(String, Vec<String>)> = vec![
        ("class".into(), (0..classes.len()).map(|class| class.to_string()).collect()),
        ("share".into(), log_weights.iter().map(|log| format!("{:.3}", log.exp())).collect()),
    ];
    let mut quantities = classes[0].iter().enumerate().peekable();
    for (column, (name, family)) in schema.names().iter().zip(family.families()).enumerate() {
        rows.push((format!("{name} ({family})"), Vec::new()));
        while let Some((index, quantity)) =
            quantities.next_if(|(_, x)| x.column_count() == column + 1)
        {
            let format_value = |value: f64| match value.abs() {
                magnitude if quantity.name == "probability" || (0.1..1e6).contains(&magnitude) => {
                    format!("{value:.3}")
                }
                1e-3..0.1 => format!("{value:.5}"),
                _ => format!("{value:.3e}"),
            };
            let values = classes.iter().map(|class| format_value(class[index].value));
            rows.push((
                format!("  {}", quantity.level().unwrap_or(quantity.name)),
                values.collect(),
            ));
        }
    }
    let labelled = rows.iter().filter(|(_, values)| !values.is_empty());
    let label_width = labelled.map(|(label, _)| label.chars().count()).max().unwrap_or(0);
    let value_width =
        rows.iter().flat_map(|(_, values)| values).map(String::len).max().unwrap_or(0);
    let format_row = |(label, values): &(String, Vec<String>)| {
        let mut line = label.clone();
        let padding = label_width.saturating_sub(label.chars().count());
        line.extend(std::iter::repeat_n(' ', if values.is_empty() { 0 } else { padding }));
        values.iter().for_each(|value| _ = write!(line, "  {value:>value_width$}"));
        line
    };
    rows.iter().map(format_row).collect::<Vec<_>>().join("\n")
}
