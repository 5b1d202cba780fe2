//! Binary `COPY`, encoded whole and sent at once. The `postgres` crate's writer enters its runtime
//! for every row and makes a system call for every 4 KB.

use std::io::Write;

use bytes::BufMut;
use postgres::Client;

use super::Error;

/// The signature, no flags and no header extension.
const HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
const TRAILER: i16 = -1;
const NULL: i32 = -1;

pub struct Rows(Vec<u8>);

impl Rows {
    pub fn new() -> Rows {
        Rows(HEADER.to_vec())
    }

    /// Each field is in its type's binary form: text as it is, and a number big-endian.
    pub fn push(&mut self, fields: &[Option<&[u8]>]) {
        self.0.put_i16(fields.len() as i16);
        for field in fields {
            self.0.put_i32(field.map_or(NULL, |bytes| bytes.len() as i32));
            self.0.put_slice(field.unwrap_or_default());
        }
    }

    /// `target` is the table and its columns. Returns how many rows it took.
    pub fn copy_to(mut self, client: &mut Client, target: &str) -> Result<u64, Error> {
        self.0.put_i16(TRAILER);
        let mut copy = client.copy_in(&format!("COPY {target} FROM STDIN BINARY"))?;
        // A failed write closes the stream, and finishing it tells why.
        let written = copy.write_all(&self.0);
        let count = copy.finish()?;
        written.map_err(|error| Error::Other(error.to_string()))?;
        Ok(count)
    }
}
