//! Plain data that every other module speaks: ids, Kubernetes objects, findings and ledger records.

pub mod aws;
pub mod exoscale;
mod field;
mod finding;
mod graph;
pub mod handover;
mod id;
pub mod marks;
pub mod objects;
pub mod printable;
#[cfg(test)]
mod properties;
mod record;
mod request;
mod resource;
pub mod tags;
mod text;

pub use field::{Change, Facet, Field};
pub use finding::{Code, Finding, Severity, limit_findings};
pub use graph::{Graph, Node, Standing};
pub use id::{Holder, Key, LedgerId, ServiceId};
pub use objects::Objects;
pub use record::{
    Claim, Edit, Entry, Holdings, Location, OnDelete, Ownership, Record, Records, Settled,
    UnreadableRecord,
};
pub use request::{Adoption, Consent, Goal, Options, Request, Successor};
pub use resource::{Kind, Maker, Makers, Resource};
pub use tags::Tags;
pub use text::{ParseError, digest, join};
pub(crate) use text::{keywords, serde_as_text, text_id};
