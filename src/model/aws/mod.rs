//! AWS's resources as lbctl sees them, what a Service asks of them, and the writes that change them.

mod arn;
mod ec2;
mod elb;
mod intent;
mod rule;
mod site;
mod write;

pub use arn::{Arn, ArnKind};
pub use ec2::*;
pub use elb::*;
pub use intent::*;
pub use rule::{IpProtocol, Opening, Peer, Rule};
pub use site::{Described, Site};
pub use write::*;
