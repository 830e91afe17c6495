//! Lists the load balancers of an Exoscale zone. Few of them have labels, so their instance pools
//! tell who uses them.

use super::{Listing, ListingInputs, Row, User, relation, users};
use crate::{
    exoscale::model::{Inventory, LoadBalancer, PoolId, SksCluster},
    model::Kind,
};

impl ListingInputs<'_> {
    /// Lists the load balancers of an Exoscale zone with their users.
    pub fn list_exoscale_zone(&self, inventory: &Inventory) -> Listing {
        let mut load_balancers: Vec<_> = inventory
            .load_balancers
            .iter()
            .map(|load_balancer| self.exoscale_row(load_balancer, inventory))
            .collect();
        load_balancers.sort_by(|a, b| a.resource.name.cmp(&b.resource.name));
        Listing { load_balancers, security_groups: Vec::new(), faults: Vec::new() }
    }

    fn exoscale_row(&self, load_balancer: &LoadBalancer, inventory: &Inventory) -> Row {
        let (tags, pools) = (load_balancer.tags(), load_balancer.pools());
        let is_behind = |cluster: &&SksCluster| {
            let mut instance_pools =
                cluster.nodepools.iter().filter_map(|nodepool| nodepool.instance_pool.as_ref());
            instance_pools.any(|pool| pools.contains(&pool.id))
        };
        let behind = inventory.sks_clusters.iter().filter(is_behind).map(|cluster| User {
            cluster: cluster.name.clone(),
            service: None,
            controller: None,
        });
        let users = users(&tags, behind.chain(self.recorded_users(&load_balancer.id)));
        let name = |pool: &&PoolId| inventory.pool_name(pool).to_owned();
        Row {
            resource: self.resource(
                Kind::LoadBalancer,
                &load_balancer.name,
                &load_balancer.id,
                &tags,
            ),
            vpc: None,
            pools: pools.iter().map(name).collect(),
            label: load_balancer.ip.clone().unwrap_or_default(),
            ownership: relation(&tags, &users),
            users,
        }
    }
}
