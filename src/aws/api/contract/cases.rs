//! Lists the test cases that the suite can run in any account.

use futures::{FutureExt, future::LocalBoxFuture};

use super::{
    account::{Outcome, TestAccount},
    resources::Resources,
};

/// A statement about AWS, and its check. The check starts when it is awaited.
pub struct Case<'a> {
    pub text: &'static str,
    pub check: LocalBoxFuture<'a, Outcome>,
}

fn case<'a>(text: &'static str, check: impl Future<Output = Outcome> + 'a) -> Case<'a> {
    Case { text, check: check.boxed_local() }
}

impl TestAccount<'_> {
    /// Returns the cases in their order. The first ones need the resources as they were created.
    pub fn cases_before_deletion<'a>(&'a self, created: &'a Resources) -> Vec<Case<'a>> {
        vec![
            case(
                "A network interface is found by its address and security group",
                self.the_network_interface_is_found(),
            ),
            case(
                "A security group's name is unique, and each search finds the security group",
                self.a_security_group_is_created_once_and_found(created),
            ),
            case(
                "Creating a load balancer again returns it, and each search finds it",
                self.a_load_balancer_is_created_once_and_found(created),
            ),
            case(
                "Creating a target group again returns it, unless the settings differ",
                self.a_target_group_is_created_once(created),
            ),
            case(
                "A listener needs a free port and an unused target group of its protocol",
                self.a_listener_needs_a_free_port_and_an_unused_target_group(created),
            ),
            case(
                "New resources have the attributes that lbctl takes for defaults",
                self.new_resources_have_the_default_attributes(created),
            ),
            case(
                "A call adds all of its security group rules, or none",
                self.rules_are_added_together_or_not_at_all(created),
            ),
            case(
                "A load balancer cannot get its first security group or lose its last",
                self.security_groups_change_only_as_aws_allows(created),
            ),
            case("A load balancer can get another subnet", self.a_subnet_can_be_added(created)),
            case(
                "A health check can change, and its timeout cannot exceed its interval",
                self.a_health_check_can_change(created),
            ),
            case(
                "Registering or deregistering a target twice succeeds",
                self.targets_can_be_registered_and_deregistered_twice(created),
            ),
            case(
                "A listener keeps its weights and its stickiness",
                self.a_listener_keeps_its_weights(created),
            ),
            case(
                "A sticky target group needs a sticky action",
                self.a_sticky_target_group_needs_a_sticky_action(created),
            ),
            case(
                "A QUIC listener excludes other UDP listeners, and needs server ids",
                self.a_quic_listener_excludes_udp_and_needs_server_ids(created),
            ),
            case("Tags change key by key", self.tags_change_key_by_key(created)),
            case("Attributes change key by key", self.attributes_change_key_by_key(created)),
        ]
    }

    pub fn case_of_deletion<'a>(&'a self, created: &'a Resources) -> Case<'a> {
        case(
            "A resource that is in use or protected cannot be deleted",
            self.what_is_in_use_cannot_be_deleted(created),
        )
    }
}
