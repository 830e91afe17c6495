//! Tries to break lbctl's promises. Seeded histories of Services, rivals and faults play against
//! the real reader, planner and executor over a snapshot, and every write is checked.
//! `docs/verification.md` tells how to run it.

mod call_failures;
mod campaign;

mod cluster;
mod fingerprint;
mod gateway;
mod generate;
mod history;
mod lag;
mod misplaced;
mod network;
mod operator;
mod play;
mod rival;
mod run;
mod tests;
mod workload;
mod world;
