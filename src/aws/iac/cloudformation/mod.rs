//! CloudFormation, and the CDK that writes it.

pub mod source;
pub mod template;
