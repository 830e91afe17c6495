//! Tests the plan for each kind of resource, over a snapshot and without the binary.
