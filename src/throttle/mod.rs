//! Adapters that pace an iterator, a reader or a writer.

mod io;
mod iter;

pub use io::{ThrottledReader, ThrottledWriter};
pub use iter::{Throttle, ThrottleExt};
