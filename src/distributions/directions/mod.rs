//! Families of angles and of unit vectors.

mod von_mises;
mod von_mises_fisher;

pub use von_mises::VonMises;
pub(crate) use von_mises::wrap_angle;
pub use von_mises_fisher::VonMisesFisher;
