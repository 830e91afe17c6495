//! Behaviour through the binary, over snapshots. What needs AWS's API or a cluster is in tests/lab.

mod exoscale;
mod harness;
mod usage;
