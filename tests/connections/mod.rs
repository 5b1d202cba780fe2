//! Reaching the servers: connection strings, rotated credentials, and OAuth.

pub mod http;
pub mod issuer;
mod oauth;
mod proxies;
mod psql;
mod rotation;
