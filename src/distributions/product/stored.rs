//! Saving a [`Product`].

use std::collections::HashSet;

use super::{ColumnFamily, Product};
use crate::data::{ColumnKind, Schema};
use crate::{Error, Result, storable};

struct SavedColumn {
    name: String,
    family: String,
    levels: Option<Vec<String>>,
}

storable! {
    [] SavedColumn = "Column";
    |column| { name = column.name, family = column.family, levels = column.levels }
    Ok(Self { name, family, levels })
}

storable! {
    [] Product = "Product";
    |product| { columns = list_columns(product) }
    restore_product(columns)
}

fn list_columns(product: &Product) -> Vec<SavedColumn> {
    let create_column = |(column, name): (&super::ProductColumn, &String)| SavedColumn {
        name: name.clone(),
        family: column.factor.family.to_string(),
        levels: product.schema().levels(column.index).map(<[String]>::to_vec),
    };
    product.columns().zip(product.schema().names()).map(create_column).collect()
}

fn restore_product(saved: Vec<SavedColumn>) -> Result<Product> {
    Error::require(!saved.is_empty(), "the number of columns", 0, "at least 1")?;
    let (mut columns, mut families) = (Vec::new(), Vec::new());
    for SavedColumn { name, family, levels } in saved {
        let family = family.parse()?;
        let kind = match (family == ColumnFamily::Categorical, levels) {
            (false, None) => ColumnKind::Numeric,
            (true, Some(levels))
                if HashSet::<_>::from_iter(&levels).len() == levels.len().max(1) =>
            {
                ColumnKind::Categorical(levels.into())
            }
            _ => {
                let reason =
                    "must have distinct levels if its family is categorical, and otherwise none";
                return Err(Error::bad_file(format!("the column '{name}' {reason}")));
            }
        };
        columns.push((name, kind));
        families.push(family);
    }
    Ok(Product::from_schema(Schema::new(columns), &families))
}
