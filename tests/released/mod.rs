//! The two promises to users of the released commit: its interface keeps working, and what it
//! stored opens whole. The files in `data/` came from that commit; never regenerate or edit them.

mod interface;
mod lock;
pub mod slow;
mod stored;
mod survey;
