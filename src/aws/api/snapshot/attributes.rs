//! Reads and writes attributes. An inventory keeps only those that differ from AWS's defaults.

use super::{
    refusal::{Answer, require_compatible, require_valid},
    region::Region,
};
use crate::aws::model::{
    ACCESS_LOG_BUCKET, Arn, ArnKind, Attributes, PRESERVE_CLIENT_IP, Protocol, SECONDARY_IPS,
    default_listener_attributes, default_load_balancer_attributes, default_target_group_attributes,
};

impl Region {
    pub(super) fn attributes(&self, of: &Arn) -> Answer<Attributes> {
        let (mut all, stored) = self.defaults_and_stored(of)?;
        all.extend(stored.clone());
        Ok(all)
    }

    pub(super) fn set_attributes(&mut self, of: &Arn, asked: &Attributes) -> Answer {
        let mut all = self.attributes(of)?;
        for (key, value) in asked {
            require_valid(
                all.contains_key(key),
                &format!("Attribute key '{key}' is not recognized"),
            )?;
            let is_switch =
                ["true", "false", "use_load_balancer_configuration"].contains(&&**value);
            let message = format!("The value of '{key}' must be 'true' or 'false'");
            require_valid(is_switch || !key.ends_with(".enabled"), &message)?;
            if key == PRESERVE_CLIENT_IP && value == "false" {
                let tcp_only = !self.target_group(of)?.protocol.carries_udp();
                require_compatible(
                    tcp_only,
                    "Client IP preservation cannot be disabled for this protocol",
                )?;
            }
        }
        require_valid(
            asked.get(ACCESS_LOG_BUCKET).is_none_or(|bucket| !bucket.is_empty()),
            "The bucket cannot be empty",
        )?;
        let is_lowered =
            asked.get(SECONDARY_IPS).is_some_and(|count| Some(count) < all.get(SECONDARY_IPS));
        require_compatible(
            !is_lowered,
            "The number of secondary IP addresses cannot be decreased",
        )?;
        all.extend(asked.clone());
        let changed = without_defaults(&self.defaults_and_stored(of)?.0, all);
        match of.kind() {
            Some(ArnKind::Listener) => self.listener_mut(of)?.attributes = changed,
            Some(ArnKind::TargetGroup) => self.target_group_mut(of)?.attributes = changed,
            Some(ArnKind::NetworkLoadBalancer | ArnKind::OtherLoadBalancer) | None => {
                self.load_balancer_mut(of)?.attributes = changed
            }
        }
        Ok(())
    }

    fn defaults_and_stored(&self, of: &Arn) -> Answer<(Attributes, &Attributes)> {
        Ok(match of.kind() {
            Some(ArnKind::Listener) => {
                let (_, listener) = self.listener(of)?;
                require_valid(
                    listener.protocol != Protocol::Tls,
                    "TLS listeners do not support listener attributes",
                )?;
                (default_listener_attributes(), &listener.attributes)
            }
            Some(ArnKind::TargetGroup) => {
                let target_group = self.target_group(of)?;
                (
                    default_target_group_attributes(
                        target_group.protocol,
                        target_group.target_type,
                    ),
                    &target_group.attributes,
                )
            }
            Some(ArnKind::NetworkLoadBalancer | ArnKind::OtherLoadBalancer) | None => {
                let load_balancer = self.load_balancer(of)?;
                (default_load_balancer_attributes(load_balancer.scheme), &load_balancer.attributes)
            }
        })
    }
}

/// Returns the attributes that differ from the defaults.
pub(super) fn without_defaults(defaults: &Attributes, mut all: Attributes) -> Attributes {
    all.retain(|key, value| defaults.get(key) != Some(value));
    all
}
