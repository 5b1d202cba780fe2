//! Binary `COPY`, sent in large pieces. The `postgres` crate's own encoder enters its runtime for
//! every row and makes a system call for every 4 KB.

use std::io::Write;

use bytes::BufMut;

use super::{Error, Session};

/// The header of binary COPY: its signature, no flags and no extension.
const HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
const TRAILER: i16 = -1;
const NULL: i32 = -1;

const PIECE_BYTES: usize = 60 << 10;

/// The rows that are encoded and not yet sent.
pub struct Encoder(Vec<u8>);

/// Copies the rows into `target`, which is a table with its columns, and returns how many it took.
/// The session must be direct, since several poolers hang on this.
pub fn copy<T>(
    session: &mut Session,
    target: &str,
    rows: &[T],
    mut encode: impl FnMut(&T, &mut Encoder),
) -> Result<u64, Error> {
    // The crate sends two Syncs, and after an early error the server answers both.
    session.is_broken = true;
    let mut copy = session.client.copy_in(&format!("COPY {target} FROM STDIN BINARY"))?;
    let mut encoder = Encoder(HEADER.to_vec());
    let mut send_all = || {
        for row in rows {
            encode(row, &mut encoder);
            if encoder.0.len() >= PIECE_BYTES {
                copy.write_all(&encoder.0)?;
                encoder.0.clear();
            }
        }
        encoder.0.put_i16(TRAILER);
        copy.write_all(&encoder.0)
    };
    // A failed write closes the stream, and finishing it tells why.
    let sent = send_all();
    let count = copy.finish()?;
    sent.map_err(|error| Error::Other(error.to_string()))?;
    session.is_broken = false;
    Ok(count)
}

impl Encoder {
    /// Adds a row. Each field is in its type's binary form: text as it is, and a number big-endian.
    pub fn row(&mut self, fields: &[Option<&[u8]>]) {
        self.0.put_i16(fields.len() as i16);
        for field in fields {
            self.0.put_i32(field.map_or(NULL, |bytes| bytes.len() as i32));
            self.0.put_slice(field.unwrap_or_default());
        }
    }
}
