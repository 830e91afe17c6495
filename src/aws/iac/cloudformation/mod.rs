//! Writes advice and templates for CloudFormation and the CDK.

pub mod source;
pub mod template;
