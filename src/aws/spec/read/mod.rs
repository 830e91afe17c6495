//! What a Service asks for, or why that cannot be told.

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

/// What a Service's annotations and spec come to.
#[derive(Debug, Clone)]
pub struct ParsedService {
    /// Absent exactly when one of the findings is a blocker.
    pub spec: Option<Spec>,
    /// Which dialect was read, and why.
    pub dialect: String,
    pub findings: Vec<Finding>,
}

/// `objects` is for the Services that it forwards to, its address family and its place in a file.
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
    // A value that cannot be read would pass for an absent one, and raise false alarms.
    let spec = (!reader.is_blocked()).then(|| reader.spec());
    limit_findings(&mut reader.findings);
    ParsedService {
        spec: spec.filter(|_| !reader.is_blocked()),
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
    /// The messages of those findings.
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

    /// An annotation's value, if the Service has it and the dialect reads it.
    fn get<F: Form>(&self, key: &Key<F>) -> Option<F::Value> {
        self.get_at(key, &key.to_string())
    }

    fn get_at<F: Form>(&self, key: &Key<F>, full: &str) -> Option<F::Value> {
        let text = self.service.annotations.get(full);
        F::parse(text.filter(|_| key.declaration.is_read_in(self.dialect))?, self.dialect).ok()
    }

    fn is_blocked(&self) -> bool {
        self.findings.iter().any(Finding::blocks)
    }

    fn refuse(&mut self, at: impl Display, what: impl Display, remedy: impl Into<String>) {
        self.block(Code::InvalidService, at, what, remedy);
    }

    fn block(&mut self, code: Code, at: impl Display, what: impl Display, fix: impl Into<String>) {
        self.add(Finding::blocker(code, &self.resource(), self.message(at, what), fix));
    }

    fn ignore(&mut self, at: impl Display, why: impl Display, remedy: impl Into<String>) {
        self.warn(Code::IgnoredSetting, at, format_args!("has no effect, since {why}"), remedy);
    }

    fn warn(&mut self, code: Code, at: impl Display, what: impl Display, fix: impl Into<String>) {
        self.add(Finding::warning(code, &self.resource(), self.message(at, what), fix));
    }

    fn note(&mut self, code: Code, at: impl Display, what: impl Display) {
        self.add(Finding::note(code, &self.resource(), self.message(at, what)));
    }

    /// Each port reads the same annotations, so a finding can come up many times.
    fn add(&mut self, finding: Finding) {
        if self.messages.insert(finding.message.clone()) {
            self.findings.push(finding);
        }
    }

    fn resource(&self) -> Resource {
        Resource::service(&self.service.id)
    }

    /// `at` is an annotation's key, or a path such as `spec.ports`.
    fn message(&self, at: impl Display, what: impl Display) -> String {
        let at = at.to_string();
        format!("{}{} {what}", short(&at), self.objects.place(&self.service.id, &at))
    }
}
