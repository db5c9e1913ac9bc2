//! Data that do not fit in memory, or on one machine.
//!
//! EM needs only sums over the rows, and sums over shards add. `docs/large.md` is the guide.

#[cfg(feature = "mpi")]
mod cluster;
mod coordinator;
mod online;
mod reservoir;
mod sample;
mod search;
mod source;
mod statistics;
#[cfg(feature = "serde")]
mod stored;
mod stream;
mod template;
mod totals;
mod worker;

#[cfg(feature = "mpi")]
pub use cluster::{Cluster, agree};
pub use online::OnlineEm;
pub(crate) use search::fit_in_chunks;
pub use source::{Chunk, Shards};
pub use statistics::Statistics;
pub(crate) use stream::fit_stream;
use totals::PassTotals;
