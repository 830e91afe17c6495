//! Reads a Service into a spec, or reports why it cannot be read.

mod backend;
mod dialect;
mod forward;
mod health;
mod listener;
mod load_balancer;
mod review;
mod security;
#[cfg(test)]
mod tests;

use std::{collections::HashSet, fmt::Display};

pub use forward::forwards_to;

use super::annotations::{Form, Key, keys};
use crate::{
    aws::model::{Dialect, Spec},
    config::Config,
    k8s::{Objects, metadata::short, objects::Service},
    model::{Code, Finding, Resource, limit_findings},
};

/// The result of reading a Service's annotations and fields.
#[derive(Debug, Clone)]
pub struct ParsedService {
    /// This is absent exactly when one of the findings is a blocker.
    pub spec: Option<Spec>,
    /// This says which dialect was read, and why.
    pub dialect: String,
    pub findings: Vec<Finding>,
}

/// Reads what a Service asks of AWS. `objects` supplies the Services that it forwards to, its
/// address family and its position in a file.
pub fn read(service: &Service, objects: &Objects, config: &Config) -> ParsedService {
    let (dialect, why) = dialect::choose(service, config);
    let mut reader = Reader {
        service,
        objects,
        config,
        dialect,
        findings: Vec::new(),
        messages: HashSet::new(),
    };
    reader.review();
    // A value that cannot be read would look absent, and would cause misleading findings.
    let spec = (!reader.is_blocked()).then(|| reader.spec());
    limit_findings(&mut reader.findings);
    ParsedService {
        spec: if reader.is_blocked() { None } else { spec },
        dialect: format!("{} dialect, since {why}", dialect::title(dialect)),
        findings: reader.findings,
    }
}

struct Reader<'a> {
    service: &'a Service,
    objects: &'a Objects,
    config: &'a Config,
    dialect: Dialect,
    findings: Vec<Finding>,
    /// These are the messages of `findings`.
    messages: HashSet<String>,
}

impl Reader<'_> {
    fn spec(&mut self) -> Spec {
        let ports = self.ports();
        let scheme = self.scheme();
        Spec {
            dialect: self.dialect,
            reference: self.reference(),
            name: self.get(&keys::NAME),
            on_delete: self.get(&keys::ON_DELETE),
            scheme,
            address_type: self.address_type(),
            placement: self.placement(scheme.stated, &ports),
            attributes: self.load_balancer_attributes(),
            capacity: self.get(&keys::CAPACITY),
            tags: self.tags(),
            security: self.security(&ports),
            ports,
        }
    }

    /// Returns an annotation's value, if the Service has it and the dialect reads it.
    fn get<F: Form>(&self, key: &Key<F>) -> Option<F::Value> {
        self.get_at(key, &key.to_string())
    }

    fn get_at<F: Form>(&self, key: &Key<F>, full_key: &str) -> Option<F::Value> {
        if !key.declaration.is_read_in(self.dialect) {
            return None;
        }
        F::parse(self.service.annotations.get(full_key)?, self.dialect).ok()
    }

    fn is_blocked(&self) -> bool {
        self.findings.iter().any(Finding::blocks)
    }

    fn refuse(&mut self, at: impl Display, what: impl Display, remedy: impl Into<String>) {
        self.block(Code::InvalidService, at, what, remedy);
    }

    fn block(
        &mut self,
        code: Code,
        at: impl Display,
        what: impl Display,
        remedy: impl Into<String>,
    ) {
        self.add(Finding::blocker(code, &self.resource(), self.message(at, what), remedy));
    }

    fn ignore(&mut self, at: impl Display, why: impl Display, remedy: impl Into<String>) {
        self.warn(Code::IgnoredSetting, at, format_args!("has no effect, since {why}"), remedy);
    }

    fn warn(
        &mut self,
        code: Code,
        at: impl Display,
        what: impl Display,
        remedy: impl Into<String>,
    ) {
        self.add(Finding::warning(code, &self.resource(), self.message(at, what), remedy));
    }

    fn note(&mut self, code: Code, at: impl Display, what: impl Display) {
        self.add(Finding::note(code, &self.resource(), self.message(at, what)));
    }

    /// Adds a finding unless it is a repeat. Each port reads the same annotations, so a finding can
    /// come up many times.
    fn add(&mut self, finding: Finding) {
        if self.messages.insert(finding.message.clone()) {
            self.findings.push(finding);
        }
    }

    fn resource(&self) -> Resource {
        Resource::service(&self.service.id)
    }

    /// Returns a finding's message. `at` is an annotation's key, or a path such as `spec.ports`.
    fn message(&self, at: impl Display, what: impl Display) -> String {
        let at = at.to_string();
        format!("{}{} {what}", short(&at), self.objects.place(&self.service.id, &at))
    }
}
