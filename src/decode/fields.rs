//! Fields and headers, found by name regardless of case, `-` and `_`.

use super::{FieldFault, Invalid};

/// A name as a 64-bit FNV-1a hash of its significant bytes, so that comparing two is one step.
#[derive(Clone, Copy, PartialEq)]
pub struct Name(u64);

/// A field of the contract. `label` is how a reason spells it.
#[derive(Clone, Copy)]
pub struct Field {
    pub label: &'static str,
    pub name: Name,
}

/// An object's members or a record's headers.
pub struct Fields<T> {
    entries: Vec<(Name, T)>,
    /// The union of the names' bits. Most lookups are for absent names, and end here.
    filter: u64,
}

impl Name {
    pub const fn of(mut spelling: &[u8]) -> Name {
        let mut hash: u64 = 0xcbf29ce484222325;
        while let [byte, rest @ ..] = spelling {
            let folded = FOLDED[*byte as usize];
            if folded != 0 {
                hash = (hash ^ folded as u64).wrapping_mul(0x100000001b3);
            }
            spelling = rest;
        }
        Name(hash)
    }

    fn bit(self) -> u64 {
        1 << (self.0 % 64)
    }
}

/// Each byte in lower case, or 0 for one that does not count.
const FOLDED: [u8; 256] = {
    let (mut table, mut byte) = ([0; 256], 0);
    while byte < table.len() {
        if !matches!(byte as u8, b'-' | b'_') {
            table[byte] = (byte as u8).to_ascii_lowercase();
        }
        byte += 1;
    }
    table
};

impl Field {
    pub const fn new(label: &'static str) -> Field {
        Field { label, name: Name::of(label.as_bytes()) }
    }

    pub fn invalid(self, fault: FieldFault) -> Invalid {
        Invalid::Field(self.label, fault)
    }
}

impl<T: Copy> Fields<T> {
    pub fn with_capacity(capacity: usize) -> Fields<T> {
        Fields { entries: Vec::with_capacity(capacity), filter: 0 }
    }

    pub fn push(&mut self, name: Name, value: T) {
        self.filter |= name.bit();
        self.entries.push((name, value));
    }

    /// The values under this name. There may be several: .NET can write a hidden base property
    /// beside the derived one.
    pub fn named(&self, name: Name) -> impl DoubleEndedIterator<Item = T> {
        let candidates = if self.filter & name.bit() == 0 { &[][..] } else { &self.entries };
        candidates.iter().filter(move |(other, _)| *other == name).map(|(_, value)| *value)
    }

    pub fn has(&self, name: Name) -> bool {
        self.named(name).next().is_some()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Name, T)> {
        self.entries.iter().copied()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }
}
