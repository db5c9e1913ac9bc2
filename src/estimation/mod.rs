//! Estimating parameters. Nothing here names a particular model.

pub mod fitting;
pub mod methods;
pub mod selection;
pub mod shards;
pub mod uncertainty;
