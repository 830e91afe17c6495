//! ARNs of Elastic Load Balancing.

use crate::model::{Location, text_id};

text_id! {
    /// An Amazon Resource Name.
    Arn
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ArnKind {
    NetworkBalancer,
    /// An Application, Gateway or Classic Load Balancer.
    OtherBalancer,
    Listener,
    TargetGroup,
}

impl Arn {
    fn part(&self, index: usize) -> Option<&str> {
        self.starts_with("arn:").then(|| self.splitn(6, ':').nth(index)).flatten()
    }

    pub fn region(&self) -> Option<&str> {
        self.part(3)
    }

    pub fn account(&self) -> Option<&str> {
        self.part(4)
    }

    pub fn location(&self) -> Option<Location> {
        Some(Location { account: self.account()?.to_owned(), region: self.region()?.to_owned() })
    }

    /// What it names and that thing's name (for a listener, its load balancer's), unless it is
    /// no well-formed ARN of Elastic Load Balancing.
    fn subject(&self) -> Option<(ArnKind, &str)> {
        if self.part(2)? != "elasticloadbalancing" {
            return None;
        }
        let path: Vec<_> = self.part(5)?.split('/').collect();
        match path[..] {
            _ if path.contains(&"") => None,
            ["loadbalancer", "net", name, _] => Some((ArnKind::NetworkBalancer, name)),
            ["loadbalancer", "app" | "gwy", name, _] | ["loadbalancer", name] => {
                Some((ArnKind::OtherBalancer, name))
            }
            ["listener", _, name, _, _] => Some((ArnKind::Listener, name)),
            ["targetgroup", name, _] => Some((ArnKind::TargetGroup, name)),
            _ => None,
        }
    }

    pub fn kind(&self) -> Option<ArnKind> {
        self.subject().map(|(kind, _)| kind)
    }

    /// The resource's name, or the whole text where it has none.
    pub fn name(&self) -> &str {
        self.subject().map_or(self, |(_, name)| name)
    }
}
