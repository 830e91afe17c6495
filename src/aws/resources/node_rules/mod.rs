//! Plans the rules in the security groups of nodes and pods.
//!
//! These rules belong to the cluster, so that they have one writer. Each target group only records the
//! rules that it needs, in [`needed`]. The cluster's plan comes last, and makes the security groups
//! agree with all records, in [`cluster`]. Barriers order the steps of the two.

pub mod cluster;
pub mod given_up;
mod limits;
pub mod merged;
pub mod needed;
pub mod recorded_needs;
pub mod removal_hold;
pub mod retained;
pub mod source_ranges;
mod unrecorded_targets;
