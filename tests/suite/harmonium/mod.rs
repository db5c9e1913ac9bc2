//! Harmoniums.

mod higher_order;
mod joint;
