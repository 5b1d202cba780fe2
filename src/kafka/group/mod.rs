//! The classic consumer group protocol: membership, assignment and committed offsets.

mod assignment;
mod coordinator;
mod describe;
mod member;

pub use coordinator::Coordinator;
pub use describe::GroupMember;
pub use member::{GroupOutcome, Member};
