//! The sorter's temporary file. It holds personal names, so it has no path, and it is encrypted
//! with a key that lives only in this process's memory.

use std::io::{Read, Seek, SeekFrom, Write};

use anyhow::Context;
use openssl::symm::{self, Cipher};
use tempfile::SpooledTempFile;

/// Up to this size no file is made.
const IN_MEMORY_BYTES: usize = 4 << 20;

pub struct Spill {
    file: SpooledTempFile,
    key: [u8; 32],
}

#[derive(Clone, Copy)]
pub struct Block {
    start: u64,
    length: usize,
}

impl Spill {
    pub fn new() -> anyhow::Result<Spill> {
        let mut key = [0; 32];
        openssl::rand::rand_bytes(&mut key)?;
        Ok(Spill { file: SpooledTempFile::new(IN_MEMORY_BYTES), key })
    }

    pub fn write(&mut self, bytes: &[u8]) -> anyhow::Result<Block> {
        let block = Block { start: self.file.seek(SeekFrom::End(0))?, length: bytes.len() };
        let sealed = symm::encrypt(Cipher::aes_256_ctr(), &self.key, Some(&block.nonce()), bytes)?;
        self.file.write_all(&sealed).with_context(|| {
            let directory = std::env::temp_dir();
            format!(
                "cannot sort in {} (TMPDIR), which must be writable and have room",
                directory.display()
            )
        })?;
        Ok(block)
    }

    pub fn read(&mut self, block: Block) -> anyhow::Result<Vec<u8>> {
        let mut sealed = vec![0; block.length];
        self.file.seek(SeekFrom::Start(block.start))?;
        self.file.read_exact(&mut sealed).context("cannot read the sort's temporary file")?;
        Ok(symm::decrypt(Cipher::aes_256_ctr(), &self.key, Some(&block.nonce()), &sealed)?)
    }
}

impl Block {
    /// The block's initial counter. The cipher counts in the low half, so no two blocks share any
    /// of the key stream.
    fn nonce(self) -> [u8; 16] {
        (u128::from(self.start) << 64).to_be_bytes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_file_holds_no_name_and_no_repeated_block() {
        let (mut spill, names) = (Spill::new().unwrap(), "Иванова".repeat(200_000));
        let blocks = [(); 2].map(|()| spill.write(names.as_bytes()).unwrap());
        assert!(spill.file.is_rolled());

        let mut on_disk = Vec::new();
        spill.file.rewind().unwrap();
        spill.file.read_to_end(&mut on_disk).unwrap();
        assert_eq!(memchr::memmem::find(&on_disk, "Иванова".as_bytes()), None);
        assert_ne!(on_disk[..32], on_disk[names.len()..][..32]);
        assert!(blocks.iter().all(|block| spill.read(*block).unwrap() == names.as_bytes()));
    }
}
