//! The two promises to users of each release: its interface keeps working, and what it stored opens
//! whole. The files in `data/` came from the releases themselves; never regenerate or edit them.

mod first;
mod interface;
mod lock;
pub mod release;
mod second;
mod slow;
pub mod stored;
mod survey;
mod survey_repairs;
mod third;
