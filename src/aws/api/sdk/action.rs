//! Every call that lbctl makes. The limiter and the IAM policy both read this one table.

use std::fmt;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Api {
    Elb,
    Ec2,
    Tagging,
    Sts,
}

/// What a call is for, which decides when a policy grants it and on what.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// Needs no permission.
    Identify,
    Read,
    /// Changes a load balancer, listener or target group, whoever owns it.
    Configure,
    Rules,
    Tag,
    Create,
    Delete,
}

/// A token bucket that AWS keeps for each account and region.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Quota {
    /// Every ELB call counts against this as well as its own.
    ElbAccount,
    ElbRead,
    ElbWrite,
    ElbIntensive,
    ElbRegistration,
    /// EC2 and the rest have a bucket for each action.
    Own(Action),
}

impl Quota {
    /// Its size, and its refill each second.
    pub fn limits(self) -> (f64, f64) {
        match self {
            Self::ElbAccount => (40.0, 10.0),
            Self::ElbRead => (200.0, 50.0),
            Self::ElbWrite => (20.0, 3.0),
            Self::ElbIntensive => (10.0, 0.2),
            Self::ElbRegistration => (20.0, 4.0),
            Self::Own(action) => match (action.api(), action.purpose()) {
                (Api::Ec2, Purpose::Read) => (100.0, 20.0),
                (Api::Ec2, Purpose::Tag) => (100.0, 10.0),
                (Api::Ec2, _) => (50.0, 5.0),
                _ => (15.0, 15.0),
            },
        }
    }
}

macro_rules! actions {
    ($($api:ident $prefix:literal { $($purpose:ident: $($action:ident),+;)+ })+) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Action {
            $($($($action,)+)+)+
        }

        impl Action {
            pub const ALL: &[Self] = &[$($($(Self::$action,)+)+)+];

            const fn row(self) -> (&'static str, Api, Purpose) {
                match self {
                    $($($(Self::$action => {
                        (concat!($prefix, ":", stringify!($action)), Api::$api, Purpose::$purpose)
                    })+)+)+
                }
            }
        }
    };
}

actions! {
    Elb "elasticloadbalancing" {
        Read: DescribeCapacityReservation, DescribeListenerAttributes, DescribeListenerCertificates,
            DescribeListeners, DescribeLoadBalancerAttributes, DescribeLoadBalancers, DescribeTags,
            DescribeTargetGroupAttributes, DescribeTargetGroups, DescribeTargetHealth;
        Configure: AddListenerCertificates, DeregisterTargets, ModifyCapacityReservation,
            ModifyListener, ModifyListenerAttributes, ModifyLoadBalancerAttributes,
            ModifyTargetGroup, ModifyTargetGroupAttributes, RegisterTargets,
            RemoveListenerCertificates, SetIpAddressType, SetSecurityGroups, SetSubnets;
        Tag: AddTags, RemoveTags;
        Create: CreateListener, CreateLoadBalancer, CreateTargetGroup;
        Delete: DeleteListener, DeleteLoadBalancer, DeleteTargetGroup;
    }
    Ec2 "ec2" {
        Read: DescribeAddresses, DescribeManagedPrefixLists, DescribeNetworkInterfaces,
            DescribeRouteTables, DescribeSecurityGroups, DescribeSubnets,
            DescribeVpcEndpointServiceConfigurations, DescribeVpcs;
        Rules: AuthorizeSecurityGroupIngress, RevokeSecurityGroupIngress,
            UpdateSecurityGroupRuleDescriptionsIngress;
        Tag: CreateTags, DeleteTags;
        Create: CreateSecurityGroup;
        Delete: DeleteSecurityGroup;
    }
    Tagging "tag" {
        Read: GetResources;
    }
    Sts "sts" {
        Identify: GetCallerIdentity;
    }
}

impl Action {
    /// As a policy spells it.
    pub const fn as_str(self) -> &'static str {
        self.row().0
    }

    pub const fn api(self) -> Api {
        self.row().1
    }

    pub const fn purpose(self) -> Purpose {
        self.row().2
    }

    pub const fn writes(self) -> bool {
        !matches!(self.purpose(), Purpose::Identify | Purpose::Read)
    }

    /// The buckets that a call draws on, its own first.
    pub fn quotas(self) -> impl Iterator<Item = Quota> {
        let own = match self {
            _ if self.api() != Api::Elb => Quota::Own(self),
            Self::CreateLoadBalancer | Self::SetSubnets => Quota::ElbIntensive,
            Self::RegisterTargets | Self::DeregisterTargets => Quota::ElbRegistration,
            _ if self.writes() => Quota::ElbWrite,
            _ => Quota::ElbRead,
        };
        [own].into_iter().chain((self.api() == Api::Elb).then_some(Quota::ElbAccount))
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}
