//! Lists the rules that the suite can check in any account.

use futures::{FutureExt, future::LocalBoxFuture};

use super::{
    account::{Outcome, TestAccount},
    resources::Resources,
};

/// A statement about AWS, and its check. The check starts when it is awaited.
pub struct Rule<'a> {
    pub text: &'static str,
    pub check: LocalBoxFuture<'a, Outcome>,
}

fn rule<'a>(text: &'static str, check: impl Future<Output = Outcome> + 'a) -> Rule<'a> {
    Rule { text, check: check.boxed_local() }
}

impl TestAccount<'_> {
    /// Returns the rules in the order of their checks. The first checks need the resources as they
    /// were created.
    pub fn rules_before_deletion<'a>(&'a self, created: &'a Resources) -> Vec<Rule<'a>> {
        vec![
            rule(
                "A network interface is found by its address and security group",
                self.the_network_interface_is_found(),
            ),
            rule(
                "A security group is created once, and each search finds it",
                self.a_security_group_is_created_once_and_found(created),
            ),
            rule(
                "A load balancer is created once, and each search finds it",
                self.a_load_balancer_is_created_once_and_found(created),
            ),
            rule("A target group is created once", self.a_target_group_is_created_once(created)),
            rule(
                "A listener is created once, and needs a target group that fits",
                self.a_listener_needs_a_target_group_that_fits(created),
            ),
            rule(
                "New resources have the attributes that lbctl takes for defaults",
                self.new_resources_have_the_default_attributes(created),
            ),
            rule(
                "A call changes all of its security group rules, or none",
                self.rules_change_whole_or_not_at_all(created),
            ),
            rule(
                "A load balancer cannot get its first security group or lose its last",
                self.security_groups_change_only_as_aws_allows(created),
            ),
            rule("A load balancer can get another subnet", self.a_subnet_can_be_added(created)),
            rule(
                "A health check can change, and its timeout must fit its interval",
                self.a_health_check_can_change(created),
            ),
            rule(
                "Registering or deregistering a target twice does no harm",
                self.targets_can_be_registered_and_deregistered_twice(created),
            ),
            rule(
                "A listener keeps its weights and its stickiness",
                self.a_listener_keeps_its_weights(created),
            ),
            rule(
                "A sticky target group needs a sticky action",
                self.a_sticky_target_group_needs_a_sticky_action(created),
            ),
            rule(
                "A QUIC listener excludes other UDP listeners, and needs server ids",
                self.quic_is_alone_and_needs_server_ids(created),
            ),
            rule("Tags change key by key", self.tags_change_key_by_key(created)),
            rule("Attributes change key by key", self.attributes_change_key_by_key(created)),
        ]
    }

    pub fn rule_of_deletion<'a>(&'a self, created: &'a Resources) -> Rule<'a> {
        rule(
            "A resource that is in use or protected cannot be deleted",
            self.what_is_in_use_cannot_be_deleted(created),
        )
    }
}
