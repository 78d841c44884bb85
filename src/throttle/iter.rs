//! One token for each item of an iterator.

use crate::error::AcquireError;
use crate::limiter::Limiter;

/// Adds [`throttle`](Self::throttle) to every iterator.
pub trait ThrottleExt: Iterator + Sized {
    /// Yields each item once a token has been granted for it.
    ///
    /// A shutdown yields one error and then ends, so that it cannot pass for the end of the data.
    /// [`Throttle::into_rest`] returns the items that are left.
    ///
    /// ```
    /// use tickgate::{Limit, Limiter, ThrottleExt};
    ///
    /// let limiter = Limiter::new(Limit::per_second(500))?;
    /// let ids = (1..=3).throttle(&limiter).collect::<Result<Vec<u32>, _>>()?;
    /// assert_eq!(ids, [1, 2, 3]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    fn throttle(self, limiter: &Limiter) -> Throttle<Self> {
        Throttle { inner: self, limiter: limiter.clone(), refused: None }
    }
}

impl<I: Iterator> ThrottleExt for I {}

/// The iterator of [`ThrottleExt::throttle`].
#[derive(Debug)]
#[must_use = "iterators are lazy and do nothing unless consumed"]
pub struct Throttle<I: Iterator> {
    inner: I,
    limiter: Limiter,
    refused: Option<I::Item>,
}

impl<I: Iterator> Throttle<I> {
    /// The items that have not been yielded, starting with one that a shutdown held back.
    pub fn into_rest(self) -> impl Iterator<Item = I::Item> {
        self.refused.into_iter().chain(self.inner)
    }
}

impl<I: Iterator> Iterator for Throttle<I> {
    type Item = Result<I::Item, AcquireError>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.refused.is_some() {
            return None;
        }
        // The item comes first: a token taken before a slow source answers would be used late,
        // and one taken at the end would be wasted.
        let item = self.inner.next()?;
        if let Err(error) = self.limiter.acquire() {
            self.refused = Some(item);
            return Some(Err(error));
        }
        Some(Ok(item))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let (least, most) = self.inner.size_hint();
        if self.refused.is_some() { (0, Some(0)) } else { (least.min(1), most) }
    }
}
