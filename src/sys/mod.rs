//! What the operating system provides: threads, sockets, TLS, and the files that settings name.

#[cfg(test)]
pub mod fuzzing;
pub mod net;
pub mod setting_file;
pub mod threads;
pub mod tls;
pub mod watchdog;
