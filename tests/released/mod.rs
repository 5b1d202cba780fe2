//! The two promises to users of the previous release.
