//! Connection strings and credentials.
