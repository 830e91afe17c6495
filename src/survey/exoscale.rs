//! The load balancers of an Exoscale zone. Few have labels, so their pools tell who uses them.

use super::{Row, Survey, Surveyor, User, tenure, users};
use crate::model::{
    Kind,
    exoscale::{Balancer, Estate, PoolId, SksCluster},
};

impl Surveyor<'_> {
    pub fn survey_zone(&self, estate: &Estate) -> Survey {
        let mut balancers: Vec<_> =
            estate.balancers.iter().map(|balancer| self.in_zone(balancer, estate)).collect();
        balancers.sort_by(|a, b| a.resource.name.cmp(&b.resource.name));
        Survey { balancers, groups: Vec::new(), faults: Vec::new() }
    }

    fn in_zone(&self, balancer: &Balancer, estate: &Estate) -> Row {
        let (tags, pools) = (balancer.tags(), balancer.pools());
        let is_behind = |cluster: &&SksCluster| {
            let mut its = cluster.nodepools.iter().filter_map(|it| it.instance_pool.as_ref());
            its.any(|pool| pools.contains(&pool.id))
        };
        let behind = estate.sks_clusters.iter().filter(is_behind).map(|cluster| User {
            cluster: cluster.name.clone(),
            service: None,
            controller: None,
        });
        let users = users(&tags, behind.chain(self.recorded(&balancer.id)));
        let name = |pool: &&PoolId| estate.pool_name(pool).to_owned();
        Row {
            resource: self.name(Kind::LoadBalancer, &balancer.name, &balancer.id, &tags),
            vpc: None,
            pools: pools.iter().map(name).collect(),
            label: balancer.ip.clone().unwrap_or_default(),
            ownership: tenure(&tags, &users),
            users,
        }
    }
}
