//! The manual, by task. Start with [choosing a limit](choosing_a_limit).

/// The first definition of a link wins, so these replace the pages' own links to `.md` files.
macro_rules! page {
    ($name:ident) => {
        /// [batch jobs]: crate::guide::batch_jobs
        /// [choosing a limit]: crate::guide::choosing_a_limit
        /// [guarantees]: crate::guide::guarantees
        /// [per-host limits]: crate::guide::per_host
        /// [sharing a limit]: crate::guide::sharing
        /// [the command]: crate::guide::command
        /// [threads]: crate::guide::threads
        ///
        #[doc = include_str!(concat!(stringify!($name), ".md"))]
        pub mod $name {}
    };
}

page!(bandwidth);
// The programs on these two pages compile only with the feature.
#[cfg(any(feature = "http", not(doctest)))]
page!(batch_jobs);
#[cfg(any(feature = "http", not(doctest)))]
page!(per_host);
page!(choosing_a_limit);
page!(command);
page!(guarantees);
page!(how_it_works);
page!(load_tests);
page!(migrating);
page!(sharing);
page!(testing);
page!(threads);

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
mod readme {}
